//! The objects of one kind, their history, and their subscribers.
//!
//! A list's differences are held back until the list is whole, so the objects are always a state
//! that the cluster had, and always have a revision.
//!
//! ConfigMaps come from one watch for each namespace, and those have no mutual order. A revision
//! then has the latest of their versions, and the store has reached only the earliest.

use std::collections::BTreeMap;
use std::sync::Arc;

use moorage_model::Key;
use moorage_model::object::Change;
use moorage_model::revision::Revision;
use moorage_proto::gateway::v1::ListResponse;
use moorage_runtime::feed::{Feed, Subscription};
use moorage_runtime::paging::Page;
use parking_lot::Mutex;

use super::cursor::Cursor;
use super::filter::Filter;
use super::history::{History, Stamp, Step, Transition};
use super::object::Object;

/// Parts a page token's key from its revision. It sorts before all that a key can hold, so the
/// two together still mark the same place in the list.
const REVISION_MARK: char = '\0';

/// Why a store cannot answer from a revision.
#[derive(Debug, PartialEq, Eq)]
pub enum RevisionError {
    /// It has not come so far.
    Behind(Revision),
    /// It is further, and does not have the changes since.
    NotKept(Revision),
}

pub struct Store {
    /// Held while subscribing and publishing, so that a snapshot and its changes join exactly.
    state: Mutex<State>,
    feed: Feed<Step>,
}

struct State {
    objects: BTreeMap<Key, Entry>,
    /// The sum of the objects' digests.
    digest: u64,
    watches: Vec<Progress>,
    history: History,
}

struct Entry {
    object: Arc<Object>,
    /// The object as every snapshot has it.
    added: Arc<Step>,
}

/// How far one watch has come.
#[derive(Default)]
struct Progress {
    /// Absent before its first list.
    version: Option<u64>,
    /// What has changed since; `None` for an object that is gone.
    staged: BTreeMap<Key, Option<Object>>,
}

impl Store {
    /// A store that is fed by so many `watches`. It keeps the last `backlog` small changes, and its
    /// subscribers may each fall as far behind.
    pub fn new(watches: usize, backlog: usize) -> Self {
        let state = State {
            objects: BTreeMap::new(),
            digest: 0,
            watches: (0..watches).map(|_| Progress::default()).collect(),
            history: History::new(backlog),
        };
        Self { state: Mutex::new(state), feed: Feed::weighing(backlog, Step::weight) }
    }

    /// Takes in changes, which nobody sees before [`Self::commit`].
    pub fn stage(&self, watch: usize, changes: impl IntoIterator<Item = Change<Object>>) {
        self.state.lock().watches[watch].staged.extend(changes.into_iter().map(|it| match it {
            Change::Apply(key, object) => (key, Some(object)),
            Change::Delete(key) => (key, None),
        }));
    }

    /// Applies what `watch` has staged, with which it is at `version`.
    pub fn commit(&self, watch: usize, version: u64, is_list: bool) {
        let mut state = self.state.lock();
        let (before, mut changes) = (state.digest, Vec::new());
        for (key, object) in std::mem::take(&mut state.watches[watch].staged) {
            state.replace(key, object, &mut changes);
        }
        let Some(earlier) = state.watches[watch].version.replace(version) else {
            return state.history.clear();
        };
        let stamp = Stamp { version, is_list, before, after: state.revision() };
        let step = Arc::new(Step { changes: changes.into(), stamp: Some(stamp) });
        if version < earlier {
            // etcd was restored, and nobody should be led through what it lost.
            state.history.clear();
        } else if !step.changes.is_empty() {
            state.history.push(step.clone());
        }
        self.feed.publish(None, Some(&step));
    }

    pub fn revision(&self) -> Revision {
        self.state.lock().revision()
    }

    /// Whether it has the very state of `revision`, or every change since.
    pub fn knows(&self, revision: Revision) -> bool {
        self.state.lock().steps_since(revision).is_some()
    }

    /// The version that all of its watches have reached.
    pub fn reached(&self) -> u64 {
        self.state.lock().reached()
    }

    /// Starts with a snapshot, or with the changes since `resume_from`. The start ends in a state
    /// that is no older than any of `minimums`.
    pub fn subscribe(
        &self,
        filter: Filter,
        minimums: &[Revision],
        resume_from: Option<Revision>,
    ) -> Result<(Subscription<Step>, Cursor), RevisionError> {
        let state = self.state.lock();
        let floor = state.floor(minimums.iter().chain(&resume_from))?;
        let filter = Arc::new(filter);
        let cursor = Cursor::new(filter.clone(), state.revision_from(floor), floor);
        let wants = move |step: &Step| {
            // Even a list that changes nothing may lower the revision.
            step.stamp.is_some_and(|stamp| stamp.is_list)
                || step.changes.iter().flat_map(Transition::objects).any(|it| filter.matches(it))
        };
        let start = if let Some(revision) = resume_from {
            let count = state.steps_since(revision).ok_or(RevisionError::NotKept(revision))?;
            state.history.latest(count).filter(|step| wants(step)).cloned().collect()
        } else {
            let snapshot = state.objects.values().map(|entry| &entry.added);
            snapshot.filter(|step| wants(step)).cloned().collect()
        };
        Ok((self.feed.subscribe(start, wants), cursor))
    }

    /// One page, from a state that is no older than any of `minimums`.
    pub fn page(
        &self,
        filter: &Filter,
        page: &Page,
        minimums: &[Revision],
    ) -> Result<ListResponse, RevisionError> {
        let state = self.state.lock();
        let revision = state.revision_from(state.floor(minimums)?).to_string();
        let rest = state.objects.range::<str, _>(page.range());
        let wanted = rest.filter(|(_, entry)| filter.matches(&entry.object));
        let (resources, next_page_token) = page.fill(wanted.map(|(key, entry)| {
            (format!("{key}{REVISION_MARK}{revision}"), entry.object.resource())
        }));
        Ok(ListResponse { resources, next_page_token, stale: None, revision })
    }

    pub fn objects(&self) -> usize {
        self.state.lock().objects.len()
    }

    pub fn subscribers(&self) -> usize {
        self.feed.watchers()
    }
}

/// The revision of the page before `page`.
pub fn revision_before(page: &Page) -> Option<Revision> {
    page.after()?.split_once(REVISION_MARK)?.1.parse().ok()
}

impl State {
    fn replace(&mut self, key: Key, new: Option<Object>, changes: &mut Vec<Transition>) {
        let old = self.objects.get(&key).map(|entry| entry.object.clone());
        let digests = [old.as_deref(), new.as_ref()].map(|it| it.map(|object| object.digest));
        if digests[0] == digests[1] {
            return;
        }
        let [removed, added] = digests.map(Option::unwrap_or_default);
        self.digest = self.digest.wrapping_sub(removed).wrapping_add(added);

        let new = new.map(Arc::new);
        if let Some(object) = new.clone() {
            let changes = Box::new([Transition { old: None, new: new.clone() }]);
            let added = Arc::new(Step { changes, stamp: None });
            self.objects.insert(key, Entry { object, added });
        } else {
            self.objects.remove(&key);
        }
        if old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| old.uid != new.uid) {
            changes.extend([Transition { old, new: None }, Transition { old: None, new }]);
        } else {
            changes.push(Transition { old, new });
        }
    }

    fn versions(&self) -> impl Iterator<Item = u64> {
        self.watches.iter().map(|watch| watch.version.unwrap_or(0))
    }

    fn reached(&self) -> u64 {
        self.versions().min().unwrap_or(0)
    }

    fn revision(&self) -> Revision {
        self.revision_from(0)
    }

    fn revision_from(&self, floor: u64) -> Revision {
        Revision { version: self.versions().fold(floor, u64::max), digest: Some(self.digest) }
    }

    fn steps_since(&self, revision: Revision) -> Option<usize> {
        if revision.digest == Some(self.digest) {
            return Some(0);
        }
        self.history.steps_since(revision)
    }

    /// The latest version among `minimums` that is met only by having its state, or 0. The watch
    /// of a quiet kind stays at its last event, however far the cluster's version moves.
    fn floor<'a>(
        &self,
        minimums: impl IntoIterator<Item = &'a Revision>,
    ) -> Result<u64, RevisionError> {
        let mut unreached = minimums.into_iter().filter(|it| it.version > self.reached());
        unreached.try_fold(0, |floor: u64, &minimum| {
            self.steps_since(minimum).ok_or(RevisionError::Behind(minimum))?;
            Ok(floor.max(minimum.version))
        })
    }
}
