//! A volume that a failed node still holds.

use jiff::{SignedDuration, Timestamp};
use moorage_proto::volumecache::v1::{FindingReason, Severity, SubjectKind};
use serde_json::json;

use super::subjects::keys;
use super::volume_on_node::{VolumeOnNode, called, claimants};
use crate::findings::finding::{FindingBuilder, Found, info_while};
use crate::findings::reader::{ClusterReader, GRACE_PERIOD, NodeState, SHORT_GRACE_PERIOD};
use crate::findings::wording::{kubectl, lasting, listed, shell_word};
use crate::graph::{AttachState, Marks};
use crate::objects::{AccessModes, Claim, OUT_OF_SERVICE};

/// How long the attach/detach controller waits for an unhealthy node to unmount.
pub const FORCE_DETACH: SignedDuration = SignedDuration::from_mins(6);
/// How often the pod garbage collector clears the pods of a node that is out of service.
const POD_COLLECTION: SignedDuration = SignedDuration::from_secs(20);

pub fn check(here: &VolumeOnNode) -> Option<Found> {
    let (cluster, node) = (here.cluster, &here.on.node);
    let (state, since) = match here.node_state {
        NodeState::Up => return None,
        NodeState::Down(since) => (format!("has not been Ready{}", lasting(since)), since),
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
    // A StatefulSet makes no second pod of a name, and a claim for one pod admits no other.
    let is_single_pod =
        |claim: &Claim| claim.shape.modes.contains(AccessModes::READ_WRITE_ONCE_POD);
    let claims = || here.volume.claims().filter_map(|it| cluster.claim(&it.key));
    let blocks = pods.iter().any(|(_, pod)| pod.is_stateful()) || claims().any(is_single_pod);
    let unattached = here.on.state == AttachState::NoAttachNeeded;
    if unattached && !blocks {
        let in_use = cluster.is_on_live_node(here.volume, Marks::WANTED, None);
        let message = format!(
            "{volume} is shared with {holder} on node {node}, which {state}. Nothing is attached, so pods on other nodes can use it."
        );
        let draft = here.draft(
            FindingReason::HeldOnFailedNode,
            info_while(in_use, Severity::Warning),
            message,
        );
        let draft = draft
            .since(since)
            .caused_by(cluster.outage(node))
            .waiting_helps("Kubernetes evicts the pod, and its replacement does not wait for it");
        return Some(draft.next(
            "Repair the node. If it is only cut off, its pod may still be writing.",
            kubectl("describe", "node", node),
        ));
    }
    let exclusive =
        here.is_exclusive() || unattached && claims().any(|it| it.shape.modes.is_single_node());
    let (severity, message) = match (pods.is_empty(), exclusive) {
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
    let others = here.is_exclusive().then(|| claimants(cluster, here.volume));
    let unscheduled = others.into_iter().flatten().filter(|(_, pod)| pod.node.is_none());
    let draft = here
        .draft(FindingReason::HeldOnFailedNode, severity, message)
        .involving(SubjectKind::Pod, unscheduled.map(|(key, _)| key.as_str()))
        .caused_by(cluster.outage(node))
        .since(since);

    if let Some(tainted) = cluster.node(node).and_then(|node| node.out_of_service) {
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
            draft
                .waiting_helps(why)
                .ending(None, POD_COLLECTION)
                .next("Follow the volume.", here.follow())
        } else {
            let why = "the node is marked out of service, and that has not freed it";
            draft.waiting_will_not_help(why).next(step, look)
        });
    }
    if here.node_state == NodeState::Gone {
        let why = "Kubernetes forces the detach, which it does about 7 minutes after the Node went unless that is disabled";
        return Some(fence(draft.waiting_may_help(why), cluster, node));
    }
    let draft = if !pods.is_empty() {
        held_by_pods(draft, terminating)
    } else if !here.pods_are_in_view() {
        draft.waiting_may_help("the node comes back, or no pod there uses the volume")
    } else if here.released().is_none()
        || cluster.within(here.released(), FORCE_DETACH + GRACE_PERIOD)
    {
        let why = "Kubernetes forces the detach 6 minutes after the pod went, unless that is disabled, and without checking that the machine is off";
        draft.waiting_helps(why).ending(forced_detach(here), SignedDuration::ZERO)
    } else {
        draft.waiting_will_not_help("Kubernetes has not forced the detach after its 6 minutes")
    };
    Some(fence(draft, cluster, node))
}

/// The outlook while pods on a failed node hold a volume.
pub fn held_by_pods(draft: FindingBuilder, terminating: bool) -> FindingBuilder {
    if terminating {
        draft.waiting_will_not_help("only that node's kubelet can confirm that the pod has stopped")
    } else {
        draft.waiting_may_help("the node comes back: an eviction does not free the volume")
    }
}

/// When Kubernetes forces the detach, if it was seen when the pod went.
pub fn forced_detach(here: &VolumeOnNode) -> Option<Timestamp> {
    here.released()?.checked_add(FORCE_DETACH).ok()
}

/// Ends `draft` with the way to get volumes off `node`.
pub fn fence(draft: FindingBuilder, cluster: ClusterReader, node: &str) -> Found {
    let (step, by_hand) = if cluster.node_state(node) == NodeState::Gone {
        let taint = json!({"key": OUT_OF_SERVICE, "value": "nodeshutdown", "effect": "NoExecute"});
        let stand_in = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": node}, "spec": {"unschedulable": true, "taints": [taint]}});
        (
            "Make sure that the machine is off: a deleted Node can still write. Only then fence it, which needs node-health's --failover-deleted-nodes. Without that, create a Node of this name with the out-of-service taint, and delete it once the volumes have moved.",
            format!("printf %s {} | kubectl create -f -", shell_word(&stand_in.to_string())),
        )
    } else {
        (
            "Power the machine off, and only then fence it. Without Moorage's failover, give it the out-of-service taint instead, and remove that once it has rebooted.",
            format!("{} {OUT_OF_SERVICE}=nodeshutdown:NoExecute", kubectl("taint", "node", node)),
        )
    };
    draft
        .or_kubectl(by_hand)
        .next(step, format!("moorage fence {} --powered-off", shell_word(node)))
}
