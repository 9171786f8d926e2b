//! Subscribers to every volume that never read.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use moorage_proto::volumecache::v1::WatchVolumesRequest;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use tokio::time::sleep;
use tonic::Code;
use tonic::transport::Endpoint;

use super::launch::Parts;
use crate::fleet::Fleet;
use crate::gauges::memory;

const SUBSCRIBERS: usize = 1_000;
/// HTTP/2's default. With tonic's own, the clients would hold 2 GiB between them.
const WINDOW: u32 = 65_535;
/// Long enough for every buffer to fill, and for the subscribers to be cut off.
const STALL: Duration = Duration::from_secs(30);

/// The MiB of the gateway and both caches together: before the subscribers, after a spell of churn
/// with them, and after a second.
pub async fn memories(fleet: &Fleet, parts: &Parts) -> Result<[f64; 3]> {
    let processes = || parts.caches.iter().chain([&parts.gateway]);
    let total = || processes().map(|service| memory(service)).sum::<Result<f64>>();
    let endpoint = Endpoint::from_shared(format!("http://{}", parts.gateway.address()))?
        .initial_stream_window_size(WINDOW);

    let (before, mut watches) = (total()?, Vec::new());
    for _ in 0..SUBSCRIBERS {
        let mut client = VolumeServiceClient::new(endpoint.connect().await?);
        watches.push(client.watch_volumes(WatchVolumesRequest::default()).await?.into_inner());
    }
    let spell = || async {
        sleep(STALL).await;
        total()
    };
    let memories = [before, fleet.churning(spell()).await?, fleet.churning(spell()).await?];

    for mut watch in watches {
        let end = loop {
            match watch.message().await {
                Ok(Some(_)) => {}
                Ok(None) => bail!("a watch ended without saying why"),
                Err(status) => break status,
            }
        };
        ensure!(end.code() == Code::ResourceExhausted, "a watch ended with {end}");
    }
    Ok(memories)
}
