//! VolumeAttachments whose node, PersistentVolume or pod is gone.

use super::attaching::words;
use super::failed_node::FORCE_DETACH;
use super::spot::{Spot, called, claimants};
use super::{Finding, FindingReason, ORDINARY, SETTLING, Severity, Standing};
use crate::graph::AttachState;
use crate::objects::{Kind, Phase};

const LEAVE_IT: &str = "See what the driver makes of it. Leave its finalizer: without it, Kubernetes forgets a disk that may still be attached.";

/// An attachment whose node or PersistentVolume is gone.
pub fn dangling(spot: &Spot) -> Option<Finding> {
    let (scene, on) = (spot.scene, spot.on);
    let (name, node) = (on.attachment.as_ref()?, &on.node);
    let backings = &spot.volume.backings;
    let deleted = backings.first().filter(|_| backings.iter().all(|backing| backing.missing));
    let deleted = deleted.filter(|_| scene.gaps.covers(&[Kind::PersistentVolume]));
    let what = match deleted {
        Some(backing) => {
            format!("on node {node} is an orphan: its PersistentVolume {} is gone", backing.name)
        }
        None if spot.standing == Standing::Gone && spot.pods().is_empty() => {
            format!("of {} is an orphan: its node {node} is gone", called(spot.volume))
        }
        None => return None,
    };
    let error = on.error.as_deref().map_or_else(String::new, |error| {
        let step = if error.detach { "detach" } else { "attach" };
        format!(" The {step} has been failing{}: {}.", scene.lasting(on.since), words(error))
    });
    let detaching = on.state == AttachState::Detaching;
    let ordinary =
        on.error.is_none() && scene.within(on.since, if detaching { ORDINARY } else { SETTLING });
    let severity = if ordinary { Severity::Info } else { spot.severity() };
    let draft = spot
        .draft(
            FindingReason::OrphanedAttachment,
            severity,
            format!("VolumeAttachment {name} {what}.{error}"),
        )
        // An attachment's own age says nothing of when it was orphaned.
        .since(if on.state == AttachState::Attached { spot.released() } else { on.since });
    let draft = if ordinary {
        draft.waiting_helps("Kubernetes is still at work on it", None)
    } else if deleted.is_some() {
        draft.waiting_will_not_help("the attacher needs the PersistentVolume to detach the disk")
    } else if detaching || on.error.is_some() {
        draft.waiting_may_help(
            "the driver can detach from a machine that is gone: Kubernetes keeps retrying",
        )
    } else if scene.within(spot.released(), FORCE_DETACH) {
        let remaining =
            spot.released().map(|released| FORCE_DETACH - scene.now.duration_since(released));
        draft.waiting_helps("Kubernetes detaches at most 6 minutes after the pod went", remaining)
    } else {
        draft.waiting_may_help(
            "its pod went less than 6 minutes ago, after which Kubernetes detaches",
        )
    };
    Some(draft.next(LEAVE_IT, spot.describe()))
}

/// An attachment that no pod wants, and that nobody has asked to detach.
pub fn unused(spot: &Spot) -> Option<Finding> {
    let (scene, on) = (spot.scene, spot.on);
    if !on.pods.is_empty() || on.declared.is_some() || !spot.pods_are_in_view() {
        return None;
    }
    let name = on.attachment.as_ref()?;
    let ordinary = match spot.released() {
        Some(released) => scene.within(Some(released), ORDINARY),
        // Nothing records when the pod went, so look for signs that it only just did.
        None => {
            let mut pods = claimants(scene, spot.volume);
            let claim_just_went = spot.volume.claims().next().is_none() && was_just_released(spot);
            scene.within(on.since, ORDINARY)
                || on.in_use && claim_just_went
                || pods.any(|(_, pod)| scene.within(pod.since, ORDINARY))
        }
    };
    let (volume, node) = (called(spot.volume), &on.node);
    if ordinary {
        let message =
            format!("{volume} is still attached to node {node}, where its pod has ended.");
        let draft = spot
            .draft(FindingReason::DetachPending, Severity::Info, message)
            .since(spot.released());
        return Some(
            draft
                .waiting_helps("Kubernetes detaches it once it is unmounted", None)
                .next("Follow the volume.", spot.follow()),
        );
    }
    let doubt: String =
        spot.volume.claims().map(|claim| scene.gaps.doubt(Kind::Pod, &claim.key)).collect();
    let message = format!(
        "VolumeAttachment {name} of {volume} is an orphan: no pod on node {node} uses it.{doubt}"
    );
    let cause = if on.in_use {
        "the kubelet, which still lists it as in use, unmounts it"
    } else {
        "kube-controller-manager is running, and knows of it"
    };
    let draft = spot
        .draft(FindingReason::OrphanedAttachment, Severity::Warning, message)
        .since(spot.released());
    Some(draft.waiting_may_help(cause).next(LEAVE_IT, spot.describe()))
}

/// Whether nothing shows that the volume lost its claim some time ago.
fn was_just_released(spot: &Spot) -> bool {
    let (scene, backings) = (spot.scene, spot.volume.backings.iter());
    let mut records =
        backings.filter_map(|backing| scene.cache.graph.persistent_volume(&backing.name));
    records
        .all(|record| record.phase == Phase::Bound || scene.within(record.phase_changed, ORDINARY))
}
