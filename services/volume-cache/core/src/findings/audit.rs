//! Runs every rule over a cluster.

use std::ops::Bound;

use moorage_model::Name;
use moorage_model::name::key;
use moorage_proto::volumecache::v1::{Finding, Subject, SubjectKind};

use super::finding::{involves, rank};
use super::state::ClusterState;
use super::volume_on_node::VolumeOnNode;
use super::{
    attaching, claims, declarations, failed_node, multi_attach, orphans, pinned, reclaim, slots,
};
use crate::cache::{ALL, Filter};
use crate::graph::Volume;

/// A change waits for the step under way, and every call waits behind the change.
pub(super) const VOLUMES_PER_STEP: usize = 128;

/// A pass over the cluster, made in steps so that the cache can change between them.
#[derive(Debug, Default)]
pub struct Audit {
    /// Every finding so far, in no order. Those of [`ClusterState::misfit`] are not among them.
    pub found: Vec<Finding>,
    /// The last volume that was looked at.
    reached: Option<Name>,
}

impl Audit {
    /// Takes the next step, and says whether another is left.
    pub fn advance(&mut self, cluster: ClusterState) -> bool {
        let (reached, any) = (self.reached.take(), Filter::default());
        let rest = (reached.as_deref().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        for volume in cluster.cache.volumes().find(&any, rest).take(VOLUMES_PER_STEP) {
            cluster.audit_volume(volume, &mut self.found);
            self.reached = Some(volume.name.clone());
        }
        if self.reached.is_none() {
            let (claims, nodes) =
                (cluster.cache.graph.claims(), cluster.cache.nodes().find(&any, ALL));
            self.found.extend(claims.filter_map(|(key, claim)| claims::check(cluster, key, claim)));
            self.found.extend(nodes.flat_map(|node| slots::over_limit(cluster, node)));
        }
        self.reached.is_some()
    }
}

/// Every finding, or those that involve `focus`, worst first and with their ranks. `look` shows its
/// argument the cluster, and need not hold it still between calls.
#[doc(hidden)]
pub fn collect(
    look: impl Fn(&mut dyn FnMut(ClusterState)),
    focus: Option<&Subject>,
) -> Vec<(String, Finding)> {
    let (mut audit, mut more, mut unplaced) = (Audit::default(), true, Vec::new());
    while more {
        look(&mut |cluster| more = audit.advance(cluster));
    }
    let mut found = audit.found;
    look(&mut |cluster| unplaced = cluster.unplaced(&found));
    let only = focus
        .filter(|focus| focus.kind() == SubjectKind::Pod)
        .map(|pod| key(&pod.namespace, &pod.name));
    for pod in unplaced.iter().filter(|pod| only.as_ref().is_none_or(|only| only == *pod)) {
        look(&mut |cluster| found.extend(cluster.misfit(pod)));
    }
    found.retain(|finding| focus.is_none_or(|focus| involves(finding, |object| object == focus)));
    let mut ranked: Vec<_> = found.into_iter().map(|finding| (rank(&finding), finding)).collect();
    ranked.sort_by(|(one, _), (other, _)| one.cmp(other));
    ranked
}

impl ClusterState<'_> {
    fn audit_volume(self, volume: &Volume, findings: &mut Vec<Finding>) {
        let pinned = pinned::check(self, volume);
        for on in &volume.nodes {
            let here = VolumeOnNode::new(self, volume, on);
            findings.extend(declarations::check(&here));
            if !on.observed {
                continue;
            }
            // Where the data cannot leave the node, that it is held there is beside the point.
            let can_move = pinned.is_none() || here.holds() && !pinned::is_on_hosts(self, volume);
            let held = failed_node::check(&here).filter(|_| can_move);
            let other = orphans::dangling(&here).or_else(|| attaching::failing(&here));
            if held.is_none() && other.is_none() {
                let slow = multi_attach::check(&here).or_else(|| attaching::slow(&here));
                findings.extend(slow.or_else(|| orphans::unused(&here)));
            }
            findings.extend(held.into_iter().chain(other));
        }
        findings.extend(pinned);
        findings.extend(volume.backings.iter().filter_map(|backing| reclaim::check(self, backing)));
    }
}
