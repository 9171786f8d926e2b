//! volume-cache: the shared attach/detach state of a cluster's volumes.
//!
//! ```text
//! watches ─► controller::cache ─► core ─► grpc
//!    ▲                                     ▼
//!    └──── Kubernetes ◄─── controller::{declarations, binder}
//! ```
//!
//! The rules are in `moorage_volume_cache_core`. Even the leader's own writes reach the cache only
//! through the watch, so there is one way in.

pub mod snapshot;

mod controller;
mod grpc;
mod released;

use std::num::NonZeroUsize;
use std::sync::Arc;

use moorage_proto::volumecache::v1::attach_detach_cache_service_server::AttachDetachCacheServiceServer;
use moorage_proto::volumecache::v1::placement_service_server::PlacementServiceServer;
use moorage_proto::volumecache::v1::plan_service_server::PlanServiceServer;
use moorage_proto::volumecache::v1::volume_service_server::VolumeServiceServer;
use moorage_runtime::lease::{self, LeaseArgs};
use moorage_runtime::server::Api;
use moorage_runtime::{Cluster, Part};
#[doc(hidden)]
pub use moorage_volume_cache_core::messages::total_bytes;
use moorage_volume_cache_core::objects::Kind;
use moorage_volume_cache_core::placement::Rules;

use self::controller::cache::SharedCache;
pub use self::controller::crd::crd;
use self::controller::declarations::DeclarationStore;
use self::controller::finding_events::FindingRecorder;
use self::controller::findings::Findings;
use self::controller::reservations::ReservationManager;
pub use self::released::*;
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

    /// How many findings get a series in moorage_finding_info. Parents always do
    #[arg(long, env = "MOORAGE_MAX_FINDING_SERIES", default_value_t = 1000, value_name = "COUNT")]
    max_finding_series: usize,
}

/// Starts the watches and the election, and returns the calls to serve.
pub fn start(part: &Part, cluster: &Cluster, lease: &LeaseArgs, args: Args) -> Api {
    let live = SharedCache::follow(part, cluster, Kind::TABLE, args.watch_backlog.get());
    let findings = Findings::new(live.clone(), args.watch_backlog.get());
    findings.keep_current(part, args.max_finding_series);
    let recorder = FindingRecorder::new(findings.clone(), cluster, PART);
    let store = Arc::new(DeclarationStore::new(cluster, live.clone()));

    let manager = ReservationManager::new(part, Some(cluster), live.clone());

    let (records, reservations) = (store.clone(), manager.clone());
    let leadership = lease::lead(part, cluster, lease, move |term| {
        let (records, reservations) = (records.clone(), reservations.clone());
        let recorder = recorder.clone();
        async move {
            records.catch_up().await;
            tokio::join!(reservations.lead(term), recorder.run());
        }
    });

    let attach_detach = grpc::AttachDetach::new(live.clone(), store);
    let placements = grpc::Placements::new(manager, args.placement_rules);
    Api::new(part)
        .any_replica(VolumeServiceServer::new(grpc::Volumes::new(findings, Some(cluster))))
        .any_replica(PlanServiceServer::new(grpc::Plans::new(live)))
        .leader_only(AttachDetachCacheServiceServer::new(attach_detach), &leadership)
        .leader_only(PlacementServiceServer::new(placements), &leadership)
}

/// The calls that only read, answered from `snapshot` as of `time`.
pub fn inspect(part: &Part, snapshot: Snapshot, time: jiff::Timestamp) -> Api {
    inspect_with(part, None, snapshot, time)
}

/// Like [`inspect`]. `cluster` is asked what a snapshot lacks: whether a namespace exists.
#[doc(hidden)]
pub fn inspect_with(
    part: &Part,
    cluster: Option<&Cluster>,
    snapshot: Snapshot,
    time: jiff::Timestamp,
) -> Api {
    let gaps = snapshot.gaps();
    reads(part, cluster, SharedCache::frozen(part, snapshot.into_cache(), gaps, time))
}

/// The calls that only read, answered from watches of the kinds that `snapshot` could list. Nothing
/// is written, not even a Lease.
pub fn follow(part: &Part, cluster: &Cluster, snapshot: Snapshot) -> Api {
    reads(
        part,
        Some(cluster),
        SharedCache::follow(part, cluster, &snapshot.kinds(), WATCH_BACKLOG.get()),
    )
}

fn reads(part: &Part, cluster: Option<&Cluster>, live: Arc<SharedCache>) -> Api {
    let findings = Findings::new(live.clone(), WATCH_BACKLOG.get());
    if live.follows(Kind::Event) {
        findings.keep_current(part, 0);
    }
    // A manager that is never opened filters and scores, and refuses to reserve or bind.
    let placements =
        grpc::Placements::new(ReservationManager::new(part, None, live.clone()), Rules::Strict);
    Api::new(part)
        .any_replica(VolumeServiceServer::new(grpc::Volumes::new(findings, cluster)))
        .any_replica(PlanServiceServer::new(grpc::Plans::new(live)))
        .any_replica(PlacementServiceServer::new(placements))
}
