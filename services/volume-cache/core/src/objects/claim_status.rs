//! What is under way on a claim: where its data comes from, a resize, a change of attributes.

use jiff::Timestamp;
use moorage_model::{Key, Name, name, wire};

use super::class::bytes;
use super::health::Health;
use super::record::{Message, message};

/// What the findings need of a claim that is not simply bound.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClaimStatus {
    /// The kind and the key of what it is to be filled from, until it is bound.
    pub source: Option<(Name, Key)>,
    /// Set while it asks for more than it has.
    pub resize: Option<Resize>,
    /// Set while its VolumeAttributesClass changes.
    pub modify: Option<Modify>,
    /// Set while its driver reports it unhealthy.
    pub health: Option<Health>,
}

/// A resize under way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resize {
    /// The size that the claim has, as it is written.
    pub from: Name,
    /// The size that it asks for.
    pub to: Name,
    /// The driver has said that it can never be done.
    pub infeasible: bool,
    /// The disk has grown, and the node's part is left.
    pub on_node: bool,
    /// When the present step began.
    pub since: Option<Timestamp>,
    /// The last error, and since when there is one.
    pub error: Option<(Message, Option<Timestamp>)>,
}

/// A change of VolumeAttributesClass under way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Modify {
    /// The class that is asked for.
    pub target: Name,
    /// `Pending`, `InProgress` or `Infeasible`.
    pub status: Name,
    /// When the driver began.
    pub since: Option<Timestamp>,
    /// The last error, and since when there is one.
    pub error: Option<(Message, Option<Timestamp>)>,
}

impl ClaimStatus {
    pub(super) fn of(
        claim: &wire::PersistentVolumeClaim,
        wire::ClaimDetail { spec, status }: &wire::ClaimDetail,
    ) -> Option<Box<Self>> {
        let condition =
            |kind| status.conditions.iter().find(|it| it.r#type == kind && it.status == "True");
        let since = |kind| condition(kind)?.last_transition_time.get();
        let error =
            |kind| condition(kind).map(|it| (message(&it.message), it.last_transition_time.get()));
        let source = spec.data_source_ref.as_ref().or(spec.data_source.as_ref());
        let source = source.filter(|_| claim.status.phase != "Bound").map(|it| {
            let namespace =
                if it.namespace.is_empty() { &claim.metadata.namespace } else { &it.namespace };
            (Name::new(&it.kind), name::key(namespace, &it.name))
        });

        let sizes =
            status.capacity.get("storage").zip(claim.spec.resources.requests.get("storage"));
        let step = status.allocated_resource_statuses.get("storage").map_or("", String::as_str);
        let resize = sizes.filter(|(has, asks)| bytes(Some(has)) < bytes(Some(asks)));
        let resize = resize.map(|(has, asks)| Resize {
            from: Name::new(&has.text),
            to: Name::new(&asks.text),
            // Before Kubernetes 1.31 it was called Failed.
            infeasible: step.ends_with("Infeasible") || step.ends_with("Failed"),
            on_node: step.starts_with("Node") || condition("FileSystemResizePending").is_some(),
            since: since("FileSystemResizePending").max(since("Resizing")),
            error: error("NodeResizeError").or_else(|| error("ControllerResizeError")),
        });
        let modify = status.modify_volume_status.as_ref().map(|it| Modify {
            target: Name::new(&it.target_volume_attributes_class_name),
            status: Name::new(&it.status),
            since: since("ModifyingVolume"),
            error: error("ModifyVolumeError"),
        });
        let reported = &status.health_status;
        let health = Health::of(&reported.health_conditions, reported.last_transition_time);
        let status = Self { source, resize, modify, health };
        (status != Self::default()).then(|| Box::new(status))
    }

    /// Whether a resize or a change of attributes is under way.
    pub fn is_changing(&self) -> bool {
        self.resize.is_some() || self.modify.is_some()
    }
}
