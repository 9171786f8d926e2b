//! From the taint to a node without volumes.
//!
//! Kubernetes evicts by name, not by UID. A pod that is force-deleted before that eviction lands
//! has its same-named replacement evicted instead. So a pod is left until the eviction has given
//! it a deletionTimestamp; one that had it already is left for as long as evictions can take.

use std::time::Duration;

use super::machine::{Action, Need, StateMachine, Verdict};
use super::status::{Evictee, Failover, Step};
use crate::live::{LiveNode, Pod};
use crate::node::Node;
use crate::proof;
use crate::settings::Mode;
use crate::taint::OutOfService;
use crate::time::after;
use crate::volumes::NodeVolumes;

pub(super) const NODE_DELETED: &str = "the Node was deleted";

/// Evictions this slow are worth a message.
const SLOW: Duration = Duration::from_secs(3);

/// How long Kubernetes may need to go through `pods` pods after a taint. It makes up to three
/// requests for each, by default 30 at once and then 20 a second.
fn eviction_time(pods: usize) -> Duration {
    Duration::from_millis(250 + 150 * pods.saturating_sub(10) as u64)
}

impl StateMachine<'_> {
    pub(super) fn tainting(&self, failover: Failover) -> Verdict {
        let live = self.live()?;
        if self.has_our_taint(&live.node) {
            return self.go(failover, Step::Releasing, "");
        }
        let bar = self.bar_on_starting(&failover, &live.node);
        if let Some(reason) = self.fault(&failover, live).or(bar) {
            return self.give_up(failover, reason);
        }
        if live.node.out_of_service.is_foreign() {
            return self.go(failover, Step::Releasing, "");
        }
        // This also takes over a taint that is left from an earlier episode.
        Ok(Action::Taint)
    }

    pub(super) fn releasing(&self, failover: Failover) -> Verdict {
        let (pods, live) = (self.pods()?, self.live()?);
        if let Some(reason) = self.loss_of_taint(&live.node) {
            return self.finish(failover, reason);
        }
        if let Some(reason) = self.fault(&failover, live) {
            return self.halt(failover, reason);
        }
        if self.settings.mode != Mode::On {
            return self.halt(failover, "failover was switched off");
        }
        let listed = self.with_evictees(failover.clone())?;
        if listed.pods != failover.pods {
            return self.stay(listed, None);
        }
        let left: Vec<_> = pods.iter().filter(|p| p.is_to_go(&live.node.out_of_service)).collect();
        if left.is_empty() {
            return self.go(listed, Step::Detaching, "");
        }
        let began = failover.step_time();
        let settled = after(began, eviction_time(pods.len()));
        let is_evicted = |pod: &&Pod| {
            let was_terminating = failover.pods.get(&pod.uid).is_none_or(|p| p.was_terminating);
            pod.terminating && (!was_terminating || self.now >= settled)
        };
        let evicted: Vec<_> = left.into_iter().filter(is_evicted).cloned().collect();
        if !evicted.is_empty() {
            return Ok(Action::Release(evicted));
        }
        let waited = Duration::try_from(self.now.duration_since(began)).unwrap_or_default();
        let poll = after(self.now, (waited / 4).clamp(Duration::from_millis(15), SLOW));
        let until = if self.now < settled { poll.min(settled) } else { poll };
        let message = if waited < SLOW { "" } else { "waiting for Kubernetes to evict the pods" };
        self.say(failover, message, Some(until))
    }

    pub(super) fn detaching(&self, failover: Failover) -> Verdict {
        if self.tracked().is_none_or(|tracked| self.loss_of_taint(&tracked.node).is_some()) {
            return match self.loss_of_taint(&self.live()?.node) {
                Some(reason) => self.finish(failover, reason),
                None => self.recheck(),
            };
        }
        match self.awaited_attachments(&failover) {
            None => self.go(failover, Step::Fenced, ""),
            Some(why) => self.say(self.with_attachments(failover), &why, None),
        }
    }

    /// Why the failover's proof does not hold for the node in `live`.
    pub(super) fn fault(&self, failover: &Failover, live: &LiveNode) -> Option<&'static str> {
        let Some(proof) = failover.standing_proof() else { return Some("there is no proof") };
        if !self.is_the_node(&live.node) {
            return Some(NODE_DELETED);
        }
        proof::fault(proof, live).or((!self.record.is_failed()).then_some("the episode has ended"))
    }

    /// Why `node` is not out of service for this failover.
    pub(super) fn loss_of_taint(&self, node: &Node) -> Option<&'static str> {
        match &node.out_of_service {
            _ if !self.is_the_node(node) => Some(NODE_DELETED),
            OutOfService::Absent => Some("someone else removed the taint"),
            OutOfService::Ours(_) if !self.has_our_taint(node) => {
                Some("a later failover has taken the taint over")
            }
            _ => None,
        }
    }

    /// `failover` with the pods that have to go, and their attachments.
    pub(super) fn with_evictees(&self, mut failover: Failover) -> Result<Failover, Need> {
        let (pods, live) = (self.pods()?, self.live()?);
        for pod in pods.iter().filter(|pod| pod.is_to_go(&live.node.out_of_service)) {
            failover.pods.entry(pod.uid.clone()).or_insert_with(|| Evictee {
                namespace: pod.namespace.clone(),
                name: pod.name.clone(),
                was_terminating: pod.terminating,
            });
        }
        let left = pods.iter().filter(|pod| pod.is_left(&live.node.out_of_service));
        failover.pods_left = left.map(|pod| format!("{}/{}", pod.namespace, pod.name)).collect();
        Ok(self.with_attachments(failover))
    }

    fn with_attachments(&self, mut failover: Failover) -> Failover {
        let attachments = self.attachments(&failover).unwrap_or_default();
        failover.attachments.extend(attachments.into_iter().map(str::to_owned));
        failover.attachments.sort();
        failover.attachments.dedup();
        failover
    }

    /// The node's VolumeAttachments, less those that a pod which stays still wants.
    fn attachments(&self, failover: &Failover) -> Option<Vec<&str>> {
        let NodeVolumes::Known(on_node) = self.volumes else { return None };
        let unwanted = on_node
            .values()
            .filter(|volume| volume.pods.iter().all(|(uid, _)| failover.pods.contains_key(uid)));
        Some(unwanted.filter_map(|volume| volume.attachment.as_deref()).collect())
    }

    /// Why the volumes are not known to be off the node.
    pub(super) fn awaited_attachments(&self, failover: &Failover) -> Option<String> {
        match self.attachments(failover).as_deref() {
            None => Some("waiting for volume-cache to say what is attached".into()),
            Some([]) => None,
            Some([only]) => Some(format!("waiting for VolumeAttachment {only} to go")),
            Some(all) => Some(format!("waiting for {} VolumeAttachments to go", all.len())),
        }
    }
}
