//! The means to fence nodes and follow their failovers.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use moorage_e2e::objects::{self, items, text};
use moorage_e2e::{Output, Service, With, eventually};
use serde_json::{Value, json};

use crate::node_health::rig::{DRIVER, Rig, ago};

pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

pub fn refused(output: Output, words: &str) -> Result<()> {
    ensure!(output.status.code() == Some(2) && output.stderr.contains(words), "{output:?}");
    Ok(())
}

impl Rig {
    /// Adds a busy node that fell silent a minute ago.
    pub async fn add_silent_node(&self, node: &str) -> Result<()> {
        self.add_busy_node(node).await?;
        self.renew_lease(node, ago(100)).await?;
        self.set_ready(node, "Unknown", ago(60)).await
    }

    /// Gives `node` a pod whose volume can only be where the label `key` is `value`.
    pub async fn add_pinned_pod(&self, node: &str, key: &str, value: &str) -> Result<()> {
        let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
        let affinity =
            json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}});
        let pv = objects::bound_pv(node, DRIVER, node, node).with(affinity);
        self.create_all([pv, objects::bound_claim(node, node), objects::pod(node, node, &[node])])
            .await
    }

    /// Runs `moorage fence`, without following the failover.
    pub async fn fence(&self, service: &Service, node: &str) -> Result<Output> {
        self.order(service, &["fence", node, "--powered-off", "--wait=0s"]).await
    }

    pub async fn order(&self, service: &Service, args: &[&str]) -> Result<Output> {
        self.moorage(args).env("MOORAGE_SERVER", service.address()).run().await
    }

    /// Waits until `node` can be fenced, and fences it.
    pub async fn fenced(&self, service: &Service, node: &str) -> Result<()> {
        eventually(&format!("{node} is fenced"), || async {
            let output = self.fence(service, node).await?;
            ensure!(output.status.success(), "{output:?}");
            Ok(())
        })
        .await
    }

    /// Waits until the latest failover of `node` is at `step` and says `words`, and returns it.
    pub async fn step(&self, node: &str, step: &str, words: &str) -> Result<Value> {
        eventually(&format!("the failover of {node} is at {step} and says {words:?}"), || async {
            let records = self.records(node).await?;
            let failovers = records.iter().map(|record| &record["status"]["failover"]);
            let failover = failovers.rev().find(|f| !f.is_null()).context("there is none")?;
            ensure!(
                failover["step"] == step && text(&failover["message"]).contains(words),
                "{failover}"
            );
            Ok(failover.clone())
        })
        .await
    }

    pub async fn is_tainted(&self, node: &str) -> Result<bool> {
        let node = self.get("Node", node).await?;
        Ok(items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == OUT_OF_SERVICE))
    }

    pub async fn renew_lease(&self, node: &str, at: Timestamp) -> Result<()> {
        let spec = json!({"spec": {"leaseDurationSeconds": 40, "renewTime": format!("{at:.6}")}});
        let key = format!("kube-node-lease/{node}");
        self.apply(&objects::object("coordination.k8s.io/v1", "Lease", &key, spec)).await.map(drop)
    }
}
