//! A `VolumeDeclaration`: as it is stored, and its record.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use moorage_model::object::{DecodeError, Encoded};
use moorage_model::{Name, name, wire};
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Serialize};

use super::record::Record;

/// What is declared of one volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Declaration {
    /// The volume's name.
    pub volume: Name,
    /// The resourceVersion of the object that this was read from.
    pub version: String,
    /// Who declared the volume.
    pub stamp: Arc<Stamp>,
    /// The nodes that it is declared on.
    pub nodes: BTreeMap<Name, DeclaredNode>,
}

/// What is declared of a volume on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeclaredNode {
    /// Who declared it there.
    pub stamp: Arc<Stamp>,
    /// The pods that are declared to use it there.
    pub pods: BTreeMap<Name, Arc<Stamp>>,
}

#[derive(Deserialize)]
struct Stored {
    metadata: wire::Identity,
    spec: Spec,
}

/// What clients have declared of one volume. Change it through Moorage's API.
#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct Spec {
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

/// The name of the object for `volume`, whose own name is rarely a valid one.
pub fn object_name(volume: &str) -> String {
    format!("volume-{}", name::digest(&[volume]))
}

impl Declaration {
    /// The record of a stored object.
    pub fn decode(object: &Encoded) -> Result<Self, DecodeError> {
        let Stored { metadata, spec } = object.json()?;
        // Under any other name it could be neither found nor withdrawn.
        let expected = object_name(&spec.volume);
        if metadata.name != expected {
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
            version: metadata.resource_version,
            stamp: spec.declared.into(),
            nodes: spec
                .nodes
                .into_iter()
                .map(|(name, entry)| (Name::new(&name), node(entry)))
                .collect(),
        })
    }
}

impl Record for Declaration {
    fn read(object: &Encoded) -> Result<Option<Self>, DecodeError> {
        Self::decode(object).map(Some)
    }
}
