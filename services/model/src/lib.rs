//! The vocabulary of Moorage's cores: names, quantities, selectors and slim Kubernetes objects.
//!
//! Nothing here does I/O, and this crate cannot reach tokio, tonic or kube's client.
//! What others may use of it, moorage-runtime re-exports.
#![doc(hidden)]

pub mod attach_limit;
pub mod hash_table;
pub mod name;
pub mod object;
pub mod quantity;
pub mod revision;
pub mod selector;
pub mod text;
pub mod wire;

pub use name::{Key, Name};
