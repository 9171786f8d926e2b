//! Pods that cannot start because of their volumes.

use std::cmp::Reverse;

use foldhash::HashSet;
use moorage_model::Key;
use moorage_model::name::split_key;
use moorage_proto::volumecache::v1::{Finding, FindingReason, Severity, Subject, SubjectKind};

use super::finding::{FindingBuilder, kubectl, listed, quoted, subject};
use super::placed;
use super::state::{ClusterState, GRACE_PERIOD, NodeState, SHORT_GRACE_PERIOD};
use crate::objects::{Kind, Phase, Pod};
use crate::placement::{self, Candidate, Cause, Rules, Victims};

impl ClusterState<'_> {
    /// The pods for [`Self::misfit`] to look at, less those whose wait one of `found` explains.
    pub fn unplaced(self, found: &[Finding]) -> Vec<Key> {
        use FindingReason::{ClaimHeld, ClaimLost, ClaimUnbound, PinnedToLostNodes};
        let causes = found.iter().filter(|finding| {
            matches!(finding.reason(), PinnedToLostNodes | ClaimUnbound | ClaimLost | ClaimHeld)
        });
        let explained: HashSet<&Subject> = causes.flat_map(|finding| &finding.related).collect();
        let waiting = self.cache.graph.pods().filter(|(key, pod)| {
            (pod.is_starting()
                || !pod.finished && !self.gaps.covers(&[Kind::Claim, Kind::PersistentVolume]))
                && !explained.contains(&subject(SubjectKind::Pod, key))
        });
        waiting.map(|(key, _)| key.clone()).collect()
    }

    /// Why the pod `key` cannot get its volumes, if it cannot. This is apart from
    /// a [`Audit`](super::Audit) so that a caller need not hold the cache for all pods at once.
    pub fn misfit(self, key: &Key) -> Option<Finding> {
        let pod = self.cache.graph.pod(key)?;
        let missing = || self.missing_claim(key, pod).filter(|_| pod.is_starting());
        missing().or_else(|| match &pod.node {
            Some(node) => placed::check(self, key, pod, node),
            None => self.no_node(key, pod).filter(|_| pod.is_starting()),
        })
    }

    fn no_node(self, key: &Key, pod: &Pod) -> Option<Finding> {
        let candidate = Candidate::cached(self.cache, key)?;
        let mut fit = placement::SchedulingState::new(self.cache, Rules::Strict).filter(
            &candidate,
            None,
            &Victims::default(),
        );
        let is_up = |node: &&str| self.node_state(node) == NodeState::Up;
        if fit.feasible.iter().any(is_up)
            || !fit.refusals.iter().all(|refusal| self.can_trust(&refusal.cause))
        {
            return None;
        }
        // If nothing is refused, the pod waits for a node, but not because of its volumes.
        fit.refusals.iter_mut().for_each(|refusal| refusal.nodes.retain(is_up));
        fit.refusals.retain(|refusal| !refusal.nodes.is_empty());
        fit.refusals.sort_by_key(|refusal| {
            (!refusal.cause.eviction_may_help(), Reverse(refusal.nodes.len()))
        });
        let nearest = &fit.refusals.first()?.cause;

        let causes = fit
            .refusals
            .iter()
            .take(3)
            .map(|refusal| format!("on {}, {}", listed(&refusal.nodes), refusal.cause));
        let message = format!(
            "The volumes of pod {key} fit on no Ready node: {}.",
            causes.collect::<Vec<_>>().join("; ")
        );
        let reason = if matches!(nearest, Cause::AttachLimit { .. }) {
            FindingReason::OutOfSlots
        } else {
            FindingReason::NoNodeFits
        };
        // What another pod holds is often on its way to being free.
        let passing = nearest.eviction_may_help();
        let ordinary = self
            .within(pod.since, if passing { GRACE_PERIOD } else { SHORT_GRACE_PERIOD })
            || self.holder_is_leaving(nearest);
        let severity = if ordinary { Severity::Info } else { Severity::Critical };
        let draft = FindingBuilder::new(reason, severity, subject(SubjectKind::Pod, key), message)
            .involving(SubjectKind::Claim, pod.claims().map(Key::as_str))
            .since(pod.since)
            .waiting_may_help(if passing {
                "other pods leave, or a node is added"
            } else {
                "a node or a volume that suits it is added"
            });
        let (namespace, name) = split_key(key);
        Some(draft.next(
            "See each node's verdict.",
            format!("moorage fit {} -n {}", quoted(name), quoted(namespace)),
        ))
    }

    fn holder_is_leaving(self, cause: &Cause) -> bool {
        let Cause::ReadWriteOncePod { pod, .. } = cause else { return false };
        let deletion = self.cache.graph.pod(pod).and_then(|pod| pod.deletion.as_ref());
        self.within(deletion.map(|deletion| deletion.due), GRACE_PERIOD)
    }

    /// Whether `cause` would stand if the kinds that were not looked at had been.
    fn can_trust(self, cause: &Cause) -> bool {
        match cause {
            // If the claim is really missing, that is a finding of its own.
            Cause::ClaimMissing { .. } | Cause::EphemeralClaimMissing { .. } => false,
            Cause::ClassMissing { .. } => self.gaps.covers(&[Kind::Class]),
            Cause::Capacity { .. } => self.gaps.covers(&[Kind::PersistentVolume, Kind::Capacity]),
            _ => self.gaps.covers(&[Kind::PersistentVolume]),
        }
    }

    fn missing_claim(self, key: &Key, pod: &Pod) -> Option<Finding> {
        let graph = &self.cache.graph;
        // A volume that is still bound to the claim shows that a dump left the claim out.
        let left_out = |claim: &Key| {
            self.gaps.dump
                && graph.volumes_naming(claim).any(|(_, volume)| volume.phase == Phase::Bound)
        };
        let claim = pod.claims().find(|claim| graph.claim(claim).is_none() && !left_out(claim));
        let claim = claim.filter(|_| self.gaps.covers(&[Kind::Claim]))?;
        let severity = if self.within(pod.since, SHORT_GRACE_PERIOD) {
            Severity::Info
        } else {
            Severity::Critical
        };
        let doubt = self.gaps.doubt(Kind::Claim, claim);
        let message = format!("Pod {key} needs claim {claim}, which does not exist.{doubt}");
        let draft = FindingBuilder::new(
            FindingReason::ClaimMissing,
            severity,
            subject(SubjectKind::Pod, key),
            message,
        )
        .involving(SubjectKind::Claim, [claim.as_str()])
        .since(pod.since);
        Some(
            draft.waiting_may_help("something creates the claim").next(
                "Create it, or correct its name in the pod.",
                kubectl("describe", "pod", key),
            ),
        )
    }
}
