//! The life of an upstream watch, and what happens when the cluster or a subscriber fails.

use std::time::Duration;

use EventType::{Added, Deleted, Modified, StalenessChanged};
use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use moorage_e2e::objects::{self, object};
use moorage_e2e::{Sandbox, Service, eventually};
use moorage_proto::gateway::v1::{ListRequest, WaitForSyncRequest, WatchRequest};
use moorage_proto::meta::v1::EventType;
use moorage_proto::time;
use serde_json::json;
use tonic::Code;
use tonic_types::StatusExt;

use super::{Client, Subscriber, all, gateway};

#[tokio::test]
async fn watches_are_shared_and_outlive_failures() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let flags = ["--resource-idle-timeout=1s", "--resource-backlog=1000"];
    let (gateway, client) = gateway(&sandbox, &flags).await?;
    many_subscribers_share_one_watch_which_stops_when_idle(&sandbox, &gateway, &client).await?;
    a_slow_subscriber_is_cut_off_alone(&sandbox, &gateway, &client).await?;
    waiting_for_sync_names_what_is_pending(&sandbox).await?;
    without_a_kubeconfig_other_calls_are_still_forwarded(&sandbox).await?;
    a_stream_outlives_the_api_server(&sandbox, &gateway, &client).await
}

/// The sum of the API server's own `metric` for one verb on all ReplicaSets. That leaves out the
/// checks for a restore, which list one name.
async fn upstream(sandbox: &Sandbox, metric: &str, verb: &str) -> Result<u32> {
    let metrics = sandbox.get_path("/metrics").await?;
    let marks =
        [metric, r#"resource="replicasets""#, r#"scope="cluster""#, &format!(r#"verb="{verb}""#)];
    let lines = metrics.lines().filter(|line| marks.iter().all(|mark| line.contains(mark)));
    lines.map(|line| Ok(line.rsplit(' ').next().unwrap_or_default().parse::<u32>()?)).sum()
}

async fn open_watches_become(sandbox: &Sandbox, expected: u32) -> Result<()> {
    eventually(&format!("{expected} watches are open"), || async {
        let open = upstream(sandbox, "apiserver_longrunning_requests{", "WATCH").await?;
        ensure!(open == expected, "{open} are");
        Ok(())
    })
    .await
}

async fn many_subscribers_share_one_watch_which_stops_when_idle(
    sandbox: &Sandbox,
    gateway: &Service,
    client: &Client,
) -> Result<()> {
    let lists = || upstream(sandbox, "apiserver_request_total{", "LIST");
    assert_eq!(lists().await?, 0);
    let subscribe = |n| {
        let label_selector = format!("shard!={n}");
        Subscriber::open(client, WatchRequest { label_selector, ..all("ReplicaSet") })
    };
    let mut subscribers = try_join_all((0..50).map(subscribe)).await?;
    open_watches_become(sandbox, 1).await?;
    assert_eq!(lists().await?, 1);
    let samples = super::samples::samples("web");
    let (_, replica_set) =
        samples.iter().find(|(plural, _)| *plural == "replicasets").context("no sample")?;
    sandbox.create(replica_set).await?;
    for subscriber in &mut subscribers {
        subscriber.expect(Added, "web").await?;
    }
    let (_, metrics) = gateway.admin("/metrics").await?;
    assert!(metrics.contains(r#"moorage_resource_subscribers{kind="ReplicaSet"} 50"#), "{metrics}");

    drop(subscribers);
    open_watches_become(sandbox, 0).await?;
    eventually("the objects are let go", || async {
        ensure!(!gateway.admin("/metrics").await?.1.contains("moorage_resource_objects{"));
        Ok(())
    })
    .await?;
    assert_eq!(subscribe(0).await?.snapshot, ["web"]);
    assert_eq!(lists().await?, 2);
    Ok(())
}

async fn a_slow_subscriber_is_cut_off_alone(
    sandbox: &Sandbox,
    gateway: &Service,
    client: &Client,
) -> Result<()> {
    let large = json!({"data": {"ballast": "x".repeat(500_000)}});
    sandbox.create(&object("v1", "ConfigMap", "large", large)).await?;
    let mut slow = Subscriber::open(&Client::new(gateway.channel()), all("ConfigMap")).await?;
    let mut quick = Subscriber::open(client, all("ConfigMap")).await?;
    // 20 MB: more than the transport's buffers and the backlog hold together.
    for round in 0..40 {
        let change = json!({"metadata": {"labels": {"round": round.to_string()}}});
        sandbox.patch("ConfigMap", "large", change).await?;
        let seen = quick.expect(Modified, "large").await?.resource.context("no object")?;
        assert_eq!(seen.labels["round"], round.to_string());
    }
    for round in 0.. {
        match slow.next().await {
            Ok(event) => {
                assert_eq!(event.resource.context("no object")?.labels["round"], round.to_string())
            }
            Err(error) => {
                assert_eq!(error.downcast::<tonic::Status>()?.code(), Code::ResourceExhausted);
                break;
            }
        }
    }
    Ok(())
}

async fn waiting_for_sync_names_what_is_pending(sandbox: &Sandbox) -> Result<()> {
    let allow = |resource| json!([{"apiGroups": ["*"], "resources": [resource], "verbs": ["list", "watch"]}]);
    sandbox.grant("narrow", allow("nodes")).await?;
    let kubeconfig = sandbox.kubeconfig_for_user("narrow")?;
    let (gateway, mut client) = gateway(sandbox, &["--kubeconfig", &kubeconfig]).await?;
    let wait = |kinds: &[&str]| WaitForSyncRequest {
        kinds: kinds.iter().map(ToString::to_string).collect(),
        timeout: None,
    };
    assert_eq!(client.wait_for_sync(wait(&["Node"])).await?.into_inner().kinds, ["Node"]);
    assert_eq!(
        client.wait_for_sync(wait(&["Job"])).await.expect_err("a refusal").code(),
        Code::InvalidArgument
    );

    let refused = client.watch(all("Pod")).await.expect_err("a refusal");
    assert_eq!(refused.code(), Code::Unavailable);
    assert!(refused.message().contains("RBAC must allow list and watch on pods"), "{refused}");
    let mut by_deadline = tonic::Request::new(wait(&["Node", "Pod"]));
    by_deadline.set_timeout(Duration::from_secs(4));
    let late = client.wait_for_sync(by_deadline).await.expect_err("a refusal");
    assert_eq!(late.code(), Code::DeadlineExceeded);
    assert!(late.message().starts_with("not synced in time: Pod (Pod: RBAC"), "{late}");
    let timeout = Some(time::duration(Duration::from_millis(200)));
    let late = client
        .wait_for_sync(WaitForSyncRequest { timeout, ..wait(&[]) })
        .await
        .expect_err("a refusal");
    assert_eq!(late.get_details_precondition_failure().context("no details")?.violations.len(), 15);
    assert_eq!(gateway.admin("/readyz").await?.0, 200);

    sandbox.grant("narrow", allow("*")).await?;
    assert_eq!(client.wait_for_sync(wait(&[])).await?.into_inner().kinds.len(), 16);
    gateway.terminate().await.map(drop)
}

async fn without_a_kubeconfig_other_calls_are_still_forwarded(sandbox: &Sandbox) -> Result<()> {
    sandbox.install_crds().await?;
    let cache = sandbox.serve("volume-cache", &[]).await?;
    cache.ready().await?;
    let missing = sandbox.folder().join("missing").display().to_string();
    let flags = ["--kubeconfig", &missing, "--volume-cache", &cache.address()];
    let (gateway, mut client) = gateway(sandbox, &flags).await?;
    sandbox.moorage(&["volumes", "--server", &gateway.address()]).stdout().await?;
    let refused = client.watch(all("Pod")).await.expect_err("a refusal");
    assert_eq!(refused.code(), Code::Unavailable);
    assert!(refused.message().contains("cannot use the kubeconfig"), "{refused}");
    cache.terminate().await.map(drop)
}

async fn a_stream_outlives_the_api_server(
    sandbox: &Sandbox,
    gateway: &Service,
    client: &Client,
) -> Result<()> {
    sandbox.create_all(["goes", "stays"].map(objects::node)).await?;
    let mut nodes = Subscriber::open(client, all("Node")).await?;
    sandbox.api_server().kill().await?;
    assert!(nodes.expect(StalenessChanged, "").await?.stale.is_some());
    let list = ListRequest { kind: "Node".into(), ..Default::default() };
    let listed = client.clone().list(list).await?.into_inner();
    assert!(listed.resources.len() == 2 && listed.stale.is_some(), "{listed:?}");

    // Frozen, the gateway cannot see these changes as they happen.
    gateway.pause()?;
    sandbox.restart_api_server().await?;
    sandbox.delete("Node", "goes").await?;
    sandbox.create(&objects::node("comes")).await?;
    gateway.resume()?;
    let (mut changes, mut stale) = (Vec::new(), true);
    while stale || changes.len() < 2 {
        let event = nodes.next().await?;
        changes.extend(event.resource.as_ref().map(|node| (event.r#type(), node.name.clone())));
        stale = event.stale.is_some();
    }
    changes.sort();
    assert_eq!(changes, [(Added, "comes".into()), (Deleted, "goes".into())]);
    Ok(())
}
