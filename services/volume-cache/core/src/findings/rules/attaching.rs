//! Attaches and detaches that fail, or take long.

use moorage_model::text::clip;
use moorage_proto::volumecache::v1::{Finding, FindingReason, Severity};

use super::finding::{kubectl, quoted};
use super::state::{GRACE_PERIOD, NodeState};
use super::volume_on_node::{VolumeOnNode, called};
use crate::graph::AttachState;
use crate::objects::{AttachError, Kind};

const RESOURCE_EXHAUSTED: i32 = 8;

/// The driver's words, cut to a length that fits a finding.
pub fn words(error: &AttachError) -> String {
    format!("{:?}", clip(&error.message, 300))
}

pub fn failing(here: &VolumeOnNode) -> Option<Finding> {
    let error = here.on.error.as_deref()?;
    let (volume, node, driver) = (called(here.volume), &here.on.node, &here.volume.driver);
    // Where the cluster drops the code, the message still has its name.
    let full = error.code.map_or(error.message.contains("code = ResourceExhausted"), |code| {
        code == RESOURCE_EXHAUSTED
    });
    let (reason, what) = match (error.detach, full) {
        (true, _) => (FindingReason::DetachError, "detach from"),
        (false, true) => (FindingReason::OutOfSlots, "get an attach slot on"),
        (false, false) => (FindingReason::AttachError, "attach to"),
    };
    let message = format!("{volume} fails to {what} node {node}: {driver} says {}.", words(error));
    let draft = here.draft(reason, here.severity(), message).since(here.on.since);
    Some(if reason == FindingReason::OutOfSlots {
        let step = "Check that the node's limit is true, then delete the waiting pod so that it is placed again.";
        draft
            .waiting_may_help("another volume leaves the node")
            .next(step, format!("moorage nodes {}", quoted(node)))
    } else {
        let step =
            "Fix the cause in the driver or the storage. Leave the attachment's finalizer alone.";
        draft
            .waiting_may_help("the cause passes: Kubernetes keeps retrying")
            .next(step, here.describe())
    })
}

pub fn slow(here: &VolumeOnNode) -> Option<Finding> {
    let (cluster, on, driver) = (here.cluster, here.on, &here.volume.driver);
    let attacher = || format!("the attacher of {driver} is running");
    let (reason, what, cause) = match on.state {
        AttachState::Attaching => (FindingReason::AttachPending, "attaching to", attacher()),
        AttachState::Detaching => (FindingReason::DetachPending, "detaching from", attacher()),
        AttachState::Pending if is_next_to_attach(here) => (
            FindingReason::AttachPending,
            "waiting to be attached to",
            "kube-controller-manager is running".into(),
        ),
        _ => return overdue_pod(here),
    };
    // The wait for another node to let go is not this attach's.
    let freed =
        here.cluster.releases.last(&here.volume.name).filter(|_| on.state == AttachState::Pending);
    let ordinary = cluster.within(on.since.max(freed), GRACE_PERIOD);
    let message = format!(
        "{} has been {what} node {}{}.",
        called(here.volume),
        on.node,
        cluster.lasting(on.since)
    );
    let draft = here
        .draft(reason, if ordinary { Severity::Info } else { here.severity() }, message)
        .since(on.since);
    Some(if ordinary {
        draft
            .waiting_helps("this usually takes seconds", None)
            .next("Follow the volume.", here.follow())
    } else {
        let look = match (&on.attachment, here.pods().first()) {
            (None, Some((key, _))) => kubectl("describe", "pod", key),
            _ => here.describe(),
        };
        draft
            .waiting_may_help(&format!("{cause}: no error has been recorded"))
            .next("Check that it is, and read its log.", look)
    })
}

/// A pod waits for the volume, and nothing else is in the way.
fn is_next_to_attach(here: &VolumeOnNode) -> bool {
    here.cluster.gaps.covers(&[Kind::Attachment, Kind::CsiDriver, Kind::Node])
        && here.pods().iter().all(|(_, pod)| !pod.running && pod.deletion.is_none())
        && !(here.is_exclusive() && here.others().any(|other| other.holds()))
}

/// A pod that should have stopped long ago, on a node that is Ready.
fn overdue_pod(here: &VolumeOnNode) -> Option<Finding> {
    // Every sound volume comes this way, and the view says enough to spare it the pods' records.
    if !here.on.pods.iter().any(|user| user.terminating) {
        return None;
    }
    let (key, deletion) = here.pods().into_iter().find_map(|(key, pod)| {
        Some((
            key,
            pod.deletion
                .as_deref()
                .filter(|deletion| !here.cluster.within(Some(deletion.due), GRACE_PERIOD))?,
        ))
    })?;
    if here.node_state != NodeState::Up || !here.is_exclusive() {
        return None;
    }
    let message = format!(
        "{} is held by terminating pod {key} on node {}, past the pod's grace period.",
        called(here.volume),
        here.on.node
    );
    let draft = here
        .draft(FindingReason::DetachPending, Severity::Warning, message)
        .since(Some(deletion.asked));
    let step = "Find what keeps the pod. Do not force-delete it: it may still be writing.";
    Some(
        draft
            .waiting_may_help("the kubelet can stop it, and its finalizers are removed")
            .next(step, kubectl("describe", "pod", key)),
    )
}
