//! PersistentVolumes that are meant to go, and do not.

use jiff::SignedDuration;
use moorage_model::Name;
use moorage_proto::volumecache::v1::{FindingReason, Severity, SubjectKind};

use super::{drivers, held_claim};
use crate::findings::finding::{FindingBuilder, Found, info_while, subject};
use crate::findings::reader::{ClusterReader, GRACE_PERIOD};
use crate::findings::wording::{kubectl, lasting, listed, says};
use crate::graph::Backing;
use crate::objects::{Kind, PersistentVolume, Phase, Topic, source};

/// A delete waits for the detach, and then for a provisioner that has backed off meanwhile.
const DELETE: SignedDuration = SignedDuration::from_mins(5);

/// Whether Kubernetes or a driver should be removing the volume.
pub fn is_due(volume: &PersistentVolume) -> bool {
    volume.deletion.is_some()
        || volume.phase == Phase::Failed
        || volume.phase == Phase::Released && volume.deletes_data
}

pub fn check(cluster: ClusterReader, backing: &Backing) -> Option<Found> {
    let name = &backing.name;
    let record = cluster.persistent_volume(name).filter(|it| is_due(it))?;
    let claims = || backing.claims.iter().map(|claim| claim.key.as_str());
    let draft = |ordinary, what: String| {
        let about = subject(SubjectKind::PersistentVolume, name);
        let (severity, message) =
            (info_while(ordinary, Severity::Warning), format!("PersistentVolume {name} {what}"));
        FindingBuilder::new(FindingReason::PersistentVolumeStuck, severity, about, message)
            .instance(name)
            .involving(SubjectKind::Claim, claims())
    };
    let asked = record.deletion.as_ref().map(|it| it.asked);
    let held = record.deletion.as_ref().map(|it| {
        format!(
            "is being deleted, and the finalizer {} holds it",
            listed(it.finalizers.iter().map(Name::as_str))
        )
    });
    if let Some(held) = held.as_ref().filter(|_| !backing.claims.is_empty()) {
        let going = claims().any(|key| cluster.claim(key).is_some_and(|it| it.deletion.is_some()));
        let what = format!("{held} while claim {} has it.", listed(claims()));
        let draft = draft(cluster.within(asked, GRACE_PERIOD), what)
            .since(asked)
            .waiting_may_help("the claim goes too");
        let when = match going {
            true => "The claim is being deleted too, so both go at its pod's next restart.",
            false => "It works until the claim is deleted.",
        };
        return Some(match record.deletes_data {
            true => draft.next(
                &format!(
                    "{when} That destroys the data, unless you set the reclaim policy to Retain."
                ),
                held_claim::retain(name),
            ),
            false => draft.next(
                &format!("{when} The data stays: save this object, to create it again."),
                kubectl("get -o yaml", "pv", name),
            ),
        });
    }

    let event = cluster.event(
        (Kind::PersistentVolume, name, &record.uid),
        record.phase_changed,
        Topic::Warning,
    );
    let error = event.map(|it| &it.message).or(record.failure.as_deref());
    let since = asked.or(record.phase_changed);
    let failed = record.phase == Phase::Failed;
    let ordinary = !failed
        && cluster.within(
            since,
            if held.is_some() && !record.deletes_data { GRACE_PERIOD } else { DELETE },
        );
    let mut what = match held {
        Some(held) => held + ".",
        None if failed => "is Failed: it could not be reclaimed.".into(),
        None => format!(
            "has been Released{}, and is not deleted as its reclaim policy asks.",
            lasting(since)
        ),
    };
    what += &says("Its last warning", error);
    let driver = source::csi_driver(&record.source.volume);
    let reach = record
        .affinity
        .as_ref()
        .filter(|_| cluster.gaps.covers(&[Kind::Node]))
        .map(|_| cluster.reach(record));
    let lost = reach.filter(|reach| !reach.any_up && !ordinary);
    if let Some(reach) = &lost {
        let (hosts, state) = match reach.nodes.first() {
            Some(_) => (listed(reach.nodes.iter().map(Name::as_str)), "is not Ready"),
            None => (listed(record.location().places()), "no longer exists"),
        };
        what += &format!(" Only {hosts} can reach it, and that {state}.");
    } else if let Some(driver) = driver.filter(|_| !ordinary) {
        what += &drivers::controller(cluster, driver);
        if drivers::node_count(cluster, driver) == Some(0) {
            what += &format!(" No node has its driver, {driver}.");
        }
    }
    let attached = cluster
        .volume(&record.source.volume)
        .and_then(|it| cluster.nodes_of(it).iter().find(|on| on.attachment.is_some()));
    what += &attached
        .map(|on| format!(" It is still attached to node {}.", on.node))
        .unwrap_or_default();

    let draft = draft(ordinary, what).since(since);
    let (draft, step) = match (lost, error) {
        _ if ordinary => {
            (draft.waiting_helps("a delete follows the detach"), "Check again shortly.")
        }
        (Some(reach), _) => (
            draft
                .caused_by(reach.nodes.first().map(|node| cluster.outage(node)))
                .waiting_may_help("that node comes back"),
            "If the node and its disk are gone for good, there is nothing left to delete, and only then is it safe to remove the finalizer.",
        ),
        (None, Some(_)) => (
            draft.blaming(driver).waiting_may_help("the cause passes"),
            "Fix the cause in the storage. Do not remove the finalizer: the disk would stay, forgotten.",
        ),
        (None, None) => (
            draft
                .blaming(driver)
                .waiting_may_help("its provisioner, or the finalizer's owner, finishes its work"),
            "Find what that waits for, rather than remove the finalizer.",
        ),
    };
    Some(draft.next(step, kubectl("describe", "pv", name)))
}
