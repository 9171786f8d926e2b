//! disk-action: reserves HwameiStor's LocalDisks by the rules in its LocalDiskActions.
//!
//! ```text
//! watches ──► inventory ──► planner ──► writer        (on the leader)
//!                 └───────► grpc ◄── volume-cache     (on every replica)
//! ```

mod controller;
mod core;
mod grpc;

use std::sync::Arc;

use moorage_proto::diskaction::v1::disk_action_service_server::DiskActionServiceServer;
use moorage_runtime::events::Recorder;
use moorage_runtime::lease::{self, LeaseArgs};
use moorage_runtime::server::Api;
use moorage_runtime::{Cluster, Part, Peer};
use prometheus_client::metrics::counter::Counter;

use crate::controller::leader::Leader;
use crate::controller::state::State;
use crate::controller::writer::Writer;

/// The service's name.
pub const PART: &str = "disk-action";

/// disk-action's own flags. It has none: the rules are its configuration.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Args {}

/// Starts disk-action, and returns the calls that it offers.
pub fn start(
    part: &Part,
    cluster: &Cluster,
    lease: &LeaseArgs,
    Args {}: Args,
    volume_cache: Peer,
) -> Api {
    let state = State::follow(part, cluster);
    let (reservations, failures) = (Counter::default(), Counter::default());
    let metrics = part.host().metrics();
    metrics.register("disk_reservations", "Disks that this replica reserved", &reservations);
    metrics.register("disk_write_failures", "Failed writes of disk-action", &failures);

    let recorder = Recorder::new(cluster, PART);
    let writer = Arc::new(Writer { cluster: cluster.clone(), recorder, reservations });
    let led = state.clone();
    lease::lead(part, cluster, lease, move |_term| {
        Leader::new(led.clone(), failures.clone()).run(writer.clone())
    });
    Api::new(part)
        .any_replica(DiskActionServiceServer::new(grpc::service::Service { state, volume_cache }))
}
