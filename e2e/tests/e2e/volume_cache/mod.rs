//! volume-cache against the real API server.

mod declared;
mod observed;
mod outage;

use anyhow::{Context, Result, ensure};
use moorage_e2e::objects::{self, volume_name};
use moorage_e2e::{Sandbox, Service, WAIT_TIMEOUT, eventually};
use moorage_proto::meta::v1::EventType;
use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::attach_detach_cache_service_client::AttachDetachCacheServiceClient;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use serde_json::Value;
use tonic::Streaming;
use tonic::transport::Channel;

pub const DRIVER: &str = "disk.example.com";

/// The name of the volume that [`attached`] makes for `name`.
pub fn volume(name: &str) -> String {
    volume_name(DRIVER, &format!("disk-{name}"))
}

/// Pod `name` on `node`, with claim `data-NAME`, `pv-NAME` and their attachment.
pub fn attached(name: &str, node: &str) -> [Value; 4] {
    let [pv, handle, claim] = ["pv", "disk", "data"].map(|prefix| format!("{prefix}-{name}"));
    [
        objects::bound_pv(&pv, DRIVER, &handle, &claim),
        objects::bound_claim(&claim, &pv),
        objects::pod(name, node, &[&claim]),
        objects::attachment(&pv, DRIVER, &handle, node),
    ]
}

/// Starts volume-cache, and waits until it leads.
pub async fn leader(sandbox: &Sandbox, args: &[&str]) -> Result<Service> {
    let cache = sandbox.serve("volume-cache", args).await?;
    leads(&cache).await?;
    Ok(cache)
}

pub async fn leads(service: &Service) -> Result<()> {
    service.until("it answers as the leader", || exists(service, "any")).await.map(drop)
}

pub fn reads(service: &Service) -> VolumeServiceClient<Channel> {
    VolumeServiceClient::new(service.channel())
}

pub fn tree(service: &Service) -> AttachDetachCacheServiceClient<Channel> {
    AttachDetachCacheServiceClient::new(service.channel())
}

pub async fn exists(service: &Service, volume: &str) -> Result<bool> {
    let request = api::VolumeExistsRequest { volume: volume.into() };
    Ok(tree(service).volume_exists(request).await?.into_inner().exists)
}

pub async fn declare(service: &Service, volume: &str) -> Result<(), tonic::Status> {
    tree(service).add_volume(api::AddVolumeRequest { volume: volume.into() }).await.map(drop)
}

/// Waits until the list for `request` meets `holds`, and returns it.
pub async fn listed(
    service: &Service,
    request: api::ListVolumesRequest,
    holds: impl Fn(&[api::Volume]) -> bool,
) -> Result<Vec<api::Volume>> {
    eventually("the volumes are as expected", || async {
        let volumes = reads(service).list_volumes(request.clone()).await?.into_inner().volumes;
        ensure!(holds(&volumes), "they are {volumes:#?}");
        Ok(volumes)
    })
    .await
}

pub fn on_node(node: &str) -> api::ListVolumesRequest {
    api::ListVolumesRequest { node: node.into(), ..Default::default() }
}

/// Reads on to the next event of this type.
pub async fn next_of(
    events: &mut Streaming<api::WatchVolumesResponse>,
    kind: EventType,
) -> Result<api::WatchVolumesResponse> {
    loop {
        let event = tokio::time::timeout(WAIT_TIMEOUT, events.message())
            .await??
            .context("the watch ended")?;
        if event.r#type() == kind {
            return Ok(event);
        }
    }
}
