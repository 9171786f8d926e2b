//! node-health: declares nodes failed and recovered, and tells their claims and pods.
//!
//! ```text
//! Node watch ────────► roster ─┐            ┌─► keeper: opens, ends and prunes episodes
//! NodeFailure watch ─► book ───┼─► a case ──┼─► teller: records the Events
//! volume-cache ──────► survey ─┘  per node  └─► failover: moves volumes, on proof
//! ```
//!
//! Every replica keeps the roster and the book. The leader also runs a desk for each node that
//! needs one. The rules (`roster`, `episode`, `audience`, `failover::machine`) are synchronous;
//! the desks only carry out what they decide. All that must outlive a process is in the records.

mod audience;
mod book;
mod context;
mod episode;
mod failover;
mod keeper;
mod leader;
mod live;
mod metrics;
mod node;
mod reader;
mod record;
mod reply;
mod roster;
mod service;
mod state;
mod store;
mod survey;
mod taint;
mod teller;

use std::sync::Arc;
use std::time::Duration;

use moorage_proto::nodehealth::v1::node_health_service_server::NodeHealthServiceServer;
use moorage_runtime::lease::{self, LeaseArgs};
use moorage_runtime::server::Api;
use moorage_runtime::{Cluster, Part, Peer};

use self::context::Context;
pub use self::reader::{decode_failure, list_failures};
pub use self::record::crd;

/// The part's name.
pub const PART: &str = "node-health";

/// node-health's flags.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "node-health")]
#[group(id = "node-health")]
pub struct Args {
    /// How long a node may be not Ready before it has failed
    #[arg(long, env = "MOORAGE_FAILURE_THRESHOLD", default_value = "5m", value_name = "TIME")]
    #[arg(value_parser = humantime::parse_duration)]
    failure_threshold: Duration,

    /// Tell only the claims and pods of this driver; may be repeated [default: all]
    #[arg(long = "driver", env = "MOORAGE_DRIVER", value_name = "NAME", value_delimiter = ',')]
    drivers: Vec<String>,

    /// How long a NodeFailure is kept after its episode has ended
    #[arg(long, env = "MOORAGE_FAILURE_RETENTION", default_value = "24h", value_name = "TIME")]
    #[arg(value_parser = humantime::parse_duration)]
    failure_retention: Duration,

    #[command(flatten)]
    failover: failover::Args,
}

/// Starts the watches and the contest for the Lease, and returns the calls to serve.
pub fn start(
    part: &Part,
    cluster: &Cluster,
    lease: &LeaseArgs,
    args: Args,
    volume_cache: Peer,
) -> Api {
    let policy = episode::Policy {
        threshold: args.failure_threshold,
        retention: args.failure_retention,
        // An empty MOORAGE_DRIVER means "unset", not "the driver without a name".
        drivers: args.drivers.into_iter().filter(|driver| !driver.is_empty()).collect(),
    };
    let context = Arc::new(Context::new(part, cluster, policy, args.failover, volume_cache));
    context.follow(part);
    let leadership = lease::lead(part, cluster, lease, {
        let context = context.clone();
        move |term| leader::serve(context.clone(), term)
    });
    let server = NodeHealthServiceServer::new(service::Service(context));
    Api::new(part).leader_only(server, &leadership)
}
