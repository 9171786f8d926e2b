//! When pods let volumes go, and when claims asked for a change. No Kubernetes object records those,
//! so only a running cache knows.

use std::collections::BTreeMap;

use foldhash::HashMap;
use jiff::Timestamp;
use moorage_model::Name;

use crate::cache::{Change, Changes};
use crate::graph::{Difference, Graph, Marks, OnNode, Volume};
use crate::objects::Kind;

/// What a running cache has seen happen.
#[derive(Debug, Default)]
pub struct Releases {
    /// By volume, then by node. A volume is kept only while an attach or a detach is outstanding.
    volumes: HashMap<Name, BTreeMap<Name, Timestamp>>,
    /// By claim, while a resize or a change of attributes is under way.
    changes: HashMap<Name, Timestamp>,
}

impl Releases {
    /// Takes note of a change that was seen at `now`.
    pub fn note(&mut self, change: &Change<Volume>, now: Timestamp) {
        let Some(old) = &change.old else { return };
        let mut times = self.volumes.remove(&old.name).unwrap_or_default();
        let Some(new) = &change.new else { return };
        // A node that has let go is remembered for as long as another waits to take over.
        let awaited = new.nodes.has(Marks::PENDING);
        for Difference { node, old, new } in old.nodes.differences(&new.nodes) {
            if new.map_or(!awaited, OnNode::is_wanted) {
                times.remove(node);
            } else if old.is_some_and(OnNode::is_wanted) {
                times.insert(node.clone(), now);
            }
        }
        if !awaited && old.nodes.has(Marks::PENDING) {
            times.retain(|node, _| new.on(node).is_some());
        }
        if !times.is_empty() {
            self.volumes.insert(new.name.clone(), times);
        }
    }

    /// Takes note of all that one settling of the cache changed.
    #[doc(hidden)]
    pub fn note_all(&mut self, changes: &Changes, graph: &Graph, now: Timestamp) {
        changes.volumes.iter().for_each(|change| self.note(change, now));
        for (_, key) in changes.touched.objects.iter().filter(|(kind, _)| *kind == Kind::Claim) {
            if graph.claim(key).and_then(|it| it.status.as_ref()).is_some_and(|it| it.is_changing())
            {
                self.changes.entry(key.clone()).or_insert(now);
            } else {
                self.changes.remove(key);
            }
        }
    }

    pub(super) fn change_asked(&self, claim: &str) -> Option<Timestamp> {
        self.changes.get(claim).copied()
    }

    /// When the last pod on `node` let `volume` go.
    pub fn at(&self, volume: &str, node: &str) -> Option<Timestamp> {
        self.volumes.get(volume)?.get(node).copied()
    }

    /// When a pod on any node last did.
    pub fn last(&self, volume: &str) -> Option<Timestamp> {
        self.volumes.get(volume)?.values().max().copied()
    }
}
