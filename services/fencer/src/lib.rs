//! The fencer: powers machines off for node-health, through ClusterLabs' fence agents.
//!
//! ```text
//! node-health ──► webhook ──┐              ┌──► core::inventory ◄── Node watch, configuration
//! gateway ──────► grpc ─────┼─► controller ┤
//! a timer ──────────────────┘              └──► a fence agent ──► a BMC or a cloud
//! ```
//!
//! It stores nothing and has no leader: powering off twice is harmless, so any replica answers.

mod args;
mod controller;
mod core;
mod grpc;
mod webhook;

use moorage_proto::fencer::v1::fence_target_service_server::FenceTargetServiceServer;
use moorage_runtime::server::Api;
use moorage_runtime::{Cluster, Part};

#[doc(hidden)]
pub use self::args::{Args, LoadError, Settings};
use self::controller::Fencer;

#[doc(hidden)]
pub const PART: &str = "fencer";

/// Starts the fencer, and returns the calls that it offers.
#[doc(hidden)]
pub fn start(part: &Part, cluster: &Cluster, settings: Settings) -> Api {
    let fencer = Fencer::start(part, cluster, settings);
    Api::new(part)
        .any_replica(FenceTargetServiceServer::new(grpc::Service(fencer.clone())))
        .http("/fencer/power-off", webhook::route(fencer))
}
