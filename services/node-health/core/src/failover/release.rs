//! From the taint to a node without volumes.
//!
//! Kubernetes evicts by name, not by UID. A pod that is force-deleted before that eviction lands
//! has its same-named replacement evicted instead. So a pod is left until the eviction has given
//! it a deletionTimestamp; one that had it already is left for as long as evictions can take.
//!
//! A pod that tolerates the taint for a time is left for that time. It is not left until it is
//! evicted, since Kubernetes keeps the later timer that the unreachable taint has started.

use std::time::Duration;

use jiff::Timestamp;

use super::machine::{Action, Need, StateMachine, Verdict};
use super::status::{Evictee, Failover, Step};
use crate::live::{LiveNode, Pod};
use crate::node::Node;
use crate::proof;
use crate::proof::evidence::NODE_DELETED;
use crate::settings::Mode;
use crate::taint::OutOfService;
use crate::time::after;
use crate::volumes::{Mobility, NodeVolumes};

/// Evictions this slow are worth a message.
const SLOW: Duration = Duration::from_secs(3);
/// Lets an eviction land that is due when a toleration runs out.
const TOLERATION_MARGIN: Duration = Duration::from_secs(1);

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
        let opted_out =
            if live.node.is_real() { live.node.opted_out } else { self.last_seen().opted_out };
        let bar = self.bar_on_starting(&failover, opted_out);
        if let Some(reason) = self.fault(&failover, live).or(bar) {
            return self.give_up(failover, reason);
        }
        match &live.node {
            node if node.uid.is_empty() => Ok(Action::CreateStandIn),
            // It is left from a record that is gone, and is about to be deleted.
            node if node.is_stand_in() => self.recheck(),
            node if node.out_of_service.is_foreign() => self.go(failover, Step::Releasing, ""),
            // This also takes over a taint that is left from an earlier episode.
            _ => Ok(Action::Taint),
        }
    }

    pub(super) fn releasing(&self, failover: Failover) -> Verdict {
        let (pods, live) = (self.pods()?, self.live()?);
        if let Some(verdict) = self.without_the_taint(&failover, &live.node) {
            return verdict;
        }
        // The proof cannot be checked any more, or was old when this replica first saw it. That
        // does not make it false, so the taint stays in effect and Kubernetes deletes the pods.
        let is_unfit = failover.standing_proof().is_some_and(|proof| {
            (live.node.is_stand_in() && !proof.node_deleted)
                || self.is_outdated(proof.time, self.seen.proof)
        });
        if is_unfit {
            return self.go(failover, Step::Detaching, "");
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
        let taint = &live.node.out_of_service;
        let to_go: Vec<_> = pods.iter().filter(|pod| pod.is_to_go(taint)).collect();
        if to_go.is_empty() {
            return self.go(listed, Step::Detaching, "");
        }
        let settled = after(self.seen.step, eviction_time(pods.len()));
        let stay = |pod: &Pod| pod.stay_under(taint).filter(|stay| !stay.is_zero());
        let due = |pod: &Pod| match stay(pod) {
            Some(stay) => after(after(settled, stay), TOLERATION_MARGIN),
            None if !pod.terminating => Timestamp::MAX,
            None if failover.pods.get(&pod.uid).is_none_or(|it| it.was_terminating) => settled,
            None => self.now,
        };
        let evicted: Vec<_> =
            to_go.iter().copied().filter(|pod| due(pod) <= self.now).cloned().collect();
        if !evicted.is_empty() {
            return Ok(Action::Release(evicted));
        }
        let waited =
            Duration::try_from(self.now.duration_since(self.seen.step)).unwrap_or_default();
        let poll = after(self.now, (waited / 4).clamp(Duration::from_millis(15), SLOW));
        let until = to_go.iter().map(|pod| due(pod)).fold(poll, Timestamp::min);
        let message = match to_go.iter().map(|pod| Some((stay(pod)?, pod.key()))).min().flatten() {
            Some((stay, pod)) => {
                format!("pod {pod} tolerates the taint for {}s, and goes then", stay.as_secs())
            }
            None if waited < SLOW => String::new(),
            None => "waiting for Kubernetes to evict the pods".into(),
        };
        self.say(failover, &message, Some(until))
    }

    /// `Fenced` is a claim that operators act on, so it is made only of what was seen.
    pub(super) fn detaching(&self, failover: Failover) -> Verdict {
        if let Some(verdict) = self.without_the_taint(&failover, &self.live()?.node) {
            return verdict;
        }
        if let Some(why) = self.awaited_attachments(&failover) {
            return self.say(self.with_volumes(failover), &why, None);
        }
        let (pods, live) = (self.pods()?, self.live()?);
        let failover = self.with_evictees(failover)?;
        if let Some(pod) = pods.iter().find(|pod| pod.is_to_go(&live.node.out_of_service)) {
            let why = format!("waiting for Kubernetes to delete pod {}", pod.key());
            return self.say(failover, &why, Some(after(self.now, SLOW)));
        }
        if let Some(why) = self.awaited(|_, pod| failover.pods_left.iter().any(|left| left == pod))
        {
            return self.say(failover, &why, None);
        }
        let (volumes_free, claims_pinned) = match self.mobility()? {
            Mobility::Known { pinned, .. } => {
                // A local volume that no pod uses is not seen, so an empty node shows nothing.
                let saw_any = !failover.claims.is_empty() || !failover.volumes.is_empty();
                let judged_all = saw_any && !failover.has_inline_disk;
                (judged_all && pinned.is_empty() && failover.pods_left.is_empty(), pinned.clone())
            }
            Mobility::Unknown => (false, Vec::new()),
        };
        self.go(Failover { volumes_free, claims_pinned, ..failover }, Step::Fenced, "")
    }

    /// What to do if the live `node` is not out of service for this failover.
    fn without_the_taint(&self, failover: &Failover, node: &Node) -> Option<Verdict> {
        // A cloud controller deletes a stand-in too.
        if node.uid.is_empty() && self.covers_deletion() && self.settings.mode == Mode::On {
            let is_caught_up = self.view.tracked.is_none() && self.view.deletion.is_none();
            return Some(if is_caught_up { Ok(Action::CreateStandIn) } else { self.recheck() });
        }
        self.loss_of_taint(node).map(|reason| self.finish(failover.clone(), reason))
    }

    /// Why the failover's proof does not hold for the node in `live`.
    pub(super) fn fault(&self, failover: &Failover, live: &LiveNode) -> Option<&'static str> {
        let Some(proof) = failover.standing_proof() else { return Some("there is no proof") };
        if proof.node_deleted {
            let ended = "the episode has ended, or --failover-deleted-nodes was switched off";
            return proof::fault(proof, live).or((!self.covers_deletion()).then_some(ended));
        }
        if !self.is_the_node(&live.node) {
            return Some(NODE_DELETED);
        }
        proof::fault(proof, live).or((!self.record.is_failed()).then_some("the episode has ended"))
    }

    /// Why `node` is not out of service for this failover.
    pub(super) fn loss_of_taint(&self, node: &Node) -> Option<&'static str> {
        match &node.out_of_service {
            _ if node.is_stand_in() && self.has_our_taint(node) => None,
            _ if node.is_real() && !self.is_the_node(node) => {
                Some("the Node was deleted, and another has its name")
            }
            _ if !self.is_the_node(node) => Some(NODE_DELETED),
            OutOfService::Absent => Some("someone else removed the taint"),
            OutOfService::Ours(_) if !self.has_our_taint(node) => {
                Some("a later failover has taken the taint over")
            }
            _ => None,
        }
    }

    /// `failover` with the pods that have to go, and their volumes.
    pub(super) fn with_evictees(&self, mut failover: Failover) -> Result<Failover, Need> {
        let (pods, live) = (self.pods()?, self.live()?);
        for pod in pods.iter().filter(|pod| pod.is_to_go(&live.node.out_of_service)) {
            failover.pods.entry(pod.uid.clone()).or_insert_with(|| Evictee {
                namespace: pod.namespace.clone(),
                name: pod.name.clone(),
                was_terminating: pod.terminating,
                claims: pod.claims.clone(),
            });
            merge(&mut failover.claims, &pod.claims);
        }
        let left = pods.iter().filter(|pod| pod.is_left(&live.node.out_of_service));
        failover.pods_left = left.map(Pod::key).collect();
        Ok(self.with_volumes(failover))
    }

    /// `failover` with the node's volumes, less those that a pod which stays still wants.
    fn with_volumes(&self, mut failover: Failover) -> Failover {
        let NodeVolumes::Known(volumes) = self.volumes else { return failover };
        for (name, volume) in volumes {
            if volume.pods.iter().all(|(uid, _)| failover.pods.contains_key(uid)) {
                merge(&mut failover.volumes, [name]);
                merge(&mut failover.attachments, &volume.attachment);
                failover.has_inline_disk |= volume.is_inline_disk();
                merge(&mut failover.claims, volume.claims.iter().map(|(_, claim)| claim));
            }
        }
        failover
    }

    /// Why the volumes of the listed pods are not known to be off the node.
    pub(super) fn awaited_attachments(&self, failover: &Failover) -> Option<String> {
        self.awaited(|uid, _| !failover.pods.contains_key(uid))
    }

    /// The same of all volumes, less those of any pod that `stays`, by its UID and its key.
    fn awaited(&self, stays: impl Fn(&str, &str) -> bool) -> Option<String> {
        let NodeVolumes::Known(volumes) = self.volumes else {
            return Some("waiting for volume-cache to say what is attached".into());
        };
        let awaited: Vec<_> = (volumes.iter())
            .filter(|(_, volume)| volume.attached || volume.attachment.is_some())
            .filter(|(_, volume)| !volume.pods.iter().any(|(uid, pod)| stays(uid, pod)))
            .collect();
        Some(match awaited[..] {
            [] => return None,
            [(name, only)] => match &only.attachment {
                Some(attachment) => format!("waiting for VolumeAttachment {attachment} to go"),
                None => format!("waiting for volume {name} to detach"),
            },
            _ => format!("waiting for {} VolumeAttachments to go", awaited.len()),
        })
    }
}

/// Adds to a sorted list what it lacks.
fn merge<'a>(list: &mut Vec<String>, items: impl IntoIterator<Item = &'a String>) {
    for item in items {
        if let Err(index) = list.binary_search(item) {
            list.insert(index, item.clone());
        }
    }
}
