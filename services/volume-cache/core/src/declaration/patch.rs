//! The patches that edit a `VolumeDeclaration`.
//!
//! Nodes and pods are maps, so a merge patch touches one entry and leaves everything else,
//! including fields that a newer version of Moorage wrote.

use moorage_model::Name;
use serde_json::{Value, json};

use super::rules::{Entry, Refusal};
use crate::objects::declaration::{Declaration, Stamp};

/// The most that one volume's declaration may take, well under etcd's 1.5 MiB for an object.
pub const MOST_BYTES: usize = 512 << 10;

impl Declaration {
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
