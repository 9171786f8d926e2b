//! What a sandbox is to run.

use std::net::Ipv4Addr;
use std::time::Duration;

/// What a sandbox is to run.
#[must_use]
pub struct Builder {
    pub(super) controllers: bool,
    pub(super) scheduler: bool,
    pub(super) kubernetes: Option<String>,
    pub(super) mutable_attach_limits: bool,
    pub(super) feature_gates: Vec<String>,
    pub(super) api_server_flags: Vec<String>,
    /// More addresses for its certificate.
    pub(crate) api_server_addresses: Vec<Ipv4Addr>,
    pub(super) etcd_flags: Vec<String>,
    pub(super) controller_manager_flags: Vec<String>,
    pub(super) node_grace: Duration,
    pub(super) gogc: u32,
    pub(super) quiet: bool,
}

impl Builder {
    /// Adds kube-controller-manager and kube-scheduler, and the admission plugins that rely on them.
    pub fn controllers(self) -> Self {
        Self { scheduler: true, ..self.controller_manager() }
    }

    /// Like [`controllers`](Self::controllers), but leaves scheduling to the caller.
    pub fn controller_manager(self) -> Self {
        Self { controllers: true, ..self }
    }

    /// Runs this `version` of Kubernetes, such as `1.30`, whatever `$MOORAGE_SANDBOX_KUBERNETES` says.
    pub fn kubernetes(self, version: &str) -> Self {
        Self { kubernetes: Some(version.to_owned()), ..self }
    }

    /// Lets a CSINode's count change, on the versions that can: see
    /// [`Sandbox::has_mutable_attach_limits`](crate::Sandbox::has_mutable_attach_limits).
    pub fn mutable_attach_limits(self) -> Self {
        Self { mutable_attach_limits: true, ..self }
    }

    /// Sets a feature gate on every Kubernetes program. A version that lacks it does not start.
    pub fn feature_gate(mut self, name: &str, enabled: bool) -> Self {
        self.feature_gates.push(format!("{name}={enabled}"));
        self
    }

    /// Adds a `--flag=value` to etcd.
    pub fn etcd_flag(mut self, flag: &str) -> Self {
        self.etcd_flags.push(flag.to_owned());
        self
    }

    /// Adds a `--flag=value` to kube-apiserver.
    pub fn api_server_flag(mut self, flag: &str) -> Self {
        self.api_server_flags.push(flag.to_owned());
        self
    }

    /// Adds a `--flag=value` to kube-controller-manager.
    pub fn controller_manager_flag(mut self, flag: &str) -> Self {
        self.controller_manager_flags.push(flag.to_owned());
        self
    }

    /// Sets how long a node may be silent before it goes Unknown. The default is 8 seconds.
    pub fn node_grace(self, node_grace: Duration) -> Self {
        Self { node_grace, ..self }
    }

    /// Sets `GOGC` for the control plane. The default of 400 spends memory to save CPU, so
    /// measurements of these programs should ask for Go's own 100.
    pub fn gogc(self, gogc: u32) -> Self {
        Self { gogc, ..self }
    }

    /// Prints no logs when the sandbox is dropped. For programs other than tests.
    pub fn quiet(self) -> Self {
        Self { quiet: true, ..self }
    }
}
