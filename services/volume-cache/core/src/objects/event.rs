//! The Events that say something of a volume's life.
//!
//! They are told apart by Kubernetes' own reasons. The graph keeps only the latest of each topic
//! for each object.

use jiff::Timestamp;
use moorage_model::{Key, Name, name, wire};

use super::container;
use super::record::{Message, message, record};

/// The reasons of volume-cache's own Events.
pub const FINDING_OPENED: &str = "FindingOpened";
pub const FINDING_CLEARED: &str = "FindingCleared";

/// What an Event is about. A later one of the same topic takes its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// A workload cannot create a pod or a claim, or a pod's ephemeral claim cannot be created.
    Create,
    /// A provisioner has taken the claim up.
    Provisioning,
    /// The scheduler refuses the pod.
    Schedule,
    /// An autoscaler is adding a node for the pod.
    ScaleUp,
    /// An attach failed, or succeeded.
    Attach,
    /// A mount failed.
    Mount,
    /// The mount of a token, a Secret or a ConfigMap waits for the API server, as is common at a start.
    MountDelay,
    /// A container cannot be created because of a mount.
    ContainerMount,
    /// A probe fails with an error of a file system.
    Probe,
    /// The kubelet gave up waiting for mounts, which says less than the failure behind it.
    MountTimeout,
    /// The kubelet is changing the ownership of a volume's files.
    Ownership,
    /// Two pods want one volume under different SELinux labels.
    Selinux,
    /// The kubelet is at a step that does not wait for volumes, such as pulling an image.
    Startup,
    /// The driver says that the volume is abnormal, or is normal again.
    Health,
    /// A resize was asked for.
    Resize,
    /// A resize failed.
    ResizeError,
    /// A change of VolumeAttributesClass failed.
    ModifyError,
    /// The kubelet cannot stop the pod.
    Stop,
    /// Any other warning about a claim, a PersistentVolume or a snapshot.
    Warning,
}

impl Topic {
    fn of(kind: &str, reason: &str, warning: bool, message: &str) -> Option<Self> {
        const CLAIM: &str = "PersistentVolumeClaim";
        Some(match (kind, reason) {
            ("StatefulSet" | "ReplicaSet" | "DaemonSet" | "Job", "FailedCreate") => Self::Create,
            ("Pod", "FailedBinding") => Self::Create,
            ("Pod", "FailedScheduling") => Self::Schedule,
            ("Pod", "TriggeredScaleUp" | "Nominated") => Self::ScaleUp,
            ("Pod", "FailedAttachVolume" | "SuccessfulAttachVolume") => Self::Attach,
            ("Pod", "FailedMount") if is_timeout(message) => Self::MountTimeout,
            ("Pod", "FailedMount")
                if message.contains("failed to sync") || message.contains("\"kube-api-access") =>
            {
                Self::MountDelay
            }
            ("Pod", "Failed") if container::names_a_mount(message) => Self::ContainerMount,
            ("Pod", "Unhealthy") if container::error_in(message).is_some() => Self::Probe,
            ("Pod", "FailedMount" | "FailedMapVolume" | "FailedMountOnFilesystemMismatch") => {
                Self::Mount
            }
            ("Pod", "VolumePermissionChangeInProgress") => Self::Ownership,
            ("Pod", "SELinuxLabelConflict" | "SELinuxChangePolicyConflict") => Self::Selinux,
            ("Pod", "Pulling" | "Pulled" | "FailedCreatePodSandBox" | "NetworkNotReady")
            | ("Pod", "FailedCreatePodContainer" | "FailedPrepareDynamicResources") => {
                Self::Startup
            }
            ("Pod", "FailedKillPod") => Self::Stop,
            ("Pod" | CLAIM, "VolumeConditionAbnormal" | "VolumeConditionNormal") => Self::Health,
            ("Pod" | CLAIM, "VolumeResizeFailed" | "FileSystemResizeFailed") => Self::ResizeError,
            (CLAIM, "ExternalExpanding" | "Resizing") => Self::Resize,
            (CLAIM, "VolumeModifyFailed") => Self::ModifyError,
            (CLAIM, "Provisioning") => Self::Provisioning,
            (CLAIM | "PersistentVolume" | "VolumeSnapshot", _) if warning => Self::Warning,
            _ => return None,
        })
    }
}

fn is_timeout(message: &str) -> bool {
    message.starts_with("Unable to ")
        && ["timed out", "timeout expired", "context "].iter().any(|it| message.contains(it))
}

/// An Event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// The kind of the object that it is about.
    pub kind: Name,
    /// That object's key.
    pub object: Key,
    /// That object's UID, which some writers leave out.
    pub uid: Name,
    /// What it is about.
    pub topic: Topic,
    /// Kubernetes' reason.
    pub reason: Name,
    /// Its type is Warning.
    pub warning: bool,
    /// The writer's words.
    pub message: Message,
    /// When it was first recorded.
    pub first: Option<Timestamp>,
    /// When it was last recorded.
    pub last: Option<Timestamp>,
}

impl Event {
    fn new(event: &wire::Event) -> Option<Self> {
        let about = event.involved_object.as_ref().or(event.regarding.as_ref())?;
        let words = if event.message.is_empty() { &event.note } else { &event.message };
        let warning = event.r#type == "Warning";
        let topic = Topic::of(&about.kind, &event.reason, warning, words)?;
        // Moorage's own Events repeat what the findings say.
        let own = ["NodeFailed", FINDING_OPENED, FINDING_CLEARED];
        if event.reason.starts_with("Failover") || own.contains(&&*event.reason) {
            return None;
        }
        let times = [
            event.first_timestamp,
            event.last_timestamp,
            event.event_time,
            event.series.last_observed_time,
            event.deprecated_first_timestamp,
            event.deprecated_last_timestamp,
        ];
        let times = times.into_iter().filter_map(wire::Time::get);
        let namespace = match &*about.kind {
            "PersistentVolume" => "",
            _ if about.namespace.is_empty() => &event.metadata.namespace,
            _ => &about.namespace,
        };
        Some(Self {
            kind: Name::new(&about.kind),
            object: name::key(namespace, &about.name),
            uid: Name::new(&about.uid),
            topic,
            reason: Name::new(&event.reason),
            warning,
            message: message(words),
            first: times.clone().min(),
            last: times.max(),
        })
    }
}

record!(Event);
