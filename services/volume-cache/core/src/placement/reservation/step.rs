//! The next step in binding one claim, given how the claim and its volume stand.
//!
//! No step takes a `claimRef` or a selected node back, nor overwrites another's.

use moorage_model::Name;

use super::record::{ClaimPlan, Method};
use crate::objects::{Claim, PersistentVolume, Phase};
use crate::placement::claims::{could_serve, suits};
use crate::placement::filter::reaches;
use crate::placement::state::SchedulingState;

/// What to do about one claim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Write the volume's `claimRef`, or the claim's selected node.
    Write,
    /// Kubernetes has what it needs.
    Wait,
    /// It is bound to this PersistentVolume.
    Bound(Name),
    /// It cannot be bound on this node, for this reason.
    Failed(String),
}

/// A claim and the volume that [`ClaimPlan::volume`] names, from the cache or straight from the API.
#[derive(Clone, Copy)]
pub struct ClaimAndVolume<'a> {
    pub claim: Option<&'a Claim>,
    pub volume: Option<&'a PersistentVolume>,
}

impl ClaimPlan {
    /// The PersistentVolume that the next step depends on.
    #[doc(hidden)]
    pub fn volume<'a>(&'a self, claim: Option<&'a Claim>) -> Option<&'a Name> {
        let planned = match &self.method {
            Method::Static(volume) => Some(volume),
            _ => None,
        };
        claim.and_then(|claim| claim.persistent_volume.as_ref()).or(planned)
    }

    /// `written` says that the write has been made or seen, so that its absence is a withdrawal.
    #[doc(hidden)]
    pub fn step(
        &self,
        state: SchedulingState<'_>,
        node: &Name,
        objects: ClaimAndVolume<'_>,
        written: bool,
    ) -> Step {
        let failed = |why: &str| Step::Failed(why.to_owned());
        let Some(claim) =
            objects.claim.filter(|it| it.uid == self.claim.uid && it.deletion.is_none())
        else {
            return failed("the claim was deleted");
        };
        if claim.phase == Phase::Lost {
            return failed("the claim has lost its PersistentVolume");
        }
        if state.cache.graph.node(node).is_none() {
            return Step::Failed(format!("node {node} was deleted"));
        }
        if let Some(name) = &claim.persistent_volume {
            return match objects.volume {
                Some(volume) if !reaches(state, node, volume) => {
                    Step::Failed(format!("it has volume {name}, which node {node} cannot reach"))
                }
                Some(_) if claim.bind_completed => Step::Bound(name.clone()),
                _ => Step::Wait,
            };
        }
        match (&self.method, &claim.selected_node) {
            (_, Some(selected)) if selected == node => Step::Wait,
            (_, Some(other)) => Step::Failed(format!("it is being provisioned for node {other}")),
            (Method::Static(name), None) => self.static_step(name, claim, objects.volume, written),
            (Method::Provision(_), None) if written => {
                failed("the provisioner removed selected-node, so it cannot make the volume there")
            }
            (Method::Provision(_), None) => Step::Write,
            (Method::AlreadyBound, None) => failed("the claim is no longer bound"),
        }
    }

    fn static_step(
        &self,
        name: &Name,
        claim: &Claim,
        volume: Option<&PersistentVolume>,
        written: bool,
    ) -> Step {
        let failed = |what: &str| Step::Failed(format!("volume {name} {what}"));
        let Some(volume) = volume else { return failed("was deleted") };
        match &volume.claim {
            Some(other) if !volume.accepts(&self.claim.key, claim) => {
                failed(&format!("was taken by claim {}", other.key))
            }
            Some(own) if !own.uid.is_empty() => Step::Wait,
            _ if written => failed("had its claimRef removed"),
            Some(_) if could_serve(volume, claim) => Step::Write,
            None if volume.is_free() && suits(volume, claim) => Step::Write,
            _ => failed("no longer suits the claim"),
        }
    }
}
