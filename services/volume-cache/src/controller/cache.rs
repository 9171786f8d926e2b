//! The cache of a running service: fed by the watches, read by the calls, followed by watchers.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use jiff::Timestamp;
use moorage_model::name;
use moorage_model::object::Change;
use moorage_runtime::feed::Feed;
use moorage_runtime::readiness::Readiness;
use moorage_runtime::watch::{Batch, Progress, Watch};
use moorage_runtime::{Cluster, Part};
use moorage_volume_cache_core::cache::{Cache, Facet, NodeView};
use moorage_volume_cache_core::findings::{ClusterState, Gaps, Releases};
use moorage_volume_cache_core::graph::{Touched, Volume};
use moorage_volume_cache_core::objects::{Kind, Object};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::sync::watch;

use super::kubernetes::source;
use super::optional::OptionalKind;

/// How often deleted PersistentVolumes are forgotten, and unused names freed. Each volume is kept
/// for at least one period.
const SWEEP_PERIOD: Duration = Duration::from_secs(300);
/// In a watcher's backlog, a volume counts once more for each so many nodes. It is sent whole, so a
/// watcher that is far behind on a shared volume is better served by a new snapshot.
const NODES_PER_CHANGE: usize = 256;

pub struct SharedCache {
    cache: RwLock<Cache>,
    /// Subscribe while holding [`Self::read`], so that the snapshot and the changes join.
    pub volumes: Feed<Volume>,
    pub nodes: Feed<NodeView>,
    pub readiness: Readiness,
    changed: watch::Sender<()>,
    /// What is not followed at all.
    gaps: Gaps,
    optional: Vec<OptionalKind>,
    progress: Vec<(Kind, Progress)>,
    /// What has changed since the findings last looked. Locked only while the cache is.
    touched: Mutex<Touched>,
    /// Locked only while the cache is.
    releases: Mutex<Releases>,
    frozen_at: Option<Timestamp>,
    declarations_changed: watch::Sender<()>,
}

impl SharedCache {
    fn new(part: &Part, cache: Cache, backlog: usize) -> Self {
        Self {
            cache: RwLock::new(cache),
            volumes: Feed::weighing(backlog, |volume| 1 + volume.nodes.len() / NODES_PER_CHANGE),
            nodes: Feed::new(backlog),
            readiness: part.readiness().clone(),
            changed: watch::Sender::new(()),
            gaps: Gaps::default(),
            optional: Vec::new(),
            progress: Vec::new(),
            touched: Mutex::default(),
            releases: Mutex::default(),
            frozen_at: None,
            declarations_changed: watch::Sender::new(()),
        }
    }

    /// A cache that stays as it is, at `time`.
    pub fn frozen(part: &Part, cache: Cache, gaps: Gaps, time: Timestamp) -> Arc<Self> {
        Arc::new(Self { gaps, frozen_at: Some(time), ..Self::new(part, cache, 1) })
    }

    /// Starts a watch of each of `kinds`.
    pub fn follow(part: &Part, cluster: &Cluster, kinds: &[Kind], backlog: usize) -> Arc<Self> {
        let unfollowed = Kind::TABLE.iter().copied().filter(|kind| !kinds.contains(kind));
        let gaps = Gaps { kinds: unfollowed.collect(), ..Gaps::default() };
        let (mut batches, mut later) = (futures::stream::SelectAll::new(), Vec::new());
        let (mut unlisted, mut optional, mut progress) = (HashSet::new(), Vec::new(), Vec::new());
        for &kind in kinds {
            let tagged = |stream: BoxStream<'static, _>| stream.map(move |batch| (kind, batch));
            if kind.is_optional() {
                let (state, stream) = OptionalKind::watch(part, cluster, kind);
                optional.push(state);
                later.push(tagged(stream));
            } else {
                let watch = Watch::new(part, source(cluster, kind));
                unlisted.insert(kind);
                part.host().spawn(watch.progress().report_lag(part.readiness()));
                progress.push((kind, watch.progress()));
                batches.push(tagged(watch.stream(move |object| kind.decode(object))));
            }
        }
        let live = Arc::new(Self {
            gaps,
            optional,
            progress,
            ..Self::new(part, Cache::default(), backlog)
        });

        let fed = live.clone();
        part.host().spawn(async move {
            let mut sweeps = tokio::time::interval(SWEEP_PERIOD);
            sweeps.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            loop {
                tokio::select! {
                    Some((kind, batch)) = batches.next() => {
                        // Optional kinds come second: readiness does not wait behind them, and
                        // their Events find their objects there.
                        if batch.listed && unlisted.remove(&kind) && unlisted.is_empty() {
                            batches.extend(later.drain(..));
                        }
                        // Nobody reads before the first sync, so each view is built just once.
                        fed.apply(kind, batch, unlisted.is_empty());
                    }
                    _ = sweeps.tick(), if fed.readiness.stale().is_none() => {
                        let mut cache = fed.cache.write();
                        cache.graph.sweep_departed();
                        cache.graph.sweep_events(Some(fed.now()));
                        fed.settle(&mut cache);
                        drop(cache);
                        name::sweep();
                    }
                }
            }
        });
        live.export_metrics(part);
        live
    }

    fn apply(&self, kind: Kind, batch: Batch<Object>, settle: bool) {
        let mut cache = self.cache.write();
        for change in batch.changes {
            match change {
                Change::Apply(key, object) => cache.graph.apply(key, object),
                Change::Delete(key) => cache.graph.delete(kind, key),
            }
        }
        if settle {
            self.settle(&mut cache);
        }
        drop(cache);
        self.changed.send_replace(());
        if kind == Kind::Declaration {
            self.declarations_changed.send_replace(());
        }
    }

    fn settle(&self, cache: &mut Cache) {
        let changes = cache.settle();
        self.releases.lock().note_all(&changes, &cache.graph, self.now());
        for change in changes.volumes {
            self.volumes.publish(change.old.as_ref(), change.new.as_ref());
        }
        for change in changes.nodes {
            self.nodes.publish(change.old.as_ref(), change.new.as_ref());
        }
        self.touched.lock().merge(changes.touched);
    }

    /// What has changed since the last call.
    pub fn take_touched(&self) -> Touched {
        std::mem::take(&mut self.touched.lock())
    }

    /// Waits until the first list of each optional kind has ended, in any way.
    pub async fn optional_kinds_tried(&self) {
        futures::future::join_all(self.optional.iter().map(OptionalKind::tried)).await;
    }

    /// Whether it has a watch of this optional kind.
    pub fn follows(&self, kind: Kind) -> bool {
        self.frozen_at.is_none() && self.gaps.covers(&[kind])
    }

    /// How far the watch of a required kind has come, by the kind's name in Kubernetes.
    pub fn progress(&self, name: &str) -> Option<&Progress> {
        self.progress.iter().find(|(kind, _)| kind.spelling().1 == name).map(|(_, it)| it)
    }

    /// Whether it is a snapshot, which has every pod and not only those with storage.
    pub fn is_frozen(&self) -> bool {
        self.frozen_at.is_some()
    }

    /// What is not seen at present.
    pub fn gaps(&self) -> Cow<'_, Gaps> {
        let (mut gaps, stale) = (Cow::Borrowed(&self.gaps), self.readiness.stale().is_some());
        self.optional.iter().for_each(|kind| kind.note(gaps.to_mut(), stale));
        gaps
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Cache> {
        self.cache.read()
    }

    /// Signals whenever the cache has changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// The time that the cache is at.
    pub fn now(&self) -> Timestamp {
        self.frozen_at.unwrap_or_else(Timestamp::now)
    }

    /// Shows `rule` the cluster as it is now. While the cache is stale, that is when it was last
    /// seen: a step that was under way then has not become overdue by going unseen.
    pub fn with_state<T>(&self, rule: impl FnOnce(ClusterState) -> T) -> T {
        let now = self.readiness.stale().map_or_else(|| self.now(), |stale| stale.since);
        rule(ClusterState {
            cache: &self.read(),
            gaps: &self.gaps(),
            releases: &self.releases.lock(),
            now,
        })
    }

    /// Waits up to `timeout` for the declarations to meet `condition`, and says whether they did.
    pub async fn await_declarations(
        &self,
        timeout: Duration,
        condition: impl Fn(&Cache) -> bool,
    ) -> bool {
        let mut changes = self.declarations_changed.subscribe();
        let wait = async { while !condition(&self.read()) && changes.changed().await.is_ok() {} };
        tokio::time::timeout(timeout, wait).await.is_ok()
    }

    fn export_metrics(self: &Arc<Self>, part: &Part) {
        let gauge = |name, help, read: fn(&Self) -> usize| {
            let live = self.clone();
            part.host()
                .metrics()
                .sample(name, help, move || vec![(Vec::new(), read(&live) as i64)]);
        };
        gauge("volumes", "Volumes in the cache", |live| live.read().volumes().total());
        gauge("volumes_failing", "Volumes with an attach or detach error", |live| {
            live.read().volumes().count(Facet::Troubled, "")
        });
        gauge("volumes_declared", "Volumes with a declaration", |live| {
            live.read().graph.declarations().len()
        });
        gauge("nodes", "Nodes in the cache", |live| live.read().nodes().total());
        gauge("nodes_missing", "Deleted nodes that still have volumes", |live| {
            live.read().nodes().count(Facet::Troubled, "")
        });
        gauge("volume_watchers", "Open watches of volumes and nodes", |live| {
            live.volumes.watchers() + live.nodes.watchers()
        });
    }
}
