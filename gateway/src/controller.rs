//! One upstream watch per kind, which runs while anyone holds it and for a while after.
//!
//! Handles are taken, and idle watches are retired, under one lock. So a handle is always on a running
//! watch, and a kind's next watch starts only after its last has closed.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use moorage_runtime::readiness::Readiness;
use moorage_runtime::watch::{Batch, Watch};
use moorage_runtime::{Cluster, Part};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::core::kind::Kind;
use crate::core::object::Object;
use crate::core::store::Store;

pub struct Settings {
    pub configmap_namespace: String,
    pub idle_timeout: Duration,
    pub backlog: usize,
}

/// One kind that is being watched.
pub struct Upstream {
    pub kind: &'static Kind,
    pub store: Store,
    /// Its own, so that a kind that cannot sync leaves the gateway ready.
    pub readiness: Readiness,
    handles: watch::Sender<usize>,
}

/// Keeps a kind's watch running.
pub struct WatchHandle(Arc<Upstream>);

impl Deref for WatchHandle {
    type Target = Upstream;

    fn deref(&self) -> &Upstream {
        &self.0
    }
}

impl Drop for WatchHandle {
    fn drop(&mut self) {
        self.handles.send_modify(|handles| *handles -= 1);
    }
}

pub struct SharedWatches {
    part: Part,
    cluster: Cluster,
    settings: Settings,
    running: Mutex<HashMap<&'static str, Arc<Upstream>>>,
}

impl SharedWatches {
    pub fn new(part: &Part, cluster: Cluster, settings: Settings) -> Arc<Self> {
        let watches =
            Arc::new(Self { part: part.clone(), cluster, settings, running: Mutex::default() });
        watches.sample("resource_objects", "Objects kept, by watched kind", Store::objects);
        watches.sample("resource_subscribers", "Open streams, by watched kind", Store::subscribers);
        watches
    }

    fn sample(self: &Arc<Self>, name: &'static str, help: &'static str, read: fn(&Store) -> usize) {
        let watches = self.clone();
        self.part.host().metrics().sample(name, help, move || {
            let running: Vec<_> = watches.running.lock().values().cloned().collect();
            let sample = |upstream: Arc<Upstream>| {
                (vec![("kind", upstream.kind.name.to_owned())], read(&upstream.store) as i64)
            };
            running.into_iter().map(sample).collect()
        });
    }

    /// Holds the watch of `kind`, which is started if it is not running.
    pub fn handle(self: &Arc<Self>, kind: &'static Kind) -> WatchHandle {
        let mut running = self.running.lock();
        let upstream = running.entry(kind.name).or_insert_with(|| self.start(kind));
        upstream.handles.send_modify(|handles| *handles += 1);
        WatchHandle(upstream.clone())
    }

    fn start(self: &Arc<Self>, kind: &'static Kind) -> Arc<Upstream> {
        let upstream = Arc::new(Upstream {
            kind,
            store: Store::new(self.settings.backlog),
            readiness: Readiness::default(),
            handles: watch::Sender::default(),
        });
        let mut source = (kind.source)(&self.cluster);
        if kind.is_confined() {
            source = source.within(&self.settings.configmap_namespace);
        }
        let batches = Watch::new(&self.part, source)
            .reporting_to(&upstream.readiness)
            .stream(|encoded| Object::read(kind, encoded).map(Some));
        tracing::info!(kind = kind.name, "started a watch");
        self.part.host().spawn(self.clone().follow(upstream.clone(), batches));
        upstream
    }

    async fn follow(
        self: Arc<Self>,
        upstream: Arc<Upstream>,
        mut batches: BoxStream<'static, Batch<Object>>,
    ) {
        loop {
            let feeding = async {
                while let Some(batch) = batches.next().await {
                    upstream.store.apply(batch.changes);
                    // Lets subscribers read between batches that are already buffered.
                    tokio::task::yield_now().await;
                }
            };
            tokio::select! {
                () = feeding => {}
                () = idle(upstream.handles.subscribe(), self.settings.idle_timeout) => {}
            }
            let mut running = self.running.lock();
            if *upstream.handles.borrow() == 0 {
                drop(batches);
                running.remove(upstream.kind.name);
                tracing::info!(kind = upstream.kind.name, "stopped an idle watch");
                return;
            }
        }
    }
}

/// Waits until there has been no handle for `span`.
async fn idle(mut handles: watch::Receiver<usize>, span: Duration) {
    while handles.wait_for(|handles| *handles == 0).await.is_ok() {
        if tokio::time::timeout(span, handles.changed()).await.is_err() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn idleness_counts_from_the_end_of_the_last_hold_however_brief() {
        let (handles, began) = (watch::Sender::new(1), Instant::now());
        let callers = async {
            sleep(Duration::from_secs(100)).await;
            handles.send_replace(0);
            sleep(Duration::from_secs(50)).await;
            handles.send_replace(1);
            handles.send_replace(0);
        };
        tokio::join!(callers, idle(handles.subscribe(), Duration::from_secs(60)));
        assert_eq!(began.elapsed(), Duration::from_secs(210));
    }
}
