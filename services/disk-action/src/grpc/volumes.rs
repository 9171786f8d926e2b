//! Asks volume-cache for the cluster's local volumes. Only previews do; reserving never waits.

use std::time::Duration;

use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use moorage_proto::volumecache::v1::{ListVolumesRequest, Volume};
use moorage_runtime::Peer;
use moorage_runtime::paging::drain;

use crate::core::occupancy::LocalVolume;

const LOCAL_DRIVER: &str = "kubernetes.io/local-volume";
/// Short enough that a preview still answers within a client's usual deadline.
const DEADLINE: Duration = Duration::from_secs(5);

/// What volume-cache could tell.
pub struct LocalVolumes {
    pub volumes: Vec<LocalVolume>,
    /// Why some may be missing.
    pub gap: Option<String>,
}

impl LocalVolumes {
    pub async fn fetch(volume_cache: &Peer) -> Self {
        let mut client = VolumeServiceClient::new(volume_cache.clone());
        let list = drain(async move |page_token| {
            let (driver, page_size) = (LOCAL_DRIVER.into(), i32::MAX);
            let request =
                ListVolumesRequest { driver, page_size, page_token, ..Default::default() };
            client.list_volumes(request).await
        });
        let cause = match tokio::time::timeout(DEADLINE, list).await {
            Ok(Ok(list)) => {
                let volumes = list.volumes.into_iter().flat_map(local_volumes).collect();
                let gap = |cause| format!("recent local volumes: volume-cache is stale ({cause})");
                return Self { volumes, gap: list.stale.map(|stale| gap(stale.cause)) };
            }
            Ok(Err(status)) => status.message().to_owned(),
            Err(_) => "volume-cache did not answer in time".to_owned(),
        };
        let gap = Some(format!("whether the disks hold local volumes: {cause}"));
        Self { volumes: Vec::new(), gap }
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
