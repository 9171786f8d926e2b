//! node-health: declares nodes failed and recovered, records Events on their claims and pods, and
//! fails their volumes over.
//!
//! The rules are in `moorage-node-health-core`. `controller` carries out what they decide, and
//! `grpc` answers calls. All that must outlive a process is in the NodeFailures.

mod controller;
mod flags;
mod grpc;
mod reader;
mod released;

use std::sync::Arc;

use moorage_proto::nodehealth::v1::node_health_service_server::NodeHealthServiceServer;
use moorage_runtime::lease::{self, LeaseArgs};
use moorage_runtime::server::Api;
use moorage_runtime::{Cluster, Part, Peer};

use self::controller::context::Context;
use self::controller::{leader, watches};
pub use self::flags::Args;
pub use self::reader::{decode_failure, list_failures};
pub use self::released::*;

/// The service's name.
pub const PART: &str = "node-health";

/// Starts the watches and the leader election, and returns the calls to serve.
pub fn start(
    part: &Part,
    cluster: &Cluster,
    lease: &LeaseArgs,
    args: Args,
    volume_cache: Peer,
) -> Api {
    let (policy, settings, webhook) =
        (args.policy(), args.failover.settings(lease.namespace()), args.failover.webhook());
    let context = Arc::new(Context::new(part, cluster, policy, settings, webhook, &volume_cache));
    watches::start(&context, part, &volume_cache);
    let leadership = lease::lead(part, cluster, lease, {
        let context = context.clone();
        move |term| leader::serve(context.clone(), term)
    });
    let server = NodeHealthServiceServer::new(grpc::service::Service(context));
    Api::new(part).leader_only(server, &leadership)
}
