//! ResourceService's three calls.
//!
//! The watches run with the gateway's permissions, so each call first checks that the API server would
//! have answered its caller, before a watch is started or anything is said about one.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use moorage_model::revision::Revision;
use moorage_model::text::{clip, quoted};
use moorage_proto::gateway::v1 as api;
use moorage_proto::gateway::v1::resource_service_server::{ResourceService, ResourceServiceServer};
use moorage_runtime::access::AuthContext;
use moorage_runtime::feed::Replies;
use moorage_runtime::lease::LeaseArgs;
use moorage_runtime::paging::Page;
use moorage_runtime::readiness::Condition;
use moorage_runtime::server::GrpcServer;
use moorage_runtime::status::{self, ErrorReason, failure, invalid};
use moorage_runtime::watch::LISTING;
use moorage_runtime::{Cluster, Part, time_to_explain};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::metadata::MetadataMap;
use tonic::{Code, Request, Response, Status};
use tonic_types::ErrorDetails;

use crate::args::ResourceArgs;
use crate::catch_up::{CATCH_UP_TIMEOUT, catch_up, refusal};
use crate::controller::{Settings, SharedWatches, WatchHandle};
use crate::core::catalog::Catalog;
use crate::core::filter::{Filter, Query};
use crate::core::kind::{KINDS, Kind};
use crate::core::store::revision_before;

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
    let mut configmap_namespaces = args.configmap_namespace;
    if configmap_namespaces.is_empty() {
        configmap_namespaces.push(lease.namespace());
    }
    configmap_namespaces.sort();
    configmap_namespaces.dedup();
    let catalog = Catalog { extra_kinds: args.extra_kind, configmap_namespaces };
    let settings =
        Settings { idle_timeout: args.resource_idle_timeout, backlog: args.resource_backlog.get() };
    let watches = cluster.map(|cluster| SharedWatches::new(part, cluster, settings));
    ResourceServiceServer::new(Service { part: part.clone(), watches, catalog })
}

struct Service {
    part: Part,
    /// The watches, or why there is no client for the cluster.
    watches: Result<Arc<SharedWatches>, String>,
    catalog: Catalog,
}

#[tonic::async_trait]
impl ResourceService for Service {
    type WatchStream = Replies<api::WatchResponse>;

    async fn watch(
        &self,
        request: Request<api::WatchRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let (metadata, extensions, request) = request.into_parts();
        let (caller, deadline) = (AuthContext::of(&extensions), deadline(&metadata));
        let query = Query {
            namespace: &request.namespace,
            labels: &request.label_selector,
            fields: &request.field_selector,
        };
        let resume_from = revision("resume_from", &request.resume_from)?;
        let minimum = revision("min_revision", &request.min_revision)?;
        let minimums: Vec<_> = minimum.into_iter().chain(resume_from).collect();
        let (handle, filter) = self.open(&caller, "watch", &request.kind, &query).await?;
        self.caught_up(&handle, &minimums, deadline).await?;
        let subscribed = handle.store.subscribe(filter, &minimums, resume_from);
        let (subscription, mut cursor) = subscribed.map_err(|error| refusal(&handle, &error))?;

        let include_old = request.include_old;
        let steps = subscription.replies(handle.readiness.clone(), |event, stale| (event, stale));
        let replies = steps.map(move |step| {
            // The stream owns this closure, and so the handle.
            let _ = &handle;
            let (event, stale) = step?;
            let replies = cursor.advance(event, include_old).map_err(|lagging| {
                failure(
                    Code::Unavailable,
                    ErrorReason::NotSynced,
                    format!("{lagging}; watch again"),
                )
            })?;
            Ok::<_, Status>(stream::iter(replies.map(move |reply| {
                Ok::<_, Status>(api::WatchResponse { stale: stale.clone(), ..reply })
            })))
        });
        Ok(Response::new(replies.try_flatten().boxed()))
    }

    async fn list(
        &self,
        request: Request<api::ListRequest>,
    ) -> Result<Response<api::ListResponse>, Status> {
        let (metadata, extensions, request) = request.into_parts();
        let (caller, deadline) = (AuthContext::of(&extensions), deadline(&metadata));
        let query = Query {
            namespace: &request.namespace,
            labels: &request.label_selector,
            fields: &request.field_selector,
        };
        let page = Page::parse(request.page_size, &request.page_token)?;
        let minimum = revision("min_revision", &request.min_revision)?;
        let minimums: Vec<_> = minimum.into_iter().chain(revision_before(&page)).collect();
        let (handle, filter) = self.open(&caller, "list", &request.kind, &query).await?;
        self.caught_up(&handle, &minimums, deadline).await?;
        let listed = handle.store.page(&filter, &page, &minimums);
        let listed = listed.map_err(|error| refusal(&handle, &error))?;
        Ok(Response::new(api::ListResponse { stale: handle.readiness.staleness(), ..listed }))
    }

    async fn wait_for_sync(
        &self,
        request: Request<api::WaitForSyncRequest>,
    ) -> Result<Response<api::WaitForSyncResponse>, Status> {
        let (metadata, extensions, request) = request.into_parts();
        let asked = request.timeout.map(Duration::try_from).transpose();
        let asked = asked.map_err(|_| invalid("timeout", "is negative"))?;
        let asked = asked.and_then(|asked| Instant::now().checked_add(asked));
        let due = asked.into_iter().chain(deadline(&metadata)).min();
        let due = due.unwrap_or_else(|| Instant::now() + DEFAULT_WAIT);

        for name in &request.kinds {
            self.catalog.kind("kinds", name)?;
        }
        let kinds: Vec<&Kind> = if request.kinds.is_empty() {
            KINDS.iter().collect()
        } else {
            let is_named = |kind: &&Kind| request.kinds.iter().any(|name| name == kind.name);
            self.catalog.kinds().filter(is_named).collect()
        };
        let (caller, mut starting) = (AuthContext::of(&extensions), Vec::new());
        for kind in kinds {
            self.authorize(&caller, "list", kind, "").await?;
            // This starts nothing before it is awaited.
            starting.push(self.handle(kind, ""));
        }
        let handles = timeout_at(due, try_join_all(starting)).await.map_err(|_| {
            let message = "not synced in time: the API server has not said which kinds it serves";
            failure(Code::DeadlineExceeded, ErrorReason::NotSynced, message)
        })??;
        let all_synced = async {
            for handle in &handles {
                handle.readiness.ready().await;
            }
        };
        if self.unless_draining(timeout_at(due, all_synced)).await?.is_err() {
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
    /// Holds the synced watch that answers `query`, if the caller may `verb` its objects.
    async fn open(
        &self,
        caller: &AuthContext,
        verb: &'static str,
        kind: &str,
        query: &Query<'_>,
    ) -> Result<(WatchHandle, Filter), Status> {
        let (kind, confined_to) =
            (self.catalog.kind("kind", kind)?, &self.catalog.configmap_namespaces);
        let mut filter = Filter::parse(kind, query, confined_to)?;
        self.authorize(caller, verb, kind, query.namespace).await?;
        let handle = self.handle(kind, query.namespace).await?;
        if handle.kind.namespaced != kind.namespaced {
            filter = Filter::parse(&handle.kind, query, confined_to)?;
        }
        self.synced(&handle).await?;
        Ok((handle, filter))
    }

    /// Refuses unless the caller may `verb` the objects of `kind` that are served for `namespace`.
    async fn authorize(
        &self,
        caller: &AuthContext,
        verb: &'static str,
        kind: &Kind,
        namespace: &str,
    ) -> Result<(), Status> {
        for watched in self.catalog.scope(kind, namespace) {
            let namespace = if watched.is_empty() { namespace } else { &watched };
            caller.require(kind.permission(verb).within(namespace)).await?;
        }
        Ok(())
    }

    async fn handle(&self, kind: &Kind, namespace: &str) -> Result<WatchHandle, Status> {
        let watches = self.watches.as_ref().map_err(|cause| {
            let message = format!("this gateway has no cluster to watch: {cause}");
            failure(Code::Unavailable, ErrorReason::KubernetesApi, message)
        })?;
        self.unless_draining(watches.handle(kind, self.catalog.scope(kind, namespace))).await?
    }

    async fn caught_up(
        &self,
        handle: &WatchHandle,
        minimums: &[Revision],
        deadline: Option<Instant>,
    ) -> Result<(), Status> {
        let due = deadline.into_iter().fold(Instant::now() + CATCH_UP_TIMEOUT, Instant::min);
        for &minimum in minimums {
            self.unless_draining(catch_up(handle, minimum, due)).await??;
        }
        Ok(())
    }

    /// Waits until the kind has synced. A list may take any time, but one that fails is an error.
    async fn synced(&self, handle: &WatchHandle) -> Result<(), Status> {
        let failing = async {
            loop {
                sleep(FAILURE_CHECK_PERIOD).await;
                if let Some(cause) = pending(handle).filter(|cause| cause != LISTING) {
                    let message = format!("{} has not synced yet: {cause}", handle.kind.name);
                    return failure(Code::Unavailable, ErrorReason::NotSynced, message);
                }
            }
        };
        tokio::select! {
            biased;
            synced = self.unless_draining(handle.readiness.ready()) => synced,
            status = failing => Err(status),
        }
    }

    /// Keeps a wait from holding up a shutdown.
    async fn unless_draining<T>(&self, wait: impl Future<Output = T>) -> Result<T, Status> {
        self.part.host().draining().run_until_cancelled(wait).await.ok_or_else(|| {
            let message = "this replica of gateway is shutting down";
            failure(Code::Unavailable, ErrorReason::Draining, message)
        })
    }
}

/// When to give up a wait, so as to say what is pending.
fn deadline(metadata: &MetadataMap) -> Option<Instant> {
    Instant::now().checked_add(time_to_explain(metadata.as_ref())?)
}

/// The revision in the request's `field`, if that is set.
fn revision(field: &str, text: &str) -> Result<Option<Revision>, Status> {
    let parsed = (!text.is_empty()).then(|| text.parse::<Revision>()).transpose();
    parsed.map_err(|error| invalid(field, format!("{} {error}", quoted(text))))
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
    // They must fit in the response's headers.
    for (kind, cause) in pending.iter().take(KINDS.len()) {
        details.add_precondition_failure_violation("SYNC", *kind, clip(cause, 120));
    }
    let kinds: Vec<_> = pending.iter().map(|(kind, _)| *kind).collect();
    let message =
        format!("not synced in time: {} ({first}: {})", kinds.join(", "), clip(cause, 400));
    Err(status::with_details(Code::DeadlineExceeded, ErrorReason::NotSynced, &message, details))
}
