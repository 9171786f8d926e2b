//! A gang that waits for room.

use std::sync::Arc;
use std::time::Instant;

use moorage_proto::meta::v1::Staleness;
use moorage_proto::volumecache::v1 as api;
use moorage_volume_cache_core::messages::placement::gang_reply;
use moorage_volume_cache_core::placement::{Candidate, Rules, Terms};
use tonic::Status;

use super::wakeups::Watched;
use crate::controller::reservations::{DEFAULT_TTL, ReservationError, ReservationManager};

pub struct WaitingGang {
    pub manager: Arc<ReservationManager>,
    pub pods: Vec<Candidate>,
    /// None means every node.
    pub nodes: Vec<String>,
    pub rules: Rules,
}

impl WaitingGang {
    /// Searches in a copy of the reservations, so that it holds up no Reserve.
    fn dry_run(&self) -> Result<api::WatchGangResponse, ReservationError> {
        let terms = Terms { rules: self.rules, ttl: DEFAULT_TTL, dry_run: true };
        let nodes = Some(&*self.nodes).filter(|nodes| !nodes.is_empty());
        let cache = self.manager.live.read();
        let mut store = self.manager.store(Clone::clone);
        let gang = store.reserve_gang(&cache, &self.pods, nodes, terms, Instant::now())?;
        let api::ReserveGangResponse { unplaced, fit_count, search_cut_short, reserved, .. } =
            gang_reply(gang, self.pods.len());
        let stale = self.manager.live.readiness.staleness();
        Ok(api::WatchGangResponse { unplaced, fit_count, search_cut_short, reserved, stale })
    }
}

impl Watched for Arc<WaitingGang> {
    type Reply = api::WatchGangResponse;

    async fn reply(&self) -> Result<Self::Reply, Status> {
        let gang = self.clone();
        let search = tokio::task::spawn_blocking(move || gang.dry_run());
        Ok(search.await.map_err(|error| Status::internal(error.to_string()))??)
    }

    fn staleness(reply: &mut Self::Reply) -> &mut Option<Staleness> {
        &mut reply.stale
    }
}
