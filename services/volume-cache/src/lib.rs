//! volume-cache: the shared attach/detach state of a cluster's volumes.
//!
//! ```text
//! watches ─► objects ─► graph ─► cache ─► grpc
//!            (slim)     (links)  (views)   │
//!    ▲                                     ▼
//!    └──────── VolumeDeclaration ◄─── declaration
//! ```
//!
//! [`objects`], [`graph`], [`cache`], the cores of [`placement`] and the rules in [`declaration`] are
//! synchronous and free of I/O. Even the leader's own writes reach the cache only through the watch,
//! so there is one way in.

pub mod cache;
pub mod declaration;
pub mod graph;
pub mod objects;
pub mod placement;

mod grpc;
mod links;
mod live;

#[cfg(test)]
mod samples;

use std::sync::Arc;

use moorage_proto::volumecache::v1::attach_detach_cache_service_server::AttachDetachCacheServiceServer;
use moorage_proto::volumecache::v1::placement_service_server::PlacementServiceServer;
use moorage_proto::volumecache::v1::volume_service_server::VolumeServiceServer;
use moorage_runtime::lease::{self, LeaseArgs};
use moorage_runtime::server::Api;
use moorage_runtime::{Cluster, Part};

use self::declaration::Store;
pub use self::declaration::crd;
use self::live::Live;
use self::placement::Rules;
use self::placement::desk::Desk;

/// The part's name.
pub const PART: &str = "volume-cache";

/// volume-cache's own flags.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = PART)]
#[group(id = PART)]
pub struct Args {
    /// How many changes a watcher may fall behind before it is cut off
    #[arg(long, env = "MOORAGE_WATCH_BACKLOG", default_value = "10000", value_name = "COUNT")]
    watch_backlog: std::num::NonZeroUsize,

    /// The rules that pods are placed by, unless a request names others
    #[arg(long, env = "MOORAGE_PLACEMENT_RULES", default_value = "strict", value_name = "RULES")]
    placement_rules: Rules,
}

/// Starts the watches and the election, and returns the calls to serve.
pub fn start(part: &Part, cluster: &Cluster, lease: &LeaseArgs, args: Args) -> Api {
    let live = Live::follow(part, cluster, args.watch_backlog.get());
    let store = Arc::new(Store::new(cluster, live.clone()));

    let desk = Desk::new(part, cluster, live.clone());

    let (records, reservations) = (store.clone(), desk.clone());
    let leadership = lease::lead(part, cluster, lease, move |term| {
        let (records, reservations) = (records.clone(), reservations.clone());
        async move {
            records.catch_up().await;
            let upkeep = reservations.open();
            term.open();
            upkeep.await;
        }
    });

    let attach_detach = grpc::AttachDetach::new(live.clone(), store);
    let placements = grpc::Placements::new(desk, args.placement_rules);
    Api::new(part)
        .any_replica(VolumeServiceServer::new(grpc::Volumes::new(live)))
        .leader_only(AttachDetachCacheServiceServer::new(attach_detach), &leadership)
        .leader_only(PlacementServiceServer::new(placements), &leadership)
}
