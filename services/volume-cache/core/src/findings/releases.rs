//! When pods let volumes go. No Kubernetes object records that, so only a running cache knows.

use std::collections::BTreeMap;

use foldhash::HashMap;
use jiff::Timestamp;
use moorage_model::Name;

use crate::cache::Change;
use crate::graph::{AttachState, OnNode, Volume};

/// By volume, then by node. A volume is kept only while an attach or a detach is outstanding.
#[derive(Debug, Default)]
pub struct Releases(HashMap<Name, BTreeMap<Name, Timestamp>>);

fn is_wanted(on: &OnNode) -> bool {
    on.pods.iter().any(|user| user.uid.is_some())
}

impl Releases {
    /// Takes note of a change that was seen at `now`.
    pub fn note(&mut self, change: &Change<Volume>, now: Timestamp) {
        let Some(old) = &change.old else { return };
        let mut times = self.0.remove(&old.name).unwrap_or_default();
        let Some(new) = &change.new else { return };
        let wanted = |node: &Name| new.on(node).is_some_and(is_wanted);
        times.extend(old.nodes.iter().filter(|on| is_wanted(on)).map(|on| (on.node.clone(), now)));
        // A node that has let go is remembered for as long as another waits to take over.
        let awaited = new.nodes.iter().any(|on| on.state == AttachState::Pending);
        times.retain(|node, _| !wanted(node) && (awaited || new.on(node).is_some()));
        if !times.is_empty() {
            self.0.insert(new.name.clone(), times);
        }
    }

    /// When the last pod on `node` let `volume` go.
    pub fn at(&self, volume: &str, node: &str) -> Option<Timestamp> {
        self.0.get(volume)?.get(node).copied()
    }

    /// When a pod on any node last did.
    pub fn last(&self, volume: &str) -> Option<Timestamp> {
        self.0.get(volume)?.values().max().copied()
    }
}
