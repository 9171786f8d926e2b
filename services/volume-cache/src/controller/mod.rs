//! What carries the core's decisions out: the watches that feed it, and the writes to Kubernetes.

pub mod binder;
pub mod cache;
pub mod crd;
pub mod declarations;
pub mod finding_events;
pub mod findings;
mod handover;
pub mod kubernetes;
mod optional;
pub mod reservations;
