//! Attaches and detaches that fail, or take long.

use moorage_proto::volumecache::v1::FindingReason;

use super::drivers;
use super::volume_on_node::{VolumeOnNode, called};
use crate::findings::finding::{Found, info_while};
use crate::findings::reader::GRACE_PERIOD;
use crate::findings::wording::{kubectl, lasting, quote, says, shell_word};
use crate::graph::{AttachState, Marks};
use crate::objects::{Kind, Topic, source};

const RESOURCE_EXHAUSTED: i32 = 8;

pub fn failing(here: &VolumeOnNode) -> Option<Found> {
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
    let message =
        format!("{volume} fails to {what} node {node}: {driver} says {}.", quote(&error.message));
    let draft = here.draft(reason, here.severity(), message).since(here.on.since);
    Some(if reason == FindingReason::OutOfSlots {
        let step = "Check that the node's limit is true, then delete the waiting pod so that it is placed again.";
        draft
            .waiting_may_help("another volume leaves the node")
            .next(step, format!("moorage nodes {}", shell_word(node)))
    } else {
        let step =
            "Fix the cause in the driver or the storage. Leave the attachment's finalizer alone.";
        draft
            .blaming(Some(driver))
            .waiting_may_help("the cause passes: Kubernetes keeps retrying")
            .next(step, here.describe())
    })
}

pub fn slow(here: &VolumeOnNode) -> Option<Found> {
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
        _ => return None,
    };
    // The wait for another node to let go is not this attach's.
    let is_pending = on.state == AttachState::Pending;
    let freed = is_pending.then(|| cluster.released(&here.volume.name, None)).flatten();
    let ordinary = cluster.within(on.since.max(freed), GRACE_PERIOD);
    let mut message =
        format!("{} has been {what} node {}{}.", called(here.volume), on.node, lasting(on.since));
    let mut failure = None;
    if reason == FindingReason::AttachPending {
        let pods = here.pods().into_iter();
        failure = pods
            .filter_map(|(key, pod)| cluster.pod_event(key, pod, Topic::Attach))
            .find(|it| it.warning && !it.message.starts_with("Multi-Attach"));
        message += &says("Kubernetes", failure.map(|it| &it.message));
    }
    if let Some(driver) = source::csi_driver(&here.volume.name).filter(|_| !ordinary) {
        message += &drivers::controller(cluster, driver);
        if cluster.gaps.covers(&[Kind::CsiDriver]) && cluster.csi_driver(driver).is_none() {
            message += &format!(
                " There is no CSIDriver {driver}, so Kubernetes waits for an attach even if the driver needs none."
            );
        }
    }
    let recorded = if failure.is_some() { "" } else { ": no error has been recorded" };
    let draft = here.draft(reason, info_while(ordinary, here.severity()), message).since(on.since);
    Some(if ordinary {
        draft.waiting_helps("this usually takes seconds").next("Follow the volume.", here.follow())
    } else {
        let look = match (&on.attachment, here.pods().first()) {
            (None, Some((key, _))) => kubectl("describe", "pod", key),
            _ => here.describe(),
        };
        draft
            .blaming(Some(driver))
            .waiting_may_help(&format!("{cause}{recorded}"))
            .next("Check that it is, and read its log.", look)
    })
}

/// A pod waits for the volume, and nothing else is in the way.
pub fn is_next_to_attach(here: &VolumeOnNode) -> bool {
    here.cluster.gaps.covers(&[Kind::Attachment, Kind::CsiDriver, Kind::Node])
        && here.pods().iter().all(|(_, pod)| !pod.running && pod.deletion.is_none())
        && !(here.is_exclusive() && here.others(Marks::HOLDS).next().is_some())
}
