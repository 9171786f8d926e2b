//! `moorage serve`: which parts run in this process, and how they reach each other.

mod process;

use moorage_gateway as gateway;
use moorage_runtime::peer::Addresses;
use moorage_runtime::server::{Api, Door};
use moorage_runtime::{Host, Peer};
use moorage_volume_cache as volume_cache;

use self::process::ProcessArgs;

#[derive(Debug, clap::Subcommand)]
pub enum Service {
    /// The shared attach/detach state
    VolumeCache {
        #[command(flatten)]
        process: ProcessArgs,
        #[command(flatten)]
        args: volume_cache::Args,
    },
    /// One address for all the services
    Gateway {
        #[command(flatten)]
        process: ProcessArgs,
        #[command(flatten)]
        peers: Peers,
    },
    /// Every service in one process, behind the gateway
    All {
        #[command(flatten)]
        process: ProcessArgs,
        #[command(flatten)]
        parts: Parts,
    },
}

/// Where the gateway finds the services.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Peers (HOST:PORT, a comma list, or a headless Service's name)")]
pub struct Peers {
    /// The replicas of volume-cache
    #[arg(long, env = "MOORAGE_VOLUME_CACHE", value_name = "ADDRESSES")]
    volume_cache: Option<Addresses>,
}

/// Every part's own flags.
#[derive(Debug, clap::Args)]
pub struct Parts {
    #[command(flatten)]
    volume_cache: volume_cache::Args,
}

impl Service {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::VolumeCache { process, args } => {
                let start = async |host: &Host| {
                    let part = host.part(volume_cache::PART);
                    Ok(volume_cache::start(&part, &process.cluster().await?, &process.lease, args))
                };
                process.run(volume_cache::PART, 1, start).await
            }
            Self::Gateway { process, peers } => {
                let start = async |host: &Host| {
                    Ok(gateway::start(&host.part(gateway::PART), &peers.dial()))
                };
                process.run(gateway::PART, 0, start).await
            }
            Self::All { process, parts } => {
                process.run("all", 0, async |host| parts.start(host, &process).await).await
            }
        }
    }
}

impl Peers {
    fn dial(&self) -> Vec<Peer> {
        vec![Peer::optional(volume_cache::PART, self.volume_cache.as_ref())]
    }
}

impl Parts {
    async fn start(self, host: &Host, process: &ProcessArgs) -> anyhow::Result<Api> {
        let (cluster, lease) = (process.cluster().await?, &process.lease);

        let part = host.part(volume_cache::PART);
        let api = volume_cache::start(&part, &cluster, lease, self.volume_cache);
        let cache = in_process(part.name(), api).await;

        Ok(gateway::start(&host.part(gateway::PART), &[cache]))
    }
}

/// Serves `api` without a port, and returns the way to it.
async fn in_process(part: &'static str, api: Api) -> Peer {
    let (door, listener) = Door::new();
    api.serve(listener).await;
    Peer::in_process(part, door)
}
