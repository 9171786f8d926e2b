//! ResourceService's three calls.
//!
//! The watches run with the gateway's rights, so each call first checks that the API server would
//! have answered its caller, before a watch is started or anything is said about one.

use std::sync::Arc;
use std::time::Duration;

use moorage_model::text::clip;
use moorage_proto::gateway::v1 as api;
use moorage_proto::gateway::v1::resource_service_server::ResourceService;
use moorage_runtime::access::{Pass, Permission};
use moorage_runtime::feed::Replies;
use moorage_runtime::paging::Page;
use moorage_runtime::readiness::Condition;
use moorage_runtime::status::{self, ErrorReason, failure, invalid};
use moorage_runtime::watch::LISTING;
use moorage_runtime::{Part, time_allowed};
use tokio::time::{sleep, timeout};
use tonic::{Code, Request, Response, Status};
use tonic_types::ErrorDetails;

use super::filter::{self, Filter, Query};
use super::hub::{Hold, Hub};
use super::kind::{KINDS, Kind};

/// How long WaitForSync waits when the caller sets no limit.
const DEFAULT_WAIT: Duration = Duration::from_secs(60);
/// How often Watch and List look at whether the first list is failing rather than long.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Service {
    pub part: Part,
    /// The watches, or why there is no client for the cluster.
    pub hub: Result<Arc<Hub>, String>,
    pub configmap_namespace: String,
}

#[tonic::async_trait]
impl ResourceService for Service {
    type WatchStream = Replies<api::WatchResponse>;

    async fn watch(
        &self,
        request: Request<api::WatchRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let caller = Pass::of(request.extensions());
        let api::WatchRequest { kind, namespace, label_selector, field_selector, include_old } =
            request.into_inner();
        let query = Query {
            kind: &kind,
            namespace: &namespace,
            labels: &label_selector,
            fields: &field_selector,
        };
        let filter = Filter::parse(&query, &self.configmap_namespace)?;
        caller.require(self.permission("watch", filter.kind, &namespace)).await?;
        let hold = self.synced(filter.kind).await?;
        let (subscription, readiness) = (hold.store.subscribe(filter), hold.readiness.clone());
        Ok(Response::new(subscription.replies(readiness, move |event, stale| {
            // The stream owns this closure, and so the hold.
            let _ = &hold;
            api::WatchResponse {
                r#type: event.kind.into(),
                resource: event.item.map(|object| object.resource()),
                old_resource: event.old.filter(|_| include_old).map(|object| object.resource()),
                stale,
            }
        })))
    }

    async fn list(
        &self,
        request: Request<api::ListRequest>,
    ) -> Result<Response<api::ListResponse>, Status> {
        let caller = Pass::of(request.extensions());
        let request = request.into_inner();
        let query = Query {
            kind: &request.kind,
            namespace: &request.namespace,
            labels: &request.label_selector,
            fields: &request.field_selector,
        };
        let filter = Filter::parse(&query, &self.configmap_namespace)?;
        let page = Page::parse(request.page_size, &request.page_token)?;
        caller.require(self.permission("list", filter.kind, &request.namespace)).await?;
        let hold = self.synced(filter.kind).await?;
        let (resources, next_page_token) = hold.store.page(&filter, &page);
        let stale = hold.readiness.staleness();
        Ok(Response::new(api::ListResponse { resources, next_page_token, stale }))
    }

    async fn wait_for_sync(
        &self,
        request: Request<api::WaitForSyncRequest>,
    ) -> Result<Response<api::WaitForSyncResponse>, Status> {
        let (metadata, extensions, request) = request.into_parts();
        let asked = request.timeout.map(Duration::try_from).transpose();
        let asked = asked.map_err(|_| invalid("timeout", "is negative"))?;
        // Giving up a little early tells the caller what is pending, where its own timer would not.
        let allowed = time_allowed(metadata.as_ref())
            .map(|allowed| allowed - (allowed / 5).min(Duration::from_secs(1)));
        let limit = asked.into_iter().chain(allowed).min().unwrap_or(DEFAULT_WAIT);

        for name in &request.kinds {
            filter::kind("kinds", name)?;
        }
        let wanted = |kind: &&Kind| {
            request.kinds.is_empty() || request.kinds.iter().any(|name| name == kind.name)
        };
        let caller = Pass::of(&extensions);
        for kind in KINDS.iter().filter(wanted) {
            caller.require(self.permission("list", kind, "")).await?;
        }
        let hub = self.hub()?;
        let holds: Vec<Hold> = KINDS.iter().filter(wanted).map(|kind| hub.hold(kind)).collect();
        let all_synced = async {
            for hold in &holds {
                hold.readiness.ready().await;
            }
        };
        if self.unless_draining(timeout(limit, all_synced)).await?.is_err() {
            timed_out(&holds)?;
        }
        let stale = holds.iter().filter_map(|hold| hold.readiness.stale());
        Ok(Response::new(api::WaitForSyncResponse {
            kinds: holds.iter().map(|hold| hold.kind.name.to_owned()).collect(),
            stale: stale.min_by_key(|stale| stale.since).map(Into::into),
        }))
    }
}

impl Service {
    /// What it takes to `verb` the objects of `kind` that are served for `namespace`.
    fn permission(&self, verb: &'static str, kind: &Kind, namespace: &str) -> Permission {
        let namespace = if kind.is_confined() { &self.configmap_namespace } else { namespace };
        kind.permission(verb).within(namespace)
    }

    fn hub(&self) -> Result<&Arc<Hub>, Status> {
        self.hub.as_ref().map_err(|cause| {
            let message = format!("this gateway has no cluster to watch: {cause}");
            failure(Code::Unavailable, ErrorReason::KubernetesApi, message)
        })
    }

    /// Holds `kind` once it has synced. A list may take any time, but one that fails is an error.
    async fn synced(&self, kind: &'static Kind) -> Result<Hold, Status> {
        let hold = self.hub()?.hold(kind);
        let failing = async {
            loop {
                sleep(PATIENCE).await;
                if let Some(cause) = pending(&hold).filter(|cause| cause != LISTING) {
                    let message = format!("{} has not synced yet: {cause}", kind.name);
                    return failure(Code::Unavailable, ErrorReason::NotSynced, message);
                }
            }
        };
        tokio::select! {
            biased;
            synced = self.unless_draining(hold.readiness.ready()) => synced?,
            status = failing => return Err(status),
        }
        Ok(hold)
    }

    /// Keeps a wait from holding up a shutdown.
    async fn unless_draining<T>(&self, wait: impl Future<Output = T>) -> Result<T, Status> {
        self.part.host().draining().run_until_cancelled(wait).await.ok_or_else(|| {
            let message = "this replica of gateway is shutting down";
            failure(Code::Unavailable, ErrorReason::Draining, message)
        })
    }
}

/// Why the kind has not synced, if it has not.
fn pending(hold: &Hold) -> Option<String> {
    hold.readiness.subscribe().borrow().values().find_map(|condition| match condition {
        Condition::Pending(cause) => Some(cause.clone()),
        _ => None,
    })
}

/// Fails with the kinds that are still pending, if any is.
fn timed_out(holds: &[Hold]) -> Result<(), Status> {
    let pending: Vec<_> =
        holds.iter().filter_map(|hold| Some((hold.kind.name, pending(hold)?))).collect();
    let Some((first, cause)) = pending.first() else { return Ok(()) };
    let mut details = ErrorDetails::new();
    for (kind, cause) in &pending {
        // All sixteen must fit in the response's headers.
        details.add_precondition_failure_violation("SYNC", *kind, clip(cause, 120));
    }
    let kinds: Vec<_> = pending.iter().map(|(kind, _)| *kind).collect();
    let message =
        format!("not synced in time: {} ({first}: {})", kinds.join(", "), clip(cause, 400));
    Err(status::with_details(Code::DeadlineExceeded, ErrorReason::NotSynced, &message, details))
}
