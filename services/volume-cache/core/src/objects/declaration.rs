//! The declared layer: what clients add, stored as one `VolumeDeclaration` per volume.

mod resource;
pub mod rules;
mod store;

#[cfg(test)]
mod model;

use std::collections::BTreeMap;
use std::sync::Arc;

use moorage_model::Name;

pub use self::resource::{Stamp, crd};
pub(crate) use self::store::{Store, WriteError};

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
