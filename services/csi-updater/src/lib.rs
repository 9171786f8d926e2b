//! csi-updater keeps each node's CSI attach limits true.
//!
//! Only a node can ask its plugins, so an [`agent`] on each calls in and polls them on request. All
//! decisions are made in the synchronous `core`. The `controller` feeds it from the cluster and from
//! volume-cache, and carries its actions out while this replica leads. `grpc` serves agents and users.

pub mod agent;

mod args;
mod controller;
mod core;
mod grpc;

use std::sync::Arc;

use moorage_proto::csiupdater::v1::agent_service_server::AgentServiceServer;
use moorage_proto::csiupdater::v1::attach_limit_service_server::AttachLimitServiceServer;
use moorage_runtime::lease::{self, LeaseArgs};
use moorage_runtime::server::Api;
use moorage_runtime::{Cluster, Part, Peer};

pub use self::args::{Args, PART};
use self::controller::state::State;
use self::controller::{leader, metrics, volumes, watches};
use self::grpc::{agents, limits};

/// Starts the service, and returns its calls.
pub fn start(
    part: &Part,
    cluster: &Cluster,
    lease: &LeaseArgs,
    args: Args,
    volume_cache: Peer,
) -> Api {
    let state = Arc::new(State::new(part, cluster, args));
    watches::start(&state);
    volumes::start(&state, volume_cache);
    let leadership = lease::lead(part, cluster, lease, {
        let state = state.clone();
        move |term| leader::run(state.clone(), term)
    });
    metrics::sample(&state, &leadership);

    let agents = AgentServiceServer::new(agents::AgentSessions(state.clone()))
        .max_decoding_message_size(agents::LARGEST_REPORT);
    Api::new(part)
        .leader_only(AttachLimitServiceServer::new(limits::LimitService(state)), &leadership)
        .leader_only(agents, &leadership)
}
