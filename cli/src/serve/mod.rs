//! `moorage serve`: which services run in this process, and how they reach each other.

#[cfg(test)]
mod metrics;
mod process;

use moorage_csi_updater as csi_updater;
use moorage_disk_action as disk_action;
use moorage_fencer as fencer;
use moorage_gateway as gateway;
use moorage_node_health as node_health;
use moorage_runtime::peer::{Addresses, Dialer};
use moorage_runtime::server::{Api, InProcessConnector};
use moorage_runtime::{Host, Peer};
use moorage_volume_cache as volume_cache;

use self::process::ProcessArgs;

#[derive(Debug, clap::Subcommand)]
pub enum Service {
    /// The shared attach/detach state
    #[command(
        after_help = "Examples:\n  moorage serve volume-cache\n  moorage serve volume-cache --placement-rules upstream"
    )]
    VolumeCache {
        #[command(flatten)]
        process: ProcessArgs,
        #[command(flatten)]
        args: volume_cache::Args,
    },
    /// Declares nodes failed and recovered, with Events on their claims and pods
    #[command(
        after_help = "Examples:\n  moorage serve node-health --failure-threshold 2m\n  moorage serve node-health --volume-cache 127.0.0.1:7471 --failover"
    )]
    NodeHealth {
        #[command(flatten)]
        process: ProcessArgs,
        #[command(flatten)]
        cache: CachePeer,
        #[command(flatten)]
        args: node_health::Args,
    },
    /// Keeps attach limits true, through an agent on each node
    #[command(
        after_help = "Examples:\n  moorage serve csi-updater --volume-cache 127.0.0.1:7471\n  moorage serve csi-updater --observe-only"
    )]
    CsiUpdater {
        #[command(flatten)]
        process: ProcessArgs,
        #[command(flatten)]
        cache: CachePeer,
        #[command(flatten)]
        args: csi_updater::Args,
    },
    /// Reserves HwameiStor's disks by rule
    #[command(after_help = "Example:\n  moorage serve disk-action --volume-cache 127.0.0.1:7471")]
    DiskAction {
        #[command(flatten)]
        process: ProcessArgs,
        #[command(flatten)]
        cache: CachePeer,
        #[command(flatten)]
        args: disk_action::Args,
    },
    /// Powers machines off for node-health, through fence agents
    #[command(after_help = "Example:\n  moorage serve fencer --fence-config targets.yaml")]
    Fencer {
        #[command(flatten)]
        process: ProcessArgs,
        #[command(flatten)]
        args: fencer::Args,
    },
    /// One address for all the services
    #[command(
        after_help = "Example:\n  moorage serve gateway --volume-cache 127.0.0.1:7471 \\\n    --node-health 127.0.0.1:7472"
    )]
    Gateway {
        #[command(flatten)]
        process: ProcessArgs,
        #[command(flatten)]
        peers: Peers,
        #[command(flatten)]
        args: gateway::ResourceArgs,
    },
    /// Every service but the fencer in one process, behind the gateway
    #[command(
        after_help = "Examples:\n  moorage serve all --context staging\n  moorage serve all --listen 0.0.0.0:7470 --tls-cert tls.crt --tls-key tls.key"
    )]
    All {
        #[command(flatten)]
        process: ProcessArgs,
        #[command(flatten)]
        parts: Parts,
    },
}

/// Where a controller finds volume-cache.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Peers (HOST:PORT, a comma list, or a headless Service's name)")]
pub struct CachePeer {
    /// The replicas of volume-cache
    #[arg(long, env = "MOORAGE_VOLUME_CACHE", value_name = "ADDRESSES")]
    #[arg(default_value = "127.0.0.1:7471")]
    volume_cache: Addresses,

    #[command(flatten)]
    dialer: Dialer,
}

/// Where the gateway finds the services.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Peers (HOST:PORT, a comma list, or a headless Service's name)")]
pub struct Peers {
    /// The replicas of volume-cache
    #[arg(long, env = "MOORAGE_VOLUME_CACHE", value_name = "ADDRESSES")]
    volume_cache: Option<Addresses>,

    /// The replicas of node-health
    #[arg(long, env = "MOORAGE_NODE_HEALTH", value_name = "ADDRESSES")]
    node_health: Option<Addresses>,

    /// The replicas of csi-updater
    #[arg(long, env = "MOORAGE_CSI_UPDATER", value_name = "ADDRESSES")]
    csi_updater: Option<Addresses>,

    /// The replicas of disk-action
    #[arg(long, env = "MOORAGE_DISK_ACTION", value_name = "ADDRESSES")]
    disk_action: Option<Addresses>,

    /// The replicas of the fencer
    #[arg(long, env = "MOORAGE_FENCER", value_name = "ADDRESSES")]
    fencer: Option<Addresses>,

    #[command(flatten)]
    dialer: Dialer,
}

/// Every service's own flags.
#[derive(Debug, clap::Args)]
pub struct Parts {
    #[command(flatten)]
    volume_cache: volume_cache::Args,
    #[command(flatten)]
    node_health: node_health::Args,
    #[command(flatten)]
    csi_updater: csi_updater::Args,
    #[command(flatten)]
    disk_action: disk_action::Args,
    #[command(flatten)]
    gateway: gateway::ResourceArgs,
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
            Self::NodeHealth { process, cache, args } => {
                let start = async |host: &Host| {
                    let (part, cluster) = (host.part(node_health::PART), process.cluster().await?);
                    Ok(node_health::start(&part, &cluster, &process.lease, args, cache.dial()?))
                };
                process.run(node_health::PART, 2, start).await
            }
            Self::CsiUpdater { process, cache, args } => {
                let start = async |host: &Host| {
                    let (part, cluster) = (host.part(csi_updater::PART), process.cluster().await?);
                    Ok(csi_updater::start(&part, &cluster, &process.lease, args, cache.dial()?))
                };
                process.run(csi_updater::PART, 3, start).await
            }
            Self::DiskAction { process, cache, args } => {
                let start = async |host: &Host| {
                    let (part, cluster) = (host.part(disk_action::PART), process.cluster().await?);
                    Ok(disk_action::start(&part, &cluster, &process.lease, args, cache.dial()?))
                };
                process.run(disk_action::PART, 4, start).await
            }
            Self::Fencer { process, args } => {
                let settings = args.load()?;
                let start = async |host: &Host| {
                    Ok(fencer::start(&host.part(fencer::PART), &process.cluster().await?, settings))
                };
                process.run(fencer::PART, 5, start).await
            }
            Self::Gateway { process, peers, args } => {
                let start = async |host: &Host| {
                    let (part, cluster) = (host.part(gateway::PART), process.cluster().await);
                    Ok(gateway::start(&part, cluster, &process.lease, args, &peers.dial()?))
                };
                process.run(gateway::PART, 0, start).await
            }
            Self::All { process, parts } => {
                process.run("all", 0, async |host| parts.start(host, &process).await).await
            }
        }
    }
}

impl CachePeer {
    fn dial(&self) -> anyhow::Result<Peer> {
        Ok(self.dialer.dial(volume_cache::PART, Some(&self.volume_cache))?)
    }
}

impl Peers {
    fn dial(&self) -> anyhow::Result<Vec<Peer>> {
        Ok(vec![
            self.dialer.dial(volume_cache::PART, self.volume_cache.as_ref())?,
            self.dialer.dial(node_health::PART, self.node_health.as_ref())?,
            self.dialer.dial(csi_updater::PART, self.csi_updater.as_ref())?,
            self.dialer.dial(disk_action::PART, self.disk_action.as_ref())?,
            self.dialer.dial(fencer::PART, self.fencer.as_ref())?,
        ])
    }
}

impl Parts {
    async fn start(self, host: &Host, process: &ProcessArgs) -> anyhow::Result<Api> {
        let (cluster, lease) = (process.cluster().await?, &process.lease);

        let part = host.part(volume_cache::PART);
        let api = volume_cache::start(&part, &cluster, lease, self.volume_cache);
        let cache = in_process(part.name(), api).await;

        let part = host.part(node_health::PART);
        let api = node_health::start(&part, &cluster, lease, self.node_health, cache.clone());
        let health = in_process(part.name(), api).await;

        let part = host.part(csi_updater::PART);
        let api = csi_updater::start(&part, &cluster, lease, self.csi_updater, cache.clone());
        let limits = in_process(part.name(), api).await;

        let part = host.part(disk_action::PART);
        let api = disk_action::start(&part, &cluster, lease, self.disk_action, cache.clone());
        let disks = in_process(part.name(), api).await;

        let peers = [cache, health, limits, disks];
        Ok(gateway::start(&host.part(gateway::PART), Ok(cluster), lease, self.gateway, &peers))
    }
}

/// Serves `api` without a port, and returns the way to it.
async fn in_process(part: &'static str, api: Api) -> Peer {
    let (connector, listener) = InProcessConnector::new();
    api.serve(listener).await;
    Peer::in_process(part, connector)
}
