//! One pod, prepared once to be tried on many nodes.
//!
//! Whatever depends only on a node's labels is a [`Gate`]: a set of nodes, worked out up front. The
//! rest is judged node by node from counts and short lists. Causes that no eviction can remove come
//! first, so that a refusal's "eviction may help" holds for the node as a whole.
//!
//! A rule that reads more of a pod or a claim must add that to `Likeness` too.

mod capacity;
mod conflicts;
mod gates;
mod matching;
mod slots;
mod supply;

use moorage_model::{Key, Name};

use self::conflicts::Conflict;
pub(crate) use self::conflicts::is_single_node;
pub(super) use self::gates::{Gate, reaches};
use self::slots::Slots;
pub(super) use self::supply::Spare;
use self::supply::Supply;
use super::claims::Claims;
use crate::index::NodeId;
use crate::objects::source::Source;
use crate::objects::{Claim, ClaimRef, PodVolume};
use crate::placement::candidate::Candidate;
use crate::placement::cause::Cause;
use crate::placement::reservation::record::{ClaimPlan, Method};
use crate::placement::state::SchedulingState;
use crate::placement::victims::Victims;

pub(super) struct PodFilter<'a> {
    state: SchedulingState<'a>,
    /// The volumes that the pod has already: bound or inline.
    sources: Vec<&'a Source>,
    gates: Vec<Gate>,
    supply: Supply<'a>,
    conflicts: Vec<Conflict<'a>>,
    slots: Slots<'a>,
}

impl<'a> PodFilter<'a> {
    /// The filter of `pod`, or why it fits nowhere.
    pub fn new(state: SchedulingState<'a>, pod: &'a Candidate) -> Result<Self, Cause> {
        let graph = &state.cache.graph;
        let claims = Claims::of(graph, pod)?;
        let mut sources: Vec<_> = claims.bound.iter().map(|bound| &bound.volume.source).collect();
        for volume in &pod.pod.volumes {
            let PodVolume::Inline(source) = volume else { continue };
            // kube-scheduler gives up on the pod at the first CSINode that it must translate for.
            if source.migration.is_some_and(|it| !it.translatable) && graph.has_csi_nodes() {
                return Err(Cause::VolumeInvalid { volume: source.volume.clone() });
            }
            sources.push(source);
        }

        let mut gates: Vec<_> =
            claims.bound.iter().flat_map(|it| gates::of_bound(state, it)).collect();
        let supply = Supply::new(state, pod, &claims.waiting, &mut gates);
        let conflicts = conflicts::all(state, pod, &claims);
        let slots = Slots::new(state, pod, &sources);
        Ok(Self { state, sources, gates, supply, conflicts, slots })
    }

    /// The sets that a node must be in before it is worth judging.
    pub fn gates(&self) -> &[Gate] {
        &self.gates
    }

    /// The same, for a caller that judges no node.
    pub fn into_gates(self) -> Vec<Gate> {
        self.gates
    }

    /// Judges a node that has passed every gate, and returns how many victims must go.
    pub fn judge(&mut self, node: NodeId, victims: &Victims) -> Result<usize, Cause> {
        self.supply.assign(node)?;
        self.slots.need(node, self.supply.slots());
        self.slots.check_drivers(node)?;

        let name = self.state.index().topology.name(node);
        let mut evictions = 0;
        for conflict in self.conflicts.iter().filter(|conflict| conflict.nodes.contains(node)) {
            evictions = evictions.max(conflict.evictions(name, victims.for_node(name))?);
        }
        Ok(evictions.max(self.slots.evictions(node, victims)?))
    }

    /// How a claim gets its volume on the node that last passed.
    pub fn plan(&self, key: &Key, claim: &Claim) -> Option<ClaimPlan> {
        let bound = claim.bound_to().cloned();
        let method =
            if bound.is_some() { Method::AlreadyBound } else { self.supply.method(key)? };
        Some(ClaimPlan {
            claim: ClaimRef { key: key.clone(), uid: claim.uid.clone() },
            method,
            bound,
        })
    }

    /// On the node that last passed, the sum over matched volumes of the share that is asked for.
    pub fn tightness(&self) -> f64 {
        self.supply.tightness()
    }

    /// On the node that last passed, the fewest slots that any of the pod's drivers would have left.
    pub fn free_slots(&self, node: NodeId) -> Option<i32> {
        self.slots.fewest_free(node)
    }

    /// On the node that last passed, what would be left where the waiting claims get their volumes.
    pub fn spare_storage(&mut self, node: NodeId) -> Vec<Spare<'a>> {
        self.supply.spare(node)
    }

    /// The names of the volumes that the pod has already, each once.
    pub fn volumes(&self) -> Vec<&'a Name> {
        let mut names: Vec<_> = self.sources.iter().map(|source| &source.volume).collect();
        names.sort();
        names.dedup();
        names
    }
}
