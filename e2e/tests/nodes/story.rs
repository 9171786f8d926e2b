//! The whole story: the node with the database, Moorage's leaders and a gateway loses power.

use anyhow::{Context, Result, ensure};
use moorage_e2e::objects::{self, items, text};
use moorage_e2e::{Driver, RealCluster, Sandbox, eventually};
use serde_json::{Value, json};

use crate::observe::{explain, once};
use crate::release::{CHART, NAMESPACE, Release, quick_failover};
use crate::writer;

#[tokio::test(flavor = "multi_thread")]
async fn a_node_with_the_database_and_the_leaders_loses_power_and_no_record_is_lost() -> Result<()>
{
    let builder = Sandbox::builder().feature_gate("MutableCSINodeAllocatableCount", true);
    let nodes = ["n1", "n2", "n3"].map(|name| (name, "east"));
    let cluster = RealCluster::start_with(builder, &nodes).await?;
    explain(&cluster, story(&cluster).await).await
}

async fn story(cluster: &RealCluster) -> Result<()> {
    let n1 = cluster.node("n1")?;
    cluster.load_image().await?;
    cluster.kubectl(&["cordon", "n2", "n3"]).stdout().await?;
    let workload = writer::start(cluster).await?;
    let release = Release::install(cluster, CHART, &quick_failover()).await?;
    cluster.kubectl(&["uncordon", "n2", "n3"]).stdout().await?;
    move_the_standbys(cluster, &release).await?;

    answers_through_a_port_forward(cluster, &release).await?;
    follows_a_limit(cluster, "n1", 7).await?;
    release.never_restarted().await?;
    for leader in leaders(cluster).await? {
        assert_eq!(cluster.get("Pod", &leader).await?["spec"]["nodeName"], "n1", "{leader}");
    }

    n1.power_off().await?;
    let gateway = release.gateway_from(cluster.node("n3")?).await?;
    eventually("the claim has the Event NodeFailed", || async {
        let events = cluster.events("NodeFailed").await?;
        ensure!(events.iter().any(|event| event["involvedObject"]["name"] == "data-db-0"));
        Ok(())
    })
    .await?;
    release.until(&gateway, &["volumes", "--node", "n1"], "data-db-0").await?;
    assert_eq!(cluster.get("Pod", "db-0").await?["metadata"]["uid"], workload.uid);
    release.moorage(&gateway, &["fence", "n1", "--powered-off", "--wait=60s"]).stdout().await?;
    let heir = cluster.node(text(&workload.moved().await?["spec"]["nodeName"]))?;
    writer::writes_on(heir).await?;

    n1.boot().await?;
    let record = objects::key(cluster.list("NodeFailure").await?.first().context("no record")?);
    once(cluster, "NodeFailure", &record, |it| it["status"]["failover"]["step"] == "Done").await?;
    cluster.node_schedulable("n1").await?;
    assert!(n1.mounted().is_empty());
    writer::nothing_was_lost(cluster, &["n1", heir.name()]).await?;

    // Back in service, it has a working agent, and can take the database again.
    follows_a_limit(cluster, "n1", 6).await?;
    cluster.kubectl(&["cordon", "n2", "n3"]).stdout().await?;
    cluster.delete_gracefully("Pod", "db-0").await?;
    writer::writes_on(n1).await?;
    once(cluster, "Pod", "db-0", |pod| objects::condition(pod, "Ready") == Some("True")).await?;
    writer::nothing_was_lost(cluster, &["n1", heir.name(), "n1"]).await
}

/// The keys of the pods that hold a Lease, once each service but the gateway has one.
async fn leaders(cluster: &RealCluster) -> Result<Vec<String>> {
    let mut pods = Vec::new();
    for part in ["csi-updater", "disk-action", "node-health", "volume-cache"] {
        let holder = |lease: &Value| {
            let (pod, _) = text(&lease["spec"]["holderIdentity"]).split_once('_')?;
            Some(format!("{NAMESPACE}/{pod}"))
        };
        let key = format!("{NAMESPACE}/moorage-{part}");
        pods.extend(holder(&once(cluster, "Lease", &key, |lease| holder(lease).is_some()).await?));
    }
    Ok(pods)
}

/// Leaves only the leaders and one gateway on `n1`. The chart spreads the other pods' replacements.
async fn move_the_standbys(cluster: &RealCluster, release: &Release<'_>) -> Result<()> {
    for spare in ["n2", "n3"] {
        cluster.node_schedulable(spare).await?;
    }
    let mut pods = release.pods().await?;
    pods.retain(|pod| items(&pod["metadata"]["ownerReferences"])[0]["kind"] == "ReplicaSet");
    let pods: Vec<_> = pods.iter().map(objects::key).collect();
    let mut staying = leaders(cluster).await?;
    staying.extend(pods.iter().find(|pod| pod.contains("gateway")).cloned());
    for standby in pods.iter().filter(|pod| !staying.contains(pod)) {
        cluster.delete_gracefully("Pod", standby).await?;
    }
    release.ready().await
}

/// The lines that `helm install` prints.
async fn answers_through_a_port_forward(
    cluster: &RealCluster,
    release: &Release<'_>,
) -> Result<()> {
    let port = cluster.free_address()?.port();
    let args =
        ["-n", NAMESPACE, "port-forward", "service/moorage-gateway", &format!("{port}:7470")];
    let mut forward = cluster.kubectl(&args).lines().await?;
    forward.until("Forwarding from").await?;
    release.until(&format!("localhost:{port}"), &["volumes", "--node", "n1"], "Attached").await
}

/// This kubelet asks its plugin only once, so a new limit can come only through the agent.
async fn follows_a_limit(cluster: &RealCluster, node: &str, limit: u32) -> Result<()> {
    cluster.node(node)?.set_limit(limit);
    let period = json!({"spec": {"nodeAllocatableUpdatePeriodSeconds": 10}});
    cluster.patch("CSIDriver", Driver::NAME, period).await?;
    let follows = |it: &Value| it["spec"]["drivers"][0]["allocatable"]["count"] == limit;
    once(cluster, "CSINode", node, follows).await.map(drop)
}
