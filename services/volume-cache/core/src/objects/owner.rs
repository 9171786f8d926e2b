//! The workload that a pod or a claim belongs to.

use moorage_model::{Name, wire};

/// What controls an object. It is in the object's namespace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    /// Its kind.
    pub kind: Name,
    /// Its name.
    pub name: Name,
}

impl Owner {
    /// The controller in `metadata`. A Deployment names its ReplicaSets by adding a hash that its
    /// pods have as a label, so it is found without looking at them.
    pub fn of(metadata: &wire::ObjectMeta) -> Option<Self> {
        let owner = metadata.owner_references.iter().find(|owner| owner.controller)?;
        let hash = metadata.labels.get("pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
        let deployment = hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-'));
        let (kind, name) = deployment.map_or((&*owner.kind, &*owner.name), |it| ("Deployment", it));
        Some(Self { kind: Name::new(kind), name: Name::new(name) })
    }
}
