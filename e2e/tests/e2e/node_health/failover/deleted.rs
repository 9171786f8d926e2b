//! A deleted Node, and the Node that stands in for it.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use moorage_e2e::objects::{self, items};
use moorage_e2e::{Sandbox, Service, Simulation, With, Workload, eventually};
use serde_json::{Value, json};

use crate::node_health::rig::{LONG_THRESHOLD, Rig};

const FLAGS: [&str; 3] = ["--failover", "--failover-deleted-nodes", LONG_THRESHOLD];

async fn stand_in(rig: &Rig, node: &str) -> Result<Value> {
    eventually(&format!("{node} has a stand-in"), || async {
        let node = rig.find("Node", node).await?.context("there is no Node")?;
        ensure!(node["metadata"]["labels"]["moorage.io/stand-in"] == "true");
        Ok(node)
    })
    .await
}

async fn gone(rig: &Rig, node: &str) -> Result<()> {
    eventually(&format!("{node} is gone"), || async {
        ensure!(rig.find("Node", node).await?.is_none());
        Ok(())
    })
    .await
}

#[tokio::test]
async fn the_volume_of_a_deleted_node_moves_on_proof() -> Result<()> {
    let rig = Rig::on(Sandbox::builder().controllers().start().await?).await?;
    let simulation = Simulation::start(&rig).await?;
    let health = rig.leader(&FLAGS).await?;
    let (workload, machine) = Workload::start(&rig, &simulation, "cloud").await?;
    simulation.add_node("spare", Workload::ZONE).await?;
    machine.power_off().await;
    workload.unreachable().await?;
    rig.delete("Node", "cloud").await?;
    assert!(rig.marked("cloud", 1, 1).await?["status"]["failover"].is_null());

    let output = rig.order(&health, &["fence", "cloud", "--powered-off", "--until-free"]).await?;
    ensure!(output.status.success(), "{output:?}");
    workload.moved().await?;
    rig.step("cloud", "Done", "off the deleted node").await?;
    gone(&rig, "cloud").await?;
    rig.phases("cloud", &["Removed"]).await.map(drop)
}

/// No controller runs, so each failover stays at `Releasing`.
#[tokio::test]
async fn a_stand_in_outlives_deletion_and_a_crash_but_not_its_failover() -> Result<()> {
    let rig = Rig::start().await?;
    let health = rig.leader(&FLAGS).await?;
    for node in ["swept", "reborn", "alive"] {
        rig.add_busy_node(node).await?;
        rig.delete("Node", node).await?;
        rig.fenced(&health, node).await?;
        rig.step(node, "Releasing", "").await?;
    }
    let first = stand_in(&rig, "swept").await?;
    assert!(first["spec"]["unschedulable"] == true && rig.is_tainted("swept").await?);
    rig.delete("Node", "swept").await?;
    assert_ne!(stand_in(&rig, "swept").await?["metadata"]["uid"], first["metadata"]["uid"]);

    let reborn = taken_by_a_kubelet(&rig, "reborn", "another-machine").await?;
    assert!(items(&reborn["spec"]["taints"]).is_empty() && reborn["spec"]["unschedulable"] != true);
    rig.step("reborn", "Done", "another has its name").await?;
    taken_by_a_kubelet(&rig, "alive", "alive-boot-1").await?;
    rig.step("alive", "Halted", "two writers").await?;
    assert!(rig.is_tainted("alive").await?);

    lose_the_record_in_a_crash(&rig, &health, "swept").await?;
    gone(&rig, "swept").await?;
    assert_eq!(rig.get("Node", "reborn").await?["metadata"]["uid"], reborn["metadata"]["uid"]);
    Ok(())
}

async fn taken_by_a_kubelet(rig: &Rig, node: &str, boot_id: &str) -> Result<Value> {
    let status =
        objects::ready("True", Timestamp::now()).with(json!({"nodeInfo": {"bootID": boot_id}}));
    rig.patch_status("Node", node, status).await?;
    eventually(&format!("{node} is handed over"), || async {
        let node = rig.get("Node", node).await?;
        ensure!(node["metadata"]["labels"]["moorage.io/stand-in"].is_null());
        Ok(node)
    })
    .await
}

async fn lose_the_record_in_a_crash(rig: &Rig, health: &Service, node: &str) -> Result<()> {
    health.kill().await?;
    rig.delete("NodeFailure", &objects::key(&rig.records(node).await?[0])).await?;
    health.restart().await
}
