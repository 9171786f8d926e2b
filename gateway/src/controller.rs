//! One upstream watch per kind, which runs while anyone holds it and for a while after.
//!
//! Handles are taken, and idle watches are retired, under one lock. So a handle is always on a running
//! watch, and a kind's next watch starts only after its last has closed.

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{BoxStream, select_all};
use moorage_runtime::readiness::Readiness;
use moorage_runtime::watch::{Batch, Checkpoint, Source, Watch};
use moorage_runtime::{Cluster, Part};
use parking_lot::Mutex;
use tokio::sync::watch;
use tonic::Status;

use crate::core::kind::Kind;
use crate::core::object::Object;
use crate::core::store::Store;
use crate::discovery::discover;

/// A kind's name, and the namespaces that it is watched in. The empty name stands for all.
type Scope = (&'static str, Vec<String>);

pub struct Settings {
    pub idle_timeout: Duration,
    pub backlog: usize,
}

/// One kind that is being watched.
pub struct Upstream {
    /// As the cluster serves it.
    pub kind: Kind,
    pub store: Store,
    /// Marked whenever the store has moved.
    pub advanced: watch::Sender<()>,
    /// Its own, so that a kind that cannot sync leaves the gateway ready.
    pub readiness: Readiness,
    /// One for each namespace of its scope.
    sources: Vec<Source>,
    handles: watch::Sender<usize>,
}

impl Upstream {
    /// Whether the API server says that it has yet to reach `version`.
    pub async fn is_ahead_of_cluster(&self, version: u64) -> bool {
        // etcd's revisions are signed.
        i64::try_from(version).is_err() || self.sources[0].is_ahead(version).await.unwrap_or(false)
    }

    pub fn request_relist(&self) {
        // It reaches every watch of the kind.
        self.sources[0].request_relist();
    }

    fn apply(&self, watch: usize, batch: Batch<Object>, checkpoints: &[Checkpoint]) {
        let (mut changes, mut taken) = (batch.changes.into_iter(), 0);
        for checkpoint in checkpoints {
            self.store.stage(watch, changes.by_ref().take(checkpoint.changes - taken));
            self.store.commit(watch, checkpoint.version, batch.listed);
            taken = checkpoint.changes;
        }
        self.store.stage(watch, changes);
        self.advanced.send_replace(());
    }

    fn hold(self: &Arc<Self>) -> WatchHandle {
        self.handles.send_modify(|handles| *handles += 1);
        WatchHandle(self.clone())
    }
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
    running: Mutex<HashMap<Scope, Arc<Upstream>>>,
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
            let mut sums = BTreeMap::new();
            for upstream in running {
                *sums.entry(upstream.kind.name).or_insert(0) += read(&upstream.store) as i64;
            }
            sums.into_iter().map(|(kind, sum)| (vec![("kind", kind.to_owned())], sum)).collect()
        });
    }

    /// Holds the watch of `kind` in `namespaces`, which is started if it is not running.
    pub async fn handle(
        self: &Arc<Self>,
        kind: &Kind,
        namespaces: Vec<String>,
    ) -> Result<WatchHandle, Status> {
        let scope = (kind.name, namespaces);
        if let Some(handle) = self.running.lock().get(&scope).map(Upstream::hold) {
            return Ok(handle);
        }
        let kind = discover(&self.cluster, kind).await?;
        let mut running = self.running.lock();
        Ok(running.entry(scope.clone()).or_insert_with(|| self.start(kind, scope)).hold())
    }

    fn start(self: &Arc<Self>, kind: Kind, scope: Scope) -> Arc<Upstream> {
        let (readiness, mut sources, mut streams) = (Readiness::default(), Vec::new(), Vec::new());
        for (index, namespace) in scope.1.iter().enumerate() {
            let mut source =
                Source::custom(&self.cluster, kind.api_version, kind.name, kind.plural);
            if !namespace.is_empty() {
                source = source.within(namespace);
            }
            let mut watch = Watch::new(&self.part, source.clone()).reporting_to(&readiness);
            if scope.1.len() > 1 {
                watch = watch.named(format!("{} watch in {namespace}", kind.name));
            }
            let batches = watch.checkpointed(move |encoded| Object::read(&kind, encoded).map(Some));
            streams.push(batches.map(move |(batch, checkpoints)| (index, batch, checkpoints)));
            sources.push(source);
        }
        let upstream = Arc::new(Upstream {
            kind,
            store: Store::new(sources.len(), self.settings.backlog),
            advanced: watch::Sender::default(),
            readiness,
            sources,
            handles: watch::Sender::default(),
        });
        tracing::info!(kind = kind.name, "started a watch");
        let batches = select_all(streams).boxed();
        self.part.host().spawn(self.clone().follow(scope, upstream.clone(), batches));
        upstream
    }

    async fn follow(
        self: Arc<Self>,
        scope: Scope,
        upstream: Arc<Upstream>,
        mut batches: BoxStream<'static, (usize, Batch<Object>, Vec<Checkpoint>)>,
    ) {
        loop {
            let feeding = async {
                while let Some((watch, batch, checkpoints)) = batches.next().await {
                    upstream.apply(watch, batch, &checkpoints);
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
                running.remove(&scope);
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
