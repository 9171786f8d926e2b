//! A single-node volume that is wanted on one healthy node while another has it.

use jiff::SignedDuration;
use moorage_proto::volumecache::v1::{FindingReason, Severity};

use super::volume_on_node::{VolumeOnNode, called};
use crate::findings::finding::Found;
use crate::findings::gaps::Extent;
use crate::findings::reader::{GRACE_PERIOD, SHORT_GRACE_PERIOD};
use crate::findings::wording::kubectl;
use crate::graph::AttachState;

/// About how long an unmount, a detach and an attach take together.
const MOVE: SignedDuration = SignedDuration::from_secs(30);

pub fn check(here: &VolumeOnNode) -> Option<Found> {
    let waiters = here.waiters();
    if waiters.is_empty() {
        return None;
    }
    let (cluster, node, volume) = (here.cluster, &here.on.node, called(here.volume));
    let waiting_since = waiters.iter().filter_map(|(_, pod)| pod.since).min();
    let pods = here.pods();

    if let Some((key, _)) = pods.iter().find(|(_, pod)| pod.deletion.is_none()) {
        let message = format!(
            "{volume} can be on one node only (Multi-Attach), and pod {key} is using it on node {node}."
        );
        // A rolling update makes the new pod a moment before it deletes the old one.
        let severity = if cluster.within(waiting_since, SHORT_GRACE_PERIOD) {
            Severity::Info
        } else {
            Severity::Critical
        };
        let step = "See which of the two pods should have it, and stop the other or move it to the same node. A Deployment with such a volume needs the Recreate strategy.";
        let draft =
            here.draft(FindingReason::MultiAttachStuck, severity, message).since(waiting_since);
        return Some(
            draft
                .waiting_will_not_help("nothing has asked that pod to stop")
                .next(step, kubectl("describe", "pod", key)),
        );
    }

    let leaving = pods.into_iter().chain(here.unmounting_pod());
    let stopping = leaving.filter_map(|(key, pod)| Some((pod.deletion.as_ref()?.due, key))).max();
    let detaching = here.on.since.filter(|_| here.on.state == AttachState::Detaching);
    let (step, look) = match stopping {
        Some((_, key)) => (format!("pod {key} is stopping"), kubectl("describe", "pod", key)),
        None if here.on.state == AttachState::Detaching => {
            ("it is detaching".into(), here.describe())
        }
        None if here.on.in_use => {
            ("the kubelet is unmounting it".into(), kubectl("describe", "node", node))
        }
        None => ("it is about to detach".into(), here.describe()),
    };
    let last_progress = [waiting_since, stopping.map(|(due, _)| due), here.released(), detaching];
    Some(if cluster.within(last_progress.into_iter().flatten().max(), GRACE_PERIOD) {
        here.draft(
            FindingReason::MultiAttachMoving,
            Severity::Info,
            format!("{volume} is moving from node {node}, where {step}."),
        )
        .since(waiting_since)
        .waiting_helps("both nodes are healthy")
        .ending(stopping.map(|(due, _)| due), MOVE)
        .next("Follow the volume.", here.follow())
    } else {
        let doubt = match (&cluster.gaps.extent, stopping) {
            (Extent::Namespace(_), None) => " Or a pod of another namespace uses it there.",
            _ => "",
        };
        let message = format!(
            "{volume} can be on one node only (Multi-Attach), and is stuck on node {node}, where {step}.{doubt}"
        );
        here.draft(FindingReason::MultiAttachStuck, Severity::Critical, message)
            .since(waiting_since)
            .waiting_may_help("that step ends, and it is overdue")
            .next("Find what holds it. Do not force it: the node may still be writing.", look)
    })
}
