//! A single-node volume that is wanted on one healthy node while another has it.

use jiff::SignedDuration;

use super::finding::kubectl;
use super::spot::{Spot, called};
use super::{Finding, FindingReason, ORDINARY, SETTLING, Severity};
use crate::graph::AttachState;

/// About how long an unmount, a detach and an attach take together.
const MOVE: SignedDuration = SignedDuration::from_secs(30);

pub fn judge(spot: &Spot) -> Option<Finding> {
    let waiters = spot.waiters();
    if waiters.is_empty() {
        return None;
    }
    let (scene, node, volume) = (spot.scene, &spot.on.node, called(spot.volume));
    let waiting_since = waiters.iter().filter_map(|(_, pod)| pod.since).min();
    let pods = spot.pods();

    if let Some((key, _)) = pods.iter().find(|(_, pod)| pod.deletion.is_none()) {
        let message = format!(
            "{volume} can be on one node only (Multi-Attach), and pod {key} is using it on node {node}."
        );
        // A rolling update makes the new pod a moment before it deletes the old one.
        let severity =
            if scene.within(waiting_since, SETTLING) { Severity::Info } else { Severity::Critical };
        let step = "See which of the two pods should have it, and stop the other or move it to the same node. A Deployment with such a volume needs the Recreate strategy.";
        let draft =
            spot.draft(FindingReason::MultiAttachStuck, severity, message).since(waiting_since);
        return Some(
            draft
                .waiting_will_not_help("nothing has asked that pod to stop")
                .next(step, kubectl("describe", "pod", key)),
        );
    }

    let stopping =
        pods.iter().filter_map(|(key, pod)| Some((pod.deletion.as_ref()?.due, key))).max();
    let detaching = spot.on.since.filter(|_| spot.on.state == AttachState::Detaching);
    let (step, look) = match stopping {
        Some((_, key)) => (format!("pod {key} is stopping"), kubectl("describe", "pod", key)),
        None if spot.on.state == AttachState::Detaching => {
            ("it is detaching".into(), spot.describe())
        }
        None if spot.on.in_use => {
            ("the kubelet is unmounting it".into(), kubectl("describe", "node", node))
        }
        None => ("it is about to detach".into(), spot.describe()),
    };
    let last_progress = [waiting_since, stopping.map(|(due, _)| due), spot.released(), detaching];
    Some(if scene.within(last_progress.into_iter().flatten().max(), ORDINARY) {
        let grace = stopping.map(|(due, _)| due.duration_since(scene.now)).unwrap_or_default();
        spot.draft(
            FindingReason::MultiAttachMoving,
            Severity::Info,
            format!("{volume} is moving from node {node}, where {step}."),
        )
        .since(waiting_since)
        .waiting_helps("both nodes are healthy", Some(grace.max(SignedDuration::ZERO) + MOVE))
        .next("Follow the volume.", spot.follow())
    } else {
        let message = format!(
            "{volume} can be on one node only (Multi-Attach), and is stuck on node {node}, where {step}."
        );
        spot.draft(FindingReason::MultiAttachStuck, Severity::Critical, message)
            .since(waiting_since)
            .waiting_may_help("that step ends, and it is overdue")
            .next("Find what holds it. Do not force it: the node may still be writing.", look)
    })
}
