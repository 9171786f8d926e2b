//! Keeps the findings' index in step with the cache, and tells its watchers, the history, the log
//! and the metrics.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use moorage_proto::time::from_timestamp;
use moorage_runtime::Part;
use moorage_runtime::feed::{Feed, Subscription};
use moorage_volume_cache_core::cache::ALL;
use moorage_volume_cache_core::findings::{
    ClusterState, FindingIndex, Found, History, HistoryRecord, Series, Transition, Visibility,
};
use tokio::sync::{Mutex, MutexGuard};

use super::cache::SharedCache;

/// How long the first findings wait for Events and the other optional kinds to be listed.
const FIRST_LISTS_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a quiet cluster's grace periods and gaps are looked at.
const TICK: Duration = Duration::from_secs(1);
/// The least time between rounds that nobody waits for. After a long round the pause is this many
/// times as long as the round, so a storm takes only a share of a core.
const PAUSE: Duration = Duration::from_millis(50);
const PAUSE_PER_WORK: u32 = 3;
/// Making the series reads every finding, so they are left alone this long for each.
const SERIES_PAUSE_PER_FINDING: Duration = Duration::from_micros(100);

/// A finding as a watcher gets it.
pub struct Reported {
    pub found: Arc<Found>,
    pub parent: Option<Arc<Found>>,
}

impl Reported {
    fn new(index: &FindingIndex, found: &Arc<Found>) -> Arc<Self> {
        Arc::new(Self { found: found.clone(), parent: index.parent(found).cloned() })
    }
}

pub struct Findings {
    pub live: Arc<SharedCache>,
    index: Mutex<FindingIndex>,
    feed: Feed<Reported>,
    /// Absent unless the findings are kept current. Never locked before the cache.
    history: parking_lot::Mutex<Option<History>>,
    series: parking_lot::Mutex<Series>,
    series_outdated: AtomicBool,
    started: tokio::sync::OnceCell<()>,
}

impl Findings {
    /// Findings that are brought up to date when they are asked for.
    pub fn new(live: Arc<SharedCache>, backlog: usize) -> Arc<Self> {
        Arc::new(Self {
            live,
            index: Mutex::default(),
            feed: Feed::new(backlog),
            history: Default::default(),
            series: Default::default(),
            series_outdated: true.into(),
            started: Default::default(),
        })
    }

    /// Also keeps them up to date in between, with their history and their metrics.
    pub fn keep_current(self: &Arc<Self>, part: &Part, most_series: usize) {
        *self.history.lock() = Some(History::default());
        self.export_metrics(part);
        let findings = self.clone();
        part.host().spawn(async move {
            findings.live.readiness.ready().await;
            findings.start().await;
            let (mut changes, mut series_due) = (findings.live.changes(), Instant::now());
            loop {
                let began = Instant::now();
                let index = findings.current().await;
                if began >= series_due && findings.series_outdated.swap(false, Ordering::Relaxed) {
                    let series = Series::of(&index, most_series);
                    *findings.series.lock() = series;
                    series_due = began + SERIES_PAUSE_PER_FINDING * index.totals("").0 as u32;
                }
                drop(index);
                tokio::time::sleep(PAUSE.max(began.elapsed() * PAUSE_PER_WORK)).await;
                tokio::time::timeout(TICK, changes.changed()).await.ok();
            }
        });
    }

    fn export_metrics(self: &Arc<Self>, part: &Part) {
        let gauge = |name, help, read: fn(&Series) -> &Vec<_>| {
            let findings = self.clone();
            part.host().metrics().sample(name, help, move || read(&findings.series.lock()).clone());
        };
        gauge("findings", "Findings, by reason and severity", |it| &it.counts);
        gauge("findings_ignored", "Findings that moorage.io/ignore accepts", |it| &it.ignored);
        gauge("finding_info", "1 for each finding and each parent", |it| &it.info);
        gauge("finding_info_omitted", "Findings that the cap on series leaves out", |it| {
            &it.omitted
        });
    }

    /// Shows `read` the history, if one is kept. It is as of the last [`Self::current`].
    pub fn with_history<T>(&self, read: impl FnOnce(&History, ClusterState) -> T) -> Option<T> {
        self.live
            .with_state(|state| self.history.lock().as_ref().map(|history| read(history, state)))
    }

    async fn start(&self) {
        let lists = tokio::time::timeout(FIRST_LISTS_TIMEOUT, self.live.optional_kinds_tried());
        self.started.get_or_init(|| async { lists.await.unwrap_or_default() }).await;
    }

    /// The index, with every change that the cache had when this was called.
    pub async fn current(&self) -> MutexGuard<'_, FindingIndex> {
        self.start().await;
        let (mut index, live) = (self.index.lock().await, &self.live);
        let (stale, mut unseen) = (live.readiness.stale(), live.gaps().kinds.clone());
        live.with_state(|state| index.begin(state, live.take_touched()));
        while live.with_state(|state| index.step(state)) {
            tokio::task::yield_now().await;
        }
        let changes = live.with_state(|state| index.finish(state));
        let mut changed = changes.iter().flat_map(|change| change.old.iter().chain(&change.new));
        self.series_outdated.fetch_or(changed.any(|found| found.is_listed()), Ordering::Relaxed);

        unseen.extend(&live.gaps().kinds);
        let stale_since = stale.or_else(|| live.readiness.stale()).map(|stale| stale.since);
        let transitions = self.history.lock().as_mut().map(|history| {
            history.observe(&index, &changes, Visibility { stale_since, unseen }, live.now())
        });
        for (transition, record) in transitions.iter().flatten() {
            log(*transition, record, live.now());
        }
        for change in changes {
            let [old, new] = [change.old, change.new].map(|it| Some(Reported::new(&index, &it?)));
            self.feed.publish(old.as_ref(), new.as_ref());
        }
        index
    }

    /// The warnings and critical findings of `namespace`, and then their changes.
    pub async fn subscribe(&self, namespace: String) -> Subscription<Reported> {
        let index = self.current().await;
        let snapshot =
            index.list(&namespace, ALL).map(|(_, it)| Reported::new(&index, it)).collect();
        self.feed.subscribe(snapshot, move |it| it.found.is_listed() && it.found.is_in(&namespace))
    }
}

fn log(transition: Transition, record: &HistoryRecord, now: Timestamp) {
    let what = match transition {
        Transition::Opened => "opened",
        Transition::AlreadyOpen => "was already open",
        Transition::BecameCritical => "became critical",
        Transition::Cleared => "cleared",
    };
    let (labels, finding) = (record.found.labels(), record.found.at(record.cleared.unwrap_or(now)));
    let time = |time: Option<Timestamp>| time.map(|time| format!("{time:.0}"));
    let cause = record.parent.as_ref().map(|parent| parent.labels());
    tracing::info!(
        id = labels.id,
        reason = labels.reason,
        severity = labels.severity,
        namespace = labels.namespace,
        kind = labels.kind,
        object = labels.object,
        claim = labels.claim,
        workload_kind = labels.workload_kind,
        workload = labels.workload,
        node = labels.node,
        parent = cause.as_ref().map(|it| &it.id),
        cause = cause.as_ref().map(|it| format!("{} {}", it.reason, it.object)),
        ignored = finding.ignored,
        since = time(finding.since.and_then(from_timestamp)),
        cleared = time(record.cleared),
        detail = finding.message,
        "finding {what}"
    );
}
