//! PersistentVolumes that are meant to go, and do not.

use moorage_proto::volumecache::v1::{Finding, FindingReason, Severity, SubjectKind};

use super::finding::{FindingBuilder, kubectl, listed, subject};
use super::state::{ClusterState, GRACE_PERIOD};
use crate::graph::Backing;
use crate::objects::Phase;

pub fn check(cluster: ClusterState, backing: &Backing) -> Option<Finding> {
    let name = &backing.name;
    let record = cluster.cache.graph.persistent_volume(name)?;
    let claims = || backing.claims.iter().map(|claim| claim.key.as_str());
    let draft = |severity, what: String| {
        let about = subject(SubjectKind::PersistentVolume, name);
        let message = format!("PersistentVolume {name} {what}.");
        FindingBuilder::new(FindingReason::PersistentVolumeStuck, severity, about, message)
            .involving(SubjectKind::Claim, claims())
    };
    let Some(deletion) = &record.deletion else {
        return (record.phase == Phase::Failed).then(|| {
            draft(Severity::Warning, "is Failed: it could not be reclaimed".into())
                .since(record.phase_changed)
                .waiting_may_help("the cause passes")
                .next("Read its message and its Events.", kubectl("describe", "pv", name))
        });
    };
    let ordinary = cluster.within(Some(deletion.asked), GRACE_PERIOD);
    let severity = if ordinary { Severity::Info } else { Severity::Warning };
    let held = format!(
        "is being deleted, and the finalizer {} holds it",
        listed(deletion.finalizers.iter().map(|name| name.as_str()))
    );
    let (draft, step) = if backing.claims.is_empty() {
        let draft =
            draft(severity, held).waiting_may_help("the finalizer's owner finishes its work");
        (draft, "Find what that owner waits for, rather than remove the finalizer.")
    } else {
        let draft = draft(severity, format!("{held} while claim {} has it", listed(claims())));
        let step = "It works until the claim is deleted. If the data is to outlast that, set its reclaim policy to Retain.";
        (draft.waiting_may_help("the claim is deleted too"), step)
    };
    Some(draft.since(Some(deletion.asked)).next(step, kubectl("describe", "pv", name)))
}
