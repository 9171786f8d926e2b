//! Kubernetes' API as a test uses it: objects, a client and credentials.

pub mod cluster;
pub mod credentials;
pub mod csi;
pub mod events;
pub mod hwameistor;
pub mod mirror;
pub mod objects;
