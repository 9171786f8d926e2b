//! When findings opened and cleared, as one replica saw it.
//!
//! ```text
//! FindingChange ─► open ─► missing for a while, in a current view ─► cleared (bounded)
//! ```
//!
//! A finding that leaves the index has not always cleared. Watches have no mutual order, a relist
//! shows half a cluster, and a kind that is lost takes its evidence along. So changes wait while
//! the view is stale, and a finding clears only once it has stayed away with as much in view as
//! when it was last seen.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::{SignedDuration, Timestamp};
use moorage_proto::time::timestamp;
use moorage_proto::volumecache::v1::{
    FindingHistory, Interruption, ListFindingsRequest, Replica, Subject, SubjectKind,
};
use prost::Message;

use super::finding::{Found, subject};
use super::index::{FindingChange, FindingIndex};
use super::pod_set::{Choice, PodQuery};
use super::selection::{Entry, Selection};
use crate::graph::Input;
use crate::links::Edit;
use crate::objects::Kind;

/// A finding that is back within this time never cleared.
const SETTLE: SignedDuration = SignedDuration::from_secs(5);
/// Every question makes a round, and thousands of findings may be missing. So they are looked at
/// only this often.
const CLEAR_PERIOD: SignedDuration = SignedDuration::from_millis(200);
const MOST_CLEARED: usize = 10_000;
/// As encoded, with their parents. One finding can name thousands of pods.
const MOST_CLEARED_BYTES: usize = 32 << 20;
const MOST_INTERRUPTIONS: usize = 50;
/// Of one object, in an explanation.
const MOST_EXPLAINED: usize = 20;

/// One finding, from when it opened to when it cleared.
#[derive(Clone, Debug)]
pub struct HistoryRecord {
    /// The finding at its worst.
    pub found: Arc<Found>,
    /// The largest parent that it had. As a zone recovers, its findings pass to single nodes.
    pub parent: Option<Arc<Found>>,
    /// Unset if it was open already when it came into view.
    pub opened: Option<Timestamp>,
    /// When it left the index.
    pub cleared: Option<Timestamp>,
    /// The kinds that were missing from the widest view that had it.
    unseen: Arc<BTreeSet<Kind>>,
    /// Once it has left the index: sorts the last to clear first.
    key: String,
}

impl HistoryRecord {
    fn bytes(&self) -> usize {
        self.parent.iter().chain([&self.found]).map(|it| it.finding.encoded_len()).sum()
    }

    fn entry(&self) -> Entry<'_> {
        let Self { key, found, opened, cleared, .. } = self;
        Entry { key, found, parent: self.parent.as_deref(), opened: *opened, cleared: *cleared }
    }

    fn adopt(&mut self, parent: Option<&Arc<Found>>) {
        if parent.map(|it| it.size()) > self.parent.as_ref().map(|it| it.size()) {
            self.parent = parent.cloned();
        }
    }
}

/// The records that have left the index, by the names of their objects and workloads.
#[derive(Debug, Default)]
struct RecordsByName(BTreeMap<(Input, usize), Arc<HistoryRecord>>);

impl RecordsByName {
    fn edit(&mut self, edit: Edit, record: &Arc<HistoryRecord>) {
        let finding = &record.found.finding;
        let objects = record.found.objects().map(|it| (&*it.namespace, &*it.name));
        let workloads = finding.workload.iter().chain(&finding.owner);
        for name in objects.chain(workloads.map(|it| (&*it.namespace, &*it.name))) {
            let link = (Input::of("name", name), Arc::as_ptr(record).addr());
            match edit {
                Edit::Link => self.0.insert(link, record.clone()),
                Edit::Unlink => self.0.remove(&link),
            };
        }
    }

    /// Each record that has one of `names`, with their namespaces, and perhaps others.
    fn having<'a>(
        &self,
        names: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> impl Iterator<Item = &Arc<HistoryRecord>> {
        let names = names.into_iter().map(|name| Input::of("name", name));
        let links = names.flat_map(|name| self.0.range((name, 0)..=(name, usize::MAX)));
        links.map(|((_, id), record)| (id, record)).collect::<HashMap<_, _>>().into_values()
    }
}

/// What has happened to a finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    Opened,
    /// It was open before the replica could see it.
    AlreadyOpen,
    BecameCritical,
    Cleared,
}

/// How much of the cluster a round of the index saw.
pub struct Visibility {
    /// The view was stale at some point of the round, since this time.
    pub stale_since: Option<Timestamp>,
    /// The kinds that were out of view.
    pub unseen: BTreeSet<Kind>,
}

/// The open findings, and a bounded number of cleared ones.
#[derive(Debug, Default)]
pub struct History {
    /// Unset before the first current view.
    start: Option<Timestamp>,
    /// The last state of each finding that has changed since the last current view.
    changed: HashMap<String, Option<Arc<Found>>>,
    open: HashMap<String, HistoryRecord>,
    /// Those of `open` that have left the index.
    missing: HashMap<String, Arc<HistoryRecord>>,
    cleared: VecDeque<Arc<HistoryRecord>>,
    cleared_bytes: usize,
    by_name: RecordsByName,
    /// When `missing` was last looked at.
    last_clear: Option<Timestamp>,
    revision: u64,

    stale: bool,
    unseen: Arc<BTreeSet<Kind>>,
    never_seen: BTreeSet<Kind>,
    /// When a kind last came into view.
    widened: Option<Timestamp>,
    interruptions: VecDeque<(Timestamp, Option<Timestamp>)>,
}

impl History {
    /// Takes in a round of `index`, and returns what has happened.
    pub fn observe(
        &mut self,
        index: &FindingIndex,
        changes: &[FindingChange],
        visibility: Visibility,
        now: Timestamp,
    ) -> Vec<(Transition, HistoryRecord)> {
        for FindingChange { old, new } in changes {
            if let Some(found) = old.iter().chain(new).find(|found| found.is_listed()) {
                self.changed
                    .insert(found.finding.id.clone(), new.clone().filter(|it| it.is_listed()));
            }
        }
        let was_blind = self.start.is_none() || self.stale;
        self.look(visibility, now);
        if self.stale {
            return Vec::new();
        }
        let late = was_blind || self.widened.is_some_and(|at| is_recent(at, now));
        let mut transitions = Vec::new();
        self.revision += self.changed.len() as u64;
        for (id, found) in std::mem::take(&mut self.changed) {
            match found {
                Some(found) => transitions.extend(self.see(index, found, (!late).then_some(now))),
                None => self.miss(id, now),
            }
        }
        // Until the last of a cause's findings has opened, the first has seen only a part of it.
        if !transitions.is_empty() {
            for record in self.open.values_mut().filter(|it| it.cleared.is_none()) {
                record.adopt(index.parent(&record.found));
            }
        }
        transitions.extend(self.clear(now));
        transitions
    }

    fn look(&mut self, Visibility { stale_since, unseen }: Visibility, now: Timestamp) {
        self.stale = stale_since.is_some();
        if self.start.is_none() && self.stale {
            return;
        } else if self.start.is_none() {
            (self.start, self.never_seen) = (Some(now), unseen.clone());
        }
        if !self.stale && *self.unseen != unseen {
            self.widened = (!self.unseen.is_subset(&unseen)).then_some(now).or(self.widened);
            self.never_seen.retain(|kind| unseen.contains(kind));
            self.unseen = Arc::new(unseen);
        }
        let interrupted = self.stale || !self.unseen.is_subset(&self.never_seen);
        match self.interruptions.back_mut() {
            Some((_, end @ None)) => *end = (!interrupted).then_some(now),
            _ if interrupted => self.interruptions.push_back((stale_since.unwrap_or(now), None)),
            _ => {}
        }
        if self.interruptions.len() > MOST_INTERRUPTIONS {
            // The two oldest become one, which claims less than is known and never more.
            self.interruptions[1].0 = self.interruptions[0].0;
            self.interruptions.pop_front();
        }
    }

    fn see(
        &mut self,
        index: &FindingIndex,
        found: Arc<Found>,
        opened: Option<Timestamp>,
    ) -> Option<(Transition, HistoryRecord)> {
        let (id, parent, unseen) = (&found.finding.id, index.parent(&found), self.unseen.clone());
        if let Some(back) = self.missing.remove(id) {
            self.by_name.edit(Edit::Unlink, &back);
        }
        let Some(record) = self.open.get_mut(id) else {
            let (id, parent) = (id.clone(), parent.cloned());
            let record =
                HistoryRecord { found, parent, opened, cleared: None, unseen, key: String::new() };
            self.open.insert(id, record.clone());
            return Some((opened.map_or(Transition::AlreadyOpen, |_| Transition::Opened), record));
        };
        record.adopt(parent);
        // It may rest on all that was ever in view.
        if unseen.is_subset(&record.unseen) {
            record.unseen = unseen;
        }
        record.cleared = None;
        let (old, new) = (&record.found.finding, &found.finding);
        let worse = new.severity > old.severity;
        if new.severity >= old.severity || new.ignored != old.ignored {
            record.found = found;
        }
        worse.then(|| (Transition::BecameCritical, record.clone()))
    }

    fn miss(&mut self, id: String, now: Timestamp) {
        if let Some(record) = self.open.get_mut(&id).filter(|it| it.cleared.is_none()) {
            record.cleared = Some(now);
            record.key = format!("{:019} {id}", i64::MAX - now.as_microsecond().max(0));
            let record = Arc::new(record.clone());
            self.by_name.edit(Edit::Link, &record);
            self.missing.insert(id, record);
        }
    }

    /// Whether it is missing from a view that would show it.
    fn is_gone(&self, record: &HistoryRecord) -> bool {
        !self.stale && record.cleared.is_some() && self.unseen.is_subset(&record.unseen)
    }

    fn clear(&mut self, now: Timestamp) -> Vec<(Transition, HistoryRecord)> {
        if self.last_clear.is_some_and(|at| now.duration_since(at).abs() < CLEAR_PERIOD) {
            return Vec::new();
        }
        self.last_clear = Some(now);
        let resumed = self.interruptions.back().and_then(|(_, end)| *end);
        let settled = |record: &&Arc<HistoryRecord>| {
            self.is_gone(record)
                && !record.cleared.iter().chain(&resumed).any(|at| is_recent(*at, now))
        };
        let mut cleared: Vec<_> = self.missing.values().filter(settled).cloned().collect();
        cleared.sort_by_key(|record| record.cleared);
        for record in &cleared {
            self.open.remove(&record.found.finding.id);
            self.missing.remove(&record.found.finding.id);
            self.cleared_bytes += record.bytes();
            self.cleared.push_back(record.clone());
            self.revision += 1;
        }
        while (self.cleared.len() > MOST_CLEARED || self.cleared_bytes > MOST_CLEARED_BYTES)
            && let Some(forgotten) = self.cleared.pop_front()
        {
            self.cleared_bytes -= forgotten.bytes();
            self.by_name.edit(Edit::Unlink, &forgotten);
            self.start = self.start.max(forgotten.cleared);
        }
        cleared.into_iter().map(|it| (Transition::Cleared, Arc::unwrap_or_clone(it))).collect()
    }

    /// Rises whenever a record changes.
    pub(super) fn revision(&self) -> u64 {
        self.revision
    }

    /// Whether the last round saw the cluster as it is.
    pub fn is_current(&self) -> bool {
        self.start.is_some() && !self.stale
    }

    /// By id, with those that have left the index and are not yet known to have cleared.
    pub(super) fn open(&self) -> &HashMap<String, HistoryRecord> {
        &self.open
    }

    /// The first to clear comes first.
    pub(super) fn cleared(&self) -> impl Iterator<Item = &HistoryRecord> {
        self.cleared.iter().map(Arc::as_ref)
    }

    /// Every record that has left the index.
    fn left(&self) -> impl Iterator<Item = &Arc<HistoryRecord>> {
        self.cleared.iter().chain(self.missing.values())
    }

    /// Those of `records` that count as cleared, the last first. A finding that has just gone is
    /// shown at once: no answer has it neither open nor cleared.
    fn entries<'a>(&self, records: impl Iterator<Item = &'a Arc<HistoryRecord>>) -> Vec<Entry<'a>> {
        let is_missing = |record: &Arc<HistoryRecord>| {
            self.missing.get(&record.found.finding.id).is_some_and(|it| Arc::ptr_eq(it, record))
        };
        let shown = records.filter(|record| self.is_gone(record) || !is_missing(record));
        let mut entries: Vec<_> = shown.map(|record| record.entry()).collect();
        entries.sort_unstable_by_key(|entry| entry.key);
        entries
    }

    /// How far back the memory goes, and its interruptions that ended after `from`.
    pub fn extent(&self, from: Timestamp, now: Timestamp) -> FindingHistory {
        let from = self.start.unwrap_or(now).max(from);
        let interruptions =
            self.interruptions.iter().filter(|(_, end)| end.is_none_or(|it| it > from));
        FindingHistory {
            start_time: Some(timestamp(self.start.unwrap_or(now))),
            interruptions: interruptions
                .map(|(start, end)| Interruption {
                    start_time: Some(timestamp(*start)),
                    end_time: end.map(timestamp),
                })
                .collect(),
            ..Default::default()
        }
    }

    /// The findings that `request` asks for, of those that have cleared since `from`.
    pub fn select(
        &self,
        request: &ListFindingsRequest,
        from: Timestamp,
        now: Timestamp,
    ) -> Selection<'_> {
        let records =
            self.left().filter(|it| it.cleared >= Some(from) && it.found.is_in(&request.namespace));
        Selection::new(self.entries(records).into_iter(), request, now)
    }

    /// The last cleared findings that involved an object.
    pub fn involving(&self, kind: SubjectKind, key: &str, now: Timestamp) -> FindingHistory {
        let object: Subject = subject(kind, key);
        let records = self.by_name.having([(&*object.namespace, &*object.name)]);
        self.last(records.filter(|it| it.found.objects().any(|it| *it == object)), now)
    }

    /// The same for the pods that `query` stands for, of which `replicas` are the present ones.
    pub fn of_pods(
        &self,
        query: &PodQuery,
        replicas: &[Replica],
        now: Timestamp,
    ) -> FindingHistory {
        let pods: HashSet<_> = replicas.iter().filter_map(|it| it.subject.as_ref()).collect();
        let wanted = |record: &&Arc<HistoryRecord>| {
            query.owns(&record.found) || record.found.objects().any(|it| pods.contains(it))
        };
        let workload = match query.choice {
            Choice::All => return self.last(self.left().filter(wanted), now),
            Choice::Workload { name, .. } => Some((query.namespace, name)),
            Choice::Labels(_) => None,
        };
        let names = pods.iter().map(|it| (&*it.namespace, &*it.name)).chain(workload);
        self.last(self.by_name.having(names).filter(wanted), now)
    }

    fn last<'a>(
        &self,
        records: impl Iterator<Item = &'a Arc<HistoryRecord>>,
        now: Timestamp,
    ) -> FindingHistory {
        let entries = self.entries(records);
        FindingHistory {
            cleared: entries.iter().take(MOST_EXPLAINED).map(|entry| entry.at(now)).collect(),
            cleared_count: entries.len() as i32,
            ..self.extent(Timestamp::MIN, now)
        }
    }
}

/// A clock that is set back must not hold findings open until it has caught up.
fn is_recent(time: Timestamp, now: Timestamp) -> bool {
    now.duration_since(time).abs() < SETTLE
}
