//! Asks volume-cache for the cluster's local volumes. Only previews do; reserving never waits.

use std::time::Duration;

use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use moorage_proto::volumecache::v1::{ListVolumesRequest, Volume};
use moorage_runtime::Peer;
use tonic::Status;

use crate::occupancy::LocalVolume;

const LOCAL_DRIVER: &str = "kubernetes.io/local-volume";
/// Short enough that a preview still answers within a client's usual deadline.
const DEADLINE: Duration = Duration::from_secs(5);

/// What volume-cache could tell.
#[derive(Default)]
pub struct LocalVolumes {
    pub volumes: Vec<LocalVolume>,
    /// Why some may be missing.
    pub gap: Option<String>,
}

impl LocalVolumes {
    pub async fn fetch(volume_cache: &Peer) -> Self {
        let mut found = Self::default();
        let cause = match tokio::time::timeout(DEADLINE, found.read(volume_cache)).await {
            Ok(Ok(())) => return found,
            Ok(Err(status)) => status.message().to_owned(),
            Err(_) => "volume-cache did not answer in time".to_owned(),
        };
        found.gap = Some(format!("whether the disks hold local volumes: {cause}"));
        found
    }

    async fn read(&mut self, volume_cache: &Peer) -> Result<(), Status> {
        let mut client = VolumeServiceClient::new(volume_cache.clone());
        let mut request = ListVolumesRequest {
            driver: LOCAL_DRIVER.into(),
            page_size: i32::MAX,
            ..Default::default()
        };
        loop {
            let page = client.list_volumes(request.clone()).await?.into_inner();
            self.volumes.extend(page.volumes.into_iter().flat_map(local_volumes));
            if let Some(stale) = page.stale {
                let cause = stale.cause;
                self.gap = Some(format!("recent local volumes: volume-cache is stale ({cause})"));
            }
            if page.next_page_token.is_empty() {
                return Ok(());
            }
            request.page_token = page.next_page_token;
        }
    }
}

fn local_volumes(volume: Volume) -> impl Iterator<Item = LocalVolume> {
    // A node that uses the volume has it, whatever its hostname label says.
    let users: Vec<String> = volume.nodes.into_iter().map(|node| node.node).collect();
    volume.persistent_volumes.into_iter().filter_map(move |persistent| {
        let local = persistent.local?;
        let mut hosts = [local.hosts, users.clone()].concat();
        hosts.sort_unstable();
        hosts.dedup();
        Some(LocalVolume { name: persistent.name, path: local.path, hosts })
    })
}
