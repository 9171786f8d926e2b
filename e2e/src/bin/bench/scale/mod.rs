//! Moorage and Kubernetes' own programs on one fleet, one after the other.

mod agents;
mod client;
mod delivery;
mod figures;
mod filter;
pub mod launch;
mod outage;
mod peers;
mod reads;
mod relist;
mod stalled;
mod starts;
mod targets;
mod zone;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use self::client::Client;
use self::figures::{Figure, Figures};
use self::launch::Parts;
use self::targets::{LARGE, SMALL};
use crate::fleet::{self, Fleet};
use crate::gauges::{cpu_per_minute, peak_memory};

const PLAIN_PODS_PER_NODE: u32 = 20;
const CHURN: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Args {
    /// The sizes of fleet, in nodes with ten attached volumes each
    #[arg(long, value_delimiter = ',', default_values_t = [SMALL, LARGE], value_parser = fleet::size())]
    nodes: Vec<u32>,

    /// Run only these stages
    #[arg(long, value_delimiter = ',', value_name = "STAGES")]
    only: Vec<Stage>,

    /// Have etcd not report its progress. This needs etcd 3.4.16 in MOORAGE_SANDBOX_TOOLS
    #[arg(long)]
    no_etcd_progress: bool,
}

/// In the order that they run. From `Delivery` on the control plane has a lower priority, and the
/// last two leave the fleet changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Stage {
    /// `serve all`: start-up, idle CPU, and CPU per call
    Start,
    /// `serve all` with TLS and a token: CPU per call
    Secured,
    /// kube-scheduler
    Scheduler,
    /// The attach/detach controller
    Controller,
    /// `serve all`: `why`, `plan`, findings and idle CPU, with and without a zone down
    Outage,
    /// A process for each part: reads, replicas, agents, stalled subscribers and memory
    Parts,
    /// `serve all`: from an API write to 100 subscribers
    Delivery,
    /// `serve all`: filter latency and peak memory, with churn and a relist
    Relist,
    /// `serve all` with 20 more pods on each node, none with a volume
    PlainPods,
    /// A zone fails. Only on fleets of up to 500 nodes
    Zone,
}

pub async fn run(Args { nodes, only, no_etcd_progress }: Args) -> Result<()> {
    let (mut fleets, mut failed) = (BTreeMap::<u32, Figures>::new(), 0);
    let stages = Stage::value_variants().iter().filter(|it| only.is_empty() || only.contains(it));
    for nodes in nodes {
        let fleet = match no_etcd_progress {
            true => Fleet::start_without_progress(nodes).await?,
            false => Fleet::start(nodes).await?,
        };
        let figures = fleets.entry(nodes).or_default();
        let control_plane = fleet.processes().len();
        for stage in stages.clone() {
            if let Err(error) = stage.run(&fleet, figures).await {
                eprintln!("  the stage {stage:?} failed: {error:#}");
                failed += 1;
            }
            for process in fleet.processes()[control_plane..].iter().rev() {
                if process.exit_status().is_none() {
                    process.terminate().await?;
                }
            }
        }
    }
    let missed = targets::print(&fleets);
    ensure!(missed + failed == 0, "targets missed: {missed}; stages failed: {failed}");
    Ok(())
}

impl Stage {
    async fn run(self, fleet: &Fleet, figures: &mut Figures) -> Result<()> {
        match self {
            Self::Start => start(fleet, figures).await?,
            Self::Secured => secured(fleet, figures).await?,
            Self::Outage => outage::run(fleet, figures).await?,
            Self::Delivery => {
                let moorage = launch::whole(fleet, &[]).await?;
                fleet.lower_priority()?;
                let latencies = delivery::latencies(fleet, &moorage).await?;
                figures.set_all([Figure::DirectDelivery, Figure::Delivery], latencies);
            }
            Self::Relist => relist(fleet, figures).await?,
            Self::Parts => parts(fleet, figures).await?,
            Self::Scheduler => peers::scheduler(fleet, figures).await?,
            Self::Controller => {
                figures.set(Figure::ControllerIdleCpu, peers::idle_controller(fleet).await?);
            }
            Self::PlainPods => {
                fleet.add_plain_pods(fleet.nodes * PLAIN_PODS_PER_NODE).await?;
                let moorage = launch::whole(fleet, &[]).await?;
                figures.set(Figure::PlainPodsMemory, peak_memory(&moorage)?);
            }
            Self::Zone if fleet.nodes > SMALL => {}
            Self::Zone => figures.set(Figure::ZoneEvents, zone::fail(fleet).await?),
        }
        Ok(())
    }
}

async fn start(fleet: &Fleet, figures: &mut Figures) -> Result<()> {
    let (moorage, costs) =
        starts::timed(fleet, || launch::ready(fleet, "all", &[]), |it| it).await?;
    launch::holds_the_fleet(fleet, &moorage).await?;
    figures.set_all([Figure::StartTime, Figure::StartCpu, Figure::StartServerCpu], costs);
    figures.set(Figure::StartMemory, peak_memory(&moorage)?);
    let client = Client::plain(&moorage);
    for (route, claim) in filter::cases() {
        let cost = filter::cost(fleet, &client, &[&moorage], (route, claim)).await?;
        figures.set(Figure::FilterCpu(route, claim), cost);
    }
    figures.set(Figure::SmallReadCpu, reads::cost(fleet, &client, &moorage).await?);
    figures.set(Figure::IdleCpu, cpu_per_minute(&moorage).await?);
    Ok(())
}

async fn secured(fleet: &Fleet, figures: &mut Figures) -> Result<()> {
    let (moorage, client) = launch::secured(fleet).await?;
    for (route, claim) in filter::cases() {
        let cost = filter::cost(fleet, &client, &[&moorage], (route, claim)).await?;
        figures.set(Figure::SecuredFilterCpu(route, claim), cost);
    }
    figures.set(Figure::SecuredSmallReadCpu, reads::cost(fleet, &client, &moorage).await?);
    Ok(())
}

async fn relist(fleet: &Fleet, figures: &mut Figures) -> Result<()> {
    let proxy = fleet.proxy().await?;
    let moorage = launch::whole(fleet, &["--kubeconfig", proxy.kubeconfig()]).await?;
    let client = Client::plain(&moorage);
    fleet.lower_priority()?;
    let churn = fleet.churning(async {
        tokio::time::sleep(CHURN).await;
        Ok(())
    });
    figures.set(Figure::ChurnLatency, filter::latency(fleet, &client, churn).await?);
    let relist = fleet.churning(relist::force(&proxy, &moorage));
    figures.set(Figure::RelistLatency, filter::latency(fleet, &client, relist).await?);
    launch::holds_the_fleet(fleet, &moorage).await?;
    figures.set(Figure::PeakMemory, peak_memory(&moorage)?);
    Ok(())
}

async fn parts(fleet: &Fleet, figures: &mut Figures) -> Result<()> {
    let parts = Parts::start(fleet).await?;
    let Parts { caches: [cache, _], gateway, node_health, csi_updater, disk_action } = &parts;
    let client = Client::plain(gateway);
    for (route, claim) in filter::cases() {
        let cost = filter::cost(fleet, &client, &[gateway, cache], (route, claim)).await?;
        figures.set(Figure::PartsFilterCpu(route, claim), cost);
    }
    let empty = reads::empty_handler(fleet).await?;
    let rates = reads::rates(fleet, [empty, cache.address(), gateway.address()]).await?;
    figures.set_all([Figure::EmptyRate, Figure::DirectRate, Figure::GatewayRate], rates);
    figures.set(Figure::StandbyShare, reads::standby_share(fleet, &parts).await?);

    let agents = agents::cost(fleet, csi_updater).await?;
    figures.set(Figure::AgentWrites, agents.api_writes);
    figures.set(Figure::AgentCpu, agents.cpu_per_minute);
    for (part, service) in [
        ("volume-cache", cache),
        ("node-health", node_health),
        ("csi-updater", csi_updater),
        ("disk-action", disk_action),
        ("gateway", gateway),
    ] {
        figures.set(Figure::PartMemory(part), peak_memory(service)?);
    }
    figures.set_all(
        [Figure::BeforeStalled, Figure::WithStalled, Figure::StillWithStalled],
        stalled::memories(fleet, &parts).await?,
    );
    Ok(())
}
