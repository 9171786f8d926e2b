//! node-health against the real API server.
//!
//! Most tests set the threshold to an hour and backdate the nodes' transitions, so that no verdict
//! depends on how fast the machine is. Scenarios that share a rig each have their own node.

mod alerts;
mod api;
mod failover;
mod restarts;
mod rig;
