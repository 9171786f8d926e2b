//! csi-updater keeps each node's CSI attach limits true.
//!
//! Only a node can ask its plugins, so an [`agent`] on each calls in and does as it is told. All
//! decisions are made in `fleet`, a synchronous core. Around it, `watches` feeds it CSIDrivers and
//! CSINodes, `volumes` what volume-cache knows and `sessions` what the agents say; `term` carries
//! out its orders while this replica leads, and `service` shows it.

pub mod agent;

mod csi_node;
mod fleet;
mod metrics;
mod names;
mod news;
mod service;
mod sessions;
mod term;
mod updater;
mod volumes;
mod watches;

use std::sync::Arc;
use std::time::Duration;

use moorage_proto::csiupdater::v1::agent_service_server::AgentServiceServer;
use moorage_proto::csiupdater::v1::attach_limit_service_server::AttachLimitServiceServer;
use moorage_runtime::lease::{self, LeaseArgs};
use moorage_runtime::server::Api;
use moorage_runtime::{Cluster, Part, Peer};

use crate::updater::Updater;

/// The service's name as a part.
pub const PART: &str = "csi-updater";

/// csi-updater's own flags.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "csi-updater-flags")]
#[command(next_help_heading = "csi-updater")]
pub struct Args {
    /// Poll and report attach limits, but write no CSINode and no Event
    #[arg(long, env = "MOORAGE_OBSERVE_ONLY")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    observe_only: bool,

    /// How long a CSI plugin may take to answer NodeGetInfo
    #[arg(long, env = "MOORAGE_PLUGIN_TIMEOUT", default_value = "10s", value_name = "TIME")]
    #[arg(value_parser = parse_timeout)]
    plugin_timeout: Duration,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let timeout = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if (Duration::from_secs(1)..=Duration::from_secs(600)).contains(&timeout) {
        Ok(timeout)
    } else {
        Err("must be from 1s to 10m".into())
    }
}

/// Starts the service, and returns its calls.
pub fn start(
    part: &Part,
    cluster: &Cluster,
    lease: &LeaseArgs,
    args: Args,
    volume_cache: Peer,
) -> Api {
    let updater = Arc::new(Updater::new(part, cluster, args));
    watches::start(&updater);
    volumes::start(&updater, volume_cache);
    let leadership = lease::lead(part, cluster, lease, {
        let updater = updater.clone();
        move |term| term::run(updater.clone(), term)
    });
    metrics::sample(&updater, &leadership);

    let agents = AgentServiceServer::new(sessions::Sessions(updater.clone()))
        .max_decoding_message_size(sessions::LARGEST_REPORT);
    Api::new(part)
        .leader_only(AttachLimitServiceServer::new(service::Limits(updater)), &leadership)
        .leader_only(agents, &leadership)
}
