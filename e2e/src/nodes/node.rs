//! A real node's life: running, running without its kubelet or its network, or off.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::config;
use super::containment::Containment;
use super::disks::Disks;
use super::namespaces::Namespaces;
use super::network::{self, Network, PODS, Port};
use super::plugin::NodePlugin;
use crate::driver::Driver;
use crate::host::command::Command;
use crate::host::process::Process;
use crate::kubernetes::objects::{self, items, text};
use crate::sandbox::Sandbox;
use crate::tools::binary;
use crate::wait::eventually;

/// What the nodes of a cluster share. The fields are dropped in this order.
pub(super) struct Infrastructure {
    pub(super) driver: Driver,
    pub(super) disks: Arc<Disks>,
    pub(super) network: Network,
    pub(super) sandbox: Sandbox,
    pub(super) containment: Containment,
}

/// A node with a real kubelet, containerd and kube-proxy.
pub struct Node {
    shared: Arc<Infrastructure>,
    name: String,
    zone: String,
    port: Port,
    limit: Arc<AtomicU32>,
    /// The address that its agent calls, if it has one.
    csi_updater: Mutex<Option<String>>,
    /// It has none while it is off.
    boot: Mutex<Option<Boot>>,
}

struct Boot {
    inside: Namespaces,
    kubelet: Process,
    tasks: JoinSet<()>,
}

impl Node {
    pub(super) fn new(shared: Arc<Infrastructure>, name: &str, zone: &str, port: Port) -> Self {
        let limit = Arc::new(Driver::ATTACH_LIMIT.into());
        Self {
            shared,
            name: name.into(),
            zone: zone.into(),
            port,
            limit,
            csi_updater: Mutex::default(),
            boot: Mutex::default(),
        }
    }

    /// Its Node's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The volumes that it could be writing to, named as in `volumesAttached`.
    pub fn mounted(&self) -> BTreeSet<String> {
        let open = self.shared.disks.open_on(&self.name);
        open.iter().map(|handle| objects::volume_name(Driver::NAME, handle)).collect()
    }

    /// Changes the attach limit that its plugin reports.
    pub fn set_limit(&self, limit: u32) {
        self.limit.store(limit, Ordering::Relaxed);
    }

    /// Powers it on, with a new boot ID, and waits until its kubelet is Ready and has the driver.
    pub async fn boot(&self) -> Result<()> {
        self.boot_with(&[]).await?;
        let csi_updater = self.csi_updater.lock().clone();
        match csi_updater {
            Some(address) => self.agent(&address).await.map(drop),
            None => Ok(()),
        }
    }

    /// Cuts its power, if it is on. Writes to its volumes that were not synced are lost.
    pub async fn power_off(&self) -> Result<()> {
        let Some(mut boot) = self.boot.lock().take() else { return Ok(()) };
        self.shared.network.set_connected(self.port, false).await?;
        boot.tasks.shutdown().await;
        // The end of the namespace would unmount them in good order. This drops their dirty pages.
        let crash = r#"for device; do
            for path in $(findmnt -nf -t ext4 -o TARGET --source "$device"); do
                xfs_io -x -c shutdown "$path"
            done
        done"#;
        let (disks, volumes) = (&self.shared.disks, self.shared.disks.open_on(&self.name));
        let devices: Vec<_> =
            volumes.iter().filter_map(|id| disks.device(id, &self.name)).collect();
        let devices: Vec<_> = devices.iter().map(String::as_str).collect();
        boot.inside.sh(crash, &devices).await?;
        boot.inside.kill().await?;
        for volume in &volumes {
            disks.closed(volume, &self.name);
        }
        let detach = r#"for device; do losetup --detach "$device"; done"#;
        self.shared.network.router.sh(detach, &devices).await.map(drop)
    }

    /// Cuts it off from the API server and the other nodes. Its pods run on, and go on writing.
    pub async fn disconnect(&self) -> Result<()> {
        self.shared.network.set_connected(self.port, false).await
    }

    /// Undoes [`disconnect`](Self::disconnect).
    pub async fn reconnect(&self) -> Result<()> {
        self.shared.network.set_connected(self.port, true).await
    }

    /// Its kubelet, to `kill` and `restart`, or for its log. The pods run on without it.
    pub fn kubelet(&self) -> Result<Process> {
        self.running(|boot| boot.kubelet.clone())
    }

    /// A program of this machine, to run on the node as root.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command<'_>> {
        self.running(|boot| boot.inside.command(self.shared.sandbox.host(), program))
    }

    /// Starts `moorage agent` beside its kubelet, for a csi-updater on this machine's loopback.
    /// As a DaemonSet's pod would, it ends when the node goes off, and starts again at each boot.
    pub async fn agent(&self, csi_updater: &str) -> Result<Process> {
        let inside = self.running(|boot| boot.inside.clone())?;
        *self.csi_updater.lock() = Some(csi_updater.to_owned());
        let args = ["agent", "--node-name", &self.name, "--csi-updater", csi_updater];
        let agent = inside.on_host_network(binary::locate().await?).args(args);
        agent.spawn(&format!("agent-{}", self.name)).await
    }

    /// Where this machine has the node's `/var/lib`, which is there also while it is off.
    pub fn var_lib(&self) -> PathBuf {
        self.shared.containment.folder.join(&self.name).join("lib")
    }

    /// A loopback address that leads, until the node is off, to a pod or a Service as the node
    /// reaches it.
    pub async fn forward(&self, target: SocketAddr) -> Result<SocketAddr> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        self.running(|boot| {
            boot.tasks.spawn(network::forward(listener, boot.inside.clone(), target));
            address
        })
    }

    pub(super) async fn import(&self, archive: &Path) -> Result<()> {
        import(&self.running(|boot| boot.inside.clone())?, archive).await
    }

    fn running<T>(&self, with: impl FnOnce(&mut Boot) -> T) -> Result<T> {
        self.boot.lock().as_mut().map(with).with_context(|| format!("{} is off", self.name))
    }

    /// Boots it, and gives it these images before its kubelet starts. It keeps them from then on.
    pub(super) async fn boot_with(&self, images: &[&Path]) -> Result<()> {
        ensure!(self.boot.lock().is_none(), "{} is already on", self.name);
        let Infrastructure { sandbox, network, containment, driver, disks } = &*self.shared;
        let inside = Namespaces::start(sandbox.host(), containment, &self.name).await?;
        network.plug_in(self.port, &inside).await?;
        self.configure(&inside.path("/run/config"))?;

        let containerd =
            inside.spawn("containerd", ["--config=/run/config/containerd.toml"]).await?;
        containerd.until("it answers", || inside.sh("ctr version", &[])).await?;
        for archive in images {
            import(&inside, archive).await?;
        }
        let mut tasks = JoinSet::new();
        let plugin = NodePlugin {
            node: self.name.clone(),
            zone: self.zone.clone(),
            limit: self.limit.clone(),
            inside: inside.clone(),
            driver: driver.clone(),
            disks: disks.clone(),
            busy: tokio::sync::Mutex::default(),
        };
        plugin.start(&mut tasks)?;
        let flags = [
            "--config=/run/config/kubelet.yaml",
            "--kubeconfig=/run/config/kubelet.kubeconfig",
            &format!("--node-ip={}", self.port.address()),
        ];
        let kubelet = inside.spawn(sandbox.tools().path("kubelet"), flags).await?;
        let flags = [
            "--kubeconfig=/run/config/proxy.kubeconfig",
            &format!("--cluster-cidr={PODS}"),
            "--oom-score-adj=0",
            // Otherwise it sets the whole machine's limits.
            "--conntrack-max-per-core=0",
        ];
        inside.spawn(sandbox.tools().path("kube-proxy"), flags).await?;

        let boot_id = fs::read_to_string(inside.path("/run/boot_id"))?;
        *self.boot.lock() = Some(Boot { inside, kubelet: kubelet.clone(), tasks });
        kubelet.until("it is Ready", || self.is_ready(boot_id.trim())).await?;
        eventually(&format!("{} has the driver", self.name), || async {
            let drivers = &sandbox.get("CSINode", &self.name).await?["spec"]["drivers"];
            ensure!(!items(drivers).is_empty(), "its CSINode has none");
            Ok(())
        })
        .await
    }

    fn configure(&self, folder: &Path) -> Result<()> {
        let kubeconfig = |user: &str, group| network::kubeconfig(&self.shared.sandbox, user, group);
        let user = format!("system:node:{}", self.name);
        fs::create_dir(folder)?;
        for (file, contents) in [
            ("containerd.toml", config::containerd()),
            ("pods.conflist", config::pod_network(self.port)),
            ("kubelet.yaml", config::kubelet(&self.name)),
            ("kubelet.kubeconfig", kubeconfig(&user, Some("system:nodes"))?),
            ("proxy.kubeconfig", kubeconfig("system:kube-proxy", None)?),
        ] {
            fs::write(folder.join(file), contents)?;
        }
        Ok(())
    }

    async fn is_ready(&self, boot_id: &str) -> Result<()> {
        let node = self.shared.sandbox.get("Node", &self.name).await?;
        ensure!(text(&node["status"]["nodeInfo"]["bootID"]) == boot_id, "it has the old boot ID");
        let conditions = &node["status"]["conditions"];
        ensure!(objects::condition(&node, "Ready") == Some("True"), "it has {conditions}");
        Ok(())
    }
}

async fn import(inside: &Namespaces, archive: &Path) -> Result<()> {
    let script = r#"ctr --namespace k8s.io images import "$1""#;
    inside.sh(script, &[&archive.display().to_string()]).await.map(drop)
}
