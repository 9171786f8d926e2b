//! A volume that a failed node still holds.

use jiff::SignedDuration;
use moorage_proto::volumecache::v1::{Finding, FindingReason, Severity, SubjectKind};

use super::finding::{FindingBuilder, kubectl, listed, quoted};
use super::state::{GRACE_PERIOD, NodeState, SHORT_GRACE_PERIOD};
use super::volume_on_node::{VolumeOnNode, called, claimants, keys};
use crate::graph::AttachState;

/// How long the attach/detach controller waits for an unhealthy node to unmount.
pub const FORCE_DETACH: SignedDuration = SignedDuration::from_mins(6);
/// How often the pod garbage collector clears the pods of a node that is out of service.
const POD_COLLECTION: SignedDuration = SignedDuration::from_secs(20);

pub fn check(here: &VolumeOnNode) -> Option<Finding> {
    let (cluster, node) = (here.cluster, &here.on.node);
    let (state, since) = match here.node_state {
        NodeState::Up => return None,
        NodeState::Down(since) => (format!("has not been Ready{}", cluster.lasting(since)), since),
        NodeState::Gone => ("no longer exists".to_owned(), None),
    };
    let pods = here.pods();
    let lingers = here.holds()
        && here.on.in_use
        && !matches!(here.on.state, AttachState::Detaching | AttachState::Failing);
    if pods.is_empty() && !lingers {
        return None;
    }

    let terminating = pods.iter().all(|(_, pod)| pod.deletion.is_some());
    let holder =
        format!("{}pod {}", if terminating { "terminating " } else { "" }, listed(keys(&pods)));
    let volume = called(here.volume);
    let (severity, message) = match (pods.is_empty(), here.is_exclusive()) {
        (true, _) => {
            (here.severity(), format!("{volume} is still attached to node {node}, which {state}."))
        }
        (false, true) => (
            Severity::Critical,
            format!("{volume} is held by {holder} on node {node}, which {state}."),
        ),
        (false, false) => (
            Severity::Warning,
            format!("{volume} is shared with {holder} on node {node}, which {state}."),
        ),
    };
    let unscheduled = claimants(cluster, here.volume)
        .filter(|(_, pod)| pod.node.is_none() && here.is_exclusive());
    let draft = here
        .draft(FindingReason::HeldOnFailedNode, severity, message)
        .involving(SubjectKind::Pod, unscheduled.map(|(key, _)| key.as_str()))
        .since(since);

    if let Some(tainted) = cluster.cache.graph.node(node).and_then(|node| node.out_of_service) {
        let look = pods
            .first()
            .map_or_else(|| here.describe(), |(key, _)| kubectl("describe", "pod", key));
        let step = "Look for a toleration of the taint, or a finalizer.";
        // A pod that does not tolerate the taint is evicted at once.
        let timeout = if terminating { GRACE_PERIOD } else { SHORT_GRACE_PERIOD };
        return Some(if tainted.since.is_none() {
            let why = "the out-of-service taint is new: Kubernetes needs about 20 seconds for it";
            draft.waiting_may_help(why).next(step, look)
        } else if cluster.within(tainted.since, timeout) {
            let why =
                "the node is marked out of service, so Kubernetes removes its pods and detaches";
            draft.waiting_helps(why, Some(POD_COLLECTION)).next("Follow the volume.", here.follow())
        } else {
            let why = "the node is marked out of service, and that has not freed it";
            draft.waiting_will_not_help(why).next(step, look)
        });
    }
    if here.node_state == NodeState::Gone {
        let why = "Kubernetes removes a deleted node's pods in about a minute, and detaches within 6 more";
        let step = "Make sure that the machine is off: a deleted Node can still write. Then follow the volume.";
        return Some(draft.waiting_helps(why, None).next(step, here.follow()));
    }
    let draft = if !pods.is_empty() {
        held_by_pods(draft, terminating)
    } else if !here.pods_are_in_view() {
        draft.waiting_may_help("the node comes back, or no pod there uses the volume")
    } else if here.released().is_none()
        || cluster.within(here.released(), FORCE_DETACH + GRACE_PERIOD)
    {
        let remaining =
            here.released().map(|released| FORCE_DETACH - cluster.now.duration_since(released));
        let why = "Kubernetes forces the detach 6 minutes after the pod went, unless that is disabled, and without checking that the machine is off";
        draft.waiting_helps(why, remaining)
    } else {
        draft.waiting_will_not_help("Kubernetes has not forced the detach after its 6 minutes")
    };
    Some(fence(draft, node))
}

/// The outlook while pods on a failed node hold a volume.
pub fn held_by_pods(draft: FindingBuilder, terminating: bool) -> FindingBuilder {
    if terminating {
        draft.waiting_will_not_help("only that node's kubelet can confirm that the pod has stopped")
    } else {
        draft.waiting_may_help("the node comes back: an eviction does not free the volume")
    }
}

/// Ends `draft` with the way to get volumes off `node`.
pub fn fence(draft: FindingBuilder, node: &str) -> Finding {
    let step = "Power the machine off, and only then fence it. Without Moorage's failover, taint it node.kubernetes.io/out-of-service=nodeshutdown:NoExecute instead.";
    draft.next(step, format!("moorage fence {} --powered-off", quoted(node)))
}
