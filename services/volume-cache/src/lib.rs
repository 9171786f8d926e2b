//! volume-cache: the shared attach/detach state of a cluster's volumes.
//!
//! ```text
//! watches ─► objects ─► graph ─► cache ─► grpc
//!            (slim)     (links)  (views)   │
//!    ▲                                     ▼
//!    └──────── VolumeDeclaration ◄─── declaration
//! ```
//!
//! [`objects`], [`graph`], [`cache`] and the rules in [`declaration`] are synchronous and free of
//! I/O. Even the leader's own writes reach the cache only through the watch, so there is one way in.

pub mod cache;
pub mod declaration;
pub mod graph;
pub mod objects;

mod grpc;
mod links;
mod live;

#[cfg(test)]
mod samples;

use std::sync::Arc;

use moorage_proto::volumecache::v1::attach_detach_cache_service_server::AttachDetachCacheServiceServer;
use moorage_proto::volumecache::v1::volume_service_server::VolumeServiceServer;
use moorage_runtime::lease::{self, LeaseArgs};
use moorage_runtime::server::Api;
use moorage_runtime::{Cluster, Part};

use self::declaration::Store;
pub use self::declaration::crd;
use self::live::Live;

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
}

/// Starts the watches and the election, and returns the calls to serve.
pub fn start(part: &Part, cluster: &Cluster, lease: &LeaseArgs, args: Args) -> Api {
    let live = Live::follow(part, cluster, args.watch_backlog.get());
    let store = Arc::new(Store::new(cluster, live.clone()));

    let records = store.clone();
    let leadership = lease::lead(part, cluster, lease, move |term| {
        let records = records.clone();
        async move {
            records.catch_up().await;
            term.open();
        }
    });

    let attach_detach = grpc::AttachDetach::new(live.clone(), store);
    Api::new(part)
        .any_replica(VolumeServiceServer::new(grpc::Volumes::new(live)))
        .leader_only(AttachDetachCacheServiceServer::new(attach_detach), &leadership)
}
