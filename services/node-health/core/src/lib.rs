//! node-health's rules: observations and the time go in, and decisions come out.
//!
//! ```text
//! Nodes ────────► node_index ────┐              ┌─► episode: opens, ends and prunes records
//! NodeFailures ─► failure_store ─┼─► NodeView ──┼─► recipients: who gets which Event
//! volume-cache ─► volumes ───────┘   per node   └─► failover: moves volumes, on a proof
//! ```
//!
//! Every `now` is read from the replica's monotonic clock. A time that a kubelet or a controller
//! wrote is compared with its own earlier value, to see whether it changed. The two exceptions, in
//! `episode` and `proof::evidence`, can only send an Event or add a wait.
//!
//! This crate cannot reach tokio, tonic or kube's client. Only node-health uses it.
#![doc(hidden)]

pub mod episode;
pub mod failover;
pub mod failure_store;
pub mod live;
pub mod node;
pub mod node_index;
pub mod proof;
pub mod recipients;
pub mod record;
pub mod settings;
pub mod stand_in;
pub mod state;
pub mod taint;
pub mod time;
pub mod volumes;
