//! NodeHealthService, `kubectl get nodefailures` and the metrics.

use anyhow::{Context, Result, ensure};
use moorage_e2e::{eventually, objects};
use moorage_proto::meta::v1::EventType;
use moorage_proto::nodehealth::v1::get_node_failure_request::Key;
use moorage_proto::nodehealth::v1::{
    Cause, GetNodeFailureRequest, GetNodeHealthRequest, ListNodeFailuresRequest, NodeState, Phase,
    WatchNodeFailuresRequest,
};
use tonic::Code;

use super::rig::{HOUR, LONG_THRESHOLD, Rig, ago, client};

#[tokio::test]
async fn failures_can_be_got_listed_watched_and_counted() -> Result<()> {
    let rig = Rig::start().await?;
    // The Lease must not lapse on a loaded machine, which would end the watch.
    let health = rig.leader(&["--lease-duration=1m", LONG_THRESHOLD]).await?;
    let cache = rig.cache.address();
    let peers = ["--node-health", &health.address(), "--volume-cache", &cache];
    let gateway = rig.serve("gateway", &peers).await?;
    gateway.ready().await?;
    let mut api = client(&gateway);
    let of_node = |node: &str| GetNodeHealthRequest { node: node.into() };

    for node in ["a", "b"] {
        rig.add_failed_node(node).await?;
        rig.marked(node, 1, 1).await?;
    }
    let since = ago(60);
    rig.create(&objects::node_with_ready("slow", "False", since)).await?;
    let slow = eventually("the node is known", || async {
        Ok(client(&gateway).get_node_health(of_node("slow")).await?.into_inner())
    })
    .await?;
    assert_eq!(slow.state(), NodeState::NotReady);
    assert_eq!(slow.deadline.map(|time| time.seconds), Some(since.as_second() + HOUR));

    let failed = api.get_node_health(of_node("a")).await?.into_inner();
    assert_eq!((failed.state(), failed.volumes.len()), (NodeState::Failed, 1));
    let failure = failed.failure.context("no failure")?;
    assert_eq!((failure.phase(), failure.cause()), (Phase::Failed, Cause::Unreachable));
    assert_eq!(failure.claims[0].object.as_ref().map(|claim| &*claim.name), Some("a"));
    for key in [Key::Name(failure.name.clone()), Key::Node("a".into())] {
        let got = api.get_node_failure(GetNodeFailureRequest { key: Some(key) }).await?;
        assert_eq!(got.into_inner().failure.map(|got| got.name), Some(failure.name.clone()));
    }

    let mut request = ListNodeFailuresRequest { page_size: 1, ..Default::default() };
    for node in ["a", "b"] {
        let page = api.list_node_failures(request.clone()).await?.into_inner();
        assert_eq!(page.failures.iter().map(|f| &f.node).collect::<Vec<_>>(), [node]);
        request.page_token = page.next_page_token;
    }
    assert_eq!(request.page_token, "");

    let table = rig.kubectl(&["get", "nodefailures"]).stdout().await?;
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[0][..7], ["NAME", "NODE", "PHASE", "CAUSE", "CLAIMS", "PODS", "SINCE"]);
    assert_eq!(rows[1][..7], [&*failure.name, "a", "Failed", "Unreachable", "1", "1", "120m"]);

    let request = WatchNodeFailuresRequest { node: "b".into(), open: true };
    let mut watch = api.watch_node_failures(request).await?.into_inner();
    rig.recover("b").await?;
    let mut seen = Vec::new();
    while seen.last() != Some(&EventType::Deleted) {
        seen.push(watch.message().await?.context("the watch ended")?.r#type());
    }
    seen.retain(|kind| *kind != EventType::Modified);
    assert_eq!(seen, [EventType::Added, EventType::Synced, EventType::Deleted]);

    eventually("the metrics agree", || async {
        let (_, metrics) = health.admin("/metrics").await?;
        for line in [
            "moorage_node_failures_total{cause=\"Unreachable\"} 2",
            "moorage_nodes_failed{cause=\"Unreachable\"} 1",
            "moorage_node_events_total{reason=\"NodeFailed\"} 4",
            "moorage_node_events_total{reason=\"NodeRecovered\"} 1",
        ] {
            ensure!(metrics.contains(line), "{line} is not in\n{metrics}");
        }
        Ok(())
    })
    .await?;

    let too_long = "n".repeat(254);
    for (node, code) in
        [("", Code::InvalidArgument), (&too_long, Code::InvalidArgument), ("../x", Code::NotFound)]
    {
        assert_eq!(api.get_node_health(of_node(node)).await.unwrap_err().code(), code);
    }
    let absent = GetNodeFailureRequest { key: Some(Key::Node("slow".into())) };
    assert_eq!(api.get_node_failure(absent).await.unwrap_err().code(), Code::NotFound);
    Ok(())
}
