//! From a write to the API server until a subscriber has it, beside a direct watch of that write.
//!
//! Each write gives a VolumeAttachment an attach error whose message is the write's number. Every
//! subscriber watches the failing volumes, so every one of them gets every change.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{Stream, StreamExt, TryStreamExt, future, stream};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::api::{Api, WatchEvent};
use moorage_e2e::objects::text;
use moorage_e2e::{Service, WAIT_TIMEOUT};
use moorage_proto::meta::v1::EventType;
use moorage_proto::volumecache::v1::WatchVolumesRequest;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio_stream::wrappers::IntervalStream;

use crate::fleet::Fleet;
use crate::gauges::p99;

const SUBSCRIBERS: usize = 100;
const PACE: Duration = Duration::from_millis(5);
const WRITES: usize = 4_000;
const WRITERS: usize = 32;
/// How many attachments take turns, so that two writes to one are never under way together.
const ATTACHMENTS: usize = 500;

/// The p99 in milliseconds of a direct watch, and of the subscribers at `gateway`.
pub async fn latencies(fleet: &Fleet, gateway: &Service) -> Result<[f64; 2]> {
    let names: Vec<_> = fleet.attached().take(ATTACHMENTS).map(|it| it.attachment()).collect();
    let write = async |number: usize, status: Value| {
        fleet.patch_status("VolumeAttachment", &names[number % names.len()], status).await
    };

    // Keeping managedFields is most of what a write costs the API server, which shares the cores.
    let unmanage =
        |name| fleet.patch("VolumeAttachment", name, json!({"metadata": {"managedFields": [{}]}}));
    let unmanaged = stream::iter(&names).map(|name| unmanage(name)).buffered(WRITERS);
    unmanaged.try_collect::<Vec<_>>().await?;

    let mut subscribers = JoinSet::new();
    for _ in 0..SUBSCRIBERS {
        subscribers.spawn(arrivals(subscribe(gateway).await?));
    }
    // The API server's cache starts a watch only at a version that this kind has had.
    let marked = write(0, json!({"attachmentMetadata": {"watched": gateway.address()}}));
    let version = marked.await?["metadata"]["resourceVersion"].take();
    let direct = tokio::spawn(arrivals(watch(fleet, text(&version)).await?));

    let ticks = IntervalStream::new(tokio::time::interval(PACE)).take(WRITES).enumerate();
    let writes = ticks.map(async |(number, _)| {
        let sent = Instant::now();
        let error = json!({"message": number.to_string()});
        write(number, json!({"attached": false, "attachError": error})).await.map(|_| sent)
    });
    let sent: Vec<_> = writes.buffered(WRITERS).try_collect().await?;
    let (took, due) = (sent[WRITES - 1] - sent[0], PACE * WRITES as u32);
    ensure!(took < due.mul_f32(1.05), "the writes took {took:?}, not {due:?}");

    let delays =
        |arrived: Vec<Instant>| arrived.into_iter().zip(&sent).map(|(at, sent)| at - *sent);
    let direct = p99(delays(direct.await??).collect())?;
    let arrived: Vec<_> = subscribers.join_all().await.into_iter().collect::<Result<_>>()?;
    let ours = p99(arrived.into_iter().flat_map(delays).collect())?;

    let fix = |number| write(number, json!({"attached": true, "attachError": null}));
    stream::iter(0..names.len()).map(fix).buffered(WRITERS).try_collect::<Vec<_>>().await?;
    Ok([direct, ours])
}

/// When each write's number came out of `messages`. Every one must, and once.
async fn arrivals(messages: impl Stream<Item = Result<String>>) -> Result<Vec<Instant>> {
    let (mut messages, mut arrived) = (std::pin::pin!(messages), vec![None; WRITES]);
    let all = async {
        for _ in 0..WRITES {
            let number: usize = messages.next().await.context("the watch ended")??.parse()?;
            let slot = arrived.get_mut(number).context("there was no such write")?;
            ensure!(slot.replace(Instant::now()).is_none(), "write {number} came twice");
        }
        Ok(())
    };
    tokio::time::timeout(WAIT_TIMEOUT, all).await.context("a write never arrived")??;
    Ok(arrived.into_iter().flatten().collect())
}

async fn subscribe(gateway: &Service) -> Result<impl Stream<Item = Result<String>> + use<>> {
    let request = WatchVolumesRequest { failing: true, ..Default::default() };
    let mut client = VolumeServiceClient::new(gateway.channel());
    let mut events = client.watch_volumes(request).await?.into_inner();
    let first = events.message().await?.context("the watch ended")?;
    ensure!(first.r#type() == EventType::Synced, "a volume is failing already: {first:?}");
    Ok(events.map(|event| {
        let error = event?.volume.and_then(|mut volume| volume.nodes.pop()?.error);
        Ok(error.context("an event has no attach error")?.message)
    }))
}

async fn watch(fleet: &Fleet, version: &str) -> Result<impl Stream<Item = Result<String>> + use<>> {
    let api = Api::<VolumeAttachment>::all(fleet.client());
    let events = api.watch(&Default::default(), version).await?.boxed();
    Ok(events.err_into().try_filter_map(|event| {
        future::ok(match event {
            WatchEvent::Modified(it) => it.status.and_then(|status| status.attach_error?.message),
            _ => None,
        })
    }))
}
