//! The only parts of a cluster that are not real: kubelets, and the hardware side of a CSI driver.
//!
//! They are tasks of this process. Each compares one shared mirror of the cluster with what
//! should be so, whenever anything changes, and writes the difference. Kubernetes' own controllers
//! do everything else. Each change costs a pass over all objects, which suits tens of nodes.

mod kubelet;
mod machine;
mod pod_status;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tonic::Status;

use self::kubelet::Kubelet;
pub use self::machine::Machine;
use crate::driver::{Call, Driver, Fault};
use crate::kubernetes::cluster::Cluster;

/// Simulated nodes and storage. They stop when this is dropped.
#[must_use = "the simulation stops when it is dropped"]
pub struct Simulation {
    cluster: Cluster,
    driver: Driver,
    tasks: Mutex<JoinSet<()>>,
}

impl Simulation {
    /// The name of the simulated CSI driver.
    pub const DRIVER: &str = Driver::NAME;
    /// A StorageClass whose volumes are made in the zone of their first consumer.
    pub const CLASS: &str = Driver::CLASS;
    /// A StorageClass whose volumes are made at once, in any zone.
    pub const IMMEDIATE_CLASS: &str = Driver::IMMEDIATE_CLASS;
    /// How many volumes a node from [`add_node`](Self::add_node) can have attached.
    pub const ATTACH_LIMIT: u32 = Driver::ATTACH_LIMIT;

    /// Installs the CSIDriver and its two classes, and starts the driver. There are no nodes yet.
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        let mut tasks = JoinSet::new();
        let driver = Driver::start(cluster, &mut tasks).await?;
        Ok(Self { cluster: cluster.clone(), driver, tasks: Mutex::new(tasks) })
    }

    /// The CSI driver, to set faults on. Of the node's calls, only staging and publishing heed them.
    pub fn driver(&self) -> &Driver {
        &self.driver
    }

    /// Boots a node, and waits until pods can be scheduled on it.
    pub async fn add_node(&self, name: &str, zone: &str) -> Result<Machine> {
        self.add_node_with_limit(name, zone, Self::ATTACH_LIMIT).await
    }

    /// [`add_node`](Self::add_node) with another attach limit in its CSINode.
    pub async fn add_node_with_limit(&self, name: &str, zone: &str, limit: u32) -> Result<Machine> {
        let kubelet = Kubelet::new(self.cluster.clone(), self.driver.clone(), name, zone, limit);
        let machine = Machine::boot(kubelet).await?;
        self.tasks.lock().spawn(machine.clone().run());
        self.cluster.node_schedulable(name).await?;
        Ok(machine)
    }

    /// Makes attaches fail with this error of the driver's, or succeed again with `None`.
    pub fn fail_attaches(&self, error: Option<Status>) {
        self.driver.set(Call::ControllerPublish, Driver::ALL, error.map(Fault::Fail));
    }

    /// Makes detaches fail with this error of the driver's, or succeed again with `None`.
    pub fn fail_detaches(&self, error: Option<Status>) {
        self.driver.set(Call::ControllerUnpublish, Driver::ALL, error.map(Fault::Fail));
    }

    /// The last write that failed for a reason other than a lost race. Failed writes are retried.
    pub fn last_error(&self) -> Option<String> {
        self.driver.mirror.last_error()
    }
}
