//! Answers that thousands of checks have in common.
//!
//! Those about the nodes are kept from round to round. When any node changes they are worked out
//! again, and only the checks that read a different answer are repeated. So a taint in a lost zone
//! does not have all of its volumes checked again. The others last for one round.

use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use moorage_model::{Key, Name};

use super::fit_outline::FitOutline;
use crate::cache::Cache;
use crate::graph::Input;
use crate::index::Place;
use crate::placement::Likeness;

/// The nodes that can reach a volume.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reach {
    /// In order of name.
    pub nodes: Vec<Name>,
    pub any_up: bool,
    /// When the last of them that is not Ready became so.
    pub down_since: Option<Timestamp>,
    /// When the newest of them joined.
    pub newest: Option<Timestamp>,
}

impl Reach {
    fn of(cache: &Cache, place: &Place) -> Self {
        let (topology, mut reach) = (&cache.placement().topology, Self::default());
        for name in place.nodes(topology).ones().map(|id| topology.name(id)) {
            let Some(node) = cache.graph.node(name) else { continue };
            reach.nodes.push(name.clone());
            reach.any_up |= !node.unready;
            reach.down_since = reach.down_since.max(node.ready_changed.filter(|_| node.unready));
            reach.newest = reach.newest.max(node.created);
        }
        reach.nodes.sort_unstable();
        reach
    }

    /// All that is known of the nodes of `place`.
    pub fn input(place: &Place) -> Input {
        Input::of("reach", place)
    }

    /// Only whether any of them is up.
    pub fn any_up_input(place: &Place) -> Input {
        Input::of("any up", place)
    }
}

/// Whether most of a zone is down.
pub fn outage_input(zone: &str) -> Input {
    Input::of("outage", zone)
}

fn is_down(cache: &Cache, zone: &str) -> bool {
    let down = cache.graph.unready_nodes_by_zone.count(zone);
    !zone.is_empty() && down > 1 && down * 2 > cache.graph.nodes_by_zone.count(zone)
}

/// A rule's answer, and what it rests on.
#[derive(Clone, Debug)]
pub struct Answer {
    pub holds: bool,
    pub inputs: Vec<Input>,
    pub deadline: Option<Timestamp>,
}

#[derive(Debug, Default)]
pub struct QueryCache {
    reaches: HashMap<Place, Arc<Reach>>,
    outages: HashMap<Name, bool>,
    pub fits: HashMap<Likeness, Arc<FitOutline>>,
    /// Whether each shared claim has a finding that explains its pods.
    pub unusable_claims: HashMap<Key, Answer>,
}

impl QueryCache {
    pub fn reach(&mut self, cache: &Cache, place: &Place) -> Arc<Reach> {
        let known = self.reaches.entry(place.clone());
        known.or_insert_with(|| Arc::new(Reach::of(cache, place))).clone()
    }

    pub fn is_down(&mut self, cache: &Cache, zone: &Name) -> bool {
        *self.outages.entry(zone.clone()).or_insert_with(|| is_down(cache, zone))
    }

    /// Forgets what lasts for one round.
    pub fn end_round(&mut self) {
        (self.fits, self.unusable_claims) = Default::default();
    }

    /// Catches up with a change of the nodes, and returns the answers that differ. One that is no
    /// longer read is forgotten.
    pub fn refresh(&mut self, cache: &Cache, is_read: impl Fn(Input) -> bool) -> Vec<Input> {
        let mut changed = Vec::new();
        self.reaches.retain(|place, reach| {
            let (whole, any_up) = (Reach::input(place), Reach::any_up_input(place));
            if !is_read(whole) && !is_read(any_up) {
                return false;
            }
            let new = Reach::of(cache, place);
            changed.extend((new.any_up != reach.any_up).then_some(any_up));
            changed.extend((new != **reach).then_some(whole));
            *reach = Arc::new(new);
            true
        });
        self.outages.retain(|zone, down| {
            let was_down = std::mem::replace(down, is_down(cache, zone));
            changed.extend((was_down != *down).then(|| outage_input(zone)));
            is_read(outage_input(zone))
        });
        changed
    }
}
