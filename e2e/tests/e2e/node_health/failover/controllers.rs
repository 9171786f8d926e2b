//! With kube-controller-manager and kube-scheduler.

use anyhow::{Context, Result};
use moorage_e2e::objects::{items, text};
use moorage_e2e::{Machine, Sandbox, Service, Simulation, Workload};

use crate::node_health::rig::{FAILED, Rig};

#[tokio::test]
async fn volumes_move_on_proof_and_never_without() -> Result<()> {
    let rig = Rig::on(Sandbox::builder().controllers().start().await?).await?;
    let simulation = Simulation::start(&rig).await?;
    let flags = ["--failover", "--failover-hold-down=1s", "--failure-threshold=1s"];
    let health = rig.leader(&flags).await?;
    let (dead, dead_machine) = Workload::start(&rig, &simulation, "dead").await?;
    let (mute, mute_machine) = Workload::start(&rig, &simulation, "mute").await?;
    let (waker, waker_machine) = Workload::start(&rig, &simulation, "waker").await?;
    simulation.add_node("spare", Workload::ZONE).await?;

    dead_machine.power_off().await;
    mute_machine.stop_kubelet().await;
    waker_machine.stop_kubelet().await;
    // Only its kubelet is stopped, and even a pod that is being deleted keeps its volume.
    rig.hear(FAILED, "mute", &["pod/mute-0", "pvc/data-mute-0"]).await?;
    rig.delete_gracefully("Pod", &mute.pod).await?;

    a_fenced_node_loses_its_volume_and_returns(&rig, &health, &dead, &dead_machine).await?;

    // It is cut off again, and the old proof counts for nothing.
    dead_machine.stop_kubelet().await;
    a_node_that_wakes_midway_halts_the_failover(&rig, &health, &waker, &waker_machine).await?;
    let records = rig.phases("dead", &["Recovered", "Failed"]).await?;
    assert!(records[1]["status"]["failover"].is_null() && !rig.is_tainted("dead").await?);

    assert!(!rig.is_tainted("mute").await?);
    assert_eq!(rig.get("Pod", &mute.pod).await?["metadata"]["uid"], mute.uid);
    let attachments = rig.list("VolumeAttachment").await?;
    let held = attachments.iter().find(|attachment| attachment["spec"]["nodeName"] == "mute");
    assert!(held.context("mute lost its volume")?["metadata"]["deletionTimestamp"].is_null());

    // With proof, a pod that was already terminating moves too.
    mute_machine.power_off().await;
    rig.fenced(&health, "mute").await?;
    mute.moved().await?;
    Ok(())
}

async fn a_fenced_node_loses_its_volume_and_returns(
    rig: &Rig,
    health: &Service,
    workload: &Workload,
    machine: &Machine,
) -> Result<()> {
    workload.unreachable().await?;
    rig.fenced(health, "dead").await?;
    workload.moved().await?;
    let failover = rig.step("dead", "Fenced", "the node is not Ready").await?;
    assert_eq!(failover["pods"][&workload.uid]["name"], workload.pod);
    assert_eq!(items(&failover["attachments"]).len(), 1);
    let steps: Vec<_> = items(&failover["history"]).iter().map(|e| text(&e["step"])).collect();
    assert_eq!(steps, ["Waiting", "Tainting", "Releasing", "Detaching", "Fenced"]);
    workload.replaced_once().await?;

    machine.resume().await?;
    rig.step("dead", "Halted", "default/data-dead-0 may have two writers").await?;
    assert!(rig.is_tainted("dead").await?);
    machine.reboot().await?;
    rig.step("dead", "Done", "back in service").await?;
    assert!(!rig.is_tainted("dead").await?);
    Ok(())
}

async fn a_node_that_wakes_midway_halts_the_failover(
    rig: &Rig,
    health: &Service,
    workload: &Workload,
    machine: &Machine,
) -> Result<()> {
    // While the controller manager is frozen nothing is evicted, which holds the failover midway.
    let processes = rig.processes();
    let manager = processes.iter().find(|process| process.name() == "kube-controller-manager");
    let manager = manager.context("no controller manager")?;
    workload.unreachable().await?;
    manager.pause()?;
    rig.fenced(health, "waker").await?;
    rig.step("waker", "Releasing", "").await?;
    machine.resume().await?;
    rig.step("waker", "Halted", "has not rebooted").await?;
    manager.resume()?;

    // The taint evicts the pod, and it is the kubelet that lets it go.
    workload.moved().await?;
    assert!(!health.log().lines().any(|l| l.contains("force-deleted") && l.contains("waker")));
    assert!(rig.is_tainted("waker").await?);
    let output = rig.order(health, &["unfence", "waker"]).await?;
    assert!(output.stdout.contains("taint is removed"), "{output:?}");
    assert!(!rig.is_tainted("waker").await?);
    rig.step("waker", "Done", "unfenced by").await.map(drop)
}
