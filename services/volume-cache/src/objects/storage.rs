//! Claims and PersistentVolumes.

use std::sync::Arc;

use moorage_runtime::{Key, Name, name, wire};

use super::source::Source;

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    /// Its UID.
    pub uid: Name,
    /// The UID of the object that controls it.
    pub owner: Option<Name>,
    /// The PersistentVolume that it names.
    pub persistent_volume: Option<Name>,
}

impl Claim {
    /// The record of `claim`.
    pub fn new(claim: &wire::PersistentVolumeClaim) -> Self {
        let owner = claim.metadata.owner_references.iter().find(|owner| owner.controller);
        Self {
            uid: Name::new(&claim.metadata.uid),
            owner: owner.map(|owner| Name::new(&owner.uid)),
            persistent_volume: Name::non_empty(&claim.spec.volume_name),
        }
    }
}

/// Which claim is meant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimRef {
    /// Its namespace and name.
    pub key: Key,
    /// Its UID; empty when any claim of that name will do.
    pub uid: Name,
}

/// A PersistentVolume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PersistentVolume {
    /// The volume that it stands for.
    pub source: Source,
    /// The claim that it is bound to or kept for.
    pub claim: Option<ClaimRef>,
    /// Its storage class; empty for none.
    pub class: Name,
    /// Set for a local volume.
    pub local: Option<Arc<Local>>,
}

/// Where a local volume's data is.
#[derive(Debug, PartialEq, Eq)]
pub struct Local {
    /// A device or a directory.
    pub path: Name,
    /// The host names that its node affinity lists.
    pub hosts: Box<[Name]>,
}

impl PersistentVolume {
    /// The record of `volume`.
    pub fn new(volume: &wire::PersistentVolume) -> Self {
        let spec = &volume.spec;
        let legacy_class =
            volume.metadata.annotations.get("volume.beta.kubernetes.io/storage-class");
        Self {
            source: Source::of_persistent(&volume.metadata, spec),
            claim: spec.claim_ref.as_ref().map(|claim| ClaimRef {
                key: name::key(&claim.namespace, &claim.name),
                uid: Name::new(&claim.uid),
            }),
            class: Name::new(legacy_class.unwrap_or(&spec.storage_class_name)),
            local: spec.inline.local.as_ref().map(|local| {
                Arc::new(Local { path: Name::new(&local.path), hosts: hosts(&spec.node_affinity) })
            }),
        }
    }

    /// Whether a claim that names this volume has it: it does unless the volume names another.
    pub fn accepts(&self, key: &Key, claim: &Claim) -> bool {
        self.claim
            .as_ref()
            .is_none_or(|own| own.key == *key && (own.uid.is_empty() || own.uid == claim.uid))
    }
}

fn hosts(affinity: &wire::VolumeNodeAffinity) -> Box<[Name]> {
    let terms = affinity.required.iter().flat_map(|selector| &selector.node_selector_terms);
    terms
        .flat_map(|term| term.match_expressions.iter().chain(&term.match_fields))
        .filter(|rule| {
            rule.operator == "In"
                && matches!(&*rule.key, "kubernetes.io/hostname" | "metadata.name")
        })
        .flat_map(|rule| rule.values.iter().map(|host| Name::new(host)))
        .collect()
}
