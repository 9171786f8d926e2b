//! A pod, as far as its volumes go.

use internment::ArcIntern;
use jiff::Timestamp;
use moorage_model::object::{DecodeError, Encoded};
use moorage_model::selector::Labels;
use moorage_model::{Key, Name, name, wire};

use super::deletion::Deletion;
use super::ignore::Ignore;
use super::owner::Owner;
use super::pod_status::{Named, PodStatus};
use super::record::Record;
use super::scheduling::Scheduling;
use super::source::{Source, rbd_pool};

/// A pod. The cache keeps those that have storage, and of the others only those that a mount may
/// be holding up and those of drivers that are not Ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pod {
    /// Its UID.
    pub uid: Name,
    /// The node that it is bound to.
    pub node: Option<Name>,
    /// It has succeeded or failed, so it holds nothing.
    pub finished: bool,
    /// Its containers have started, so it has its volumes.
    pub running: bool,
    /// Set while it is being deleted.
    pub deletion: Option<Box<Deletion>>,
    /// When it finished, else when it was bound, else when it was created.
    pub since: Option<Timestamp>,
    /// Its volumes, in the order of its spec.
    pub volumes: Box<[PodVolume]>,
    /// Its inline disks of the kinds that two pods on a node cannot both write to.
    pub disks: Box<[Disk]>,
    /// The findings that it accepts.
    #[doc(hidden)]
    pub ignore: Ignore,
    /// Its workload.
    #[doc(hidden)]
    pub workload: Option<Owner>,
    /// When it last became Ready, while it is.
    #[doc(hidden)]
    pub ready_since: Option<Timestamp>,
    /// Set unless it is simply running, or done.
    #[doc(hidden)]
    pub status: Option<Box<PodStatus>>,
    /// Its labels.
    #[doc(hidden)]
    pub labels: Labels,
    /// What it asks of a node apart from volumes.
    #[doc(hidden)]
    pub scheduling: ArcIntern<Scheduling>,
}

/// One way in which a pod's inline disk can clash with another pod's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Disk {
    /// What the two would have in common, in words, such as `iSCSI target IQN`.
    pub name: Name,
    /// The pod only reads it, and the disk allows several readers.
    pub shared: bool,
}

/// One entry of a pod's `spec.volumes`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodVolume {
    /// A claim.
    Claim(Key),
    /// The claim made for a generic ephemeral volume. It counts only if the pod owns it.
    Ephemeral(Key),
    /// A volume that the pod spells out.
    Inline(Source),
}

impl Pod {
    /// The record of `pod`, unless it has no volumes.
    pub fn new(pod: &wire::Pod) -> Option<Self> {
        has_storage(pod).then(|| Self::of_any(pod))
    }

    /// The record of `pod`, even if it has no volumes.
    pub fn of_any(pod: &wire::Pod) -> Self {
        let metadata = &pod.metadata;
        let volumes: Box<[_]> =
            pod.spec.volumes.iter().filter_map(|volume| PodVolume::new(metadata, volume)).collect();
        let became = |kind| {
            let mut conditions = pod.status.conditions.iter();
            conditions.find(|c| c.r#type == kind && c.status == "True")?.last_transition_time.get()
        };
        let finished = matches!(&*pod.status.phase, "Succeeded" | "Failed");
        let changes = pod.status.conditions.iter().filter_map(|c| c.last_transition_time.get());
        let ended = if finished { changes.max() } else { None };
        Self {
            uid: Name::new(&metadata.uid),
            node: Name::non_empty(&pod.spec.node_name),
            finished,
            running: pod.status.phase == "Running",
            deletion: Deletion::of(metadata),
            ignore: Ignore::of(metadata),
            since: ended.or(became("PodScheduled")).or(metadata.creation_timestamp.get()),
            volumes,
            disks: pod.spec.volumes.iter().flat_map(|volume| Disk::all(&volume.inline)).collect(),
            workload: Owner::of(metadata),
            ready_since: became("Ready"),
            status: None,
            labels: Labels::new(&metadata.labels),
            scheduling: ArcIntern::default(),
        }
    }

    /// The whole record of the pod in `object`, even if the cache would not keep it.
    #[doc(hidden)]
    pub fn decode(object: &Encoded) -> Result<Self, DecodeError> {
        Self::with_status(&object.slim()?, object)
    }

    fn with_status(pod: &wire::Pod, object: &Encoded) -> Result<Self, DecodeError> {
        let named = |volume: &wire::Volume| {
            let named = match PodVolume::new(&pod.metadata, volume)? {
                PodVolume::Claim(key) | PodVolume::Ephemeral(key) => Named::Claim(key),
                PodVolume::Inline(source) => Named::Inline(source.volume),
            };
            Some((Name::new(&volume.name), named))
        };
        let storage = || pod.spec.volumes.iter().filter_map(named).collect();
        let detail: wire::PodDetail = object.slim()?;
        Ok(Self {
            status: PodStatus::of(pod, &detail, storage),
            scheduling: Scheduling::of(pod, &detail.spec),
            ..Self::of_any(pod)
        })
    }

    /// Its status, while it is on a node and no container shows that its volumes are mounted.
    pub(crate) fn mounting(&self) -> Option<&PodStatus> {
        self.status
            .as_deref()
            .filter(|it| it.mounting && self.node.is_some() && self.deletion.is_none())
    }

    /// Whether its replacement has the same name, and so waits until it is gone.
    pub(crate) fn is_stateful(&self) -> bool {
        self.workload.as_ref().is_some_and(|owner| *owner.kind == *"StatefulSet")
    }

    /// The node where the pod wants its volumes, while it does.
    pub fn active_on(&self) -> Option<&Name> {
        self.node.as_ref().filter(|_| !self.finished)
    }

    /// It has not started yet, and is meant to.
    pub fn is_starting(&self) -> bool {
        !self.running && !self.finished && self.deletion.is_none()
    }

    /// The claims that it names, some of them perhaps twice.
    pub fn claims(&self) -> impl Iterator<Item = &Key> {
        self.volumes.iter().filter_map(PodVolume::claim)
    }
}

impl Disk {
    fn all(source: &wire::VolumeSource) -> Vec<Self> {
        let disk = |name: String, shared| Self { name: Name::new(&name), shared };
        if let Some(ebs) = &source.aws_elastic_block_store {
            vec![disk(format!("EBS volume {}", ebs.volume_id), false)]
        } else if let Some(gce) = &source.gce_persistent_disk {
            vec![disk(format!("GCE disk {}", gce.pd_name), gce.read_only)]
        } else if let Some(iscsi) = &source.iscsi {
            vec![disk(format!("iSCSI target {}", iscsi.iqn), iscsi.read_only)]
        } else if let Some(rbd) = &source.rbd {
            // Sharing any one monitor shows that two images are in one Ceph cluster.
            let image = format!("RBD image {}/{}", rbd_pool(rbd), rbd.image);
            rbd.monitors.iter().map(|at| disk(format!("{image} at {at}"), rbd.read_only)).collect()
        } else {
            Vec::new()
        }
    }
}

impl PodVolume {
    /// The claim that it names, unless it is inline.
    pub fn claim(&self) -> Option<&Key> {
        match self {
            Self::Claim(key) | Self::Ephemeral(key) => Some(key),
            Self::Inline(_) => None,
        }
    }

    fn new(pod: &wire::ObjectMeta, volume: &wire::Volume) -> Option<Self> {
        if let Some(claim) = &volume.inline.persistent_volume_claim {
            Some(Self::Claim(name::key(&pod.namespace, &claim.claim_name)))
        } else if volume.inline.ephemeral.is_some() {
            Some(Self::Ephemeral(name::key(
                &pod.namespace,
                &format!("{}-{}", pod.name, volume.name),
            )))
        } else {
            Source::of_inline(pod, volume).map(Self::Inline)
        }
    }
}

fn has_storage(pod: &wire::Pod) -> bool {
    pod.spec.volumes.iter().any(|volume| PodVolume::new(&pod.metadata, volume).is_some())
}

impl Record for Pod {
    fn read(object: &Encoded) -> Result<Option<Self>, DecodeError> {
        let pod: wire::Pod = object.slim()?;
        let has_storage = has_storage(&pod);
        let ready =
            pod.status.conditions.iter().any(|it| it.r#type == "Ready" && it.status == "True");
        if !has_storage && (ready || matches!(&*pod.status.phase, "Succeeded" | "Failed")) {
            return Ok(None);
        }
        let record = Self::with_status(&pod, object)?;
        let matters = record.status.as_ref().is_some_and(|status| {
            status.driver.is_some() || status.problems.iter().any(|it| it.fault.is_some())
        });
        Ok((has_storage || matters || record.mounting().is_some()).then_some(record))
    }
}
