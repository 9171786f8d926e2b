//! `moorage agent`.

use moorage_csi_updater::agent;
use moorage_runtime::host::Signals;
use moorage_runtime::peer::{Addresses, Dialer};
use moorage_runtime::telemetry::{Telemetry, TelemetryArgs};
use moorage_runtime::{Host, admin, server};

#[derive(Debug, clap::Args)]
#[group(id = "agent-process")]
#[command(after_help = "Example:\n  moorage agent --node-name node-1 --csi-updater 127.0.0.1:7470")]
pub struct Args {
    /// The replicas of csi-updater, or a gateway: HOST:PORT, a comma list, or a headless Service's name
    #[arg(long, env = "MOORAGE_CSI_UPDATER", value_name = "ADDRESSES")]
    csi_updater: Addresses,

    /// Where to serve /healthz, /readyz and /metrics [default: nowhere]
    #[arg(long, env = "MOORAGE_ADMIN_LISTEN", value_name = "HOST:PORT")]
    admin_listen: Option<String>,

    #[command(flatten)]
    agent: agent::Args,

    #[command(flatten)]
    dialer: Dialer,

    #[command(flatten)]
    telemetry: TelemetryArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let signals = Signals::catch()?;
    let telemetry = Telemetry::start(&args.telemetry, "moorage-agent")?;
    let host = Host::default();
    if let Some(address) = &args.admin_listen {
        admin::serve(&host, server::bind(address, true).await?);
    }
    let csi_updater = args.dialer.dial_leader(moorage_csi_updater::PART, &args.csi_updater)?;
    agent::start(&host.part(agent::PART), args.agent, csi_updater);

    let outcome = host.run(signals).await;
    telemetry.flush().await;
    Ok(outcome?)
}
