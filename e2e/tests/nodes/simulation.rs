//! The simulated kubelet against the real one, in what Moorage reads.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use moorage_e2e::objects::{self, With, items, text};
use moorage_e2e::{Call, Cluster, Driver, Fault, RealCluster, Sandbox, Simulation, eventually};
use serde_json::{Value, json};
use tonic::Status;

const CALLS: [Call; 3] = [Call::ControllerPublish, Call::NodeStage, Call::NodePublish];

#[tokio::test(flavor = "multi_thread")]
async fn the_simulated_kubelet_reports_a_pods_life_as_the_real_one_does() -> Result<()> {
    let real = RealCluster::start(1).await?;
    let sandbox = Sandbox::builder().controllers().start().await?;
    let simulation = Simulation::start(&sandbox).await?;
    simulation.add_node("n1", "east").await?;
    let both: [(&Cluster, &Driver); 2] = [(&real, real.driver()), (&sandbox, simulation.driver())];
    let agree_on = async |words: &str| {
        eventually(&format!("both show {words}"), || async {
            let (real, simulated) = (seen(&real).await?, seen(&sandbox).await?);
            ensure!(real.to_string().contains(words), "the real one shows {real:#}");
            ensure!(real == simulated, "real: {real:#}\nsimulated: {simulated:#}");
            Ok(())
        })
        .await
    };

    // The finalizer keeps the pod's last status in view.
    let held = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    let mut pod = objects::pending_pod("db", &["data"]).with(held);
    pod["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "volume-0", "mountPath": "/data"}]);
    for (cluster, driver) in both {
        for call in CALLS {
            driver.inject(call, "data", Fault::Fail(Status::internal(format!("{call:?} broke"))));
        }
        cluster.create_all([objects::claim("data", Driver::CLASS), pod.clone()]).await?;
    }
    for call in CALLS {
        agree_on(&format!("{call:?} broke")).await?;
        both.iter().for_each(|(_, driver)| driver.heal(call, "data"));
    }
    agree_on("Running").await?;
    for (cluster, _) in both {
        cluster.delete_gracefully("Pod", "db").await?;
    }
    agree_on(r#""volumesInUse":0"#).await?;
    agree_on("Succeeded").await
}

/// The pod and its node, without what differs between any two clusters.
async fn seen(cluster: &Cluster) -> Result<Value> {
    let pod = &cluster.get("Pod", "db").await?["status"];
    let node = &cluster.get("Node", "n1").await?;
    let csi_node = cluster.get("CSINode", "n1").await?;
    let claim = cluster.get("PersistentVolumeClaim", "data").await?;

    let conditions = items(&pod["conditions"]).iter();
    let conditions = conditions.map(|it| (text(&it["type"]), [&it["status"], &it["reason"]]));
    let container = &pod["containerStatuses"][0];
    let states = container["state"].as_object().into_iter().flatten();
    let mut warnings = Vec::new();
    for reason in ["FailedAttachVolume", "FailedMount"] {
        let events = cluster.events(reason).await?;
        // A real kubelet can also fail once on the pod's token, on a loaded machine.
        let ours = events.iter().filter(|event| text(&event["message"]).contains("broke"));
        warnings.extend(ours.map(|event| {
            let message = text(&event["message"]).replace(text(&claim["spec"]["volumeName"]), "PV");
            format!("{reason} from {}: {message}", event["source"]["component"])
        }));
    }
    warnings.sort();
    Ok(json!({
        "phase": pod["phase"],
        "started": pod["startTime"].is_string(),
        "conditions": BTreeMap::from_iter(conditions),
        "container": BTreeMap::from_iter(states.map(|(state, detail)| (state, &detail["reason"]))),
        "ready": container["ready"],
        "warnings": warnings,
        "nodeReady": objects::condition(node, "Ready"),
        "zone": node["metadata"]["labels"][objects::ZONE],
        "providerID": node["spec"]["providerID"],
        "volumesInUse": items(&node["status"]["volumesInUse"]).len(),
        "volumesAttached": items(&node["status"]["volumesAttached"]).len(),
        "csiNode": [&csi_node["metadata"]["annotations"], &csi_node["spec"]],
    }))
}
