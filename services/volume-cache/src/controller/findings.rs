//! Keeps the findings' index in step with the cache, and tells its watchers and the metrics.

use std::sync::Arc;
use std::time::{Duration, Instant};

use moorage_runtime::Part;
use moorage_runtime::feed::{Feed, Subscription};
use moorage_runtime::metrics::Sample;
use moorage_volume_cache_core::cache::ALL;
use moorage_volume_cache_core::findings::{FindingIndex, FindingReason, Found, Severity};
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
    samples: parking_lot::Mutex<Vec<Sample>>,
    started: tokio::sync::OnceCell<()>,
}

impl Findings {
    /// Findings that are brought up to date when they are asked for.
    pub fn new(live: Arc<SharedCache>, backlog: usize) -> Arc<Self> {
        Arc::new(Self {
            live,
            index: Mutex::default(),
            feed: Feed::new(backlog),
            samples: Default::default(),
            started: Default::default(),
        })
    }

    /// Also keeps them up to date in between, with `moorage_findings`.
    pub fn keep_current(self: &Arc<Self>, part: &Part) {
        let (shown, findings) = (self.clone(), self.clone());
        let help = "Findings, by reason and severity";
        part.host().metrics().sample("findings", help, move || shown.samples.lock().clone());
        part.host().spawn(async move {
            findings.live.readiness.ready().await;
            findings.start().await;
            let mut changes = findings.live.changes();
            loop {
                let began = Instant::now();
                let samples = count(&*findings.current().await);
                *findings.samples.lock() = samples;
                tokio::time::sleep(PAUSE.max(began.elapsed() * PAUSE_PER_WORK)).await;
                tokio::time::timeout(TICK, changes.changed()).await.ok();
            }
        });
    }

    async fn start(&self) {
        let lists = tokio::time::timeout(FIRST_LISTS_TIMEOUT, self.live.optional_kinds_tried());
        self.started.get_or_init(|| async { lists.await.unwrap_or_default() }).await;
    }

    /// The index, with every change that the cache had when this was called.
    pub async fn current(&self) -> MutexGuard<'_, FindingIndex> {
        self.start().await;
        let (mut index, live) = (self.index.lock().await, &self.live);
        live.look(|state| index.begin(state, live.take_touched()));
        while live.look(|state| index.step(state)) {
            tokio::task::yield_now().await;
        }
        for change in live.look(|state| index.finish(state)) {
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

/// Every series is there from the start, so that an alert can tell none from not known.
fn count(index: &FindingIndex) -> Vec<Sample> {
    let label = |name: &str, prefix| name.trim_start_matches(prefix).to_lowercase();
    let sample = |reason: FindingReason, severity: Severity| {
        let labels = vec![
            ("reason", label(reason.as_str_name(), "FINDING_REASON_")),
            ("severity", label(severity.as_str_name(), "SEVERITY_")),
        ];
        (labels, index.count(reason, severity) as i64)
    };
    let reasons = (1..).map_while(|number| FindingReason::try_from(number).ok());
    // A parent stands for findings that are counted themselves.
    use FindingReason::{DriverFailing, NodeDown, ProvisionerFailing, ZoneDown};
    let reasons = reasons
        .filter(|it| !matches!(it, ZoneDown | NodeDown | DriverFailing | ProvisionerFailing));
    reasons.flat_map(|it| [sample(it, Severity::Warning), sample(it, Severity::Critical)]).collect()
}
