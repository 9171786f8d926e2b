//! What the page asks for, as JSON. `gateway/page/views.d.ts` has the same shapes.
//!
//! They serve the page of the same binary alone, and are no part of the API.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use moorage_proto::json::to_value;
use moorage_proto::nodehealth::v1::{FailoverStep, ListNodeFailuresResponse, NodeFailure, Phase};
use moorage_proto::volumecache::v1::plan_service_client::PlanServiceClient;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use moorage_proto::volumecache::v1::{
    Disruption, ExplainRequest, Finding, FindingReason, ListFindingsRequest, ListNodesRequest,
    PlanRequest, SearchRequest, Subject, SubjectKind,
};
use moorage_runtime::Connection;
use moorage_runtime::access::AuthContext;
use moorage_runtime::paging::drain;
use serde::Serialize;
use serde_json::{Value, json};
use tonic::Status;

use super::backend::{About, Backend, PAGE_SIZE};
use super::query::Query;
use super::tile::Tile;

/// How many findings a page of the list has, beside the causes.
const FINDINGS_PER_PAGE: i32 = 25;
const MOST_CLEARED: i32 = 20;
const HISTORY_SECONDS: i64 = 24 * 3600;
const MOST_PLANNED_PODS: i32 = 200;
const MOST_FAILURES: usize = 30;
const MOST_MATCHES: i32 = 20;

type Cache = VolumeServiceClient<Connection>;

#[derive(Clone, Copy)]
pub enum View {
    Nodes,
    Marks,
    Findings,
    History,
    Failures,
    Search,
    Why,
    Plan,
}

impl View {
    pub async fn show(
        self,
        backend: &impl Backend,
        caller: AuthContext,
        address: Option<&str>,
        query: &str,
    ) -> Result<String, Status> {
        let complete = |finding: &mut Finding| backend.complete(finding, address);
        let connection = backend.volume_cache(caller.clone());
        let (mut cache, query) = (Cache::new(connection.clone()), Query::parse(query));
        let json = match self {
            Self::Nodes => return nodes(cache, backend.about()).await,
            Self::Marks => {
                let (page_size, include_ignored) = (PAGE_SIZE, true);
                let all = ListFindingsRequest { page_size, include_ignored, ..Default::default() };
                Ok(marks(&cache.list_findings(all).await?.get_ref().findings))
            }
            Self::Findings => {
                let mut request = query.filter()?;
                (request.parent_id, request.page_token) = (query.get("cause"), query.get("page"));
                request.grouped = request.parent_id.is_empty();
                request.page_size = FINDINGS_PER_PAGE;
                let mut page = cache.list_findings(request).await?.into_inner();
                let causes = page.groups.iter_mut().flat_map(|group| &mut group.parent);
                page.findings.iter_mut().chain(causes).for_each(complete);
                to_value(&page)
            }
            Self::History => {
                let mut request = query.filter()?;
                (request.grouped, request.page_size) = (true, MOST_CLEARED);
                request.cleared_within.get_or_insert_default().seconds = HISTORY_SECONDS;
                to_value(cache.list_findings(request).await?.get_ref())
            }
            Self::Failures => failures(backend.failures(caller).await?),
            Self::Search => {
                let (text, namespace) = (query.get("text"), query.get("namespace"));
                let request = SearchRequest { text, namespace, limit: MOST_MATCHES };
                to_value(cache.search(request).await?.get_ref())
            }
            Self::Why => {
                let request = ExplainRequest { subject: Some(query.subject()?) };
                let mut why = cache.explain(request).await?.into_inner();
                why.findings.iter_mut().chain(&mut why.parents).for_each(complete);
                to_value(&why)
            }
            Self::Plan => {
                let request = PlanRequest {
                    disruption: Disruption::Drain.into(),
                    nodes: vec![query.get("node")],
                    limit: MOST_PLANNED_PODS,
                    ..Default::default()
                };
                to_value(PlanServiceClient::new(connection).plan(request).await?.get_ref())
            }
        };
        Ok(json.map_err(unwritable)?.to_string())
    }
}

fn unwritable(error: serde_json::Error) -> Status {
    Status::internal(format!("the answer has no JSON form: {error}"))
}

async fn nodes(mut cache: Cache, about: About) -> Result<String, Status> {
    #[derive(Serialize)]
    #[serde(rename_all = "camelCase")]
    struct Nodes {
        nodes: Vec<Tile>,
        stale: Option<Value>,
        source: String,
        frozen_at: Option<jiff::Timestamp>,
    }
    let whole = drain(async move |page_token| {
        let request = ListNodesRequest { page_size: PAGE_SIZE, page_token, ..Default::default() };
        cache.list_nodes(request).await
    })
    .await?;
    let nodes = whole.nodes.into_iter().map(|node| Tile::new(node, about.lacks_nodes)).collect();
    let stale = whole.stale.as_ref().map(to_value).transpose().map_err(unwritable)?;
    let view = Nodes { nodes, stale, source: about.source, frozen_at: about.frozen_at };
    serde_json::to_string(&view).map_err(unwritable)
}

/// What the worst findings name. The page's filter does not apply, so it cannot hide a false proof.
fn marks(worst: &[Finding]) -> Value {
    let alive = worst.iter().filter(|it| it.reason() == FindingReason::FencedNodeAlive);
    let objects = |ignored_too| {
        let findings = worst.iter().filter(move |it| ignored_too || !it.ignored);
        findings.flat_map(|it| it.subject.iter().chain(&it.related))
    };
    let namespaces = objects(true).map(|it| &it.namespace).filter(|it| !it.is_empty());
    json!({
        "nodes": nodes_in(objects(false)),
        "aliveNodes": nodes_in(alive.flat_map(|it| &it.subject)),
        "namespaces": namespaces.collect::<BTreeSet<_>>(),
    })
}

fn nodes_in<'a>(objects: impl Iterator<Item = &'a Subject>) -> BTreeSet<&'a str> {
    objects.filter(|it| it.kind() == SubjectKind::Node).map(|it| &*it.name).collect()
}

fn is_halted(failure: &NodeFailure) -> bool {
    failure.phase() == Phase::Halted
        || failure.failover.as_ref().is_some_and(|it| it.step() == FailoverStep::Halted)
}

/// The halted failovers, the episodes that go on and then those that have ended, the latest first.
fn failures(mut all: ListNodeFailuresResponse) -> serde_json::Result<Value> {
    // Such a record only keeps a clock.
    all.failures
        .retain(|failure| failure.phase() != Phase::Suspected || failure.failover.is_some());
    all.failures.sort_by_key(|it: &NodeFailure| {
        (
            !is_halted(it),
            it.end_time.is_some(),
            it.failover.is_none(),
            Reverse(it.since.map(|at| at.seconds)),
        )
    });
    let failed = all.failures.iter().filter(|failure| failure.phase() == Phase::Failed);
    let failed: BTreeSet<_> = failed.map(|failure| failure.node.clone()).collect();
    let halted = all.failures.iter().filter(|failure| is_halted(failure));
    let halted: BTreeSet<_> = halted.map(|failure| failure.node.clone()).collect();
    let total = all.failures.len();
    all.failures.truncate(MOST_FAILURES);
    let mut json = to_value(&all)?;
    (json["total"], json["failedNodes"]) = (json!(total), json!(failed));
    json["haltedNodes"] = json!(halted);
    Ok(json)
}

#[cfg(test)]
mod tests {
    use moorage_proto::time::timestamp;

    use super::*;

    #[test]
    fn episodes_that_go_on_come_first_and_only_they_mark_a_node_as_failed() {
        let episode = |node: &str, phase: Phase, second| {
            let at = timestamp(jiff::Timestamp::constant(second, 0));
            let end_time = (phase == Phase::Recovered).then_some(at);
            let (node, phase) = (node.into(), phase.into());
            NodeFailure { node, phase, since: Some(at), end_time, ..Default::default() }
        };
        let all = vec![
            episode("back", Phase::Recovered, 9),
            episode("old", Phase::Failed, 1),
            episode("flapping", Phase::Suspected, 5),
            episode("new", Phase::Failed, 2),
        ];
        let json =
            failures(ListNodeFailuresResponse { failures: all, ..Default::default() }).unwrap();
        let order: Vec<_> =
            json["failures"].as_array().unwrap().iter().map(|it| &it["node"]).collect();
        assert_eq!(order, ["new", "old", "back"]);
        assert_eq!(json["failedNodes"], json!(["new", "old"]));
    }
}
