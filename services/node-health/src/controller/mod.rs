//! Feeds the core, and carries out what it decides.
//!
//! Every replica runs the watches. The leader also runs a reconciler for each node that needs one.

mod clock;
pub mod context;
pub mod fence;
pub mod leader;
pub mod live;
mod metrics;
mod mobility;
mod reconcile;
mod reconciler;
mod store;
mod volume_cache;
pub mod watches;
pub mod webhook;
