//! Volumes that fail while they are in use.

use jiff::{SignedDuration, Timestamp};
use moorage_model::Key;
use moorage_proto::volumecache::v1::{FindingReason, Severity, SubjectKind};

use super::mount_progress::REPEAT;
use super::subjects::{about_claim, about_pod, driver_behind, driver_of, storage_of};
use super::volume_on_node::{VolumeOnNode, called};
use crate::findings::finding::{FindingBuilder, Found, critical_if, info_while};
use crate::findings::reader::{ClusterReader, GRACE_PERIOD};
use crate::findings::wording::{kubectl, says, shell_word};
use crate::objects::{Claim, ContainerProblem, Event, Fault, Health, Named, Pod, Topic};

/// How long an Event lasts by default. The health monitor says when a claim is normal again.
const EVENT_LIFE: SignedDuration = SignedDuration::from_hours(1);
/// How long after its end a pod that failed is still listed.
const RECENT: SignedDuration = SignedDuration::from_hours(1);

/// The driver's words, whether the volume is unusable, and since when.
type Report<'a> = (&'a str, bool, Option<Timestamp>);

fn of_status(health: &Health) -> Report<'_> {
    (&health.message, health.severe, health.since)
}

fn of_event<'a>(
    cluster: ClusterReader,
    event: Option<&'a Event>,
    life: SignedDuration,
) -> Option<Report<'a>> {
    event
        .filter(|it| it.warning && cluster.within(it.last, life))
        .map(|it| (&*it.message, false, it.first))
}

fn unhealthy(
    draft: FindingBuilder,
    since: Option<Timestamp>,
    driver: Option<&str>,
    look: String,
) -> Found {
    let draft = draft.since(since).blaming(driver).waiting_may_help("the storage repairs itself");
    draft.next("Check the volume in the storage system, and that it has a backup.", look)
}

pub fn of_claim(cluster: ClusterReader, key: &Key, claim: &Claim) -> Option<Found> {
    let event = || of_event(cluster, cluster.claim_event(key, claim, Topic::Health), EVENT_LIFE);
    let (words, severe, since) =
        claim.status.as_ref().and_then(|it| it.health.as_ref()).map(of_status).or_else(event)?;
    let severity = critical_if(severe && cluster.pods_naming(key).any(|(_, pod)| !pod.finished));
    let what = format!("has a volume that is not healthy.{}", says("Its driver", Some(words)));
    let draft = about_claim(cluster, key, FindingReason::VolumeUnhealthy, severity, &what);
    Some(unhealthy(draft, since, driver_of(cluster, claim), kubectl("describe", "pvc", key)))
}

/// A pod wants the volume on a node that finds the driver's storage unhealthy.
pub fn on_node(here: &VolumeOnNode) -> Option<Found> {
    let VolumeOnNode { cluster, volume, on, .. } = here;
    let shapes = || volume.backings.iter().filter_map(|it| cluster.persistent_volume(&it.name));
    let reports = cluster.csi_node(&on.node)?.storage_health.iter().filter(|report| {
        report.driver == volume.driver
            && (shapes().next().is_none() || shapes().any(|it| report.concerns(&it.shape)))
    });
    let (words, severe, since) = of_status(&reports.max_by_key(|it| it.health.severe)?.health);
    let message = format!(
        "The storage of {} is not healthy on node {}.{}",
        called(volume),
        on.node,
        says("Its driver", Some(words))
    );
    let draft = here.draft(FindingReason::VolumeUnhealthy, critical_if(severe), message);
    let look = kubectl("describe", "csinode", &on.node);
    (!on.pods.is_empty()).then(|| unhealthy(draft, since, Some(&volume.driver), look))
}

pub fn of_pod(cluster: ClusterReader, key: &Key, pod: &Pod) -> Vec<Found> {
    let status = pod.status.as_deref();
    // The pod's volume of that name if it is known, and otherwise all of its storage.
    let storage = |name: Option<&str>| match name.and_then(|name| status?.volume(name)) {
        Some(Named::Claim(claim)) => (format!("claim {claim}"), vec![claim.as_str()]),
        _ => (storage_of(pod), pod.claims().map(Key::as_str).collect()),
    };
    let mut found = Vec::new();
    let reported = status.iter().flat_map(|it| &it.health);
    let mut reports: Vec<_> =
        reported.map(|(name, it)| (Some(name.as_str()), of_status(it))).collect();
    if reports.is_empty() {
        let event = of_event(cluster, cluster.pod_event(key, pod, Topic::Health), REPEAT);
        reports.extend(event.map(|report| (None, report)));
    }
    for (name, (words, severe, since)) in reports.into_iter().filter(|_| !pod.finished) {
        let instance = Key::new(&format!("{key} {}", name.unwrap_or_default()));
        let (volume, claims) = storage(name);
        let message = format!(
            "{volume} of pod {key} is not healthy on its node.{}",
            says("Its driver", Some(words))
        );
        let draft =
            about_pod(key, pod, FindingReason::VolumeUnhealthy, critical_if(severe), message);
        let driver = pod.volumes.iter().find_map(|volume| driver_behind(cluster, volume));
        found.push(unhealthy(
            draft.involving(SubjectKind::Claim, claims).instance(&instance),
            since,
            driver,
            kubectl("describe", "pod", key),
        ));
    }
    let problems = status
        .iter()
        .flat_map(|it| &it.problems)
        .filter(|it| it.fault.is_some_and(|it| it != Fault::Mount));
    if let Some(problem) = problems.min_by_key(|it| it.recovered).filter(|_| pod.deletion.is_none())
    {
        found.extend(died(cluster, key, pod, problem, storage(problem.volume.as_deref())));
    } else if let Some(status) = status.filter(|it| !it.ready && pod.deletion.is_none())
        && let Some(event) =
            cluster.pod_event(key, pod, Topic::Probe).filter(|it| cluster.within(it.last, REPEAT))
        && let Some((fault, name)) = status.probe_fault(&event.message)
    {
        let ((volume, claims), (state, step)) = (storage(name.as_deref()), remedy(fault));
        let message = format!(
            "Pod {key} is not Ready because {volume} {state}.{}",
            says("The kubelet", Some(&event.message))
        );
        let draft =
            about_pod(key, pod, FindingReason::FileSystemError, Severity::Critical, message)
                .involving(SubjectKind::Claim, claims);
        let draft = draft
            .since(status.unready_since)
            .waiting_will_not_help("the pod keeps the mount that it has");
        found.push(draft.next(step, kubectl("describe", "pod", key)));
    }
    found.extend(ended(cluster, key, pod));
    found
}

/// The kubelet has ended a pod because of a volume. Its workload makes another, so this only explains.
fn ended(cluster: ClusterReader, key: &Key, pod: &Pod) -> Option<Found> {
    let words = pod.status.as_ref()?.ended_by.as_ref().filter(|_| pod.finished)?;
    let (reason, step) = if words.starts_with("VolumeAttachmentLimitExceeded") {
        (FindingReason::OutOfSlots, "Check that the node's attach limit is true.")
    } else if words.contains("EmptyDir volume") {
        (FindingReason::FileSystemError, "Raise the volume's sizeLimit, or write less to it.")
    } else {
        return None;
    };
    let listed = !pod.volumes.is_empty() && cluster.within(pod.since, RECENT);
    let message =
        format!("Pod {key} was ended because of a volume.{}", says("The kubelet", Some(words)));
    let draft = about_pod(key, pod, reason, info_while(!listed, Severity::Warning), message)
        .instance(&pod.uid)
        .since(pod.since);
    Some(
        draft
            .waiting_will_not_help("a pod that has failed does not run again")
            .next(step, kubectl("describe", "pod", key)),
    )
}

/// What is wrong with the volume, and what to do.
fn remedy(fault: Fault) -> (&'static str, &'static str) {
    match fault {
        Fault::Full => ("is full", "Make the claim larger, or free space on it."),
        Fault::ReadOnly => (
            "is read-only",
            "Unless the pod's volume or the PersistentVolume says readOnly, check the storage: a file system turns read-only after errors. Then delete the pod, so that the volume is mounted afresh.",
        ),
        Fault::MountedReadOnly => (
            "is mounted read-only, as the pod asks",
            "Remove readOnly from the pod's volumeMount, or write elsewhere.",
        ),
        Fault::Permission => (
            "has files that the container's user may not use",
            "Set securityContext.fsGroup, or give the files to that user in the storage.",
        ),
        Fault::Io | Fault::Mount => (
            "gives I/O errors",
            "Check the storage and the path to it. Then delete the pod, so that the volume is mounted afresh. If the file system is damaged, take a snapshot and repair it.",
        ),
    }
}

fn died(
    cluster: ClusterReader,
    key: &Key,
    pod: &Pod,
    problem: &ContainerProblem,
    (volume, claims): (String, Vec<&str>),
) -> Option<Found> {
    let (state, step) = remedy(problem.fault?);
    let severity = match (problem.recovered, pod.finished) {
        // In a crash loop it is ready for a moment at each start.
        (true, _) if cluster.within(problem.restarted, GRACE_PERIOD) => Severity::Critical,
        (true, _) if !cluster.within(problem.died, REPEAT) => return None,
        (true, _) => Severity::Info,
        (false, true) => info_while(!cluster.within(problem.died, RECENT), Severity::Warning),
        (false, false) => Severity::Critical,
    };
    let message = format!(
        "Container {} of pod {key} {} because {volume} {state}.{}",
        problem.container,
        if problem.recovered { "runs again, but lately died" } else { "dies" },
        says("Its last message", Some(&problem.message)),
    );
    let since = pod.status.as_ref().and_then(|it| it.unready_since).or(problem.died);
    let draft = about_pod(key, pod, FindingReason::FileSystemError, severity, message)
        .involving(SubjectKind::Claim, claims)
        .since(since);
    let container = shell_word(&problem.container);
    let previous = if pod.finished { "" } else { " --previous" };
    let (namespace, name) = moorage_model::name::split_key(key);
    let logs = format!(
        "kubectl logs {} -n {} -c {container}{previous}",
        shell_word(name),
        shell_word(namespace)
    );
    Some(
        draft
            .waiting_will_not_help("a container that restarts gets the same mount")
            .next(step, logs),
    )
}
