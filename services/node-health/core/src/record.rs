//! The NodeFailure custom resource: one episode of one node being down.
//!
//! It has no status subresource, so a record is created whole in one write and its generation
//! orders its versions. Enums are plain strings in the schema and read unknown values as `Other`;
//! collections are maps. Both let an older replica patch a newer one's record without loss.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_core::CustomResourceExt;
use kube_derive::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::failover::status::{Failover, Step};
use crate::node::{Health, Node, Reading};

/// Which node went down, and when. It never changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "moorage.io", version = "v1", kind = "NodeFailure", status = "Status")]
#[kube(doc = "One episode of one node being down. Moorage's node-health writes it.")]
#[kube(category = "moorage", crates(kube_core = "::kube_core"))]
#[kube(printcolumn = r#"{"name":"Node","type":"string","jsonPath":".spec.nodeName"}"#)]
#[kube(printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#)]
#[kube(printcolumn = r#"{"name":"Cause","type":"string","jsonPath":".status.cause"}"#)]
#[kube(printcolumn = r#"{"name":"Claims","type":"integer","jsonPath":".status.claimsTold"}"#)]
#[kube(printcolumn = r#"{"name":"Pods","type":"integer","jsonPath":".status.podsTold"}"#)]
#[kube(printcolumn = r#"{"name":"Since","type":"date","jsonPath":".spec.since"}"#)]
#[kube(printcolumn = r#"{"name":"Ended","type":"date","jsonPath":".status.endTime"}"#)]
#[kube(printcolumn = r#"{"name":"Failover","type":"string","jsonPath":".status.failover.step"}"#)]
#[kube(
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.failover.message","priority":1}"#
)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// The node's name.
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub node_name: String,
    /// The Node's UID. Empty if the Node was gone before node-health saw it.
    #[serde(default, rename = "nodeUID")]
    pub node_uid: String,
    /// The node's boot ID when the episode was recorded.
    #[serde(default, rename = "bootID")]
    pub boot_id: String,
    /// When the node stopped being Ready, or was first seen so.
    pub since: Timestamp,
}

/// How the episode stands, and what has been done about it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    /// Suspected or Failed while the episode goes on; then Recovered, Halted, Removed or Superseded.
    #[schemars(with = "String")]
    pub phase: Phase,
    /// NotReady, Unreachable, Terminated or Deleted.
    #[schemars(with = "String")]
    pub cause: Cause,
    /// What the Node last said during the episode.
    pub reading: Reading,
    /// When the node was declared failed.
    pub fail_time: Option<Timestamp>,
    /// When the episode ended.
    pub end_time: Option<Timestamp>,
    /// volume-cache has said, at least once, what is on the node.
    pub surveyed: bool,
    /// The claims and pods that get Events of the episode, by UID.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub recipients: BTreeMap<String, Recipient>,
    /// How many claims have had NodeFailed.
    pub claims_told: i32,
    /// How many pods have had NodeFailed.
    pub pods_told: i32,
    /// Getting the volumes off the node, once that has a proof or seeks one.
    pub failover: Option<Failover>,
    /// What a failover needs to know of the Node, should it be deleted.
    pub last_seen: Option<LastSeen>,
    /// The Lease namespace of the installation that opened the record.
    pub installation: Option<String>,
}

/// The Node as it last was during the episode.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LastSeen {
    /// Its spec.providerID.
    #[serde(rename = "providerID")]
    pub provider_id: String,
    /// Its boot ID.
    #[serde(rename = "bootID")]
    pub boot_id: String,
    /// Its zone.
    pub zone: String,
    /// It had opted out of failover.
    pub opted_out: bool,
}

impl From<&Node> for LastSeen {
    fn from(node: &Node) -> Self {
        Self {
            provider_id: node.provider_id.to_string(),
            boot_id: node.boot_id.to_string(),
            zone: node.zone.to_string(),
            opted_out: node.opted_out,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    /// The threshold has not passed; the record only keeps the clock.
    Suspected,
    Failed,
    Recovered,
    /// The node is Ready, but was fenced and has not been seen to reboot.
    Halted,
    /// The Node is deleted and nothing is left on it.
    Removed,
    /// Another record covers the node.
    Superseded,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    NotReady,
    Unreachable,
    Terminated,
    Deleted,
    #[default]
    #[serde(other)]
    Other,
}

impl From<Health> for Cause {
    fn from(health: Health) -> Self {
        match health {
            Health::Unreachable => Self::Unreachable,
            Health::Terminated => Self::Terminated,
            Health::Ready | Health::NotReady | Health::Unreported => Self::NotReady,
        }
    }
}

/// A claim or pod. It is listed before its Event is recorded, and marked after.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Recipient {
    /// PersistentVolumeClaim or Pod.
    #[schemars(with = "String")]
    pub kind: Kind,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its NodeFailed Event is recorded.
    pub told_failed: bool,
    /// Its NodeRecovered Event is recorded.
    pub told_recovered: bool,
    /// Its FailoverHalted Event is recorded.
    pub told_halted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Kind {
    PersistentVolumeClaim,
    Pod,
    #[default]
    #[serde(other)]
    Other,
}

/// One stored version of a NodeFailure.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub generation: i64,
    pub spec: Spec,
    pub status: Status,
}

impl Record {
    /// The episode has not ended.
    pub fn is_open(&self) -> bool {
        self.status.end_time.is_none()
    }

    /// The step of its failover, if it has one.
    pub fn step(&self) -> Option<Step> {
        self.status.failover.as_ref().map(|failover| failover.step)
    }

    /// It has a failover that is not over, which may well outlast the episode.
    pub fn is_failing_over(&self) -> bool {
        self.step().is_some_and(|step| !step.is_final())
    }

    /// The node has been declared failed, and the episode goes on.
    pub fn is_failed(&self) -> bool {
        self.is_open() && self.status.fail_time.is_some()
    }
}

impl From<NodeFailure> for Record {
    fn from(NodeFailure { metadata, spec, status }: NodeFailure) -> Self {
        Self {
            name: metadata.name.unwrap_or_default(),
            uid: metadata.uid.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            spec,
            status: status.unwrap_or_default(),
        }
    }
}

/// The definition of NodeFailure.
pub fn crd() -> CustomResourceDefinition {
    let mut crd = NodeFailure::crd();
    for version in &mut crd.spec.versions {
        version.subresources = None;
    }
    crd
}
