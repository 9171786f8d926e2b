//! The only parts of a cluster that are not real: kubelets, and the hardware side of a CSI driver.
//!
//! They are tasks of this process. Each compares one shared [`Mirror`] of the cluster with what
//! should be so, whenever anything changes, and writes the difference. Kubernetes' own controllers
//! do everything else. Each change costs a pass over all objects, which suits tens of nodes.

mod driver;
mod kubelet;
mod machine;
mod mirror;

use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinSet;
use tonic::Status;

use self::driver::Driver;
use self::kubelet::Kubelet;
pub use self::machine::Machine;
use self::mirror::Mirror;
use crate::kubernetes::cluster::Cluster;
use crate::kubernetes::objects::{self, With, condition, items};
use crate::wait::eventually;

/// Simulated nodes and storage. They stop when this is dropped.
#[must_use = "the simulation stops when it is dropped"]
pub struct Simulation {
    cluster: Cluster,
    mirror: Arc<Mirror>,
    driver: Arc<Driver>,
    tasks: Mutex<JoinSet<()>>,
}

impl Simulation {
    /// The name of the simulated CSI driver.
    pub const DRIVER: &str = driver::DRIVER;
    /// A StorageClass whose volumes are made in the zone of their first consumer.
    pub const CLASS: &str = "zonal";
    /// A StorageClass whose volumes are made at once, in any zone.
    pub const IMMEDIATE_CLASS: &str = "zonal-immediate";
    /// How many volumes a node from [`add_node`](Self::add_node) can have attached.
    pub const ATTACH_LIMIT: u32 = 25;

    /// Installs the CSIDriver and its two classes, and starts the driver. There are no nodes yet.
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        let immediate = objects::storage_class(Self::IMMEDIATE_CLASS, Self::DRIVER)
            .with(json!({"volumeBindingMode": "Immediate"}));
        let class = objects::storage_class(Self::CLASS, Self::DRIVER);
        cluster.create_all([objects::csi_driver(Self::DRIVER), class, immediate]).await?;

        let mut tasks = JoinSet::new();
        let mirror = Mirror::start(cluster, &mut tasks).await?;
        let driver = Arc::new(Driver::new(cluster.clone(), mirror.clone()));
        tasks.spawn(driver.clone().run());
        Ok(Self { cluster: cluster.clone(), mirror, driver, tasks: Mutex::new(tasks) })
    }

    /// Boots a node, and waits until pods can be scheduled on it.
    pub async fn add_node(&self, name: &str, zone: &str) -> Result<Machine> {
        self.add_node_with_limit(name, zone, Self::ATTACH_LIMIT).await
    }

    /// [`add_node`](Self::add_node) with another attach limit in its CSINode.
    pub async fn add_node_with_limit(&self, name: &str, zone: &str, limit: u32) -> Result<Machine> {
        let kubelet = Kubelet::new(self.cluster.clone(), self.mirror.clone(), name, zone, limit);
        let machine = Machine::boot(kubelet).await?;
        self.tasks.lock().spawn(machine.clone().run());
        eventually(&format!("{name} is Ready and untainted"), || async {
            let node = self.cluster.get("Node", name).await?;
            ensure!(condition(&node, "Ready") == Some("True"), "it is not Ready");
            ensure!(items(&node["spec"]["taints"]).is_empty(), "it has {}", node["spec"]["taints"]);
            Ok(())
        })
        .await?;
        Ok(machine)
    }

    /// Makes attaches fail with this error of the driver's, or succeed again with `None`.
    pub fn fail_attaches(&self, error: Option<Status>) {
        *self.driver.attach_error.lock() = error;
        self.mirror.wake();
    }

    /// Makes detaches fail with this error of the driver's, or succeed again with `None`.
    pub fn fail_detaches(&self, error: Option<Status>) {
        *self.driver.detach_error.lock() = error;
        self.mirror.wake();
    }

    /// The last write that failed for a reason other than a lost race. Failed writes are retried.
    pub fn last_error(&self) -> Option<String> {
        self.mirror.last_error()
    }
}
