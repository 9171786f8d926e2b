//! ResourceService's three calls.
//!
//! The watches run with the gateway's permissions, so each call first checks that the API server would
//! have answered its caller, before a watch is started or anything is said about one.

use std::sync::Arc;
use std::time::Duration;

use moorage_model::text::clip;
use moorage_proto::gateway::v1 as api;
use moorage_proto::gateway::v1::resource_service_server::{ResourceService, ResourceServiceServer};
use moorage_runtime::access::{AuthContext, Permission};
use moorage_runtime::feed::Replies;
use moorage_runtime::lease::LeaseArgs;
use moorage_runtime::paging::Page;
use moorage_runtime::readiness::Condition;
use moorage_runtime::server::GrpcServer;
use moorage_runtime::status::{self, ErrorReason, failure, invalid};
use moorage_runtime::watch::LISTING;
use moorage_runtime::{Cluster, Part, time_allowed};
use tokio::time::{sleep, timeout};
use tonic::{Code, Request, Response, Status};
use tonic_types::ErrorDetails;

use crate::args::ResourceArgs;
use crate::controller::{Settings, SharedWatches, WatchHandle};
use crate::core::filter::{self, Filter, Query};
use crate::core::kind::{KINDS, Kind};

/// How long WaitForSync waits when the caller sets no limit.
const DEFAULT_WAIT: Duration = Duration::from_secs(60);
/// How often Watch and List look at whether the first list is failing rather than long.
const FAILURE_CHECK_PERIOD: Duration = Duration::from_secs(2);

/// The service. Without a cluster it answers every call with the reason.
pub fn server(
    part: &Part,
    cluster: Result<Cluster, String>,
    lease: &LeaseArgs,
    args: ResourceArgs,
) -> impl GrpcServer + use<> {
    let configmap_namespace = args.configmap_namespace.unwrap_or_else(|| lease.namespace());
    let settings = Settings {
        configmap_namespace: configmap_namespace.clone(),
        idle_timeout: args.resource_idle_timeout,
        backlog: args.resource_backlog.get(),
    };
    let watches = cluster.map(|cluster| SharedWatches::new(part, cluster, settings));
    ResourceServiceServer::new(Service { part: part.clone(), watches, configmap_namespace })
}

struct Service {
    part: Part,
    /// The watches, or why there is no client for the cluster.
    watches: Result<Arc<SharedWatches>, String>,
    configmap_namespace: String,
}

#[tonic::async_trait]
impl ResourceService for Service {
    type WatchStream = Replies<api::WatchResponse>;

    async fn watch(
        &self,
        request: Request<api::WatchRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let caller = AuthContext::of(request.extensions());
        let api::WatchRequest {
            kind, namespace, label_selector, field_selector, include_old, ..
        } = request.into_inner();
        let query = Query {
            kind: &kind,
            namespace: &namespace,
            labels: &label_selector,
            fields: &field_selector,
        };
        let filter = Filter::parse(&query, &self.configmap_namespace)?;
        caller.require(self.permission("watch", filter.kind, &namespace)).await?;
        let handle = self.synced(filter.kind).await?;
        let (subscription, readiness) = (handle.store.subscribe(filter), handle.readiness.clone());
        Ok(Response::new(subscription.replies(readiness, move |event, stale| {
            // The stream owns this closure, and so the handle.
            let _ = &handle;
            api::WatchResponse {
                revision: String::new(),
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
        let caller = AuthContext::of(request.extensions());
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
        let handle = self.synced(filter.kind).await?;
        let (resources, next_page_token) = handle.store.page(&filter, &page);
        let stale = handle.readiness.staleness();
        Ok(Response::new(api::ListResponse {
            resources,
            next_page_token,
            stale,
            revision: String::new(),
        }))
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
        let caller = AuthContext::of(&extensions);
        for kind in KINDS.iter().filter(wanted) {
            caller.require(self.permission("list", kind, "")).await?;
        }
        let watches = self.watches()?;
        let handles: Vec<WatchHandle> =
            KINDS.iter().filter(wanted).map(|kind| watches.handle(kind)).collect();
        let all_synced = async {
            for handle in &handles {
                handle.readiness.ready().await;
            }
        };
        if self.unless_draining(timeout(limit, all_synced)).await?.is_err() {
            timed_out(&handles)?;
        }
        let stale = handles.iter().filter_map(|handle| handle.readiness.stale());
        Ok(Response::new(api::WaitForSyncResponse {
            kinds: handles.iter().map(|handle| handle.kind.name.to_owned()).collect(),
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

    fn watches(&self) -> Result<&Arc<SharedWatches>, Status> {
        self.watches.as_ref().map_err(|cause| {
            let message = format!("this gateway has no cluster to watch: {cause}");
            failure(Code::Unavailable, ErrorReason::KubernetesApi, message)
        })
    }

    /// Holds `kind` once it has synced. A list may take any time, but one that fails is an error.
    async fn synced(&self, kind: &'static Kind) -> Result<WatchHandle, Status> {
        let handle = self.watches()?.handle(kind);
        let failing = async {
            loop {
                sleep(FAILURE_CHECK_PERIOD).await;
                if let Some(cause) = pending(&handle).filter(|cause| cause != LISTING) {
                    let message = format!("{} has not synced yet: {cause}", kind.name);
                    return failure(Code::Unavailable, ErrorReason::NotSynced, message);
                }
            }
        };
        tokio::select! {
            biased;
            synced = self.unless_draining(handle.readiness.ready()) => synced?,
            status = failing => return Err(status),
        }
        Ok(handle)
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
fn pending(handle: &WatchHandle) -> Option<String> {
    handle.readiness.subscribe().borrow().values().find_map(|condition| match condition {
        Condition::Pending(cause) => Some(cause.clone()),
        _ => None,
    })
}

/// Fails with the kinds that are still pending, if any is.
fn timed_out(handles: &[WatchHandle]) -> Result<(), Status> {
    let pending: Vec<_> =
        handles.iter().filter_map(|handle| Some((handle.kind.name, pending(handle)?))).collect();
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
