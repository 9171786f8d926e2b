//! The cores, driven as the service drives them, with the CPU time that they take.

use std::error::Error;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use moorage_model::object::Encoded;
use moorage_model::{Key, name};
use moorage_proto::volumecache::v1::explain_request::Subject;
use moorage_proto::volumecache::v1::{ExplainResponse, Workload};
use moorage_volume_cache_core::cache::{ALL, Cache, Change};
use moorage_volume_cache_core::findings::{
    ClusterState, EventDeduplicator, FindingIndex, Gaps, History, PodQuery, Releases, Series,
    SubjectKind, Visibility,
};
use moorage_volume_cache_core::graph::{Touched, Volume};
use moorage_volume_cache_core::objects::{Kind, Object};
use serde_json::Value;

use crate::objects::{self, START, VOLUMES_PER_NODE};

pub type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// A watch event, decoded. Without a record it is a delete.
pub type Update = (Kind, Key, Option<Object>);

pub fn put(object: &Value) -> Outcome<Update> {
    let (kind, key, _) = delete(object)?;
    Ok((kind, key, kind.decode(&Encoded::Json(object.to_string().into()))?))
}

pub fn delete(object: &Value) -> Outcome<Update> {
    let kind = object["kind"].as_str().and_then(|it| Kind::named(None, it)).ok_or("no kind")?;
    let field = |name: &str| object["metadata"][name].as_str().unwrap_or_default();
    Ok((kind, name::key(field("namespace"), field("name")), None))
}

/// The CPU time that `work` takes.
pub fn cpu(work: impl FnOnce() -> Outcome) -> Outcome<Duration> {
    let used = || -> Outcome<Duration> {
        // This has the kernel bring its count up to date.
        std::thread::yield_now();
        let counts = std::fs::read_to_string("/proc/thread-self/schedstat")?;
        Ok(Duration::from_nanos(counts.split(' ').next().unwrap_or_default().parse()?))
    };
    let before = used()?;
    work()?;
    Ok(used()? - before)
}

/// The process's resident memory, in MiB.
pub fn resident() -> Outcome<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).ok_or("no RssAnon")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

#[derive(Default)]
pub struct Replica {
    cache: Cache,
    pub index: FindingIndex,
    pub now: Timestamp,
    gaps: Gaps,
    releases: Releases,
    touched: Touched,
    history: History,
    ledger: Option<EventDeduplicator>,
    series_outdated: bool,
}

impl Replica {
    /// A healthy fleet that has not settled yet.
    pub fn with_fleet(nodes: usize, files_attach: bool) -> Outcome<Self> {
        let mut replica = Self { now: START + SignedDuration::from_mins(10), ..Self::default() };
        replica.load(objects::drivers_and_classes(files_attach))?;
        for node in 0..nodes {
            replica.load([objects::node(node, true), objects::csi_node(node)])?;
            replica.load([objects::stateful_set(node)])?;
            replica.load((0..VOLUMES_PER_NODE).flat_map(|it| objects::volume_in_use(node, it)))?;
        }
        Ok(replica)
    }

    pub fn load(&mut self, objects: impl IntoIterator<Item = Value>) -> Outcome {
        for object in objects {
            self.link(put(&object)?);
        }
        Ok(())
    }

    fn link(&mut self, (kind, key, record): Update) {
        match record {
            Some(record) => self.cache.graph.apply(key, record),
            None => self.cache.graph.delete(kind, key),
        }
    }

    /// Returns what a watcher of volumes would be given.
    pub fn apply(&mut self, updates: impl IntoIterator<Item = Update>) -> Vec<Change<Volume>> {
        updates.into_iter().for_each(|update| self.link(update));
        let changes = self.cache.settle();
        self.releases.note_all(&changes, &self.cache.graph, self.now);
        self.touched.merge(changes.touched);
        changes.volumes
    }

    /// Brings the findings and their history up to date.
    pub fn round(&mut self) {
        let (cache, gaps, releases) = (&self.cache, &self.gaps, &self.releases);
        let state = ClusterState { cache, gaps, releases, now: self.now };
        let changes = self.index.update(state, std::mem::take(&mut self.touched));
        let mut changed = changes.iter().flat_map(|it| it.old.iter().chain(&it.new));
        self.series_outdated |= changed.any(|it| it.is_listed());
        let visibility = Visibility { stale_since: None, unseen: Default::default() };
        self.history.observe(&self.index, &changes, visibility, self.now);
    }

    /// What a leader does once a second: the metrics, and five Events.
    pub fn tick(&mut self) {
        self.now += SignedDuration::from_secs(1);
        self.round();
        if std::mem::take(&mut self.series_outdated) {
            std::hint::black_box(Series::of(&self.index, 1000));
        }
        let (cache, gaps, releases, now) = (&self.cache, &self.gaps, &self.releases, self.now);
        let resume =
            || EventDeduplicator::resume(Some(Vec::new()), &self.history, &cache.graph, now);
        let ledger = self.ledger.get_or_insert_with(resume);
        for event in ledger.due(&self.history, ClusterState { cache, gaps, releases, now }, 5) {
            ledger.wrote(&event, now);
        }
    }

    /// Like the call, this first catches up.
    pub fn why(&mut self, kind: SubjectKind, key: &str) -> Outcome<ExplainResponse> {
        self.round();
        let (cache, gaps, releases, now) = (&self.cache, &self.gaps, &self.releases, self.now);
        let answer = self.index.explain(ClusterState { cache, gaps, releases, now }, kind, key);
        let history = Some(self.history.involving(kind, key, now));
        Ok(ExplainResponse { history, ..answer.ok_or("there is no answer")? })
    }

    /// The same for a StatefulSet.
    pub fn why_set(&mut self, name: &str) -> Outcome<ExplainResponse> {
        self.round();
        let (cache, gaps, releases, now) = (&self.cache, &self.gaps, &self.releases, self.now);
        let state = ClusterState { cache, gaps, releases, now };
        let [namespace, kind, name] = ["shop", "sts", name].map(Into::into);
        let subject = Subject::Workload(Workload { namespace, kind, name });
        let query = PodQuery::of(&subject).filter(|it| state.has_pods_of(it)).ok_or("no pods")?;
        let answer = self.index.explain_pods(state, &query, Ok(&[])).ok_or("there is no answer")?;
        let history = Some(self.history.of_pods(&query, &answer.replicas, now));
        Ok(ExplainResponse { history, ..answer })
    }

    /// Fails unless an audit lists `count` findings. Returns a digest of all that they say.
    pub fn expect_findings(&self, count: usize) -> Outcome<String> {
        let listed = self.index.list("", ALL).map(|(_, found)| {
            let parent = self.index.parent(found).map(|it| it.at(self.now));
            name::digest(&[&format!("{:?} {parent:?}", found.at(self.now))])
        });
        let listed: Vec<_> = listed.collect();
        match listed.len() == count {
            true => Ok(name::digest(&[&listed.concat()])[..8].into()),
            false => Err(format!("there are {} findings, not {count}", listed.len()).into()),
        }
    }
}
