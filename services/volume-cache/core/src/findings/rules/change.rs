//! Resizes, and changes of VolumeAttributesClass.

use jiff::{SignedDuration, Timestamp};
use moorage_model::Key;
use moorage_proto::volumecache::v1::{FindingReason, Severity};

use super::drivers;
use super::subjects::{about_claim, driver_of, keys};
use crate::findings::finding::{Found, info_while};
use crate::findings::reader::{ClusterReader, GRACE_PERIOD, SHORT_GRACE_PERIOD};
use crate::findings::wording::{kubectl, listed, says};
use crate::objects::{Claim, Event, Modify, Resize, Topic};

/// How long a driver may take to change a disk, and a kubelet to notice and grow the file system.
const CHANGE: SignedDuration = SignedDuration::from_mins(10);

/// The error in the claim's conditions, or else in an Event since the present step began.
fn error<'a>(
    recorded: &'a Option<(Box<str>, Option<Timestamp>)>,
    event: Option<&'a Event>,
    step_began: Option<Timestamp>,
) -> Option<(&'a str, Option<Timestamp>)> {
    let event = event.filter(|it| it.last >= step_began).map(|it| (&*it.message, it.first));
    // Each try writes the condition afresh, so the Event may know of an earlier beginning.
    let earliest =
        |since: Option<_>| since.into_iter().chain(event.and_then(|(_, first)| first)).min();
    recorded.as_ref().map(|(words, since)| (&**words, earliest(*since))).or(event)
}

pub fn resize(cluster: ClusterReader, key: &Key, claim: &Claim) -> Option<Found> {
    let resize @ Resize { from, to, .. } =
        claim.status.as_ref()?.resize.as_ref().filter(|_| claim.deletion.is_none())?;
    let asked = cluster.claim_event(key, claim, Topic::Resize);
    let since = resize.since.or_else(|| cluster.change_asked(key).or(asked.and_then(|it| it.last)));
    let users: Vec<_> =
        cluster.pods_naming(key).filter(|(_, pod)| pod.active_on().is_some()).collect();
    // The kubelet tells the pod, and names the PersistentVolume.
    let on_pods =
        users.iter().filter_map(|(key, pod)| cluster.pod_event(key, pod, Topic::ResizeError));
    let on_pods = on_pods
        .filter(|it| claim.persistent_volume.as_ref().is_some_and(|pv| it.message.contains(&**pv)));
    let event =
        on_pods.chain(cluster.claim_event(key, claim, Topic::ResizeError)).max_by_key(|it| it.last);
    // The resizer marks each try as a new beginning, so only the node's part outdates an Event.
    let error = error(
        &resize.error,
        event,
        resize
            .since
            .filter(|_| resize.on_node)
            .max(cluster.change_asked(key).filter(|_| resize.since.is_none())),
    );
    let since = since.into_iter().chain(error.and_then(|(_, failing)| failing)).min();
    let driver = driver_of(cluster, claim);
    let draft = |reason, ordinary, what: String| {
        let what = format!("is to grow from {from} to {to}, and {what}");
        about_claim(cluster, key, reason, info_while(ordinary, Severity::Warning), &what)
            .since(since)
    };
    let describe = kubectl("describe", "pvc", key);

    let words = says("Its last error", error.map(|(words, _)| words));
    if resize.infeasible {
        let draft =
            draft(FindingReason::ResizeFailed, false, format!("that is infeasible.{words}"));
        let step = format!(
            "Lower the request to a size that the storage allows, and that is above {from}."
        );
        let step = if resize.on_node {
            "Fix the cause on the node. The disk has grown already, so the request cannot be lowered."
        } else {
            &step
        };
        return Some(draft.waiting_will_not_help("the driver refuses it").next(step, describe));
    }
    if let Some((_, failing)) = error {
        let ordinary =
            cluster.within(failing, SHORT_GRACE_PERIOD) && cluster.within(since, GRACE_PERIOD);
        let draft = draft(FindingReason::ResizeFailed, ordinary, format!("that fails.{words}"))
            .blaming(driver);
        return Some(
            draft
                .waiting_may_help("the cause passes: Kubernetes keeps trying")
                .next("Fix what the error names.", describe),
        );
    }
    if resize.on_node && users.is_empty() {
        let draft = draft(
            FindingReason::ResizePending,
            cluster.within(since, GRACE_PERIOD),
            "waits for a pod: the disk has grown, and its file system grows when it is mounted."
                .into(),
        );
        return Some(
            draft
                .waiting_will_not_help("no pod has it mounted")
                .next("Start a pod that uses the claim.", describe),
        );
    }
    let ordinary = cluster.within(since, CHANGE);
    let mut what = match (resize.on_node, resize.since) {
        (true, _) => format!(
            "the disk has grown. The kubelet has yet to grow the file system under pod {}.",
            listed(keys(&users))
        ),
        (false, Some(_)) => "its driver is at work on the disk.".into(),
        (false, None) => format!(
            "no resizer has taken that up.{}",
            says("Kubernetes", asked.map(|it| &it.message))
        ),
    };
    if ordinary {
        let draft = draft(FindingReason::ResizePending, true, what)
            .waiting_helps("this usually takes a minute or two, and needs no restart");
        return Some(draft.next("Check again shortly.", describe));
    }
    what += &driver.map(|it| drivers::controller(cluster, it)).unwrap_or_default();
    let (hope, step) = match resize.on_node {
        true => (
            "the driver can grow a volume that is mounted",
            "Restart the pod, when it can be spared.",
        ),
        false => (
            "the driver's resizer is running, and can resize this volume",
            "Check that it is, and read its log.",
        ),
    };
    Some(
        draft(FindingReason::ResizePending, false, what)
            .blaming(driver)
            .waiting_may_help(hope)
            .next(step, describe),
    )
}

pub fn modify(cluster: ClusterReader, key: &Key, claim: &Claim) -> Option<Found> {
    let modify @ Modify { target, status, .. } =
        claim.status.as_ref()?.modify.as_ref().filter(|_| claim.deletion.is_none())?;
    let since = modify.since.or(cluster.change_asked(key));
    let error = error(
        &modify.error,
        cluster.claim_event(key, claim, Topic::ModifyError),
        cluster.change_asked(key).filter(|_| modify.since.is_none()),
    );
    let since = since.into_iter().chain(error.and_then(|(_, failing)| failing)).min();
    let words = says("Its last error", error.map(|(words, _)| words));
    let draft = |reason, ordinary, what: &str| {
        let what = format!("is to change to VolumeAttributesClass {target}, and {what}{words}");
        about_claim(cluster, key, reason, info_while(ordinary, Severity::Warning), &what)
            .since(since)
    };
    let (describe, driver) = (kubectl("describe", "pvc", key), driver_of(cluster, claim));
    Some(match (&**status, error) {
        ("Infeasible", _) => draft(FindingReason::ModifyFailed, false, "that is infeasible.")
            .waiting_will_not_help("the driver refuses its parameters")
            .next("Give the claim a class that the driver accepts.", describe),
        ("Pending", _) => draft(
            FindingReason::ModifyPending,
            cluster.within(since, SHORT_GRACE_PERIOD),
            "that has not begun, as when the class does not exist.",
        )
        .waiting_may_help("the class is created")
        .next(
            "Create the class, or correct its name in the claim.",
            kubectl("get", "volumeattributesclass", target),
        ),
        (_, Some((_, failing))) => draft(
            FindingReason::ModifyFailed,
            cluster.within(failing, SHORT_GRACE_PERIOD),
            "that fails.",
        )
        .blaming(driver)
        .waiting_may_help("the cause passes: Kubernetes keeps trying")
        .next("Fix what the error names.", describe),
        _ => draft(
            FindingReason::ModifyPending,
            cluster.within(since, CHANGE),
            "its driver is at work on that.",
        )
        .blaming(driver)
        .waiting_may_help("the driver's resizer is running")
        .next("If it lasts, read the resizer's log.", describe),
    })
}
