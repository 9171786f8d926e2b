//! `AttachLimitService`.

use std::ops::Bound;
use std::sync::Arc;
use std::time::Duration;

use moorage_proto::csiupdater::v1::attach_limit_service_server::AttachLimitService;
use moorage_proto::csiupdater::v1::{
    ListAttachLimitsRequest, ListAttachLimitsResponse, RefreshAttachLimitsRequest,
    RefreshAttachLimitsResponse,
};
use moorage_runtime::paging::Page;
use moorage_runtime::status::{ErrorReason, failure};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Request, Response, Status};

use crate::controller::state::State;
use crate::core::fleet::Filter;

const REFRESH_TIMEOUT: Duration = Duration::from_secs(5);
const PROGRESS_PERIOD: Duration = Duration::from_millis(50);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct LimitService(pub Arc<State>);

impl LimitService {
    /// Nothing in the API says whether the gate is on, but a dry run shows it. It is made only
    /// when someone is about to be told why a driver has no period.
    async fn probe_gate(&self) {
        let Some(probe) = self.0.fleet.lock().gate_probe() else { return };
        if let Ok(outcome) = timeout(PROBE_TIMEOUT, self.0.patch(&probe, true)).await {
            self.0.update(|fleet, now| fleet.learn_gate(&probe, &outcome, now.instant));
        }
    }
}

#[tonic::async_trait]
impl AttachLimitService for LimitService {
    async fn list_attach_limits(
        &self,
        request: Request<ListAttachLimitsRequest>,
    ) -> Result<Response<ListAttachLimitsResponse>, Status> {
        let request = request.into_inner();
        let page = Page::parse(request.page_size, &request.page_token)?;
        let after = match page.range() {
            (Bound::Excluded(key), _) => key,
            _ => "",
        };
        let stale = self.0.part.readiness().staleness();
        if after.is_empty() && stale.is_none() {
            self.probe_gate().await;
        }

        let fleet = self.0.fleet.lock();
        let usage_error = fleet.usage_error().unwrap_or_default().to_owned();
        if request.overcommitted && !usage_error.is_empty() {
            return Err(failure(Code::Unavailable, ErrorReason::ServiceDown, usage_error));
        }
        let rows = fleet
            .select(Filter { node: &request.node, driver: &request.driver }, after)
            .filter(|row| !request.overcommitted || row.is_overcommitted());
        let (limits, next_page_token) = page.fill(rows.map(|row| (row.key(), row.message())));
        Ok(Response::new(ListAttachLimitsResponse { limits, next_page_token, stale, usage_error }))
    }

    async fn refresh_attach_limits(
        &self,
        request: Request<RefreshAttachLimitsRequest>,
    ) -> Result<Response<RefreshAttachLimitsResponse>, Status> {
        let RefreshAttachLimitsRequest { node, driver } = request.get_ref();
        let filter = Filter { node, driver };
        let matches = |filter| self.0.fleet.lock().select(filter, "").next().is_some();
        if !node.is_empty() && !matches(Filter { node, driver: "" }) {
            let message = format!("no CSI driver is known on a node named {node:?}");
            return Err(failure(Code::NotFound, ErrorReason::NodeNotFound, message));
        }
        if !driver.is_empty() && !matches(filter) {
            let place = if node.is_empty() { "any node" } else { node };
            let message = format!("no driver named {driver:?} is on {place}");
            return Err(failure(Code::NotFound, ErrorReason::DriverNotFound, message));
        }

        self.0.update(|fleet, now| fleet.refresh(filter, now.instant));
        let deadline = Instant::now() + REFRESH_TIMEOUT;
        loop {
            sleep(PROGRESS_PERIOD).await;
            let progress = self.0.fleet.lock().progress(filter);
            if progress.pending == 0 || Instant::now() >= deadline {
                return Ok(Response::new(progress));
            }
        }
    }
}
