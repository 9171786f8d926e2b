//! Real nodes: kubelet, containerd, kube-proxy, pods and mounts, in namespaces of this machine.
//!
//! The control plane is an ordinary [`Sandbox`], on loopback. A router and each node are a set of
//! namespaces. The driver's sidecars and node plugins are tasks of this process, so its runtime
//! must be multi-threaded or never block.

mod config;
mod containment;
mod disks;
mod images;
mod namespaces;
mod network;
mod node;
mod plugin;
mod registrar;

use std::collections::BTreeSet;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::JoinSet;

use self::containment::Containment;
use self::disks::Disks;
use self::network::{Network, Port};
use self::node::Infrastructure;
pub use self::node::Node;
use crate::driver::Driver;
use crate::sandbox::{Builder, Sandbox};
use crate::tools;

/// A process runs one cluster at a time, however many threads run its tests.
static TURN: Semaphore = Semaphore::const_new(1);

/// How long a node may be silent before it goes Unknown: six heartbeats, for a loaded machine.
const NODE_GRACE: Duration = Duration::from_secs(20);

/// A [`Sandbox`] with real nodes. It needs root.
///
/// Dropping it ends every process, and removes every mount, loop device, cgroup and file.
pub struct RealCluster {
    _tasks: JoinSet<()>,
    nodes: Vec<Node>,
    shared: Arc<Infrastructure>,
    _turn: SemaphorePermit<'static>,
}

impl RealCluster {
    /// The chart's `image.repository` for what [`load_image`](Self::load_image) builds.
    pub const REPOSITORY: &str = "registry.test/moorage";

    /// Waits until this process runs no cluster, and keeps it so while the permit is held. It is
    /// for starting a program that has real nodes of its own, and fails if there can be none.
    pub async fn turn() -> Result<SemaphorePermit<'static>> {
        let turn = TURN.acquire().await?;
        containment::prepare()?;
        tools::coredns().await?;
        Ok(turn)
    }

    /// Starts a control plane and the nodes `n1` to `nCOUNT`, all in the zone `east`.
    pub async fn start(count: u8) -> Result<Self> {
        let names: Vec<_> = (1..=count).map(|number| format!("n{number}")).collect();
        let nodes: Vec<_> = names.iter().map(|name| (name.as_str(), "east")).collect();
        Self::start_with(Sandbox::builder(), &nodes).await
    }

    /// Starts this control plane, with controllers, and a node of each name and zone.
    pub async fn start_with(builder: Builder, nodes: &[(&str, &str)]) -> Result<Self> {
        let turn = Self::turn().await?;
        let containment = Containment::new()?;
        let sandbox = Network::configure(builder, &containment)?
            .controllers()
            .node_grace(NODE_GRACE)
            .api_server_flag("--enable-admission-plugins=NodeRestriction")
            .controller_manager_flag("--controllers=persistentvolume-expander-controller")
            .start()
            .await?;

        let mut tasks = JoinSet::new();
        let network = Network::start(&sandbox, &containment, &mut tasks).await?;
        let driver = Driver::start(&sandbox, &mut tasks).await?;
        let disks = Arc::new(Disks::new(containment.folder.join("disks"))?);
        let app = images::app(&network.router, &containment.folder).await?;
        let shared = Arc::new(Infrastructure { driver, disks, network, sandbox, containment });
        let nodes = nodes.iter().zip(1..);
        let nodes = nodes.map(|((name, zone), at)| Node::new(shared.clone(), name, zone, Port(at)));
        let cluster = Self { _tasks: tasks, nodes: nodes.collect(), shared, _turn: turn };
        try_join_all(cluster.nodes.iter().map(|node| async {
            node.boot_with(&[&app]).await?;
            cluster.node_schedulable(node.name()).await
        }))
        .await?;
        Ok(cluster)
    }

    /// Every node.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The node of this name.
    pub fn node(&self, name: &str) -> Result<&Node> {
        let found = self.nodes.iter().find(|node| node.name() == name);
        found.with_context(|| format!("there is no node {name:?}"))
    }

    /// The folder of the nodes' files and disks. Their cgroups have its name.
    pub fn nodes_folder(&self) -> &Path {
        &self.shared.containment.folder
    }

    /// The CSI driver, to set faults on.
    pub fn driver(&self) -> &Driver {
        &self.shared.driver
    }

    /// The handles of the volumes that have ever been staged on two running nodes at once.
    pub fn volumes_with_two_writers(&self) -> BTreeSet<String> {
        self.shared.disks.shared()
    }

    /// Builds Moorage's image, tagged with its version, and gives it to every node.
    pub async fn load_image(&self) -> Result<()> {
        self.load_image_of(&tools::binary::locate().await?, env!("CARGO_PKG_VERSION")).await
    }

    /// [`load_image`](Self::load_image) for another `moorage` binary, under another tag.
    pub async fn load_image_of(&self, binary: &Path, tag: &str) -> Result<()> {
        let name = format!("{}:{tag}", Self::REPOSITORY);
        let (router, folder) = (&self.shared.network.router, &self.shared.containment.folder);
        let archive = images::moorage(router, folder, &std::path::absolute(binary)?, &name).await?;
        try_join_all(self.nodes.iter().map(|node| node.import(&archive))).await.map(drop)
    }
}

impl Deref for RealCluster {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.shared.sandbox
    }
}
