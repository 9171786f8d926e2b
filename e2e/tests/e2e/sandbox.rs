//! The sandbox itself: what every other test relies on.

use std::os::unix::process::ExitStatusExt;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use moorage_e2e::objects::{self, condition};
use moorage_e2e::{Sandbox, eventually};
use rustix::process::{Pid, Signal, test_kill_process};
use serde_json::json;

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
async fn limited_kubeconfigs_have_only_the_rights_granted() -> Result<()> {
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
