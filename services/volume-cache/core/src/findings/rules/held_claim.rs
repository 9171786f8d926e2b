//! Claims that are deleted and still there.

use moorage_model::Key;
use moorage_proto::volumecache::v1::{FindingReason, SubjectKind};

use super::data_source;
use super::subjects::{about_claim, claim_severity, keys};
use crate::findings::finding::{Found, info_while};
use crate::findings::reader::{ClusterReader, GRACE_PERIOD, SHORT_GRACE_PERIOD};
use crate::findings::wording::{kubectl, listed, shell_word};
use crate::graph::records;
use crate::objects::Claim;

const IN_USE: &str = "kubernetes.io/pvc-protection";
const SNAPSHOT_SOURCE: &str = "snapshot.storage.kubernetes.io/pvc-as-source-protection";
const CLONE_SOURCE: &str = "provisioner.storage.kubernetes.io/cloning-protection";

/// The command that makes a volume outlast its claim.
pub fn retain(volume: &str) -> String {
    let patch = r#"'{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}'"#;
    format!("{} -p {patch}", kubectl("patch", "pv", volume))
}

pub fn check(cluster: ClusterReader, key: &Key, claim: &Claim) -> Option<Found> {
    let deletion = claim.deletion.as_ref()?;
    let has = |finalizer: &str| deletion.finalizers.iter().any(|name| **name == *finalizer);
    // Any scheduled pod keeps the claim, a finished one too.
    let users: Vec<_> = cluster.pods_naming(key).filter(|(_, pod)| pod.node.is_some()).collect();
    let last_due = users.iter().filter_map(|(_, pod)| Some(pod.deletion.as_ref()?.due)).max();
    let ordinary = cluster.within(last_due.max(Some(deletion.asked)), GRACE_PERIOD);
    let draft = |ordinary, rest: &str| {
        let finalizers = listed(deletion.finalizers.iter().map(|name| name.as_str()));
        let what = format!("is being deleted, and the finalizer {finalizers} holds it{rest}");
        let severity = info_while(ordinary, claim_severity(cluster, key));
        about_claim(cluster, key, FindingReason::ClaimHeld, severity, &what)
            .since(Some(deletion.asked))
    };
    let describe = || kubectl("describe", "pvc", key);

    let staying = users.iter().filter(|(_, pod)| has(IN_USE) && pod.deletion.is_none());
    if let Some((pod, record)) = staying.min_by_key(|(_, pod)| pod.finished) {
        let volume = claim.persistent_volume.as_ref();
        let doomed =
            volume.filter(|it| cluster.persistent_volume(it).is_some_and(|it| it.deletes_data));
        let (state, when) = match record.finished {
            true => (", though it has finished", "removal"),
            false => ("", "next restart"),
        };
        let danger = doomed.map(|volume| {
            format!(" The reclaim policy of PersistentVolume {volume} is Delete, so the pod's {when} destroys the data.")
        });
        let rest = format!(" while pod {pod} uses it{state}.{}", danger.unwrap_or_default());
        let draft = draft(cluster.within(Some(deletion.asked), SHORT_GRACE_PERIOD), &rest)
            .waiting_will_not_help(
                "nothing has asked that pod to go, and a deletion cannot be taken back",
            );
        return Some(match doomed {
            Some(volume) => draft.next(
                "To keep the data, set the policy to Retain now. If it is to go, delete the pod.",
                retain(volume),
            ),
            None => draft
                .next("If the claim is to go, delete the pod.", kubectl("describe", "pod", pod)),
        });
    }

    let graph = cluster.graph(key);
    let mut snapshots = records(&graph.records.snapshots, graph.snapshots_by_claim.of(key));
    if has(SNAPSHOT_SOURCE) {
        let step =
            "Let the snapshot finish, or delete it if it is not needed. Leave the finalizer.";
        let Some((name, snapshot)) = snapshots.next() else {
            let draft = draft(
                ordinary,
                ", as it does while a snapshot is taken. No unfinished VolumeSnapshot of it was seen.",
            );
            let namespace = shell_word(moorage_model::name::split_key(key).0);
            let draft = draft.waiting_may_help("the snapshot controller is running");
            return Some(draft.next(step, format!("kubectl get volumesnapshots -n {namespace}")));
        };
        let rest = format!(
            " for VolumeSnapshot {name}, which is not ready.{}",
            data_source::snapshot_error(cluster, name, snapshot)
        );
        let draft = draft(ordinary, &rest).involving(SubjectKind::VolumeSnapshot, [name.as_str()]);
        return Some(
            draft
                .waiting_may_help("the snapshot finishes")
                .next(step, kubectl("describe", "volumesnapshot", name)),
        );
    }
    if let Some(clone) = graph.clones_by_claim.of(key).next().filter(|_| has(CLONE_SOURCE)) {
        let draft = draft(ordinary, &format!(" while claim {clone} is cloned from it."))
            .involving(SubjectKind::Claim, [clone.as_str()]);
        let step = "Let the clone finish, or delete it if it is not needed.";
        return Some(
            draft
                .waiting_may_help("the clone finishes")
                .next(step, kubectl("describe", "pvc", clone)),
        );
    }
    if ordinary {
        return Some(
            draft(true, ".")
                .waiting_helps("its pods are on their way out")
                .next("Check again shortly.", describe()),
        );
    }
    let rest = match &users[..] {
        [] => ".".into(),
        users => format!(" while terminating pod {} uses it.", listed(keys(users))),
    };
    let draft = draft(false, &rest).waiting_may_help("the finalizer's owner finishes its work");
    Some(
        draft.next("Find what that owner waits for, rather than remove the finalizer.", describe()),
    )
}
