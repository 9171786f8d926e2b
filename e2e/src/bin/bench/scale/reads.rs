//! Small reads: how many a second, and how two replicas share them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use moorage_e2e::{Process, eventually};
use moorage_proto::volumecache::v1::attach_detach_cache_service_client::AttachDetachCacheServiceClient;
use moorage_proto::volumecache::v1::get_volume_request::Key;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use moorage_proto::volumecache::v1::{GetVolumeRequest, PodExistsRequest};
use tokio::task::JoinSet;
use tonic::transport::Endpoint;

use super::client::Client;
use super::launch::Parts;
use crate::fleet::{Fleet, VolumeOnNode};
use crate::gauges::{cpu, metric};

const CALLS: usize = 10_000;
const CONNECTIONS: usize = 4;
const CALLERS_PER_CONNECTION: usize = 16;
const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_secs(1);

/// Starts the empty handler, and returns its address.
pub async fn empty_handler(fleet: &Fleet) -> Result<String> {
    let address = fleet.free_address()?.to_string();
    let command = fleet.command(std::env::current_exe()?).args(["empty-handler", &address]);
    command.spawn("empty-handler").await?;
    eventually("it listens", || async { Ok(tokio::net::TcpStream::connect(&address).await?) })
        .await?;
    Ok(address)
}

fn request(volume: VolumeOnNode) -> PodExistsRequest {
    let pod = format!("default/{}", volume.pod());
    PodExistsRequest { volume: volume.volume(), node: volume.node(), pod }
}

/// The microseconds of CPU that `process` spends on one `PodExists` of `client`.
pub async fn cost(fleet: &Fleet, client: &Client, process: &Process) -> Result<f64> {
    let (mut client, before) =
        (AttachDetachCacheServiceClient::new(client.transport()), cpu(process)?);
    for volume in fleet.attached().cycle().take(CALLS) {
        let reply = client.pod_exists(request(volume)).await?.into_inner();
        ensure!(reply.exists && reply.observed, "{volume:?} got {reply:?}");
    }
    Ok((cpu(process)? - before) * 1e6 / CALLS as f64)
}

/// The median `PodExists` calls a second at each of `addresses`, which take turns.
pub async fn rates<const N: usize>(fleet: &Fleet, addresses: [String; N]) -> Result<[f64; N]> {
    let requests: Arc<[_]> = fleet.attached().map(request).collect();
    let mut rates = [[0.0; ROUNDS]; N];
    for round in 0..ROUNDS {
        for (address, rates) in addresses.iter().zip(&mut rates) {
            rates[round] = rate(address, &requests).await?;
        }
    }
    Ok(rates.map(|mut rates| *rates.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1))
}

async fn rate(address: &str, requests: &Arc<[PodExistsRequest]>) -> Result<f64> {
    let (endpoint, began) = (Endpoint::from_shared(format!("http://{address}"))?, Instant::now());
    let mut callers = JoinSet::new();
    for _ in 0..CONNECTIONS {
        let client = AttachDetachCacheServiceClient::new(endpoint.connect().await?);
        for _ in 0..CALLERS_PER_CONNECTION {
            let (mut client, requests) = (client.clone(), requests.clone());
            callers.spawn(async move {
                let mut calls = 0.0;
                while began.elapsed() < ROUND {
                    let request = &requests[fastrand::usize(..requests.len())];
                    let reply = client.pod_exists(request.clone()).await?.into_inner();
                    ensure!(reply.exists && reply.observed, "{request:?} got {reply:?}");
                    calls += 1.0;
                }
                Ok(calls)
            });
        }
    }
    let calls: f64 = callers.join_all().await.into_iter().sum::<Result<_>>()?;
    Ok(calls / began.elapsed().as_secs_f64())
}

/// Gets every attached volume through the gateway, and returns the percentage that the standby
/// answered.
pub async fn standby_share(fleet: &Fleet, parts: &Parts) -> Result<f64> {
    let client = VolumeServiceClient::new(parts.gateway.channel());
    let get = async |volume: VolumeOnNode| {
        let request = GetVolumeRequest { key: Some(Key::Volume(volume.volume())) };
        let reply = client.clone().get_volume(request).await?.into_inner();
        let nodes = reply.volume.context("the reply has no volume")?.nodes;
        ensure!(nodes.iter().map(|on| &on.node).eq([&volume.node()]), "{volume:?} is on {nodes:?}");
        Ok(())
    };
    stream::iter(fleet.attached()).map(get).buffer_unordered(16).try_collect::<()>().await?;
    let answered = metric(&parts.caches[1], "moorage_grpc_calls_total", "\"GetVolume\"").await?;
    Ok(100.0 * answered / fleet.attached().len() as f64)
}
