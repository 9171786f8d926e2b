//! The `VolumeDeclaration` custom resource, and the patches that edit it.
//!
//! Nodes and pods are maps, so a merge patch touches one entry and leaves everything else,
//! including fields that a newer version of Moorage wrote.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt};
use moorage_model::object::{DecodeError, Encoded};
use moorage_model::{Name, name};
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::rules::{Entry, Refusal};
use super::{Declaration, DeclaredNode};

/// The most that one volume's declaration may take, well under etcd's 1.5 MiB for an object.
pub const MOST_BYTES: usize = 512 << 10;

/// What clients have declared of one volume. Change it through Moorage's API.
#[derive(Clone, Debug, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "moorage.io",
    version = "v1",
    kind = "VolumeDeclaration",
    category = "moorage",
    doc = "What clients have declared of one volume. Its name is a hash of the volume's.",
    printcolumn = r#"{"name": "Volume", "type": "string", "jsonPath": ".spec.volume"}"#,
    printcolumn = r#"{"name": "User", "type": "string", "jsonPath": ".spec.declared.user"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
pub struct VolumeDeclarationSpec {
    /// The volume's name.
    volume: String,
    /// Who declared the volume.
    declared: Stamp,
    /// The nodes that it is declared on, by name.
    #[serde(default)]
    nodes: BTreeMap<String, NodeEntry>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct NodeEntry {
    /// Who declared the volume on this node.
    declared: Stamp,
    /// The pods that are declared to use it here, by name.
    #[serde(default)]
    pods: BTreeMap<String, PodEntry>,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
struct PodEntry {
    /// Who declared the pod.
    declared: Stamp,
}

/// Who declared an entry, and when.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct Stamp {
    /// The caller's user name.
    pub user: String,
    /// The caller's user agent.
    #[serde(default)]
    pub client: String,
    /// When the entry was first stored.
    pub time: Timestamp,
}

/// The CustomResourceDefinition of `VolumeDeclaration`.
pub fn crd() -> CustomResourceDefinition {
    VolumeDeclaration::crd()
}

/// The name of the object for `volume`, whose own name is rarely a valid one.
pub fn object_name(volume: &str) -> String {
    format!("volume-{}", name::digest(&[volume]))
}

impl Declaration {
    /// The record of a stored object.
    pub fn decode(object: &Encoded) -> Result<Self, DecodeError> {
        let VolumeDeclaration { metadata, spec } = object.json()?;
        // Under any other name it could be neither found nor withdrawn.
        let expected = object_name(&spec.volume);
        if metadata.name.as_ref() != Some(&expected) {
            return Err(serde_json::Error::custom(format!("its name must be {expected}")).into());
        }
        let node = |entry: NodeEntry| DeclaredNode {
            stamp: entry.declared.into(),
            pods: entry
                .pods
                .into_iter()
                .map(|(pod, entry)| (Name::new(&pod), entry.declared.into()))
                .collect(),
        };
        Ok(Self {
            volume: Name::new(&spec.volume),
            version: metadata.resource_version.unwrap_or_default(),
            stamp: spec.declared.into(),
            nodes: spec
                .nodes
                .into_iter()
                .map(|(name, entry)| (Name::new(&name), node(entry)))
                .collect(),
        })
    }

    /// About how many bytes it takes as JSON.
    fn bytes(&self) -> usize {
        const PUNCTUATION: usize = 90;
        let entry = |name: &Name, stamp: &Stamp| {
            name.len() + stamp.user.len() + stamp.client.len() + PUNCTUATION
        };
        let nodes = self.nodes.iter().map(|(name, node)| {
            entry(name, &node.stamp)
                + node.pods.iter().map(|(pod, stamp)| entry(pod, stamp)).sum::<usize>()
        });
        entry(&self.volume, &self.stamp) + nodes.sum::<usize>()
    }
}

/// The merge patch to a spec that adds `entry`, and whichever of its parents `stored` lacks.
pub fn addition(
    stored: Option<&Declaration>,
    entry: Entry,
    stamp: &Stamp,
) -> Result<Value, Refusal> {
    let mut spec = match stored {
        Some(_) => json!({}),
        None => json!({"volume": entry.volume(), "declared": stamp}),
    };
    if let Some(node) = entry.node() {
        if stored.is_none_or(|stored| !stored.nodes.contains_key(node)) {
            spec["nodes"][node]["declared"] = json!(stamp);
        }
        if let Some(pod) = entry.pod() {
            spec["nodes"][node]["pods"][pod]["declared"] = json!(stamp);
        }
    }
    if stored.map_or(0, Declaration::bytes) + spec.to_string().len() > MOST_BYTES {
        return Err(Refusal::Full { volume: entry.volume().into(), kibibytes: MOST_BYTES >> 10 });
    }
    Ok(spec)
}

/// The merge patch to a spec that removes `entry`. A volume goes with its object, not by a patch.
pub fn removal(entry: Entry) -> Option<Value> {
    match entry {
        Entry::Volume(_) => None,
        Entry::Node(_, node) => Some(json!({"nodes": {node: null}})),
        Entry::Pod(_, node, pod) => Some(json!({"nodes": {node: {"pods": {pod: null}}}})),
    }
}
