//! volume-cache: the shared attach/detach state of a cluster's volumes.
//!
//! ```text
//! watches ─► objects ─► graph ─► cache ─► grpc
//!            (slim)     (links)  (views)   │
//!    ▲                                     ▼
//!    └──────── VolumeDeclaration ◄─── declaration
//! ```
//!
//! [`objects`], [`graph`], [`cache`], [`findings`], the cores of [`placement`] and the rules in [`declaration`] are
//! synchronous and free of I/O. Even the leader's own writes reach the cache only through the watch,
//! so there is one way in.

pub mod cache;
pub mod declaration;
pub mod findings;
pub mod graph;
pub mod objects;
pub mod placement;
pub mod snapshot;

mod audit;
mod dump_time;
mod grpc;
mod links;
mod live;
mod search;

#[cfg(test)]
mod samples;

use std::num::NonZeroUsize;
use std::sync::Arc;

use moorage_proto::volumecache::v1::attach_detach_cache_service_server::AttachDetachCacheServiceServer;
use moorage_proto::volumecache::v1::placement_service_server::PlacementServiceServer;
use moorage_proto::volumecache::v1::volume_service_server::VolumeServiceServer;
use moorage_runtime::lease::{self, LeaseArgs};
use moorage_runtime::server::Api;
use moorage_runtime::{Cluster, Part};

use self::declaration::Store;
pub use self::declaration::crd;
pub use self::grpc::pod_fit;
use self::live::Live;
use self::objects::Kind;
use self::placement::Rules;
use self::placement::desk::Desk;
use self::snapshot::Snapshot;

/// The part's name.
pub const PART: &str = "volume-cache";

const WATCH_BACKLOG: NonZeroUsize = NonZeroUsize::new(10_000).expect("it is not zero");

/// volume-cache's own flags.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = PART)]
#[group(id = PART)]
pub struct Args {
    /// How many changes a watcher may fall behind before it is cut off
    #[arg(long, env = "MOORAGE_WATCH_BACKLOG", default_value_t = WATCH_BACKLOG, value_name = "COUNT")]
    watch_backlog: NonZeroUsize,

    /// The rules that pods are placed by, unless a request names others
    #[arg(long, env = "MOORAGE_PLACEMENT_RULES", default_value = "strict", value_name = "RULES")]
    placement_rules: Rules,
}

/// Starts the watches and the election, and returns the calls to serve.
pub fn start(part: &Part, cluster: &Cluster, lease: &LeaseArgs, args: Args) -> Api {
    let live = Live::follow(part, cluster, &Kind::ALL, args.watch_backlog.get());
    audit::export(part, &live);
    let store = Arc::new(Store::new(cluster, live.clone()));

    let desk = Desk::new(part, Some(cluster), live.clone());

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

/// The calls that only read, answered from `snapshot` as of `time`.
pub fn inspect(part: &Part, snapshot: Snapshot, time: jiff::Timestamp) -> Api {
    reads(part, Live::frozen(part, snapshot, time))
}

/// The calls that only read, answered from watches of the kinds that `snapshot` could list. Nothing
/// is written, not even a Lease.
pub fn follow(part: &Part, cluster: &Cluster, snapshot: Snapshot) -> Api {
    reads(part, Live::follow(part, cluster, &snapshot.kinds(), WATCH_BACKLOG.get()))
}

fn reads(part: &Part, live: Arc<Live>) -> Api {
    // A desk that is never opened filters and scores, and refuses to reserve or bind.
    let placements = grpc::Placements::new(Desk::new(part, None, live.clone()), Rules::Strict);
    Api::new(part)
        .any_replica(VolumeServiceServer::new(grpc::Volumes::new(live)))
        .any_replica(PlacementServiceServer::new(placements))
}
