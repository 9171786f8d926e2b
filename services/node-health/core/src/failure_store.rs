//! The records, as last written or watched.
//!
//! Both our own writes and the watch's echo of them arrive here, in either order. An echo never takes
//! a record back to an earlier generation, so a reconciler always reads what it last wrote. A read
//! from the API server does, since etcd may have been restored from a backup.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use jiff::Timestamp;

use crate::failover::status::{Failover, Step};
use crate::record::{Cause, Record};

/// A record before and after a change.
pub type RecordChange = (Option<Arc<Record>>, Option<Arc<Record>>);

/// When this replica first saw a record as it is. Waits are timed from these, since the times in
/// the record may be another replica's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seen {
    /// The node being down.
    pub down: Timestamp,
    /// The failover's step.
    pub step: Timestamp,
    /// The failover's proof, or request to power off.
    pub proof: Timestamp,
    /// The failover's message.
    pub message: Timestamp,
    /// That proof or request came back with an older version of the record.
    pub restored: bool,
}

impl Seen {
    fn first(now: Timestamp) -> Self {
        Self { down: now, step: now, proof: now, message: now, restored: false }
    }

    fn after(mut self, old: &Record, new: &Record, now: Timestamp) -> Self {
        let none = Failover::default();
        let [was, is] = [old, new].map(|record| record.status.failover.as_ref().unwrap_or(&none));
        if (was.step, was.step_time()) != (is.step, is.step_time()) {
            self.step = now;
        }
        if was.message != is.message {
            self.message = now;
        }
        let given = |failover: &Failover| {
            (
                failover.proof.as_ref().map(|it| it.time),
                failover.power_off.as_ref().map(|it| it.time),
            )
        };
        if given(was) != given(is) {
            (self.proof, self.restored) = (now, false);
        }
        self.restored |= new.generation < old.generation;
        self
    }
}

#[derive(Default)]
pub struct FailureStore {
    records: BTreeMap<String, Arc<Record>>,
    by_node: HashMap<String, BTreeSet<String>>,
    /// The names of the records whose failover is at work.
    at_work: BTreeSet<String>,
    /// The names of the open records of deleted nodes.
    deleted: BTreeSet<String>,
    seen: HashMap<String, Seen>,
    /// The changes that watchers have yet to be sent.
    pub changes: Vec<RecordChange>,
}

impl FailureStore {
    /// Takes in a version of a record, and returns whether it was new. An earlier generation counts
    /// only if it `is_current`.
    pub fn put(&mut self, record: Arc<Record>, is_current: bool, now: Timestamp) -> bool {
        let known = self.records.get(&record.name);
        let is_old = |known: &Arc<Record>| {
            known.uid == record.uid
                && ((known.generation > record.generation && !is_current)
                    || known.version == record.version)
        };
        if known.is_some_and(is_old) {
            return false;
        }
        let seen = match known.filter(|known| known.uid == record.uid) {
            Some(known) => self.seen(&record.name).after(known, &record, now),
            None => Seen::first(now),
        };
        let old = self.unlist(&record.name);
        self.seen.insert(record.name.clone(), seen);
        if record.is_open() && record.status.cause == Cause::Deleted {
            self.deleted.insert(record.name.clone());
        }
        self.by_node.entry(record.spec.node_name.clone()).or_default().insert(record.name.clone());
        if record.step().is_some_and(Step::is_at_work) {
            self.at_work.insert(record.name.clone());
        }
        self.changes.push((old, Some(record.clone())));
        self.records.insert(record.name.clone(), record);
        true
    }

    pub fn remove(&mut self, name: &str) -> Option<Arc<Record>> {
        let old = self.unlist(name)?;
        self.changes.push((Some(old.clone()), None));
        Some(old)
    }

    fn unlist(&mut self, name: &str) -> Option<Arc<Record>> {
        let old = self.records.remove(name)?;
        self.at_work.remove(name);
        self.deleted.remove(name);
        self.seen.remove(name);
        let siblings = self.by_node.get_mut(&old.spec.node_name)?;
        siblings.remove(name);
        if siblings.is_empty() {
            self.by_node.remove(&old.spec.node_name);
        }
        Some(old)
    }

    pub fn get(&self, name: &str) -> Option<&Arc<Record>> {
        self.records.get(name)
    }

    pub fn seen(&self, name: &str) -> Seen {
        self.seen.get(name).copied().unwrap_or_default()
    }

    /// Notes since when this replica saw the record's node down, before the Node was deleted.
    pub fn set_seen_down(&mut self, name: &str, time: Timestamp) {
        if let Some(seen) = self.seen.get_mut(name) {
            seen.down = time;
        }
    }

    /// The open records of deleted nodes.
    pub fn of_deleted_nodes(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.deleted.iter().filter_map(|name| self.records.get(name))
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.records.values()
    }

    /// The records whose failover is at work.
    pub fn at_work(&self) -> impl Iterator<Item = &Arc<Record>> {
        self.at_work.iter().filter_map(|name| self.records.get(name))
    }

    /// The records whose names are in `range`, in order of name.
    pub fn range(&self, range: (Bound<&str>, Bound<&str>)) -> impl Iterator<Item = &Arc<Record>> {
        self.records.range::<str, _>(range).map(|(_, record)| record)
    }

    /// A node's records: the ended ones as they ended, then the open ones as they began.
    pub fn of_node(&self, node: &str) -> Vec<Arc<Record>> {
        let names = self.by_node.get(node).into_iter().flatten();
        let mut records: Vec<_> =
            names.filter_map(|name| self.records.get(name).cloned()).collect();
        records.sort_by_key(|record| (record.is_open(), record.status.end_time, record.spec.since));
        records
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_echo_does_not_undo_a_write_but_a_read_or_a_new_object_does() {
        let version = |uid: &str, generation: i64| {
            let (uid, version) = (uid.to_owned(), generation.to_string());
            Arc::new(Record { uid, version, generation, ..Record::default() })
        };
        let mut store = FailureStore::default();
        let mut put = |uid, generation, is_current| {
            (
                store.put(version(uid, generation), is_current, Timestamp::MIN),
                store.seen("").restored,
            )
        };
        assert_eq!(put("a", 2, false), (true, false));
        assert_eq!(put("a", 1, false), (false, false));
        assert_eq!(put("a", 2, true), (false, false));
        assert_eq!(put("a", 1, true), (true, true));
        assert_eq!(put("b", 1, false), (true, false));
        assert_eq!(store.of_node(""), [version("b", 1)]);
    }
}
