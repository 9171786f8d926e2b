//! `moorage fence` and `unfence`. No controller runs, so a pod is evicted only when the test says.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use moorage_e2e::objects::{self, items};
use moorage_e2e::{Output, Service, With, eventually};
use moorage_proto::nodehealth::v1::GetNodeHealthRequest;
use serde_json::{Value, json};

use super::OUT_OF_SERVICE;
use crate::node_health::rig::{DRIVER, HOUR, Rig, ago, client, failover_rights};

fn refused(output: Output, words: &str) -> Result<()> {
    ensure!(output.status.code() == Some(2) && output.stderr.contains(words), "{output:?}");
    Ok(())
}

/// A busy node that fell silent a minute ago, well within the threshold.
async fn add_silent_node(rig: &Rig, node: &str) -> Result<()> {
    rig.add_busy_node(node).await?;
    rig.renew_lease(node, ago(100)).await?;
    rig.set_ready(node, "Unknown", ago(60)).await
}

#[tokio::test]
async fn a_fence_touches_only_what_it_must_and_only_while_its_proof_holds() -> Result<()> {
    let rig = Rig::start().await?;
    rig.grant("health", failover_rights()).await?;
    let kubeconfig = format!("--kubeconfig={}", rig.kubeconfig_for_user("health")?);
    let flags = ["--failover", "--failover-hold-down=1s", "--failover-max-at-once=9"];
    let health = rig.leader(&[&flags[..], &[&kubeconfig, "--lease-duration=1m"]].concat()).await?;
    tokio::try_join!(
        nodes_that_are_not_for_fencing_are_refused(&rig, &health),
        only_evicted_pods_with_volumes_are_deleted(&rig, &health),
        a_renewal_after_the_taint_halts_the_deletions(&rig, &health),
        a_kubelet_that_still_renews_belies_the_proof_in_time(&rig, &health),
        a_taint_of_someone_elses_is_used_and_never_removed(&rig, &health),
    )?;
    assert!(!health.log().contains("will try again"));
    Ok(())
}

async fn nodes_that_are_not_for_fencing_are_refused(rig: &Rig, health: &Service) -> Result<()> {
    let opted_out = json!({"metadata": {"labels": {"moorage.io/failover": "disabled"}}});
    rig.create(&objects::node("ready")).await?;
    rig.create(&objects::node_with_ready("precious", "Unknown", ago(60)).with(opted_out)).await?;
    rig.add_busy_node("deleted").await?;
    rig.delete("Node", "deleted").await?;
    rig.phases("deleted", &["Failed"]).await?;

    refused(rig.fence(health, "ready").await?, "a Ready node is never fenced")?;
    refused(rig.fence(health, "precious").await?, "opted out")?;
    refused(rig.fence(health, "deleted").await?, "is deleted")?;
    refused(rig.fence(health, "../ready").await?, "there is no node")?;
    refused(rig.order(health, &["fence", "precious"]).await?, "pass --powered-off")?;
    refused(rig.order(health, &["unfence", "ready"]).await?, "has no failover")?;
    let elsewhere = ["fence", "precious", "--powered-off", "--context=other"];
    refused(rig.moorage(&elsewhere).run().await?, "--server")?;
    let fence = "moorage.nodehealth.v1.NodeHealthService/FenceNode";
    let bare =
        rig.grpcurl(&["-d", r#"{"node": "precious"}"#, &health.address(), fence]).run().await?;
    assert!(bare.stderr.contains("powered_off must be true"), "{bare:?}");
    assert!(rig.records("ready").await?.is_empty() && rig.records("precious").await?.is_empty());
    Ok(())
}

async fn only_evicted_pods_with_volumes_are_deleted(rig: &Rig, health: &Service) -> Result<()> {
    add_silent_node(rig, "mixed").await?;
    let other =
        json!({"key": "dedicated", "effect": "NoExecute", "timeAdded": "2020-01-01T00:00:00Z"});
    rig.patch("Node", "mixed", json!({"spec": {"taints": [other]}})).await?;
    let pod = |name: &str, fields: Value| objects::pod(name, "mixed", &["shared"]).with(fields);
    let iscsi =
        json!({"targetPortal": "127.0.0.1:3260", "iqn": "iqn.2020-01.com.example:a", "lun": 0});
    let attachment = objects::attachment("mixed", DRIVER, "mixed", "mixed");
    rig.add_claim("shared").await?;
    rig.create_all([
        attachment.clone(),
        objects::attachment("shared", DRIVER, "shared", "mixed"),
        pod("held", json!({"metadata": {"finalizers": ["example.com/hold"]}})),
        pod(
            "tolerant",
            json!({"spec": {"tolerations": [{"key": OUT_OF_SERVICE, "operator": "Exists"}]}}),
        ),
        pod(
            "static",
            json!({
                "metadata": {"annotations": {"kubernetes.io/config.mirror": "1"}},
                "spec": {"volumes": [{"name": "disk", "iscsi": iscsi}]},
            }),
        ),
        objects::pod("stateless", "mixed", &[]),
    ])
    .await?;
    let grace = async |pod: &str| {
        anyhow::Ok(rig.get("Pod", pod).await?["metadata"]["deletionGracePeriodSeconds"].as_u64())
    };

    rig.fenced(health, "mixed").await?;
    rig.step("mixed", "Releasing", "waiting for Kubernetes to evict").await?;
    assert!(rig.is_tainted("mixed").await?);
    assert_eq!((grace("mixed").await?, grace("held").await?), (None, None));

    for pod in ["tolerant", "static", "stateless", "held", "mixed"] {
        rig.delete_gracefully("Pod", pod).await?;
    }
    rig.step("mixed", "Detaching", &objects::key(&attachment)).await?;
    assert_eq!((rig.find("Pod", "mixed").await?, grace("held").await?), (None, Some(0)));
    for pod in ["tolerant", "static", "stateless"] {
        assert_eq!(grace(pod).await?, Some(30), "{pod}");
    }

    let rebooted = json!({"nodeInfo": {"bootID": "second"}});
    rig.patch_status("Node", "mixed", objects::ready("True", Timestamp::now()).with(rebooted))
        .await?;
    rig.delete("VolumeAttachment", &objects::key(&attachment)).await?;
    rig.step("mixed", "Fenced", "pod default/held still exists").await?;
    let again =
        rig.list("NodeFailure").await?.into_iter().find(|it| it["spec"]["nodeName"] == "mixed");
    let left = again.map(|record| record["status"]["failover"]["podsLeft"].clone());
    assert_eq!(left, Some(json!(["default/static", "default/tolerant"])));
    rig.patch("Pod", "held", json!({"metadata": {"finalizers": null}})).await?;
    rig.step("mixed", "Done", "back in service").await?;
    let node = rig.get("Node", "mixed").await?;
    assert_eq!(items(&node["spec"]["taints"]), [other]);
    assert!(node["metadata"]["annotations"]["moorage.io/fenced-by"].is_null());
    Ok(())
}

async fn a_renewal_after_the_taint_halts_the_deletions(rig: &Rig, health: &Service) -> Result<()> {
    add_silent_node(rig, "waker").await?;
    rig.fenced(health, "waker").await?;
    rig.step("waker", "Releasing", "").await?;
    rig.renew_lease("waker", Timestamp::now()).await?;
    rig.delete_gracefully("Pod", "waker").await?;
    rig.step("waker", "Halted", "renewed its Lease after the proof").await?;
    assert!(rig.find("Pod", "waker").await?.is_some());

    // The override works even if the record is lost.
    let record = objects::key(&rig.records("waker").await?[0]);
    rig.delete("NodeFailure", &record).await?;
    assert!(rig.order(health, &["unfence", "waker"]).await?.status.success());
    assert!(!rig.is_tainted("waker").await?);
    Ok(())
}

async fn a_kubelet_that_still_renews_belies_the_proof_in_time(
    rig: &Rig,
    health: &Service,
) -> Result<()> {
    rig.add_busy_node("alive").await?;
    rig.set_ready("alive", "False", ago(60)).await?;
    // A renewal in the future keeps the Lease fresh however slow this machine is.
    rig.renew_lease("alive", ago(-HOUR)).await?;
    eventually("node-health knows the node", || async {
        Ok(client(health).get_node_health(GetNodeHealthRequest { node: "alive".into() }).await?)
    })
    .await?;
    let fence = rig.order(health, &["fence", "alive", "--powered-off", "--wait=1m"]);
    let kubelet = async {
        rig.step("alive", "Waiting", "Lease is fresh").await?;
        rig.renew_lease("alive", ago(-HOUR)).await
    };
    refused(tokio::try_join!(fence, kubelet)?.0, "renewed its Lease after the proof")?;
    assert!(!rig.is_tainted("alive").await?);
    Ok(())
}

async fn a_taint_of_someone_elses_is_used_and_never_removed(
    rig: &Rig,
    health: &Service,
) -> Result<()> {
    add_silent_node(rig, "theirs").await?;
    let taint = format!("{OUT_OF_SERVICE}=nodeshutdown:NoExecute");
    rig.kubectl(&["taint", "node", "theirs", &taint]).stdout().await?;
    rig.delete_gracefully("Pod", "theirs").await?;
    rig.fenced(health, "theirs").await?;
    rig.step("theirs", "Done", "someone else added it").await?;
    assert_eq!(rig.find("Pod", "theirs").await?, None);
    refused(rig.order(health, &["unfence", "theirs"]).await?, "Moorage did not add the taint")?;
    assert!(rig.is_tainted("theirs").await?);
    Ok(())
}

#[tokio::test]
async fn failover_is_off_by_default_and_a_dry_run_changes_nothing() -> Result<()> {
    let rig = Rig::start().await?;
    add_silent_node(&rig, "dead").await?;
    rig.delete_gracefully("Pod", "dead").await?;
    let version = rig.get("Node", "dead").await?["metadata"]["resourceVersion"].clone();

    let off = rig.leader(&[]).await?;
    refused(rig.fence(&off, "dead").await?, "start node-health with --failover")?;
    off.terminate().await?;

    let dry = rig.leader(&["--failover", "--failover-dry-run", "--lease-duration=1m"]).await?;
    let output = rig.order(&dry, &["fence", "dead", "--powered-off", "--wait=1m"]).await?;
    assert!(output.stdout.contains("would taint the node and force-delete 1 pod"), "{output:?}");
    eventually("the Node has an Event of it", || async {
        ensure!(rig.events("FailoverDryRun").await?.len() == 1);
        Ok(())
    })
    .await?;
    dry.terminate().await?;

    // Its proof is not acted on later either, as the failover of another node shows.
    let on = rig.leader(&["--failover"]).await?;
    add_silent_node(&rig, "other").await?;
    rig.fenced(&on, "other").await?;
    rig.step("other", "Releasing", "").await?;
    rig.step("dead", "DryRun", "").await?;
    assert_eq!(rig.get("Node", "dead").await?["metadata"]["resourceVersion"], version);
    assert!(rig.find("Pod", "dead").await?.is_some());
    Ok(())
}
