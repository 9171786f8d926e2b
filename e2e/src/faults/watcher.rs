//! Clients that keep copies of the volumes and of the node failures from watches alone.
//!
//! A change that is doubled does not apply to the copy, and one that is missing leaves it wrong.

use std::collections::BTreeMap;
use std::convert::Infallible;

use anyhow::{Context, Result, ensure};
use futures::TryStreamExt;
use moorage_proto::meta::v1::EventType;
use moorage_proto::nodehealth::v1::node_health_service_client::NodeHealthServiceClient;
use moorage_proto::nodehealth::v1::{
    NodeFailure, WatchNodeFailuresRequest, WatchNodeFailuresResponse,
};
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use moorage_proto::volumecache::v1::{Volume, WatchVolumesRequest, WatchVolumesResponse};
use parking_lot::Mutex;
use tokio::time::sleep;
use tonic::{Code, Response, Status, Streaming};

use super::calls::{Calls, PACE};
use super::facts::{self, Facts};

/// What happened, and to which item of which name.
type Change<T> = (EventType, Option<(String, T)>);

#[derive(Default)]
pub struct Watchers {
    volumes: Mutex<WatchCopy<Volume>>,
    failures: Mutex<WatchCopy<NodeFailure>>,
}

impl Watchers {
    pub fn volumes(&self) -> BTreeMap<String, Volume> {
        self.volumes.lock().items.clone()
    }

    pub fn episodes(&self) -> Facts {
        self.failures.lock().items.values().map(facts::episode).collect()
    }

    /// How many changes have arrived, snapshots aside.
    pub fn changes(&self) -> usize {
        self.volumes.lock().changes + self.failures.lock().changes
    }

    pub async fn run(&self, calls: &Calls) -> Result<Infallible> {
        let volumes = follow(
            &self.volumes,
            async || {
                let request = WatchVolumesRequest::default();
                VolumeServiceClient::new(calls.cache.clone()).watch_volumes(request).await
            },
            |event: WatchVolumesResponse| {
                (event.r#type(), event.volume.map(|volume| (volume.name.clone(), volume)))
            },
        );
        let failures = follow(
            &self.failures,
            async || {
                let mut client = NodeHealthServiceClient::new(calls.health.clone());
                client.watch_node_failures(WatchNodeFailuresRequest::default()).await
            },
            |event: WatchNodeFailuresResponse| {
                (event.r#type(), event.failure.map(|failure| (failure.name.clone(), failure)))
            },
        );
        tokio::try_join!(volumes, failures).map(|(never, _)| never)
    }
}

/// Keeps `copy` in step, and watches again whenever the stream ends with UNAVAILABLE.
async fn follow<M, T>(
    copy: &Mutex<WatchCopy<T>>,
    open: impl AsyncFn() -> Result<Response<Streaming<M>>, Status>,
    read: impl Fn(M) -> Change<T>,
) -> Result<Infallible> {
    loop {
        let mut events =
            Box::pin(futures::stream::once(open()).map_ok(Response::into_inner).try_flatten());
        let ending = loop {
            match events.try_next().await {
                Ok(event) => copy.lock().apply(read(event.context("a watch ended silently")?))?,
                Err(status) => break status,
            }
        };
        ensure!(ending.code() == Code::Unavailable, "a watch ended with {ending}");
        copy.lock().forget();
        sleep(PACE).await;
    }
}

#[derive(Default)]
struct WatchCopy<T> {
    items: BTreeMap<String, T>,
    synced: bool,
    changes: usize,
}

impl<T> WatchCopy<T> {
    fn apply(&mut self, (kind, item): Change<T>) -> Result<()> {
        let Some((name, item)) = item else {
            ensure!(kind != EventType::Synced || !self.synced, "SYNCED came twice");
            self.synced |= kind == EventType::Synced;
            return Ok(());
        };
        let known = self.items.remove(&name).is_some();
        ensure!(known != (kind == EventType::Added), "{kind:?} came for {name} (known: {known})");
        if kind != EventType::Deleted {
            self.items.insert(name, item);
        }
        self.changes += usize::from(self.synced);
        Ok(())
    }

    fn forget(&mut self) {
        self.items.clear();
        self.synced = false;
    }
}
