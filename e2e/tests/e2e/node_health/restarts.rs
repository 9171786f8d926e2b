//! Each Event once, whatever is down meanwhile.

use anyhow::Result;
use jiff::Timestamp;
use moorage_e2e::objects;
use moorage_proto::nodehealth::v1::{GetNodeHealthRequest, NodeState};
use serde_json::json;

use super::rig::{FAILED, HOUR, LONG_THRESHOLD, RECOVERED, Rig, ago, client, leading, reports};

#[tokio::test]
async fn what_happens_while_node_health_is_down_is_told_once_when_it_starts() -> Result<()> {
    let rig = Rig::start().await?;
    let health = rig.leader(&[LONG_THRESHOLD]).await?;
    for node in ["deleted", "drifting", "skewed"] {
        rig.add_busy_node(node).await?;
    }
    for node in ["steady", "twice", "back", "failed-then-deleted"] {
        rig.add_failed_node(node).await?;
        rig.marked(node, 1, 1).await?;
    }
    // Flips leave no trace, even by a clock that says that each has lasted for hours.
    for status in ["False", "True", "Unknown", "True"] {
        rig.set_ready("skewed", status, ago(2 * HOUR)).await?;
    }
    let since = ago(HOUR / 2);
    rig.set_ready("drifting", "False", since).await?;
    rig.set_ready("drifting", "Unknown", Timestamp::now()).await?;
    rig.phases("drifting", &["Suspected"]).await?;
    assert!(rig.records("skewed").await?.is_empty());

    health.kill().await?;
    // Kubernetes drops Events after an hour, so only the record can prevent a repeat.
    for event in rig.events_about(FAILED, "steady").await? {
        rig.delete("Event", &objects::key(&event)).await?;
    }
    rig.add_pod("newcomer", "steady").await?;
    rig.delete("Node", "deleted").await?;
    rig.delete("Node", "failed-then-deleted").await?;
    rig.recover("back").await?;
    rig.recover("twice").await?;
    rig.set_ready("twice", "Unknown", ago(HOUR)).await?;
    rig.leader(&["--failure-threshold=29m"]).await?;

    rig.marked("steady", 2, 2).await?;
    assert_eq!(rig.heard(FAILED, "steady").await?, ["pod/newcomer", "pvc/newcomer"]);
    rig.hear(FAILED, "deleted", &["pod/deleted", "pvc/deleted"]).await?;
    rig.hear(RECOVERED, "back", &["pvc/back"]).await?;
    rig.phases("twice", &["Recovered", "Failed"]).await?;
    rig.hear(RECOVERED, "twice", &["pvc/twice"]).await?;
    rig.hear(FAILED, "twice", &["pod/twice", "pod/twice", "pvc/twice", "pvc/twice"]).await?;
    assert_eq!(
        rig.phases("drifting", &["Failed"]).await?[0]["spec"]["since"],
        objects::time(since)
    );
    rig.delete("Pod", "failed-then-deleted").await?;
    rig.phases("failed-then-deleted", &["Removed"]).await?;
    assert_eq!(rig.heard(FAILED, "failed-then-deleted").await?.len(), 2);
    Ok(())
}

#[tokio::test]
async fn telling_survives_the_loss_of_the_leader_volume_cache_or_the_api_server() -> Result<()> {
    let rig = Rig::start().await?;
    let first = rig.leader(&[]).await?;
    let second = rig.replica(&[]).await?;
    for node in ["a", "b", "c"] {
        rig.add_busy_node(node).await?;
    }

    // The leader dies after it records the Events and before it marks them.
    rig.fail("a").await?;
    let record = rig.marked("a", 1, 1).await?;
    first.kill().await?;
    let mut status = json!({"claimsTold": 0, "podsTold": 0});
    for uid in record["status"]["recipients"].as_object().into_iter().flat_map(|all| all.keys()) {
        status["recipients"][uid] = json!({"toldFailed": false});
    }
    // A later release may have written fields that this one does not know.
    let schema = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/novelty";
    let addition = json!([{"op": "add", "path": schema, "value": {"type": "string"}}]).to_string();
    let extend = ["patch", "crd", "nodefailures.moorage.io", "--type=json", "-p", &addition];
    rig.kubectl(&extend).stdout().await?;
    let name = objects::key(&record);
    moorage_e2e::eventually("the new field is stored", || async {
        let stored =
            rig.patch("NodeFailure", &name, json!({"status": {"novelty": "kept"}})).await?;
        anyhow::ensure!(stored["status"]["novelty"] == "kept");
        Ok(())
    })
    .await?;
    rig.patch("NodeFailure", &name, json!({"status": status})).await?;
    leading(&second).await?;
    assert_eq!(rig.marked("a", 1, 1).await?["status"]["novelty"], "kept");
    assert_eq!(rig.heard(FAILED, "a").await?, ["pod/a", "pvc/a"]);

    rig.cache.kill().await?;
    reports(&second, "volume-cache: degraded").await?;
    rig.fail("b").await?;
    rig.phases("b", &["Failed"]).await?;
    leading(&second).await?;
    let health = client(&second).get_node_health(GetNodeHealthRequest { node: "b".into() }).await?;
    assert_eq!(health.get_ref().state(), NodeState::Failed);
    assert!(health.get_ref().volumes_error.contains("volume-cache is unavailable"));
    rig.cache.restart().await?;
    rig.hear(FAILED, "b", &["pod/b", "pvc/b"]).await?;

    rig.api_server().kill().await?;
    reports(&second, "Node watch: stale").await?;
    rig.restart_api_server().await?;
    rig.fail("c").await?;
    rig.recover("a").await?;
    rig.hear(FAILED, "c", &["pod/c", "pvc/c"]).await?;
    rig.hear(RECOVERED, "a", &["pvc/a"]).await?;
    assert_eq!(rig.events(FAILED).await?.len(), 6);
    assert_eq!(rig.list("NodeFailure").await?.len(), 3);
    Ok(())
}
