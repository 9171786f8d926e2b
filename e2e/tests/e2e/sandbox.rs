//! The sandbox itself: what every other test relies on.

use std::os::unix::process::ExitStatusExt;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use moorage_e2e::objects::{self, With, condition, items, text};
use moorage_e2e::{Sandbox, Simulation, eventually};
use rustix::process::{Pid, Signal, test_kill_process};
use serde_json::{Value, json};
use tonic::Status;

const DRIVER: &str = "disk.example.com";

const BUOY_CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: buoys.example.com}
spec:
  group: example.com
  scope: Cluster
  names: {kind: Buoy, plural: buoys}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
";

fn exists(pid: u32) -> bool {
    Pid::from_raw(pid.cast_signed()).is_some_and(|pid| test_kill_process(pid).is_ok())
}

/// Waits until an object exists and `holds` for it.
async fn once(
    sandbox: &Sandbox,
    kind: &str,
    key: &str,
    holds: impl Fn(&Value) -> bool,
) -> Result<Value> {
    eventually(&format!("{kind} {key} is as expected"), || async {
        let object = sandbox.get(kind, key).await?;
        ensure!(holds(&object), "it is {object}");
        Ok(object)
    })
    .await
}

async fn none_left(sandbox: &Sandbox, kind: &str) -> Result<()> {
    eventually(&format!("every {kind} is gone"), || async {
        let left = sandbox.list(kind).await?;
        ensure!(left.is_empty(), "left: {}", json!(left));
        Ok(())
    })
    .await
}

fn is_ready(object: &Value) -> bool {
    condition(object, "Ready") == Some("True")
}

#[tokio::test]
async fn objects_are_stored_as_built_and_survive_restarts() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let since: Timestamp = "2025-01-02T03:04:05.678Z".parse()?;
    sandbox.apply_crds(BUOY_CRD).await?;
    sandbox
        .create_all([
            objects::namespace("shop"),
            objects::node_with_ready("n1", "Unknown", since),
            objects::csi_node("n1", DRIVER, Some(3)),
            objects::csi_driver(DRIVER),
            objects::storage_class("fast", DRIVER),
            objects::bound_pv("pv", DRIVER, "disk-1", "shop/data"),
            objects::bound_claim("shop/data", "pv"),
            objects::pod("shop/db", "n1", &["data"]),
            objects::pending_pod("late", &[]),
            objects::attachment("pv", DRIVER, "disk-1", "n1"),
            objects::object("example.com/v1", "Buoy", "red", json!({"status": {"lit": true}})),
        ])
        .await?;
    sandbox.bind("late", "n1").await?;

    sandbox.api_server().kill().await?;
    assert!(sandbox.get("Node", "n1").await.is_err());
    sandbox.restart_etcd().await?;
    sandbox.restart_api_server().await?;

    let node = sandbox.get("Node", "n1").await?;
    assert_eq!(condition(&node, "Ready"), Some("Unknown"));
    assert_eq!(node["status"]["conditions"][0]["lastTransitionTime"], "2025-01-02T03:04:05Z");
    assert!(node["spec"]["taints"].is_null());
    assert_eq!(sandbox.get("Pod", "shop/db").await?["status"]["phase"], "Running");
    assert_eq!(sandbox.get("Pod", "late").await?["spec"]["nodeName"], "n1");
    assert_eq!(sandbox.list("VolumeAttachment").await?[0]["status"]["attached"], true);
    assert_eq!(sandbox.get("Buoy", "red").await?["status"]["lit"], true);

    sandbox.delete("PersistentVolumeClaim", "shop/data").await?;
    assert_eq!(sandbox.find("PersistentVolumeClaim", "shop/data").await?, None);
    Ok(())
}

#[tokio::test]
async fn limited_kubeconfigs_have_only_the_permissions_granted() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let rules = json!([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}]);
    for (user, kubeconfig) in [
        ("viewer", sandbox.kubeconfig_for_user("viewer")?),
        ("system:serviceaccount:default:bot", sandbox.kubeconfig_for_service_account("bot").await?),
    ] {
        let list = |kind| sandbox.kubectl(&["--kubeconfig", &kubeconfig, "get", kind]);
        sandbox.grant(user, rules.clone()).await?;
        eventually("the grant takes effect", || list("nodes").stdout()).await?;
        let refusal = list("pods").run().await?;
        ensure!(refusal.stderr.contains(&format!("User \"{user}\" cannot list")), "{refusal:?}");
    }
    Ok(())
}

#[tokio::test]
async fn children_know_only_the_sandbox_and_end_with_it() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let environment = sandbox.command("env").stdout().await?;
    assert!(environment.contains(&format!("KUBECONFIG={}\n", sandbox.kubeconfig())));
    assert!(!environment.contains("CARGO"), "inherited: {environment}");

    let mut watch = sandbox.kubectl(&["get", "nodes", "--watch", "-o", "name"]).lines().await?;
    sandbox.create(&objects::node("n1")).await?;
    assert_eq!(watch.until("n1").await?, "node/n1");

    sandbox.command("sleep").arg("600").spawn("sleeper").await?.pause()?;
    let foreground = sandbox.command("sleep").arg("600").lines().await?;
    let pids: Vec<u32> = sandbox.processes().iter().map(|process| process.pid()).collect();
    assert_eq!(pids.iter().filter(|pid| exists(**pid)).count(), 3);
    let folder = sandbox.folder().to_owned();

    drop(sandbox);
    assert!(!pids.into_iter().any(exists));
    assert!(!folder.exists());
    assert_eq!(foreground.finish().await?.status.signal(), Some(Signal::KILL.as_raw()));
    Ok(())
}

#[tokio::test]
async fn a_stateful_set_runs_and_its_node_dies_and_comes_back() -> Result<()> {
    let sandbox = Sandbox::builder().controllers().start().await?;
    let simulation = Simulation::start(&sandbox).await?;
    let first = simulation.add_node("n1", "east").await?;
    sandbox.create(&objects::stateful_set("db", 1, Simulation::CLASS)).await?;
    once(&sandbox, "Pod", "db-0", is_ready).await?;
    let second = simulation.add_node("n2", "east").await?;

    let pv = &sandbox.list("PersistentVolume").await?[0];
    let handle = text(&pv["spec"]["csi"]["volumeHandle"]);
    let volume = objects::volume_name(Simulation::DRIVER, handle);
    let attachment = objects::attachment_name(Simulation::DRIVER, handle, "n1");
    assert_eq!(sandbox.get("VolumeAttachment", &attachment).await?["status"]["attached"], true);
    assert_eq!(sandbox.get("Node", "n1").await?["status"]["volumesInUse"], json!([volume]));
    let scheduled = eventually("the scheduler's event is stored", || async {
        sandbox.events("Scheduled").await?.pop().context("there is none")
    });
    assert_eq!(scheduled.await?["involvedObject"]["name"], "db-0");

    first.stop_kubelet().await;
    assert!(first.mounted().contains(&volume));
    first.power_off().await;
    assert!(first.mounted().is_empty());
    let is_unknown = |node: &Value| condition(node, "Ready") == Some("Unknown");
    let dead = once(&sandbox, "Node", "n1", is_unknown).await?;
    once(&sandbox, "Pod", "db-0", |pod| !is_ready(pod)).await?;

    first.resume().await?;
    let resumed = once(&sandbox, "Node", "n1", is_ready).await?;
    assert_eq!(resumed["status"]["nodeInfo"]["bootID"], dead["status"]["nodeInfo"]["bootID"]);
    once(&sandbox, "Pod", "db-0", is_ready).await?;

    first.reboot().await?;
    let rebooted = once(&sandbox, "Node", "n1", is_ready).await?;
    assert_ne!(rebooted["status"]["nodeInfo"]["bootID"], dead["status"]["nodeInfo"]["bootID"]);

    // A drained pod takes its volume along.
    sandbox.patch("Node", "n1", json!({"spec": {"unschedulable": true}})).await?;
    once(&sandbox, "Node", "n1", |node| {
        node["spec"]["taints"].to_string().contains("unschedulable")
    })
    .await?;
    sandbox.delete_gracefully("Pod", "db-0").await?;
    once(&sandbox, "Pod", "db-0", |pod| pod["spec"]["nodeName"] == "n2" && is_ready(pod)).await?;
    assert_eq!(sandbox.find("VolumeAttachment", &attachment).await?, None);
    assert!(first.mounted().is_empty() && second.mounted().contains(&volume));

    // Kubelets find a restarted API server again.
    sandbox.restart_api_server().await?;
    sandbox
        .create(&objects::pending_pod("late", &[]).with(json!({"spec": {"nodeName": "n2"}})))
        .await?;
    once(&sandbox, "Pod", "late", is_ready).await?;
    Ok(())
}

#[tokio::test]
async fn driver_errors_hold_a_volume_until_they_are_switched_off() -> Result<()> {
    let sandbox = Sandbox::builder().controller_manager().mutable_attach_limits().start().await?;
    sandbox.start_scheduler(json!({"profiles": [{"schedulerName": "second"}]}))?;
    let simulation = Simulation::start(&sandbox).await?;
    simulation.add_node("n1", "east").await?;
    simulation.fail_attaches(Some(Status::resource_exhausted("no slot")));
    simulation.fail_detaches(Some(Status::internal("busy")));

    let template = json!({"spec": objects::claim("data", Simulation::IMMEDIATE_CLASS)["spec"]});
    let volumes = json!([{"name": "data", "ephemeral": {"volumeClaimTemplate": template}}]);
    let spec = json!({"spec": {"schedulerName": "second", "volumes": volumes}});
    sandbox.create(&objects::pending_pod("job", &[]).with(spec)).await?;
    let name = eventually("a VolumeAttachment appears", || async {
        let attachments = sandbox.list("VolumeAttachment").await?;
        attachments.first().map(objects::key).context("there is none")
    })
    .await?;
    let failed = |field| {
        once(&sandbox, "VolumeAttachment", &name, move |it| it["status"][field].is_object())
    };
    let error = &failed("attachError").await?["status"]["attachError"];
    assert_eq!(error["message"], "rpc error: code = ResourceExhausted desc = no slot");
    assert_eq!(error["errorCode"].as_i64(), sandbox.has_mutable_attach_limits().then_some(8));
    assert_eq!(sandbox.get("Pod", "job").await?["status"]["phase"], "Pending");

    simulation.fail_attaches(None);
    once(&sandbox, "Pod", "job", is_ready).await?;
    sandbox.delete_gracefully("Pod", "job").await?;
    assert_eq!(items(&failed("detachError").await?["metadata"]["finalizers"]).len(), 1);

    simulation.fail_detaches(None);
    none_left(&sandbox, "VolumeAttachment").await?;
    none_left(&sandbox, "PersistentVolume").await
}
