//! A StatefulSet of one pod with one volume, on a machine of its own: what a failover moves.

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::api::{Api, ListParams, WatchEvent, WatchParams};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use crate::cluster::Cluster;
use crate::objects::{self, condition, text};
use crate::simulation::{Machine, Simulation};
use crate::wait::{PATIENCE, eventually};

/// A pod with a volume, and the node where it first ran.
pub struct Workload {
    cluster: Cluster,
    /// The pod's name, which its replacements have too.
    pub pod: String,
    /// The node where it first ran.
    pub node: String,
    /// The UID of the first pod.
    pub uid: String,
    volume: String,
}

impl Workload {
    /// The zone of the machines that [`start`](Self::start) adds.
    pub const ZONE: &str = "east";

    /// Adds the machine `name`, runs a StatefulSet of that name on it, and cordons it. No other
    /// node may be schedulable yet, so add the spare ones afterwards.
    pub async fn start(
        cluster: &Cluster,
        simulation: &Simulation,
        name: &str,
    ) -> Result<(Self, Machine)> {
        let machine = simulation.add_node(name, Self::ZONE).await?;
        cluster.create(&objects::stateful_set(name, 1, Simulation::CLASS)).await?;
        let workload = Self::find(cluster, &format!("{name}-0")).await?;
        ensure!(workload.node == name, "{} runs on {}", workload.pod, workload.node);
        cluster.patch("Node", name, json!({"spec": {"unschedulable": true}})).await?;
        Ok((workload, machine))
    }

    /// Waits until this pod of a [`stateful_set`](objects::stateful_set) runs.
    pub async fn find(cluster: &Cluster, pod: &str) -> Result<Self> {
        let running = eventually(&format!("{pod} runs"), || running(cluster, pod)).await?;
        let claim = cluster.get("PersistentVolumeClaim", &format!("data-{pod}")).await?;
        Ok(Self {
            cluster: cluster.clone(),
            pod: pod.to_owned(),
            node: text(&running["spec"]["nodeName"]).to_owned(),
            uid: text(&running["metadata"]["uid"]).to_owned(),
            volume: text(&claim["spec"]["volumeName"]).to_owned(),
        })
    }

    /// Waits until Kubernetes has noticed that the first node is silent.
    pub async fn unreachable(&self) -> Result<()> {
        eventually(&format!("{} is Unknown", self.node), || async {
            let node = self.cluster.get("Node", &self.node).await?;
            ensure!(condition(&node, "Ready") == Some("Unknown"), "it is not");
            Ok(())
        })
        .await
    }

    /// Waits until a replacement runs on another node, and returns it.
    pub async fn moved(&self) -> Result<Value> {
        eventually(&format!("{} runs elsewhere", self.pod), || async {
            let pod = running(&self.cluster, &self.pod).await?;
            ensure!(pod["spec"]["nodeName"] != self.node, "it is still on {}", self.node);
            Ok(pod)
        })
        .await
    }

    /// Waits until the StatefulSet has reported a replacement, and fails if it has made a second:
    /// the first was then evicted.
    pub async fn replaced_once(&self) -> Result<()> {
        let words = format!("create Pod {} ", self.pod);
        let made = eventually("the replacement is reported", || async {
            let events = self.cluster.events("SuccessfulCreate").await?;
            let own = events.iter().filter(|event| text(&event["message"]).starts_with(&words));
            let made: u64 = own.filter_map(|event| event["count"].as_u64()).sum();
            ensure!(made >= 2, "{made} pods are");
            Ok(made)
        })
        .await?;
        ensure!(made == 2, "{} was made {made} times", self.pod);
        Ok(())
    }

    /// Opens a watch, and returns a wait for when the volume gets a VolumeAttachment elsewhere.
    pub async fn reattachment(&self) -> Result<impl Future<Output = Result<Instant>>> {
        let attachments = Api::<VolumeAttachment>::all(self.cluster.client());
        let listed = attachments.list(&ListParams::default().limit(1)).await?.metadata;
        let version = listed.resource_version.context("the list has no version")?;
        let mut events = attachments.watch(&WatchParams::default(), &version).await?.boxed();
        Ok(async move {
            loop {
                let event = timeout(PATIENCE, events.try_next()).await??;
                match event.context("the watch ended")? {
                    WatchEvent::Added(added)
                        if added.spec.source.persistent_volume_name.as_ref()
                            == Some(&self.volume)
                            && added.spec.node_name != self.node =>
                    {
                        return Ok(Instant::now());
                    }
                    WatchEvent::Error(status) => bail!("the watch failed: {}", status.message),
                    _ => {}
                }
            }
        })
    }
}

async fn running(cluster: &Cluster, pod: &str) -> Result<Value> {
    let pod = cluster.get("Pod", pod).await?;
    ensure!(pod["status"]["phase"] == "Running", "it is {}", pod["status"]["phase"]);
    Ok(pod)
}
