//! The proofs that need no operator, and the brake on them.

use anyhow::{Result, ensure};
use moorage_e2e::{With, eventually, objects};
use serde_json::json;

use super::steps::refused;
use super::webhook::{Answer, Webhook};
use crate::node_health::rig::{LONG_THRESHOLD, Rig, ago};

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
async fn no_machine_is_powered_off_where_that_cannot_help_unless_an_operator_asks() -> Result<()> {
    const ZONE: &str = "topology.kubernetes.io/zone";
    let rig = Rig::start().await?;
    let webhook = Webhook::start(&rig).await?;
    for (node, zone) in
        [("a1", "a"), ("a2", "a"), ("b1", "b"), ("b2", "b"), ("c1", "c"), ("c2", "c")]
    {
        rig.create(&objects::node(node).with(json!({"metadata": {"labels": {ZONE: zone}}})))
            .await?;
    }
    let bare = objects::node("bare").with(json!({"spec": {"providerID": null}}));
    rig.create_all([bare, objects::node("local")]).await?;
    rig.add_pod("bare", "bare").await?;
    rig.add_pinned_pod("local", "kubernetes.io/hostname", "local").await?;
    rig.add_pinned_pod("a1", ZONE, "a").await?;
    rig.add_pod("a2", "a2").await?;
    for node in ["a1", "a2", "local"] {
        rig.fail(node).await?;
    }
    let mut flags = vec!["--failover", "--failover-max-down=60"];
    flags.extend(webhook.flags.iter().map(String::as_str));
    let health = rig.leader(&flags).await?;
    for node in ["a1", "a2"] {
        rig.step(node, "Waiting", "more than 50% of its zone is down").await?;
    }
    rig.step("local", "Waiting", "nothing can move").await?;

    rig.cache.kill().await?;
    rig.fail("bare").await?;
    let in_use = json!({"volumesInUse": ["kubernetes.io/csi/disk.example.com^bare"]});
    rig.patch_status("Node", "bare", in_use).await?;
    rig.step("bare", "Waiting", "volume-cache cannot say").await?;
    assert_eq!(["a1", "a2", "local", "bare"].map(|node| webhook.calls(node)), [0; 4]);
    rig.cache.restart().await?;
    rig.step("bare", "Releasing", "").await?;

    // Without the zone's brake, only the node whose volume can leave the zone is powered off.
    health.terminate().await?;
    flags.push("--failover-max-zone-down=100");
    let health = rig.leader(&flags).await?;
    rig.step("a2", "Releasing", "").await?;
    rig.step("a1", "Waiting", "nothing can move").await?;
    assert_eq!(["a1", "local"].map(|node| webhook.calls(node)), [0; 2]);

    webhook.answer(Answer::ConfirmAnother);
    refused(rig.order(&health, &["fence", "a1", "--cut-power"]).await?, "for another machine")?;
    webhook.answer(Answer::Confirm);
    rig.delete_gracefully("Pod", "a1").await?;
    let output = rig.order(&health, &["fence", "a1", "--cut-power"]).await?;
    ensure!(output.status.success() && output.stdout.contains("cannot move"), "{output:?}");
    assert_eq!(rig.step("a1", "Fenced", "").await?["proof"]["source"], "Webhook");
    Ok(())
}

#[tokio::test]
async fn only_a_fresh_shutdown_taint_is_a_proof() -> Result<()> {
    let rig = Rig::start().await?;
    let taint = json!({"key": "node.cloudprovider.kubernetes.io/shutdown", "effect": "NoSchedule"});
    let shut_down = json!({"spec": {"taints": [taint]}});
    rig.leader(&[
        "--failover",
        "--failover-shutdown-taint",
        "--failover-max-down=100",
        LONG_THRESHOLD,
    ])
    .await?;
    rig.create(&objects::node("spare")).await?;

    rig.add_busy_node("leftover").await?;
    rig.patch("Node", "leftover", shut_down.clone()).await?;
    rig.fail("leftover").await?;

    // It need not wait for the threshold.
    rig.add_busy_node("fresh").await?;
    rig.renew_lease("fresh", ago(100)).await?;
    rig.set_ready("fresh", "Unknown", ago(60)).await?;
    rig.patch("Node", "fresh", shut_down).await?;
    assert_eq!(rig.step("fresh", "Releasing", "").await?["proof"]["source"], "ShutdownTaint");

    assert!(!rig.is_tainted("leftover").await?);
    assert!(rig.records("leftover").await?.is_empty());
    Ok(())
}
