//! A Filter's question.

use std::sync::Arc;

use moorage_proto::meta::v1::Staleness;
use moorage_proto::volumecache::v1 as api;
use moorage_volume_cache_core::messages::placement::{unavailable_nodes, verdict};
use moorage_volume_cache_core::placement::{Candidate, Rules, Victims};
use tonic::Status;

use super::assumptions::Scope;
use super::wakeups::Watched;
use crate::controller::reservations::ReservationManager;

/// A request that has been checked, with its pods.
pub struct Question {
    pub manager: Arc<ReservationManager>,
    pub scope: Scope,
    pub request: api::FilterRequest,
    pub rules: Rules,
    pub pods: Vec<Candidate>,
}

impl Question {
    pub async fn answer(&self) -> api::FilterResponse {
        let Self { manager, scope, request, rules, pods } = self;
        let mut victims = Victims::default();
        scope.view(*rules, |state| {
            for api::Victims { pods, node } in &request.victims {
                victims.set(state, Some(node.as_str()).filter(|node| !node.is_empty()), pods);
            }
        });
        let nodes = Some(&*request.nodes).filter(|nodes| !nodes.is_empty());
        let fits = scope.for_each(pods, *rules, |state, pod| {
            verdict(state, pod, nodes, &victims, request.omit_refused_nodes)
        });
        api::FilterResponse {
            fits: fits.await,
            unavailable_nodes: match request.list_unavailable_nodes {
                true => scope.view(*rules, |state| unavailable_nodes(&state.cache.graph, nodes)),
                false => Vec::new(),
            },
            rules: api::PlacementRules::from(*rules).into(),
            stale: manager.live.readiness.staleness(),
        }
    }
}

impl Watched for Question {
    type Reply = api::WatchFilterResponse;

    async fn reply(&self) -> Result<Self::Reply, Status> {
        Ok(api::WatchFilterResponse { filter: Some(self.answer().await) })
    }

    fn staleness(reply: &mut Self::Reply) -> &mut Option<Staleness> {
        &mut reply.filter.get_or_insert_default().stale
    }
}
