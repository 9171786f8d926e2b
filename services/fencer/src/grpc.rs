//! FenceTargetService.

use std::ops::Bound;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::BoxStream;
use moorage_model::Name;
use moorage_model::text::quoted;
use moorage_proto::fencer::v1 as api;
use moorage_proto::fencer::v1::fence_target_service_server::FenceTargetService;
use moorage_runtime::paging::Page;
use moorage_runtime::status::{ErrorReason, aged, failure};
use tonic::{Code, Request, Response, Status};

use crate::controller::Fencer;

pub struct Service(pub Arc<Fencer>);

impl Service {
    fn get(&self, node: &str) -> Result<api::FenceTarget, Status> {
        self.0.inventory.lock().get(node).ok_or_else(|| {
            let message = format!("no node named {} takes part in failover", quoted(node));
            aged(failure(Code::NotFound, ErrorReason::NodeNotFound, message), &self.0.readiness)
        })
    }
}

#[tonic::async_trait]
impl FenceTargetService for Service {
    async fn list_fence_targets(
        &self,
        request: Request<api::ListFenceTargetsRequest>,
    ) -> Result<Response<api::ListFenceTargetsResponse>, Status> {
        let request = request.into_inner();
        let page = Page::parse(request.page_size, &request.page_token)?;
        let (targets, next_page_token) = match request.node.as_str() {
            "" => page.fill(self.0.inventory.lock().list(page.range())),
            node => (vec![self.get(node)?], String::new()),
        };
        let stale = self.0.readiness.staleness();
        Ok(Response::new(api::ListFenceTargetsResponse { targets, next_page_token, stale }))
    }

    type CheckFenceTargetsStream =
        BoxStream<'static, Result<api::CheckFenceTargetsResponse, Status>>;

    async fn check_fence_targets(
        &self,
        request: Request<api::CheckFenceTargetsRequest>,
    ) -> Result<Response<Self::CheckFenceTargetsStream>, Status> {
        let all = (Bound::Unbounded, Bound::Unbounded);
        let nodes = match request.get_ref().node.as_str() {
            "" => self.0.inventory.lock().list(all).map(|(node, _)| Name::new(node)).collect(),
            node => vec![Name::new(&self.get(node)?.node)],
        };
        let readiness = self.0.readiness.clone();
        let results = self.0.clone().check(nodes).map(move |target| {
            Ok(api::CheckFenceTargetsResponse {
                target: Some(target),
                stale: readiness.staleness(),
            })
        });
        Ok(Response::new(results.boxed()))
    }
}
