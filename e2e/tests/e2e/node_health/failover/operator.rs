//! `moorage fence` and `unfence`. No controller runs, so a pod is evicted only when the test says.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use moorage_e2e::objects::{self, items};
use moorage_e2e::{Service, With, eventually};
use moorage_proto::nodehealth::v1::GetNodeHealthRequest;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use super::steps::{OUT_OF_SERVICE, refused};
use crate::node_health::rig::{
    DRIVER, HOUR, LONG_THRESHOLD, Rig, ago, client, failover_permissions,
};

#[tokio::test]
async fn the_fencer_powers_off_on_request_unless_the_node_is_fenced_already() -> Result<()> {
    let rig = Rig::start().await?;
    for node in ["metal", "liar"] {
        rig.add_silent_node(node).await?;
    }
    let fencer = rig.serve("fencer", &[&crate::fencer::configure(&rig)?]).await?;
    fencer.ready().await?;
    let webhook = format!("--failover-webhook=http://{}/fencer/power-off", fencer.address());
    let flags = ["--failover", "--failover-max-at-once=9", &webhook, LONG_THRESHOLD];
    let health = rig.leader(&flags).await?;
    let power_off =
        async |node| rig.order(&health, &["fence", node, "--cut-power", "--wait=0s"]).await;

    let output = power_off("metal").await?;
    assert!(output.status.success(), "{output:?}");
    assert_eq!(rig.step("metal", "Releasing", "").await?["proof"]["source"], "Webhook");
    assert!(rig.folder().join("metal.off").exists());
    refused(power_off("metal").await?, "already")?;

    power_off("liar").await?;
    eventually("the fencer's refusal is on record", || async {
        let record = rig.records("liar").await?.pop().unwrap_or_default();
        let failover = &record["status"]["failover"];
        ensure!(failover.to_string().contains("the machine is on"), "{failover}");
        assert!(failover["proof"].is_null(), "{failover}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_fence_touches_only_what_it_must_and_only_while_its_proof_holds() -> Result<()> {
    let rig = Rig::start().await?;
    rig.grant("health", failover_permissions()).await?;
    let kubeconfig = format!("--kubeconfig={}", rig.kubeconfig_for_user("health")?);
    let flags =
        ["--failover", "--failover-hold-down=1s", "--failover-max-at-once=9", LONG_THRESHOLD];
    let health = rig.leader(&[&flags[..], &[&kubeconfig, "--lease-duration=1m"]].concat()).await?;
    rig.create(&objects::node("spare")).await?;
    tokio::try_join!(
        nodes_that_are_not_for_fencing_are_refused(&rig, &health),
        only_evicted_pods_with_volumes_are_deleted(&rig, &health),
        a_renewal_after_the_taint_halts_the_deletions(&rig, &health),
        a_kubelet_whose_clock_is_slow_voids_the_proof_in_time(&rig, &health),
        a_dead_machine_whose_clock_was_fast_is_waited_for_one_renewal(&rig, &health),
        a_pod_that_tolerates_the_taint_for_a_time_goes_then(&rig, &health),
        a_local_volume_is_not_called_free(&rig, &health),
        unfence_says_what_is_still_attached(&rig, &health),
        a_gateway_replica_that_is_dead_is_tried_again(&rig, &health),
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
    refused(rig.fence(health, "deleted").await?, "--failover-deleted-nodes")?;
    refused(rig.fence(health, "../ready").await?, "there is no node")?;
    refused(rig.order(health, &["fence", "precious"]).await?, "pass --powered-off")?;
    refused(rig.order(health, &["fence", "precious", "--cut-power"]).await?, "--failover-webhook")?;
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
    rig.add_silent_node("mixed").await?;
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
    rig.add_silent_node("waker").await?;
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

/// Adds a node that says Ready=False, and whose Lease lasts `seconds` from `renewed`.
async fn add_unready_node(rig: &Rig, node: &str, renewed: Timestamp, seconds: i64) -> Result<()> {
    rig.add_busy_node(node).await?;
    rig.renew_lease(node, renewed).await?;
    let duration = json!({"spec": {"leaseDurationSeconds": seconds}});
    rig.patch("Lease", &format!("kube-node-lease/{node}"), duration).await?;
    rig.set_ready(node, "False", renewed).await
}

async fn a_kubelet_whose_clock_is_slow_voids_the_proof_in_time(
    rig: &Rig,
    health: &Service,
) -> Result<()> {
    // However slow this machine is, a third of the Lease's duration does not pass.
    add_unready_node(rig, "alive", ago(HOUR), HOUR / 6).await?;
    eventually("node-health knows the node", || async {
        Ok(client(health).get_node_health(GetNodeHealthRequest { node: "alive".into() }).await?)
    })
    .await?;
    let fence = rig.order(health, &["fence", "alive", "--powered-off", "--wait=1m"]);
    let kubelet = async {
        rig.step("alive", "Waiting", "Lease is fresh").await?;
        rig.renew_lease("alive", ago(HOUR - 10)).await
    };
    refused(tokio::try_join!(fence, kubelet)?.0, "renewed its Lease after the proof")?;
    assert!(!rig.is_tainted("alive").await?);
    Ok(())
}

async fn a_dead_machine_whose_clock_was_fast_is_waited_for_one_renewal(
    rig: &Rig,
    health: &Service,
) -> Result<()> {
    add_unready_node(rig, "fast", ago(-HOUR), 3).await?;
    rig.fenced(health, "fast").await?;
    rig.step("fast", "Releasing", "").await.map(drop)
}

async fn a_pod_that_tolerates_the_taint_for_a_time_goes_then(
    rig: &Rig,
    health: &Service,
) -> Result<()> {
    rig.add_silent_node("patient").await?;
    let toleration = json!({"key": OUT_OF_SERVICE, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 2});
    rig.patch("Pod", "patient", json!({"spec": {"tolerations": [toleration]}})).await?;
    rig.fenced(health, "patient").await?;
    let output = rig.order(health, &["fence", "patient", "--powered-off", "--until-free"]).await?;
    ensure!(output.status.success() && output.stdout.contains("are free to attach"), "{output:?}");
    assert_eq!(rig.find("Pod", "patient").await?, None);
    Ok(())
}

async fn a_local_volume_is_not_called_free(rig: &Rig, health: &Service) -> Result<()> {
    rig.create(&objects::node_with_ready("local", "Unknown", ago(60))).await?;
    rig.add_pinned_pod("local", "kubernetes.io/hostname", "local").await?;
    rig.delete_gracefully("Pod", "local").await?;
    rig.fenced(health, "local").await?;
    let fence = ["fence", "local", "--powered-off", "--until-free"];
    refused(rig.order(health, &fence).await?, "no other Ready node can take them: default/local")?;
    assert!(rig.order(health, &fence[..3]).await?.status.success());
    Ok(())
}

async fn unfence_says_what_is_still_attached(rig: &Rig, health: &Service) -> Result<()> {
    rig.add_silent_node("stuck").await?;
    let attachment =
        objects::key(&rig.create(&objects::attachment("stuck", DRIVER, "stuck", "stuck")).await?);
    let error = json!({"attached": true, "detachError": {"message": "the array is busy"}});
    rig.patch_status("VolumeAttachment", &attachment, error).await?;
    let held = json!({"metadata": {"finalizers": ["example.com/attacher"]}});
    rig.patch("VolumeAttachment", &attachment, held).await?;
    rig.delete("VolumeAttachment", &attachment).await?;
    rig.delete_gracefully("Pod", "stuck").await?;
    rig.fenced(health, "stuck").await?;
    rig.step("stuck", "Detaching", &attachment).await?;
    let fence = ["fence", "stuck", "--powered-off", "--until-free", "--wait=0s"];
    refused(rig.order(health, &fence).await?, "were not seen to be free: waiting for")?;
    let said = rig.order(health, &["unfence", "stuck"]).await?.stdout;
    let expected = format!(
        "stuck: claim default/stuck is still attached to it by VolumeAttachment {attachment}, \
         which fails to detach: the array is busy"
    );
    ensure!(said.contains(&expected), "{said}");
    Ok(())
}

async fn a_gateway_replica_that_is_dead_is_tried_again(rig: &Rig, health: &Service) -> Result<()> {
    rig.add_silent_node("host").await?;
    rig.fenced(health, "host").await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let server = format!("--server={}", listener.local_addr()?);
    // A Service that sends the first connection to a replica which never answers.
    let service = async {
        let _dead = listener.accept().await?;
        let mut ends = (listener.accept().await?.0, TcpStream::connect(health.address()).await?);
        tokio::io::copy_bidirectional(&mut ends.0, &mut ends.1).await.ok();
        anyhow::Ok(())
    };
    let fence = rig.moorage(&["fence", "host", "--powered-off", "--wait=0s", &server]);
    let (output, ()) = tokio::try_join!(fence.run(), service)?;
    ensure!(
        output.status.success() && output.stderr.contains("may be on a dead node"),
        "{output:?}"
    );
    Ok(())
}

async fn a_taint_of_someone_elses_is_used_and_never_removed(
    rig: &Rig,
    health: &Service,
) -> Result<()> {
    rig.add_silent_node("theirs").await?;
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
    rig.add_silent_node("dead").await?;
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
    rig.add_silent_node("other").await?;
    rig.fenced(&on, "other").await?;
    rig.step("other", "Releasing", "").await?;
    rig.step("dead", "DryRun", "").await?;
    assert_eq!(rig.get("Node", "dead").await?["metadata"]["resourceVersion"], version);
    assert!(rig.find("Pod", "dead").await?.is_some());
    Ok(())
}
