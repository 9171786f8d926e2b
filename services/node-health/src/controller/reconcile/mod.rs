//! What a node's reconciler keeps in order. Each is a loop of its own, so none holds up another.

pub mod events;
pub mod failover;
pub mod record;
pub mod stand_in;
