//! All that a replica knows, and which nodes have changed.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use moorage_model::Name;

use crate::episode::NodeView;
use crate::failure_store::FailureStore;
use crate::node::Node;
use crate::node_index::{Continuity, NodeIndex};
use crate::record::{Cause, Record};

#[derive(Default)]
pub struct State {
    pub nodes: NodeIndex,
    pub failures: FailureStore,
    /// The nodes that, by volume-cache, do not exist and yet have volumes.
    missing: HashSet<Name>,
    /// The nodes whose view changed since the leader last asked. Only a leader collects them.
    dirty: Option<HashSet<Name>>,
}

impl State {
    pub fn observe_node(
        &mut self,
        name: &Name,
        node: Node,
        continuity: Continuity,
        now: Timestamp,
    ) {
        if self.nodes.observe(name, node, continuity, now) {
            self.changed(name);
        }
    }

    pub fn remove_node(&mut self, name: &Name, now: Timestamp) {
        self.nodes.remove(name, now);
        self.changed(name);
    }

    /// See [`FailureStore::put`].
    pub fn put_record(&mut self, record: Record, is_current: bool, now: Timestamp) {
        let node = Name::new(&record.spec.node_name);
        if self.failures.put(Arc::new(record), is_current, now) {
            self.changed(&node);
        }
    }

    pub fn remove_record(&mut self, name: &str) {
        if let Some(record) = self.failures.remove(name) {
            self.changed(&Name::new(&record.spec.node_name));
        }
    }

    pub fn set_missing(&mut self, name: &Name, missing: bool) {
        if if missing { self.missing.insert(name.clone()) } else { self.missing.remove(name) } {
            self.changed(name);
        }
    }

    pub fn forget_missing(&mut self) {
        for name in std::mem::take(&mut self.missing) {
            self.changed(&name);
        }
    }

    fn changed(&mut self, name: &Name) {
        if let Some(deletion) = self.nodes.deletion(name) {
            let covers = |record: &&Arc<Record>| {
                record.status.cause == Cause::Deleted
                    && record.spec.node_uid == *deletion.tracked.node.uid
            };
            if let Some(record) = self.failures.of_node(name).iter().find(covers) {
                let down = deletion.tracked.downtime.as_ref().map(|_| deletion.tracked.seen);
                self.failures.set_seen_down(&record.name, down.unwrap_or(deletion.time));
                self.nodes.forget_deleted(name);
            }
        }
        if let Some(dirty) = &mut self.dirty {
            dirty.insert(name.clone());
        }
    }

    /// Starts collecting changed nodes, with every node as changed.
    pub fn begin_term(&mut self) {
        self.nodes.forget_baselines();
        let recorded = self.failures.all().map(|record| Name::new(&record.spec.node_name));
        self.dirty = Some(self.nodes.names().cloned().chain(recorded).collect());
    }

    pub fn end_term(&mut self) {
        self.dirty = None;
        self.missing.clear();
    }

    pub fn has_dirty(&self) -> bool {
        self.dirty.as_ref().is_some_and(|dirty| !dirty.is_empty())
    }

    pub fn take_dirty(&mut self) -> HashSet<Name> {
        self.dirty.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// The Lease namespaces, other than `ours`, of the installations that own unfinished records.
    pub fn other_installations(&self, ours: &str) -> BTreeSet<String> {
        let owners = self.failures.all().flat_map(|record| {
            let failover = record.status.failover.as_ref().filter(|_| record.is_failing_over());
            let opened_by = record.status.installation.as_ref().filter(|_| record.is_open());
            opened_by.into_iter().chain(failover.and_then(|it| it.installation.as_ref()))
        });
        owners.filter(|owner| *owner != ours).cloned().collect()
    }

    pub fn view(&self, name: &Name) -> NodeView {
        NodeView {
            name: name.clone(),
            tracked: self.nodes.get(name).cloned(),
            deletion: self.nodes.deletion(name).cloned(),
            stand_in: self.nodes.stand_in(name).cloned(),
            missing: self.missing.contains(name),
            proven_off: false,
            records: self.failures.of_node(name),
        }
    }
}
