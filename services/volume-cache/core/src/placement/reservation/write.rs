//! What a bind has written for one claim, held until the cache shows the effect.
//!
//! For a PersistentVolume that is its `claimRef`. For a provisioned volume it is a report of
//! capacity that counts the new volume. A driver may report just before the claim is bound, or well
//! after, so either will do: a figure as low as was expected, or any new figure since the binding.

use std::time::{Duration, Instant};

use moorage_model::Name;

use super::record::{ClaimPlan, Method};
use crate::graph::Graph;
use crate::objects::{Capacity, Claim};

/// How long to wait for the effect. By default a provisioner reports capacity every minute, but not
/// at all if the figure is unchanged.
pub const EFFECT_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug)]
pub struct Write {
    pub plan: ClaimPlan,
    pub node: Name,
    /// When it was written, or last seen being provisioned.
    since: Instant,
    /// The cache has shown the selected node, so that its absence means that it was removed.
    shown: bool,
    report_when_bound: Option<Capacity>,
}

impl Write {
    pub fn new(plan: ClaimPlan, node: Name, now: Instant) -> Self {
        Self { plan, node, since: now, shown: false, report_when_bound: None }
    }

    /// Takes note of how things stand, and returns whether there is no more to hold.
    pub fn is_over(&mut self, graph: &Graph, now: Instant) -> bool {
        let claim =
            graph.claim(&self.plan.claim.key).filter(|claim| claim.uid == self.plan.claim.uid);
        let over = match (&self.plan.method, claim) {
            (Method::Static(name), _) => {
                !graph.persistent_volume(name).is_some_and(|it| it.is_free())
            }
            (Method::Provision(_), Some(claim)) => self.is_provisioned(claim, graph, now),
            _ => true,
        };
        over || now >= self.since + EFFECT_TIMEOUT
    }

    fn is_provisioned(&mut self, claim: &Claim, graph: &Graph, now: Instant) -> bool {
        let Method::Provision(charge) = &self.plan.method else { return true };
        if claim.persistent_volume.is_none() {
            if claim.selected_node.as_ref() != Some(&self.node) {
                return self.shown;
            }
            (self.shown, self.since) = (true, now);
            return charge.is_none();
        }
        let Some((charge, report)) =
            charge.as_ref().and_then(|it| Some((it, graph.capacity(&it.pool)?)))
        else {
            return true;
        };
        report.free <= charge.left
            || report != self.report_when_bound.get_or_insert_with(|| report.clone())
    }
}
