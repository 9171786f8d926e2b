//! Kubernetes' API as a test uses it: objects, a client and credentials.

pub mod cluster;
pub mod credentials;
pub mod hwameistor;
pub mod objects;
