//! Failover: with the real controllers, and on a bare API server where the test plays their part.

mod automatic;
mod controllers;
mod crashes;
mod operator;
mod webhook;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use moorage_e2e::objects::{self, items, text};
use moorage_e2e::{Output, Service, eventually};
use serde_json::{Value, json};

use super::rig::Rig;

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

impl Rig {
    /// Runs `moorage fence`, without following the failover.
    async fn fence(&self, service: &Service, node: &str) -> Result<Output> {
        self.order(service, &["fence", node, "--powered-off", "--wait=0s"]).await
    }

    async fn order(&self, service: &Service, args: &[&str]) -> Result<Output> {
        self.moorage(args).env("MOORAGE_SERVER", service.address()).run().await
    }

    /// Waits until `node` can be fenced, and fences it.
    async fn fenced(&self, service: &Service, node: &str) -> Result<()> {
        eventually(&format!("{node} is fenced"), || async {
            let output = self.fence(service, node).await?;
            ensure!(output.status.success(), "{output:?}");
            Ok(())
        })
        .await
    }

    /// Waits until the latest failover of `node` is at `step` and says `words`, and returns it.
    async fn step(&self, node: &str, step: &str, words: &str) -> Result<Value> {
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

    async fn is_tainted(&self, node: &str) -> Result<bool> {
        let node = self.get("Node", node).await?;
        Ok(items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == OUT_OF_SERVICE))
    }

    async fn renew_lease(&self, node: &str, at: Timestamp) -> Result<()> {
        let spec = json!({"spec": {"leaseDurationSeconds": 40, "renewTime": format!("{at:.6}")}});
        let key = format!("kube-node-lease/{node}");
        self.apply(&objects::object("coordination.k8s.io/v1", "Lease", &key, spec)).await.map(drop)
    }
}
