//! The proofs that need no operator, and the brake on them.

use anyhow::{Result, ensure};
use moorage_e2e::{eventually, objects};
use serde_json::json;

use super::webhook::{Answer, Webhook};
use crate::node_health::rig::{Rig, ago};

#[tokio::test]
async fn the_webhook_is_asked_only_past_the_brake_and_must_confirm_the_machine() -> Result<()> {
    let rig = Rig::start().await?;
    let webhook = Webhook::start(&rig).await?;
    for node in ["a", "b", "c"] {
        rig.add_busy_node(node).await?;
    }
    for node in ["a", "b"] {
        rig.fail(node).await?;
    }
    let mut flags = vec!["--failover", "--failover-max-at-once=1", "--failover-max-down=50"];
    flags.extend(webhook.flags.iter().map(String::as_str));
    let health = rig.leader(&flags).await?;
    for node in ["a", "b"] {
        rig.step(node, "Waiting", "more than 50% of the nodes are down").await?;
        assert_eq!(webhook.calls(node), 0);
    }

    webhook.answer(Answer::ConfirmAnother);
    rig.recover("b").await?;
    rig.step("a", "Waiting", "answered for another machine").await?;
    assert!(!rig.is_tainted("a").await?);

    // The call is on record before it is made, so after a crash it is made again.
    let calls = webhook.calls("a");
    webhook.answer(Answer::Hang);
    eventually("the webhook is asked again", || async {
        ensure!(webhook.calls("a") > calls);
        rig.step("a", "PoweringOff", "").await
    })
    .await?;
    health.kill().await?;
    webhook.answer(Answer::Confirm);
    health.restart().await?;
    assert_eq!(rig.step("a", "Releasing", "").await?["proof"]["source"], "Webhook");

    // The cap comes from the records, and so holds for a new process.
    rig.create_all(["d", "e"].map(objects::node)).await?;
    health.restart().await?;
    rig.fail("c").await?;
    rig.step("c", "Waiting", "--failover-max-at-once=1").await?;
    assert_eq!(webhook.calls("c"), 0);
    webhook.answer(Answer::Hang);
    rig.delete_gracefully("Pod", "a").await?;
    rig.step("a", "Fenced", "").await?;

    // An operator does not wait for a webhook that hangs.
    rig.step("c", "PoweringOff", "").await?;
    rig.fenced(&health, "c").await?;
    assert_eq!(rig.step("c", "Releasing", "").await?["proof"]["source"], "Operator");
    assert_eq!(webhook.calls("b"), 0);
    Ok(())
}

#[tokio::test]
async fn only_a_fresh_shutdown_taint_is_a_proof() -> Result<()> {
    let rig = Rig::start().await?;
    let taint = json!({"key": "node.cloudprovider.kubernetes.io/shutdown", "effect": "NoSchedule"});
    let shut_down = json!({"spec": {"taints": [taint]}});
    rig.leader(&["--failover", "--failover-shutdown-taint", "--failover-max-down=100"]).await?;

    rig.add_busy_node("leftover").await?;
    rig.patch("Node", "leftover", shut_down.clone()).await?;
    rig.fail("leftover").await?;
    rig.marked("leftover", 1, 1).await?;

    // It need not wait for the threshold.
    rig.add_busy_node("fresh").await?;
    rig.renew_lease("fresh", ago(100)).await?;
    rig.set_ready("fresh", "Unknown", ago(60)).await?;
    rig.patch("Node", "fresh", shut_down).await?;
    assert_eq!(rig.step("fresh", "Releasing", "").await?["proof"]["source"], "ShutdownTaint");

    assert!(!rig.is_tainted("leftover").await?);
    assert!(rig.records("leftover").await?[0]["status"]["failover"].is_null());
    Ok(())
}
