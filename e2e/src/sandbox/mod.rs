//! The sandbox: a control plane, and everything that is started beside it.

mod control_plane;
pub(crate) mod etcd;
mod options;

use std::net::SocketAddr;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use self::control_plane::ControlPlane;
pub use self::options::Builder;
use crate::host::command::{Command, Program};
use crate::host::process::{Host, Process};
use crate::kubernetes::cluster::Cluster;
use crate::kubernetes::credentials::Authority;
use crate::tools::Tools;
use crate::wait::eventually;

/// Bounds the live sandboxes of a process, however many threads run its tests.
static SLOTS: Semaphore = Semaphore::const_new(2);

impl Builder {
    /// Starts the control plane, once fewer than two sandboxes are live in this process.
    pub async fn start(mut self) -> Result<Sandbox> {
        let tools = Tools::for_kubernetes(self.kubernetes.as_deref()).await?;
        self.mutable_attach_limits &= tools.is_at_least(33);
        if self.mutable_attach_limits {
            self = self.feature_gate("MutableCSINodeAllocatableCount", true);
        }
        // Building it may take minutes, which must not count against a wait.
        crate::tools::binary::locate().await?;
        let slot = SLOTS.acquire().await?;
        let host = Arc::new(Host::new()?);
        let plane = ControlPlane::start(&host, &tools, &self).await?;
        let sandbox = Sandbox { options: self, tools, plane, host, _slot: slot };
        if sandbox.options.scheduler {
            sandbox.start_scheduler(json!({}))?;
        }
        if sandbox.options.controllers {
            sandbox.start_controller_manager().await?;
        }
        Ok(sandbox)
    }
}

/// A running control plane. It is also a [`Cluster`], to read and write objects.
///
/// Dropping it ends every process that was started through it and removes its folder.
pub struct Sandbox {
    options: Builder,
    tools: Tools,
    plane: ControlPlane,
    host: Arc<Host>,
    _slot: SemaphorePermit<'static>,
}

impl Sandbox {
    /// Starts etcd and kube-apiserver alone.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Chooses what to start.
    pub fn builder() -> Builder {
        Builder {
            controllers: false,
            scheduler: false,
            kubernetes: None,
            mutable_attach_limits: false,
            feature_gates: Vec::new(),
            api_server_flags: Vec::new(),
            api_server_addresses: Vec::new(),
            etcd_flags: Vec::new(),
            controller_manager_flags: Vec::new(),
            node_grace: Duration::from_secs(8),
            gogc: 400,
            quiet: false,
        }
    }

    /// A private folder that ends with the sandbox.
    pub fn folder(&self) -> &Path {
        &self.host.folder
    }

    /// The programs in use.
    pub fn tools(&self) -> &Tools {
        &self.tools
    }

    /// Whether [`Builder::mutable_attach_limits`] had an effect, which takes Kubernetes 1.33.
    pub fn has_mutable_attach_limits(&self) -> bool {
        self.options.mutable_attach_limits
    }

    /// The patch that has a CSIDriver's plugins polled every `seconds`: its field where the API
    /// server keeps that, and otherwise Moorage's annotation.
    pub fn poll_period(&self, seconds: i64) -> Value {
        if self.has_mutable_attach_limits() {
            return json!({"spec": {"nodeAllocatableUpdatePeriodSeconds": seconds}});
        }
        let annotation = "moorage.io/node-allocatable-update-period-seconds";
        json!({"metadata": {"annotations": {annotation: seconds.to_string()}}})
    }

    /// A loopback address that no other sandbox will take while this one lives.
    pub fn free_address(&self) -> Result<SocketAddr> {
        self.host.ports.reserve()
    }

    /// Every background process started so far, the control plane's included.
    pub fn processes(&self) -> Vec<Process> {
        self.host.processes()
    }

    /// The path of the administrator's kubeconfig.
    pub fn kubeconfig(&self) -> String {
        self.host.kubeconfig().display().to_string()
    }

    /// The path of a kubeconfig for a user with a client certificate, and no permissions until it
    /// is given some.
    pub fn kubeconfig_for_user(&self, name: &str) -> Result<String> {
        self.write_kubeconfig(self.plane.authority.issue(name)?.into_kubeconfig_user())
    }

    /// The path of a kubeconfig for the ServiceAccount `[NAMESPACE/]NAME`, made if it is missing.
    pub async fn kubeconfig_for_service_account(&self, account: &str) -> Result<String> {
        self.write_kubeconfig(json!({"token": self.token(account).await?}))
    }

    pub(crate) fn authority(&self) -> &Authority {
        &self.plane.authority
    }

    pub(crate) fn host(&self) -> &Arc<Host> {
        &self.host
    }

    fn write_kubeconfig(&self, user: Value) -> Result<String> {
        let text = self.plane.authority.kubeconfig(self.plane.api_address, user);
        let path = self.host.write(&format!("kubeconfig-{:x}", fastrand::u64(..)), text)?;
        Ok(path.display().to_string())
    }

    /// kube-apiserver, to kill or pause.
    pub fn api_server(&self) -> &Process {
        &self.plane.api_server
    }

    /// Where kube-apiserver listens.
    pub fn api_server_address(&self) -> SocketAddr {
        self.plane.api_address
    }

    /// etcd, to kill or pause.
    pub fn etcd(&self) -> &Process {
        &self.plane.etcd
    }

    /// Where etcd listens for clients.
    pub fn etcd_address(&self) -> SocketAddr {
        self.plane.etcd_address
    }

    /// Kills kube-apiserver if it runs, starts it on the same port, and waits until it is ready.
    pub async fn restart_api_server(&self) -> Result<()> {
        self.api_server().restart().await?;
        self.plane.ready().await
    }

    /// Stops etcd if it runs, starts it on the same ports and data, and waits until it is healthy
    /// and an API server that is running has found it again.
    pub async fn restart_etcd(&self) -> Result<()> {
        self.etcd().restart().await?;
        control_plane::etcd_ready(self.etcd(), self.etcd_address()).await?;
        match self.api_server().exit_status() {
            None => self.plane.ready().await,
            Some(_) => Ok(()),
        }
    }

    /// Starts one more kube-scheduler. `config` holds any fields of a `KubeSchedulerConfiguration`;
    /// its kubeconfig and leader election are overridden.
    pub fn start_scheduler(&self, config: Value) -> Result<Process> {
        self.start_scheduler_with_flags(config, &[])
    }

    /// [`start_scheduler`](Self::start_scheduler) with more flags, which win over the sandbox's.
    #[doc(hidden)]
    pub fn start_scheduler_with_flags(&self, config: Value, flags: &[String]) -> Result<Process> {
        let mut command = control_plane::scheduler(&self.host, &self.tools, &self.options, config)?;
        command.args(flags);
        self.host.spawn("kube-scheduler", command)
    }

    /// [`start_scheduler`](Self::start_scheduler) with a configuration file, in YAML or JSON.
    pub fn start_scheduler_from(&self, file: impl AsRef<Path>) -> Result<Process> {
        self.start_scheduler(serde_saphyr::from_str(&std::fs::read_to_string(file)?)?)
    }

    async fn start_controller_manager(&self) -> Result<()> {
        let command = control_plane::controller_manager(&self.host, &self.tools, &self.options);
        let process = self.host.spawn("kube-controller-manager", command)?;
        // No pod is admitted until this account exists.
        process.until("the controllers run", || self.get("ServiceAccount", "default")).await?;
        Ok(())
    }

    /// `moorage ARGS`.
    pub fn moorage(&self, args: &[&str]) -> Command<'_> {
        Command::new(&self.host, Program::Moorage).args(args)
    }

    /// `kubectl ARGS`, as the administrator.
    pub fn kubectl(&self, args: &[&str]) -> Command<'_> {
        self.command(self.tools.path("kubectl")).args(args)
    }

    /// `grpcurl -plaintext ARGS`.
    pub fn grpcurl(&self, args: &[&str]) -> Command<'_> {
        self.command(self.tools.path("grpcurl")).arg("-plaintext").args(args)
    }

    /// Any other program.
    pub fn command(&self, program: impl Into<PathBuf>) -> Command<'_> {
        Command::new(&self.host, Program::At(program.into()))
    }

    /// Applies the output of `moorage crds`, and waits until each can be watched.
    ///
    /// The first request for a new kind starts its watch cache, which answers 429 until it is full.
    /// A list at version 0 comes from that cache.
    pub async fn install_crds(&self) -> Result<()> {
        self.apply_crds(&self.moorage(&["crds"]).stdout().await?).await
    }

    /// Applies the CustomResourceDefinitions in `yaml`, and waits until each is established.
    pub async fn apply_crds(&self, yaml: &str) -> Result<()> {
        for crd in serde_saphyr::from_multiple::<Value>(yaml)? {
            let applied = self.apply(&crd).await?;
            let name = crate::kubernetes::objects::key(&applied);
            let spec = &applied["spec"];
            let [group, version, plural] =
                [&spec["group"], &spec["versions"][0]["name"], &spec["names"]["plural"]]
                    .map(crate::kubernetes::objects::text);
            let from_cache = format!("/apis/{group}/{version}/{plural}?resourceVersion=0");
            eventually(&format!("{name} can be watched"), || async {
                let crd = self.get("CustomResourceDefinition", &name).await?;
                let established = crate::kubernetes::objects::condition(&crd, "Established");
                ensure!(established == Some("True"), "its status is {}", crd["status"]);
                self.get_path(&from_cache).await.map(drop)
            })
            .await?;
        }
        Ok(())
    }
}

impl Deref for Sandbox {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.plane.cluster
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        if self.options.quiet {
            return;
        }
        // A drop cannot tell that its test is returning an error, and need not: the test harness
        // captures this output and shows it only for tests that fail.
        for process in self.processes() {
            let ended = process.exit_status();
            let kubernetes = process.name() == "etcd" || process.name().starts_with("kube-");
            if kubernetes && ended.is_none_or(|status| status.code().is_none()) {
                continue;
            }
            let state = ended.map_or("running".to_owned(), |status| status.to_string());
            eprintln!("--- log of {} ({state}) ---\n{}", process.name(), process.log_tail());
        }
    }
}
