//! `PlanService`: what a drain or a loss of nodes would strand.

use std::sync::Arc;

use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::plan_service_server::PlanService;
use moorage_runtime::status::{ErrorReason, aged, failure, invalid};
use moorage_volume_cache_core::plan::{Listing, Nodes, PlanError, PlanInput};
use tokio::sync::Semaphore;
use tonic::{Code, Request, Response, Status};

use super::fields::NODE;
use crate::controller::cache::SharedCache;

const DEFAULT_PODS: usize = 500;
const MOST_PODS: usize = 5000;
const LONGEST_SELECTOR: usize = 16 << 10;

pub struct Plans {
    live: Arc<SharedCache>,
    /// A large plan takes seconds and a copy of part of the cache, so plans are made one at a time.
    turn: Arc<Semaphore>,
}

impl Plans {
    pub fn new(live: Arc<SharedCache>) -> Self {
        Self { live, turn: Semaphore::new(1).into() }
    }
}

fn nodes(request: &api::PlanRequest) -> Result<Nodes<'_>, Status> {
    match (&request.nodes[..], request.node_selector.trim()) {
        ([], "") => Err(invalid("nodes", "is empty: give nodes or node_selector")),
        (names, "") => {
            names.iter().try_for_each(|name| NODE.required(name).map(drop))?;
            Ok(Nodes::Named(names))
        }
        ([], text) if text.len() > LONGEST_SELECTOR => {
            Err(invalid("node_selector", format!("is over {LONGEST_SELECTOR} bytes long")))
        }
        ([], text) => match text.parse() {
            Ok(selector) => Ok(Nodes::Matching(selector, text)),
            Err(error) => Err(invalid("node_selector", format!("{error}"))),
        },
        _ => Err(invalid("node_selector", "is set beside nodes: give only one of them")),
    }
}

fn plan(live: &SharedCache, request: &api::PlanRequest) -> Result<api::PlanResponse, Status> {
    let (disruption, nodes) = (request.disruption(), nodes(request)?);
    if disruption == api::Disruption::Unspecified {
        return Err(invalid("disruption", "must be DISRUPTION_DRAIN or DISRUPTION_LOSS"));
    }
    let pods = match usize::try_from(request.limit) {
        Ok(0) => DEFAULT_PODS,
        Ok(limit) => limit.min(MOST_PODS),
        Err(_) => return Err(invalid("limit", "is negative")),
    };
    let stale = live.readiness.staleness();
    let input =
        live.with_state(|state| PlanInput::take(state, disruption, &nodes)).map_err(|error| {
            let (code, reason) = match error {
                PlanError::Unseen(_) => (Code::FailedPrecondition, ErrorReason::KindNotSeen),
                _ => (Code::NotFound, ErrorReason::NodeNotFound),
            };
            aged(failure(code, reason, error.to_string()), &live.readiness)
        })?;
    let stale = stale.or_else(|| live.readiness.staleness());
    Ok(input.plan(Listing { pods, names: request.list_names }, stale))
}

#[tonic::async_trait]
impl PlanService for Plans {
    async fn plan(
        &self,
        request: Request<api::PlanRequest>,
    ) -> Result<Response<api::PlanResponse>, Status> {
        let (live, turn) = (self.live.clone(), self.turn.clone().acquire_owned().await);
        let planning = tokio::task::spawn_blocking(move || {
            // It is held even if the caller has gone.
            let _turn = turn;
            plan(&live, request.get_ref())
        });
        planning.await.map_err(|error| Status::internal(error.to_string()))?.map(Response::new)
    }
}
