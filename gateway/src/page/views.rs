//! What the page asks for, as JSON. `gateway/page/views.d.ts` has the same shapes.
//!
//! They serve the page of the same binary alone, and are no part of the API.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use moorage_proto::json::to_value;
use moorage_proto::nodehealth::v1::{FailoverStep, ListNodeFailuresResponse, NodeFailure, Phase};
use moorage_proto::volumecache::v1::explain_request::Subject;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use moorage_proto::volumecache::v1::{
    ExplainRequest, ListFindingsRequest, ListFindingsResponse, ListNodesRequest, SearchRequest,
    SubjectKind,
};
use moorage_runtime::Connection;
use moorage_runtime::access::AuthContext;
use moorage_runtime::paging::drain;
use moorage_runtime::status::invalid;
use serde::Serialize;
use serde_json::{Value, json};
use tonic::Status;

use super::backend::{About, Backend, PAGE_SIZE};
use super::tile::Tile;

/// More than this many cards are not read. The counts still cover them all.
const MOST_FINDINGS: usize = 100;
const MOST_FAILURES: usize = 30;
const MOST_MATCHES: i32 = 12;

type Cache = VolumeServiceClient<Connection>;

#[derive(Clone, Copy)]
pub enum View {
    Nodes,
    Findings,
    Failures,
    Search,
    Why,
}

impl View {
    pub async fn show(
        self,
        backend: &impl Backend,
        caller: AuthContext,
        query: &str,
    ) -> Result<String, Status> {
        let mut cache = Cache::new(backend.volume_cache(caller.clone()));
        let (key, value) = form_urlencoded::parse(query.as_bytes()).next().unwrap_or_default();
        let json = match self {
            Self::Nodes => return nodes(cache, backend.about()).await,
            Self::Findings => {
                let request = ListFindingsRequest { page_size: PAGE_SIZE, ..Default::default() };
                findings(cache.list_findings(request).await?.into_inner())
            }
            Self::Failures => failures(backend.failures(caller).await?),
            Self::Search => {
                let request =
                    SearchRequest { text: value.into(), limit: MOST_MATCHES, ..Default::default() };
                to_value(cache.search(request).await?.get_ref())
            }
            Self::Why => {
                let request = ExplainRequest { subject: Some(subject(&key, value.into())?) };
                to_value(cache.explain(request).await?.get_ref())
            }
        };
        Ok(json.map_err(unwritable)?.to_string())
    }
}

fn unwritable(error: serde_json::Error) -> Status {
    Status::internal(format!("the answer has no JSON form: {error}"))
}

fn subject(kind: &str, key: String) -> Result<Subject, Status> {
    match kind {
        "pod" => Ok(Subject::Pod(key)),
        "pvc" => Ok(Subject::Claim(key)),
        "pv" => Ok(Subject::PersistentVolume(key)),
        "node" => Ok(Subject::Node(key)),
        _ => Err(invalid("query", "must be pod=, pvc=, pv= or node=, and a name")),
    }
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

/// The worst findings, with the counts of all.
fn findings(mut page: ListFindingsResponse) -> serde_json::Result<Value> {
    let (total, critical) = (page.finding_count, page.critical_count);
    let objects = page.findings.iter().flat_map(|it| it.subject.iter().chain(&it.related));
    let nodes: BTreeSet<_> =
        objects.filter(|it| it.kind() == SubjectKind::Node).map(|it| it.name.clone()).collect();
    page.findings.truncate(MOST_FINDINGS);
    let mut json = to_value(&page)?;
    json["counts"] = json!({"total": total, "critical": critical});
    json["nodes"] = json!(nodes);
    Ok(json)
}

/// The halted failovers, the episodes that go on and then those that have ended, the latest first.
fn failures(mut all: ListNodeFailuresResponse) -> serde_json::Result<Value> {
    // Such a record only keeps a clock.
    all.failures
        .retain(|failure| failure.phase() != Phase::Suspected || failure.failover.is_some());
    all.failures.sort_by_key(|it: &NodeFailure| {
        let halted = it.failover.as_ref().is_some_and(|it| it.step() == FailoverStep::Halted);
        (
            !halted,
            it.end_time.is_some(),
            it.failover.is_none(),
            Reverse(it.since.map(|at| at.seconds)),
        )
    });
    let failed = all.failures.iter().filter(|failure| failure.phase() == Phase::Failed);
    let failed: BTreeSet<_> = failed.map(|failure| failure.node.clone()).collect();
    let total = all.failures.len();
    all.failures.truncate(MOST_FAILURES);
    let mut json = to_value(&all)?;
    (json["total"], json["failedNodes"]) = (json!(total), json!(failed));
    Ok(json)
}

#[cfg(test)]
mod tests {
    use moorage_proto::time::timestamp;
    use moorage_proto::volumecache::v1 as api;

    use super::*;

    #[test]
    fn findings_that_are_cut_off_are_still_counted_and_mark_their_nodes() {
        let finding = |index: usize| api::Finding {
            related: vec![api::Subject {
                kind: SubjectKind::Node.into(),
                name: format!("n{index}"),
                ..Default::default()
            }],
            ..Default::default()
        };
        let page = ListFindingsResponse {
            findings: (0..150).map(finding).collect(),
            finding_count: 150,
            critical_count: 120,
            ..Default::default()
        };
        let json = findings(page).unwrap();
        assert_eq!(json["counts"], json!({"total": 150, "critical": 120}));
        let lengths = ["findings", "nodes"].map(|list| json[list].as_array().unwrap().len());
        assert_eq!(lengths, [MOST_FINDINGS, 150]);
    }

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
