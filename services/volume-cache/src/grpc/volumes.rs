//! `VolumeService`: volumes and nodes, by get, list and watch.

use std::sync::Arc;

use moorage_model::Name;
use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::get_volume_request::Key;
use moorage_proto::volumecache::v1::volume_service_server::VolumeService;
use moorage_runtime::Cluster;
use moorage_runtime::feed::Replies;
use moorage_runtime::paging::Page;
use moorage_runtime::status::{self, ErrorReason, failure, invalid};
use moorage_volume_cache_core::cache::{ALL, Facet, Filter};
use moorage_volume_cache_core::messages::total_bytes;
use moorage_volume_cache_core::search::search;
use tonic::{Code, Request, Response, Status};

use super::fields::{CLAIM, DRIVER, Field, NAMESPACE, NODE, PERSISTENT_VOLUME, POD, TEXT, VOLUME};
use super::{confine, finding_list, findings};
use crate::controller::cache::SharedCache;
use crate::controller::findings::Findings;

const DEFAULT_MATCHES: usize = 20;
const MOST_MATCHES: usize = 500;

type Reply<T> = Result<Response<T>, Status>;

pub struct Volumes {
    live: Arc<SharedCache>,
    findings: Arc<Findings>,
    /// Absent for a dump.
    cluster: Option<Cluster>,
}

impl Volumes {
    pub fn new(findings: Arc<Findings>, cluster: Option<&Cluster>) -> Self {
        Self { live: findings.live.clone(), findings, cluster: cluster.cloned() }
    }

    fn not_found(&self, reason: ErrorReason, message: String) -> Status {
        status::aged(failure(Code::NotFound, reason, message), &self.live.readiness)
    }
}

fn filter(
    name: Option<&str>,
    terms: &[(Facet, Field, &str)],
    troubled: bool,
) -> Result<Filter, Status> {
    let mut filter = Filter { name: name.map(Name::new), terms: Vec::new() };
    for &(facet, field, value) in terms {
        filter.terms.extend(field.optional(value)?.map(|value| (facet, Name::new(value))));
    }
    filter.terms.extend(troubled.then_some((Facet::Troubled, Name::EMPTY)));
    Ok(filter)
}

/// The filter in a request to list or to watch volumes, which have the same fields.
macro_rules! volume_filter {
    ($request:expr) => {{
        let terms = [
            (Facet::PersistentVolume, PERSISTENT_VOLUME, &*$request.persistent_volume),
            (Facet::Claim, CLAIM, &*$request.claim),
            (Facet::Pod, POD, &*$request.pod),
            (Facet::Node, NODE, &*$request.node),
            (Facet::Driver, DRIVER, &*$request.driver),
        ];
        filter(VOLUME.optional(&$request.volume)?, &terms, $request.failing).map(|mut filter| {
            filter.terms.extend($request.unused.then_some((Facet::Unused, Name::EMPTY)));
            filter
        })
    }};
}

fn node_filter(node: &str, driver: &str, missing: bool) -> Result<Filter, Status> {
    filter(NODE.optional(node)?, &[(Facet::Driver, DRIVER, driver)], missing)
}

#[tonic::async_trait]
impl VolumeService for Volumes {
    type WatchVolumesStream = Replies<api::WatchVolumesResponse>;
    type WatchFindingsStream = Replies<api::WatchFindingsResponse>;
    type WatchNodesStream = Replies<api::WatchNodesResponse>;

    async fn get_volume(
        &self,
        request: Request<api::GetVolumeRequest>,
    ) -> Reply<api::GetVolumeResponse> {
        let under = |facet, name| self.live.read().volumes().under(facet, name).next().cloned();
        let (found, wanted) = match &request.get_ref().key {
            Some(Key::Volume(name)) => {
                (self.live.read().volume(VOLUME.required(name)?), format!("{name:?}"))
            }
            Some(Key::PersistentVolume(name)) => (
                under(Facet::PersistentVolume, PERSISTENT_VOLUME.required(name)?),
                format!("behind PersistentVolume {name:?}"),
            ),
            Some(Key::Claim(key)) => {
                (under(Facet::Claim, CLAIM.required(key)?), format!("bound to claim {key:?}"))
            }
            None => {
                return Err(invalid("key", "is not set: give volume, persistent_volume or claim"));
            }
        };
        let volume = found.ok_or_else(|| {
            self.not_found(ErrorReason::VolumeNotFound, format!("there is no volume {wanted}"))
        })?;
        let stale = self.live.readiness.staleness();
        Ok(Response::new(api::GetVolumeResponse { volume: Some((&*volume).into()), stale }))
    }

    async fn list_volumes(
        &self,
        request: Request<api::ListVolumesRequest>,
    ) -> Reply<api::ListVolumesResponse> {
        let request = request.get_ref();
        let (filter, page) =
            (volume_filter!(request)?, Page::parse(request.page_size, &request.page_token)?);
        let cache = self.live.read();
        let found = cache.volumes().find(&filter, page.range());
        let (volumes, next_page_token) =
            page.fill(found.map(|view| (view.name.as_str(), (&**view).into())));
        let (total_bytes, stale) = (total_bytes(&volumes), self.live.readiness.staleness());
        Ok(Response::new(api::ListVolumesResponse { volumes, next_page_token, stale, total_bytes }))
    }

    async fn watch_volumes(
        &self,
        request: Request<api::WatchVolumesRequest>,
    ) -> Reply<Self::WatchVolumesStream> {
        let filter = volume_filter!(request.get_ref())?;
        let cache = self.live.read();
        let snapshot = cache.volumes().find(&filter, ALL).cloned().collect();
        let subscription = self.live.volumes.subscribe(snapshot, move |view| filter.accepts(view));
        Ok(Response::new(subscription.replies(self.live.readiness.clone(), |event, stale| {
            api::WatchVolumesResponse {
                r#type: event.kind.into(),
                volume: event.item.as_deref().map(Into::into),
                stale,
            }
        })))
    }

    async fn explain(&self, request: Request<api::ExplainRequest>) -> Reply<api::ExplainResponse> {
        let answer = findings::explain(&self.findings, self.cluster.as_ref(), request.get_ref());
        confine::reply(&self.findings, &request, answer).await
    }

    async fn list_findings(
        &self,
        request: Request<api::ListFindingsRequest>,
    ) -> Reply<api::ListFindingsResponse> {
        let answer = finding_list::list(&self.findings, request.get_ref());
        confine::reply(&self.findings, &request, answer).await
    }

    async fn watch_findings(
        &self,
        request: Request<api::WatchFindingsRequest>,
    ) -> Reply<Self::WatchFindingsStream> {
        let answer = findings::watch(&self.findings, request.get_ref());
        confine::replies(&self.findings, &request, answer).await
    }

    async fn search(&self, request: Request<api::SearchRequest>) -> Reply<api::SearchResponse> {
        let api::SearchRequest { text, limit, namespace } = request.get_ref();
        let limit = match usize::try_from(*limit) {
            Ok(0) => DEFAULT_MATCHES,
            Ok(limit) => limit.min(MOST_MATCHES),
            Err(_) => return Err(invalid("limit", "is negative")),
        };
        let (text, namespace) = (TEXT.required(text)?, NAMESPACE.optional(namespace)?);
        let (matches, count) =
            search(&self.live.read(), text, namespace.unwrap_or_default(), limit);
        let (match_count, stale) =
            (count.try_into().unwrap_or(i32::MAX), self.live.readiness.staleness());
        let answer = std::future::ready(Ok(api::SearchResponse { matches, match_count, stale }));
        confine::reply(&self.findings, &request, answer).await
    }

    async fn get_node(&self, request: Request<api::GetNodeRequest>) -> Reply<api::GetNodeResponse> {
        let name = NODE.required(&request.get_ref().node)?;
        let found = self.live.read().nodes().get(name).cloned();
        let node = found.ok_or_else(|| {
            self.not_found(ErrorReason::NodeNotFound, format!("there is no node {name:?}"))
        })?;
        let stale = self.live.readiness.staleness();
        Ok(Response::new(api::GetNodeResponse { node: Some((&*node).into()), stale }))
    }

    async fn list_nodes(
        &self,
        request: Request<api::ListNodesRequest>,
    ) -> Reply<api::ListNodesResponse> {
        let api::ListNodesRequest { node, driver, missing, page_size, page_token } =
            request.get_ref();
        let (filter, page) =
            (node_filter(node, driver, *missing)?, Page::parse(*page_size, page_token)?);
        let cache = self.live.read();
        let found = cache.nodes().find(&filter, page.range());
        let (nodes, next_page_token) =
            page.fill(found.map(|view| (view.name.as_str(), (&**view).into())));
        let stale = self.live.readiness.staleness();
        Ok(Response::new(api::ListNodesResponse { nodes, next_page_token, stale }))
    }

    async fn watch_nodes(
        &self,
        request: Request<api::WatchNodesRequest>,
    ) -> Reply<Self::WatchNodesStream> {
        let api::WatchNodesRequest { node, driver, missing } = request.get_ref();
        let filter = node_filter(node, driver, *missing)?;
        let cache = self.live.read();
        let snapshot = cache.nodes().find(&filter, ALL).cloned().collect();
        let subscription = self.live.nodes.subscribe(snapshot, move |view| filter.accepts(view));
        Ok(Response::new(subscription.replies(self.live.readiness.clone(), |event, stale| {
            api::WatchNodesResponse {
                r#type: event.kind.into(),
                node: event.item.as_deref().map(Into::into),
                stale,
            }
        })))
    }
}
