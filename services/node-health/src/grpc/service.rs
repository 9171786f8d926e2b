//! `NodeHealthService`.

use std::sync::Arc;
use std::time::Duration;

use moorage_model::Name;
use moorage_node_health_core::record::Record;
use moorage_proto::nodehealth::v1 as api;
use moorage_proto::nodehealth::v1::get_node_failure_request::Key;
use moorage_proto::nodehealth::v1::node_health_service_server::NodeHealthService;
use moorage_proto::volumecache::v1::{
    AttachState, ListVolumesRequest, ListVolumesResponse, Volume,
};
use moorage_runtime::feed::Replies;
use moorage_runtime::paging::{Page, drain};
use moorage_runtime::server::Caller;
use moorage_runtime::status::{ErrorReason, failure, invalid};
use tonic::{Code, Request, Response, Status};

use super::reply;
use crate::controller::context::Context;
use crate::controller::fence::{self, Power, Refusal};

/// The longest name that Kubernetes gives an object.
const LONGEST_NAME: usize = 253;
/// How long a call waits for a page from volume-cache before it answers without volumes.
const VOLUMES_DEADLINE: Duration = Duration::from_secs(2);

type Reply<T> = Result<Response<T>, Status>;

pub struct Service(pub Arc<Context>);

impl Service {
    #[tracing::instrument(level = "debug", name = "list a node's volumes", skip(self))]
    async fn volumes_on(&self, node: &str) -> Result<ListVolumesResponse, Status> {
        let (mut client, name) = (self.0.volumes.clone(), node.to_owned());
        let mut list = drain(async move |page_token| {
            let list = ListVolumesRequest { node: name.clone(), page_token, ..Default::default() };
            let mut request = Request::new(list);
            request.set_timeout(VOLUMES_DEADLINE);
            client.list_volumes(request).await
        })
        .await?;
        for volume in &mut list.volumes {
            volume.nodes.retain(|entry| entry.node == node);
        }
        Ok(list)
    }
}

#[tonic::async_trait]
impl NodeHealthService for Service {
    async fn get_node_health(
        &self,
        request: Request<api::GetNodeHealthRequest>,
    ) -> Reply<api::GetNodeHealthResponse> {
        let node = name("node", &request.get_ref().node)?;
        let health = reply::health(&self.0.view(&node), &self.0.policy);
        let mut health = health.ok_or_else(|| Refusal::Unknown(node.clone()))?;
        health.stale = self.0.readiness.staleness();
        match self.volumes_on(&node).await {
            Ok(ListVolumesResponse { volumes, stale, .. }) => {
                health.volumes = volumes;
                health.stale = health.stale.or(stale);
            }
            Err(status) => health.volumes_error = status.message().to_owned(),
        }
        Ok(Response::new(health))
    }

    async fn get_node_failure(
        &self,
        request: Request<api::GetNodeFailureRequest>,
    ) -> Reply<api::GetNodeFailureResponse> {
        let (record, absence) = match &request.get_ref().key {
            Some(Key::Name(record)) => (
                self.0.state().failures.get(&name("name", record)?).cloned(),
                format!("there is no NodeFailure {record:?}"),
            ),
            Some(Key::Node(node)) => (
                self.0.state().failures.of_node(&name("node", node)?).pop(),
                format!("no failure of node {node:?} is on record"),
            ),
            None => return Err(invalid("key", "is unset: give name or node")),
        };
        let record = record
            .ok_or_else(|| failure(Code::NotFound, ErrorReason::NodeFailureNotFound, absence))?;
        let (failure, stale) = (Some(reply::failure(&record)), self.0.readiness.staleness());
        Ok(Response::new(api::GetNodeFailureResponse { failure, stale }))
    }

    async fn list_node_failures(
        &self,
        request: Request<api::ListNodeFailuresRequest>,
    ) -> Reply<api::ListNodeFailuresResponse> {
        let request = request.into_inner();
        let page = Page::parse(request.page_size, &request.page_token)?;
        let wants = filter(&request.node, request.open)?;
        let records: Vec<_> =
            self.0.state().failures.range(page.range()).filter(|r| wants(r)).cloned().collect();
        let (failures, next_page_token) =
            page.fill(records.iter().map(|record| (&record.name, reply::failure(record))));
        let stale = self.0.readiness.staleness();
        Ok(Response::new(api::ListNodeFailuresResponse { failures, next_page_token, stale }))
    }

    type WatchNodeFailuresStream = Replies<api::WatchNodeFailuresResponse>;

    async fn watch_node_failures(
        &self,
        request: Request<api::WatchNodeFailuresRequest>,
    ) -> Reply<Self::WatchNodeFailuresStream> {
        let wants = filter(&request.get_ref().node, request.get_ref().open)?;
        let subscription = self.0.subscribe(wants);
        Ok(Response::new(subscription.replies(self.0.readiness.clone(), |event, stale| {
            let failure = event.item.as_deref().map(reply::failure);
            api::WatchNodeFailuresResponse { r#type: event.kind.into(), failure, stale }
        })))
    }

    async fn fence_node(
        &self,
        request: Request<api::FenceNodeRequest>,
    ) -> Reply<api::FenceNodeResponse> {
        let node = name("node", &request.get_ref().node)?;
        if !request.get_ref().powered_off {
            return Err(invalid("powered_off", "must be true: only a node that is off is fenced"));
        }
        let record = fence::fence(&self.0, &node, &Caller::of(&request).user, Power::IsOff).await?;
        Ok(Response::new(api::FenceNodeResponse { failure: Some(reply::failure(&record)) }))
    }

    async fn power_off_node(
        &self,
        request: Request<api::PowerOffNodeRequest>,
    ) -> Reply<api::PowerOffNodeResponse> {
        let (node, caller) = (name("node", &request.get_ref().node)?, Caller::of(&request));
        let record = fence::fence(&self.0, &node, &caller.user, Power::SwitchOff).await?;
        Ok(Response::new(api::PowerOffNodeResponse { failure: Some(reply::failure(&record)) }))
    }

    async fn unfence_node(
        &self,
        request: Request<api::UnfenceNodeRequest>,
    ) -> Reply<api::UnfenceNodeResponse> {
        let node = name("node", &request.get_ref().node)?;
        let found = fence::unfence(&self.0, &node, &Caller::of(&request).user).await?;
        let (still_attached, volumes_error) = match self.volumes_on(&node).await {
            Ok(ListVolumesResponse { stale: Some(stale), .. }) => {
                (Vec::new(), format!("volume-cache is stale: {}", stale.cause))
            }
            Ok(list) => (list.volumes.into_iter().filter(is_attached).collect(), String::new()),
            Err(status) => (Vec::new(), status.message().to_owned()),
        };
        Ok(Response::new(api::UnfenceNodeResponse {
            still_attached,
            volumes_error,
            taint_removed: found.owner().is_some(),
            foreign_taint: found.is_foreign(),
        }))
    }
}

fn is_attached(volume: &Volume) -> bool {
    volume
        .nodes
        .iter()
        .any(|here| !here.volume_attachment.is_empty() || here.state() == AttachState::Attached)
}

fn name(field: &str, text: &str) -> Result<Name, Status> {
    match text.len() {
        0 => Err(invalid(field, "is empty")),
        1..=LONGEST_NAME => Ok(Name::new(text)),
        _ => Err(invalid(field, format!("is longer than {LONGEST_NAME} bytes"))),
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let message = refusal.to_string();
        let (code, reason) = match refusal {
            Refusal::Api(error) => return error.into(),
            Refusal::Stale(stale) => return stale.into(),
            Refusal::Unknown(_) => (Code::NotFound, ErrorReason::NodeNotFound),
            Refusal::Off | Refusal::NoWebhook => {
                (Code::FailedPrecondition, ErrorReason::FailoverOff)
            }
            Refusal::Ready(_) => (Code::FailedPrecondition, ErrorReason::NodeReady),
            Refusal::OptedOut(_) => (Code::FailedPrecondition, ErrorReason::NodeOptedOut),
            Refusal::Deleted(_) | Refusal::Removed(_) => {
                (Code::FailedPrecondition, ErrorReason::NodeDeleted)
            }
            Refusal::NotFenced(_) | Refusal::ForeignTaint(_) => {
                (Code::FailedPrecondition, ErrorReason::NotFenced)
            }
            Refusal::AlreadyFenced(_) => (Code::FailedPrecondition, ErrorReason::NodeChanged),
            Refusal::Changed(_) => (Code::Aborted, ErrorReason::NodeChanged),
        };
        failure(code, reason, message)
    }
}

fn filter(node: &str, open: bool) -> Result<impl Fn(&Record) -> bool + use<>, Status> {
    let node = (!node.is_empty()).then(|| name("node", node)).transpose()?;
    Ok(move |record: &Record| {
        node.as_deref().is_none_or(|node| record.spec.node_name == node)
            && (!open || record.is_open())
    })
}
