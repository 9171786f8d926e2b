//! The records, as last written or watched.
//!
//! Both our own writes and the watch's echo of them arrive here, in either order. A record never
//! goes back to an earlier generation, so a reconciler always reads what it last wrote.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use crate::failover::status::Step;
use crate::record::Record;

/// A record before and after a change.
pub type RecordChange = (Option<Arc<Record>>, Option<Arc<Record>>);

#[derive(Default)]
pub struct FailureStore {
    records: BTreeMap<String, Arc<Record>>,
    by_node: HashMap<String, BTreeSet<String>>,
    /// The names of the records whose failover is at work.
    at_work: BTreeSet<String>,
    /// The changes that watchers have yet to be sent.
    pub changes: Vec<RecordChange>,
}

impl FailureStore {
    /// Takes in a version of a record, and returns whether it was new.
    pub fn put(&mut self, record: Arc<Record>) -> bool {
        let known = self.records.get(&record.name);
        let is_old = |known: &Arc<Record>| {
            known.uid == record.uid
                && (known.generation > record.generation || known.version == record.version)
        };
        if known.is_some_and(is_old) {
            return false;
        }
        let old = self.unlist(&record.name);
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
    fn a_late_echo_does_not_undo_a_write_but_a_new_object_replaces_it() {
        let version = |uid: &str, generation: i64| {
            let (uid, version) = (uid.to_owned(), generation.to_string());
            Arc::new(Record { uid, version, generation, ..Record::default() })
        };
        let mut store = FailureStore::default();
        assert!(store.put(version("a", 2)));
        assert!(!store.put(version("a", 1)));
        assert!(!store.put(version("a", 2)));
        assert!(store.put(version("b", 1)));
        assert_eq!(store.of_node(""), [version("b", 1)]);
    }
}
