//! Waiting for the cluster, and showing it when a test fails.

use anyhow::{Result, ensure};
use moorage_e2e::{Cluster, RealCluster, eventually};
use serde_json::Value;

/// Waits until an object is as `holds` wants it, and returns it.
pub async fn once(
    cluster: &Cluster,
    kind: &str,
    key: &str,
    holds: impl Fn(&Value) -> bool,
) -> Result<Value> {
    eventually(&format!("{kind} {key} is as expected"), || async {
        let mut object = cluster.get(kind, key).await?;
        object["metadata"]["managedFields"].take();
        ensure!(holds(&object), "it is {object}");
        Ok(object)
    })
    .await
}

pub fn is_running(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running"
}

/// Passes on the outcome of a test. If that is a failure, it first prints the state of the pods.
pub async fn explain(cluster: &RealCluster, outcome: Result<()>) -> Result<()> {
    if outcome.is_err() {
        for line in [
            "get nodes,pods,leases -A -o wide",
            "get events -A --field-selector type=Warning",
            "logs -n moorage -l app.kubernetes.io/name=moorage --prefix --ignore-errors --tail=20",
        ] {
            let output = cluster.kubectl(&[]).args(line.split(' ')).arg("--request-timeout=20s");
            eprintln!(
                "$ kubectl {line}\n{}",
                output.run().await.map(|o| o.stdout).unwrap_or_default()
            );
        }
    }
    outcome
}
