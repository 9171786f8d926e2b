//! The two gRPC services: one for agents, and one for users.

pub mod agents;
pub mod limits;
