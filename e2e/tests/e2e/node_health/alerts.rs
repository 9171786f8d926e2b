//! When a node fails, and who hears of it.

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use moorage_e2e::{With, eventually, objects};
use moorage_proto::nodehealth::v1::GetNodeHealthRequest;
use serde_json::json;

use super::rig::{DRIVER, FAILED, HOUR, RECOVERED, Rig, ago, client, permissions, reports, time};

#[tokio::test]
async fn claims_and_pods_hear_of_each_kind_of_failure_once() -> Result<()> {
    let rig = Rig::start().await?;
    let health = rig.leader(&[]).await?;
    tokio::try_join!(
        pods_bound_after_creation_or_after_the_failure_are_told(&rig),
        a_pod_whose_claim_does_not_exist_holds_up_no_other(&rig),
        claims_hear_of_recovery_after_their_pods_were_evicted(&rig),
        a_terminated_node_fails_at_once(&rig),
        a_node_that_is_registered_anew_recovers_and_can_fail_again(&rig),
    )?;

    // A Node with volume-using pods is deleted without a drain.
    rig.add_busy_node("gone").await?;
    let attachment = rig.create(&objects::attachment("gone", DRIVER, "gone", "gone")).await?;
    rig.delete("Node", "gone").await?;
    rig.hear(FAILED, "gone", &["pod/gone", "pvc/gone"]).await?;
    eventually("its VolumeAttachment is still listed", || async {
        let reply =
            client(&health).get_node_health(GetNodeHealthRequest { node: "gone".into() }).await?;
        let volumes = reply.into_inner().volumes;
        ensure!(volumes[0].nodes[0].volume_attachment == objects::key(&attachment), "{volumes:?}");
        Ok(())
    })
    .await?;
    rig.delete("Pod", "gone").await?;
    rig.delete("VolumeAttachment", &objects::key(&attachment)).await?;
    rig.phases("gone", &["Removed"]).await?;

    assert!(!health.log().contains("will try again"));
    Ok(())
}

async fn pods_bound_after_creation_or_after_the_failure_are_told(rig: &Rig) -> Result<()> {
    rig.create(&objects::node("late")).await?;
    for name in ["before", "after"] {
        rig.add_claim(name).await?;
        rig.create(&objects::pending_pod(name, &[name])).await?;
    }
    rig.bind("before", "late").await?;
    rig.fail("late").await?;
    rig.hear(FAILED, "late", &["pod/before", "pvc/before"]).await?;
    rig.bind("after", "late").await?;
    rig.hear(FAILED, "late", &["pod/after", "pod/before", "pvc/after", "pvc/before"]).await?;

    let described = rig.kubectl(&["describe", "pvc", "after"]).stdout().await?;
    let event = described.lines().find(|line| line.contains(FAILED)).unwrap_or_default();
    assert!(event.contains("Warning") && event.contains("node late"), "{described}");
    Ok(())
}

async fn a_pod_whose_claim_does_not_exist_holds_up_no_other(rig: &Rig) -> Result<()> {
    rig.add_busy_node("three").await?;
    rig.create(&objects::pod("broken", "three", &["absent"])).await?;
    rig.add_pod("sound", "three").await?;
    rig.fail("three").await?;
    rig.marked("three", 2, 2).await?;
    rig.hear(FAILED, "three", &["pod/sound", "pod/three", "pvc/sound", "pvc/three"]).await
}

async fn claims_hear_of_recovery_after_their_pods_were_evicted(rig: &Rig) -> Result<()> {
    rig.add_busy_node("evicted").await?;
    rig.add_claim("podless").await?;
    rig.create(&objects::attachment("podless", DRIVER, "podless", "evicted")).await?;
    rig.fail("evicted").await?;
    rig.hear(FAILED, "evicted", &["pod/evicted", "pvc/evicted", "pvc/podless"]).await?;
    rig.delete("Pod", "evicted").await?;
    rig.recover("evicted").await?;
    rig.hear(RECOVERED, "evicted", &["pvc/evicted", "pvc/podless"]).await?;
    assert!(rig.events_about(RECOVERED, "evicted").await?.iter().all(|e| e["type"] == "Normal"));
    Ok(())
}

async fn a_terminated_node_fails_at_once(rig: &Rig) -> Result<()> {
    rig.add_busy_node("ended").await?;
    rig.patch_status("Node", "ended", json!({"phase": "Terminated"})).await?;
    rig.hear(FAILED, "ended", &["pod/ended", "pvc/ended"]).await
}

async fn a_node_that_is_registered_anew_recovers_and_can_fail_again(rig: &Rig) -> Result<()> {
    rig.add_busy_node("reborn").await?;
    rig.delete("Node", "reborn").await?;
    rig.hear(FAILED, "reborn", &["pod/reborn", "pvc/reborn"]).await?;
    rig.create(&objects::node("reborn")).await?;
    rig.hear(RECOVERED, "reborn", &["pvc/reborn"]).await?;
    rig.fail("reborn").await?;
    let records = rig.phases("reborn", &["Recovered", "Failed"]).await?;
    assert_ne!(records[0]["spec"]["nodeUID"], records[1]["spec"]["nodeUID"]);
    rig.hear(FAILED, "reborn", &["pod/reborn", "pod/reborn", "pvc/reborn", "pvc/reborn"]).await
}

#[tokio::test]
async fn the_threshold_the_drivers_and_the_retention_are_the_operators() -> Result<()> {
    let rig = Rig::start().await?;
    let flags =
        ["--failure-threshold=2s", "--failure-retention=1s", "--driver=a", "--driver", DRIVER];
    rig.leader(&flags).await?;

    // A transition in the future, or none, counts from when it is first seen.
    let began = Timestamp::now();
    let future = objects::node_with_ready("future", "False", ago(-HOUR));
    let mute = objects::node("mute").with(json!({"status": {"conditions": null}}));
    let foreign = objects::bound_pv("foreign", "other.example.com", "foreign", "foreign");
    rig.create_all([future, mute, foreign, objects::bound_claim("foreign", "foreign")]).await?;
    rig.create(&objects::pod("foreign", "future", &["foreign"])).await?;
    for node in ["future", "mute"] {
        rig.add_pod(node, node).await?;
        let record = rig.marked(node, 1, 1).await?;
        assert!(time(&record["status"]["failTime"])? >= began + SignedDuration::from_secs(2));
    }
    assert_eq!(rig.heard(FAILED, "future").await?, ["pod/future", "pvc/future"]);

    rig.recover("mute").await?;
    rig.phases("mute", &[]).await?;
    assert_eq!(rig.heard(RECOVERED, "mute").await?, ["pvc/mute"]);
    Ok(())
}

#[tokio::test]
async fn no_event_is_dropped_in_a_burst_or_while_events_are_forbidden() -> Result<()> {
    const NODES: usize = 12;
    const PODS: usize = NODES * 10;
    let rig = Rig::start().await?;
    let node = |index: usize| format!("n{}", index % NODES);
    rig.create_all((0..NODES).map(|index| objects::node(&node(index)))).await?;
    stream::iter(0..PODS)
        .map(async |index| rig.add_pod(&format!("p{index}"), &node(index)).await)
        .buffer_unordered(8)
        .try_collect::<()>()
        .await?;

    let mut without_events = permissions();
    without_events.retain(|rule| rule["resources"][0] != "events");
    rig.grant("health", json!(without_events)).await?;
    let health = rig.leader(&["--kubeconfig", &rig.kubeconfig_for_user("health")?]).await?;
    for index in 0..NODES {
        rig.fail(&node(index)).await?;
    }
    reports(&health, "cannot create resource \"events\"").await?;
    rig.grant("health", json!(permissions())).await?;

    for index in 0..NODES {
        rig.marked(&node(index), 10, 10).await?;
    }
    assert_eq!(rig.events(FAILED).await?.len(), 2 * PODS);
    Ok(())
}
