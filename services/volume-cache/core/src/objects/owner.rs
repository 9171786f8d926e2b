//! The workload that a pod or a claim belongs to.

use moorage_model::{Name, wire};

/// What controls an object. It is in the object's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    /// Its kind.
    pub kind: Name,
    /// Its name.
    pub name: Name,
}

impl Owner {
    pub(crate) fn new(kind: &str, name: &str) -> Self {
        Self { kind: Name::new(kind), name: Name::new(name) }
    }

    pub(crate) fn is_deployment(&self) -> bool {
        *self.kind == *"Deployment"
    }

    /// Whether it is of a kind of which it can be seen how many pods it wants.
    pub(crate) fn is_built_in(&self) -> bool {
        matches!(&*self.kind, "StatefulSet" | "Deployment" | "ReplicaSet" | "DaemonSet" | "Job")
    }

    /// The controller in `metadata`. A Deployment names its ReplicaSets by adding a hash that its
    /// pods have as a label, so it is found without looking at them.
    pub fn of(metadata: &wire::ObjectMeta) -> Option<Self> {
        let owner = metadata.owner_references.iter().find(|owner| owner.controller)?;
        let hash = metadata.labels.get("pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
        let deployment = hash.and_then(|hash| owner.name.strip_suffix(hash)?.strip_suffix('-'));
        let (kind, name) = deployment.map_or((&*owner.kind, &*owner.name), |it| ("Deployment", it));
        Some(Self::new(kind, name))
    }
}
