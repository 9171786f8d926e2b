//! The declared layer: what clients add, stored as one `VolumeDeclaration` per volume.

#[doc(hidden)]
pub mod patch;
pub mod rules;

#[cfg(test)]
mod model;

pub use crate::objects::declaration::{Declaration, DeclaredNode, Stamp};
#[doc(hidden)]
pub use crate::objects::declaration::{Spec, object_name};
