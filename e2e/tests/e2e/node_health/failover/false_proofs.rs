//! What follows the taint: life, a lost record, and a second installation.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use moorage_e2e::objects::{self, items, text};
use moorage_e2e::{Service, eventually};
use serde_json::{Value, json};

use crate::node_health::rig::{DRIVER, LONG_THRESHOLD, RECOVERED, Rig, leading, reports};

const HALTED: &str = "FailoverHalted";

#[tokio::test]
async fn nothing_is_called_safe_that_was_not_seen_to_be() -> Result<()> {
    let rig = Rig::start().await?;
    let health = rig.leader(&["--failover", LONG_THRESHOLD, "--lease-duration=1m"]).await?;
    tokio::try_join!(
        a_fenced_node_that_resumes_is_halted_even_without_its_record(&rig, &health),
        a_record_that_is_deleted_midway_is_fenced_only_when_all_is_gone(&rig, &health),
    )?;
    a_second_installation_is_named_and_halts_nothing(&rig, &health).await
}

async fn delete_record(rig: &Rig, node: &str) -> Result<()> {
    rig.delete("NodeFailure", &objects::key(&rig.records(node).await?[0])).await
}

async fn a_fenced_node_that_resumes_is_halted_even_without_its_record(
    rig: &Rig,
    health: &Service,
) -> Result<()> {
    rig.add_silent_node("vm").await?;
    let attachment = rig.create(&objects::attachment("vm", DRIVER, "vm", "vm")).await?;
    rig.fenced(health, "vm").await?;
    rig.marked("vm", 1, 1).await?;
    rig.step("vm", "Releasing", "").await?;
    rig.delete_gracefully("Pod", "vm").await?;
    rig.step("vm", "Detaching", "VolumeAttachment").await?;
    rig.delete("VolumeAttachment", &objects::key(&attachment)).await?;
    rig.step("vm", "Fenced", "").await?;

    rig.set_ready("vm", "True", Timestamp::now()).await?;
    let failover = rig.step("vm", "Halted", "default/vm may have two writers").await?;
    assert_eq!(items(&failover["volumes"]), [json!(format!("kubernetes.io/csi/{DRIVER}^vm"))]);
    eventually("the Node and the claim are warned, and the alert's series is up", || async {
        let warned = |event: &Value| {
            format!("{} {}", text(&event["type"]), text(&event["involvedObject"]["kind"]))
        };
        let mut warned: Vec<_> = rig.events(HALTED).await?.iter().map(warned).collect();
        warned.sort();
        ensure!(warned == ["Warning Node", "Warning PersistentVolumeClaim"], "{warned:?}");
        ensure!(health.admin("/metrics").await?.1.contains("moorage_failovers{step=\"Halted\"} 1"));
        Ok(())
    })
    .await?;
    rig.phases("vm", &["Halted"]).await?;
    let listed = rig.moorage(&["nodes", "vm"]).stdout().await?;
    ensure!(listed.contains("Ready,Halted"), "{listed}");
    assert!(rig.heard(RECOVERED, "vm").await?.is_empty());

    delete_record(rig, "vm").await?;
    assert_eq!(rig.step("vm", "Halted", "two writers").await?["proof"], Value::Null);
    assert!(rig.is_tainted("vm").await?);
    Ok(())
}

async fn a_record_that_is_deleted_midway_is_fenced_only_when_all_is_gone(
    rig: &Rig,
    health: &Service,
) -> Result<()> {
    rig.add_silent_node("lost").await?;
    rig.fenced(health, "lost").await?;
    rig.step("lost", "Releasing", "").await?;
    delete_record(rig, "lost").await?;
    rig.step("lost", "Detaching", "to delete pod default/lost").await?;
    let attachment = rig.create(&objects::attachment("lost", DRIVER, "lost", "lost")).await?;
    rig.step("lost", "Detaching", "VolumeAttachment").await?;
    rig.delete("Pod", "lost").await?;
    rig.delete("VolumeAttachment", &objects::key(&attachment)).await?;
    rig.step("lost", "Fenced", "").await.map(drop)
}

async fn a_second_installation_is_named_and_halts_nothing(
    rig: &Rig,
    health: &Service,
) -> Result<()> {
    let second = rig.replica(&["--lease-namespace=kube-public", LONG_THRESHOLD]).await?;
    leading(&second).await?;
    reports(&second, "a second installation, with its Leases in namespace default").await?;
    rig.add_silent_node("shared").await?;
    rig.fenced(health, "shared").await?;
    // That message comes after 3 s, in which the second, without --failover, has seen the step.
    rig.step("shared", "Releasing", "waiting for Kubernetes to evict").await?;
    rig.delete_gracefully("Pod", "shared").await?;
    rig.step("shared", "Fenced", "").await?;
    assert!(second.admin("/metrics").await?.1.contains("moorage_other_installations 1"));
    Ok(())
}
