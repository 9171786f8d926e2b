//! HwameiStor's two kinds, and how their objects become our records.

use std::collections::HashMap;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use moorage_model::Name;
use moorage_model::object::{DecodeError, Encoded};
use moorage_runtime::Cluster;
use moorage_runtime::watch::Source;
use serde::Deserialize;

use crate::core::disk::{Disk, Identity, Partition, Reservation};
use crate::core::rule::{Action, Conditions, RESERVE, Rule, RuleError};

const GROUP: &str = "hwameistor.io";
const VERSION: &str = "v1alpha1";
const API_VERSION: &str = "hwameistor.io/v1alpha1";

/// The annotations that store a [`Reservation`].
pub const RESERVED_BY: &str = "moorage.io/reserved-by";
pub const RESERVED_AT: &str = "moorage.io/reserved-at";
pub const UNREPORTED: &str = "moorage.io/unreported";

#[derive(Clone, Copy)]
pub struct Kind {
    pub name: &'static str,
    plural: &'static str,
}

pub const DISKS: Kind = Kind { name: "LocalDisk", plural: "localdisks" };
pub const ACTIONS: Kind = Kind { name: "LocalDiskAction", plural: "localdiskactions" };

impl Kind {
    pub fn crd(self) -> String {
        format!("{}.{GROUP}", self.plural)
    }

    pub fn source(self, cluster: &Cluster) -> Source {
        Source::custom(cluster, API_VERSION, self.name, self.plural)
    }

    pub fn api(self, cluster: &Cluster) -> kube::Api<DynamicObject> {
        let kind = GroupVersionKind::gvk(GROUP, VERSION, self.name);
        let resource = ApiResource::from_gvk_with_plural(&kind, self.plural);
        kube::Api::all_with(cluster.client(), &resource)
    }

    pub fn reference(self, name: &str, uid: &str) -> ObjectReference {
        ObjectReference {
            api_version: Some(API_VERSION.into()),
            kind: Some(self.name.into()),
            name: Some(name.into()),
            uid: Some(uid.into()),
            ..Default::default()
        }
    }
}

#[derive(Deserialize)]
struct Object<Spec> {
    metadata: Metadata,
    spec: Option<Spec>,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    generation: i64,
    annotations: HashMap<String, String>,
}

/// The status of either kind.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    claim_state: String,
    latest_matched_lds: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DiskSpec {
    node_name: String,
    device_path: String,
    dev_links: Vec<String>,
    capacity: i64,
    partitioned: bool,
    partition_info: Vec<PartitionInfo>,
    claim_ref: ObjectReference,
    owner: String,
    reserved: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PartitionInfo {
    path: String,
    filesystem: FileSystem,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FileSystem {
    mount_point: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ActionSpec {
    action: String,
    rule: Conditions,
}

impl Metadata {
    fn reservation(&self) -> Option<Reservation> {
        Some(Reservation {
            rule: Name::non_empty(self.annotations.get(RESERVED_BY)?)?,
            time: self.annotations.get(RESERVED_AT)?.parse().ok()?,
            unreported: self.annotations.get(UNREPORTED).cloned(),
        })
    }

    fn identity(self) -> Identity {
        Identity { name: Name::new(&self.name), uid: self.uid, version: self.resource_version }
    }
}

pub fn disk(object: &Encoded) -> Result<Option<Disk>, DecodeError> {
    let Object::<DiskSpec> { metadata, spec, status } = object.json()?;
    let spec = spec.unwrap_or_default();
    let partition = |info: PartitionInfo| Partition {
        path: info.path,
        mount_point: info.filesystem.mount_point,
    };
    Ok(Some(Disk {
        reservation: metadata.reservation(),
        identity: metadata.identity(),
        node: Name::new(&spec.node_name),
        device_path: Name::new(&spec.device_path),
        capacity: spec.capacity,
        links: spec.dev_links,
        partitioned: spec.partitioned || !spec.partition_info.is_empty(),
        partitions: spec.partition_info.into_iter().map(partition).collect(),
        claim_state: Name::new(&status.claim_state),
        claim: spec.claim_ref.name.as_deref().and_then(Name::non_empty),
        owner: Name::non_empty(&spec.owner),
        reserved: spec.reserved,
    }))
}

pub fn action(object: &Encoded) -> Result<Option<Action>, DecodeError> {
    let Object::<ActionSpec> { metadata, spec, status } = object.json()?;
    let rule = match spec {
        None => Rule::flawed(Conditions::default(), RuleError::NoSpec),
        Some(ActionSpec { action, rule }) if action == RESERVE => Rule::new(rule),
        Some(ActionSpec { action, rule }) => Rule::flawed(rule, RuleError::UnknownAction(action)),
    };
    Ok(Some(Action {
        generation: metadata.generation,
        identity: metadata.identity(),
        rule,
        latest: status.latest_matched_lds.iter().map(|name| Name::new(name)).collect(),
    }))
}
