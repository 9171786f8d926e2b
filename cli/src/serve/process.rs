//! What every serving process does, whichever services it runs.

use std::sync::Arc;

use moorage_runtime::access::{AccessArgs, AccessControl, AccessError};
use moorage_runtime::cluster::{ClusterArgs, ConnectError, Overrides, Retry};
use moorage_runtime::host::Signals;
use moorage_runtime::lease::LeaseArgs;
use moorage_runtime::server::{self, Api, LimitArgs, Listener};
use moorage_runtime::telemetry::{Telemetry, TelemetryArgs};
use moorage_runtime::{Cluster, Host, admin};
use tokio::sync::OnceCell;

#[derive(Default)]
struct Connected(OnceCell<Cluster>);

impl std::fmt::Debug for Connected {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.get().map(Cluster::address).fmt(out)
    }
}

/// The flags of every service.
#[derive(Debug, clap::Args)]
pub struct ProcessArgs {
    /// Where to serve gRPC [default: 127.0.0.1:7470, or from 7471 up for one service]
    #[arg(long, env = "MOORAGE_LISTEN", value_name = "HOST:PORT")]
    listen: Option<String>,

    /// Where to serve /healthz, /readyz and /metrics [default: 127.0.0.1:7480, or from 7481 up]
    #[arg(long, env = "MOORAGE_ADMIN_LISTEN", value_name = "HOST:PORT")]
    admin_listen: Option<String>,

    #[command(flatten)]
    access: AccessArgs,

    #[command(flatten)]
    cluster: ClusterArgs,

    #[command(flatten)]
    overrides: Overrides,

    /// One client for the whole process, so that a credential plugin runs once.
    #[arg(skip)]
    connected: Connected,

    #[command(flatten)]
    pub lease: LeaseArgs,

    #[command(flatten)]
    limits: LimitArgs,

    #[command(flatten)]
    telemetry: TelemetryArgs,
}

impl ProcessArgs {
    pub async fn cluster(&self) -> Result<Cluster, ConnectError> {
        let connect = || Cluster::connect_with(&self.cluster, &self.overrides, Retry::ByCaller);
        self.connected.0.get_or_try_init(connect).await.cloned()
    }

    /// What protects the port at `listen`, once `host` has all of its services.
    pub async fn access_control(
        &self,
        listen: &str,
        host: &Host,
    ) -> Result<AccessControl, AccessError> {
        AccessControl::asking(&self.access, listen, self.cluster(), host).await
    }

    /// Opens the ports, serves what `start` returns, and drains on a signal. `slot` spaces the
    /// default ports, so that the services can run side by side on one machine.
    pub async fn run(
        &self,
        name: &str,
        slot: u16,
        start: impl AsyncFnOnce(&Host) -> anyhow::Result<Api>,
    ) -> anyhow::Result<()> {
        let signals = Signals::catch()?;
        let telemetry = Telemetry::start(&self.telemetry, &format!("moorage-{name}"))?;
        server::raise_file_limit();
        let address = |given: &Option<String>, base: u16| {
            given.clone().unwrap_or_else(|| format!("127.0.0.1:{}", base + slot))
        };
        let listen = address(&self.listen, 7470);
        let calls = server::bind(&listen, self.access.allows_any_address()).await?;
        // Probes and scrapes come from outside the pod, and change nothing.
        let probes = server::bind(&address(&self.admin_listen, 7480), true).await?;

        let host = Host::new(self.limits.clone());
        let api = start(&host).await?;
        let access_control = self.access_control(&listen, &host).await?;
        tracing::info!(listen = %calls.local_addr()?, admin_listen = %probes.local_addr()?, "serving {name}");
        api.serve(Listener::Tcp(calls, Arc::new(access_control))).await;
        admin::serve(&host, probes);

        let outcome = host.run(signals).await;
        telemetry.flush().await;
        Ok(outcome?)
    }
}
