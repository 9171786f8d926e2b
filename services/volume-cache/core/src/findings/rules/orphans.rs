//! VolumeAttachments whose node, PersistentVolume or pod is gone.

use jiff::SignedDuration;
use moorage_proto::volumecache::v1::{FindingReason, Severity, VolumeStage};

use super::drivers;
use super::failed_node::{FORCE_DETACH, forced_detach};
use super::volume_on_node::{VolumeOnNode, called, claimants};
use crate::findings::finding::{Found, info_while};
use crate::findings::reader::{GRACE_PERIOD, NodeState, SHORT_GRACE_PERIOD};
use crate::findings::wording::{lasting, quote};
use crate::graph::AttachState;
use crate::objects::{Kind, Phase};

const LEAVE_IT: &str = "See what the driver makes of it. Leave its finalizer: without it, Kubernetes forgets a disk that may still be attached.";

/// An attachment whose node or PersistentVolume is gone.
pub fn dangling(here: &VolumeOnNode) -> Option<Found> {
    let (cluster, on) = (here.cluster, here.on);
    let (name, node) = (on.attachment.as_ref()?, &on.node);
    let backings = &here.volume.backings;
    let deleted = backings.first().filter(|_| backings.iter().all(|backing| backing.missing));
    let deleted = deleted.filter(|_| cluster.gaps.covers(&[Kind::PersistentVolume]));
    let what = match deleted {
        Some(backing) => {
            format!("on node {node} is an orphan: its PersistentVolume {} is gone", backing.name)
        }
        None if here.node_state == NodeState::Gone && here.pods().is_empty() => {
            format!("of {} is an orphan: its node {node} is gone", called(here.volume))
        }
        None => return None,
    };
    let error = on.error.as_deref().map_or_else(String::new, |error| {
        let step = if error.detach { "detach" } else { "attach" };
        format!(" The {step} has been failing{}: {}.", lasting(on.since), quote(&error.message))
    });
    let detaching = on.state == AttachState::Detaching;
    let ordinary = on.error.is_none()
        && cluster.within(on.since, if detaching { GRACE_PERIOD } else { SHORT_GRACE_PERIOD });
    let severity = info_while(ordinary, here.severity());
    let draft = here
        .draft(
            FindingReason::OrphanedAttachment,
            severity,
            format!("VolumeAttachment {name} {what}.{error}"),
        )
        // An attachment's own age says nothing of when it was orphaned.
        .since(if on.state == AttachState::Attached { here.released() } else { on.since });
    let draft = if ordinary {
        draft.waiting_helps("Kubernetes is still at work on it")
    } else if deleted.is_some() {
        draft.waiting_will_not_help("the attacher needs the PersistentVolume to detach the disk")
    } else if detaching || on.error.is_some() {
        draft.waiting_may_help(
            "the driver can detach from a machine that is gone: Kubernetes keeps retrying",
        )
    } else if cluster.within(here.released(), FORCE_DETACH) {
        draft
            .waiting_helps("Kubernetes detaches at most 6 minutes after the pod went")
            .ending(forced_detach(here), SignedDuration::ZERO)
    } else {
        draft.waiting_may_help(
            "its pod went less than 6 minutes ago, after which Kubernetes detaches",
        )
    };
    Some(draft.next(LEAVE_IT, here.describe()))
}

/// An attachment that no pod wants, and that nobody has asked to detach.
pub fn unused(here: &VolumeOnNode) -> Option<Found> {
    let (cluster, on) = (here.cluster, here.on);
    if !on.pods.is_empty() || on.declared.is_some() || !here.pods_are_in_view() {
        return None;
    }
    // The pod's own finding says that the unmount is under way, or stuck.
    let name = on.attachment.as_ref().filter(|_| here.unmounting_pod().is_none())?;
    let ordinary = match here.released() {
        Some(released) => cluster.within(Some(released), GRACE_PERIOD),
        // Nothing records when the pod went, so look for signs that it only just did.
        None => {
            let mut pods = claimants(cluster, here.volume);
            let claim_just_went = here.volume.claims().next().is_none() && was_just_released(here);
            cluster.within(on.since, GRACE_PERIOD)
                || on.in_use && claim_just_went
                || pods.any(|(_, pod)| cluster.within(pod.since, GRACE_PERIOD))
        }
    };
    let (volume, node) = (called(here.volume), &on.node);
    if ordinary {
        let message =
            format!("{volume} is still attached to node {node}, where its pod has ended.");
        let draft = here
            .draft(FindingReason::DetachPending, Severity::Info, message)
            .since(here.released());
        return Some(
            draft
                .waiting_helps("Kubernetes detaches it once it is unmounted")
                .next("Follow the volume.", here.follow()),
        );
    }
    let doubt: String =
        here.volume.claims().map(|claim| cluster.gaps.doubt(Kind::Pod, &claim.key)).collect();
    let orphan =
        format!("VolumeAttachment {name} of {volume} is an orphan: no pod on node {node} uses it.");
    let draft = |rest: &str| {
        let message = format!("{orphan}{rest}{doubt}");
        here.draft(FindingReason::OrphanedAttachment, Severity::Warning, message)
            .since(here.released())
    };
    if !on.in_use {
        let draft =
            draft("").waiting_may_help("kube-controller-manager is running, and knows of it");
        return Some(draft.next(LEAVE_IT, here.describe()));
    }
    let plugin = drivers::node_plugin(cluster, &here.volume.driver, node);
    let draft = draft(&format!(
        " The kubelet still lists it as in use, so its unmount has not finished.{plugin}"
    ));
    let step = "Read the logs of the kubelet and of the driver's plugin on that node. Do not force the detach of a disk that is mounted.";
    let draft = draft.stage(VolumeStage::Unmount).blaming(Some(&here.volume.driver));
    Some(draft.waiting_may_help("the kubelet unmounts it").next(step, here.describe()))
}

/// Whether nothing shows that the volume lost its claim some time ago.
fn was_just_released(here: &VolumeOnNode) -> bool {
    let (cluster, backings) = (here.cluster, here.volume.backings.iter());
    let mut records = backings.filter_map(|backing| cluster.persistent_volume(&backing.name));
    records.all(|record| {
        record.phase == Phase::Bound || cluster.within(record.phase_changed, GRACE_PERIOD)
    })
}
