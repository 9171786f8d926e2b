//! Filtering one pod over all nodes: what it costs, and how long it takes while the cache is busy.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use moorage_e2e::{Process, Service};
use moorage_proto::volumecache::v1::placement_service_client::PlacementServiceClient;
use moorage_proto::volumecache::v1::pod_source::Source;
use moorage_proto::volumecache::v1::{FilterRequest, PodFit, PodSource};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};
use tonic::transport::Channel;

use crate::fleet::{DYNAMIC_CLAIM, Fleet, LOCAL_CLAIM, SPARES, ZONES, node_number};
use crate::gauges::{cpu, p99};

const CALLS: u32 = 1_000;
/// The pace of a scheduler that places 50 pods a second.
const PACE: Duration = Duration::from_millis(20);

/// What the pod's one claim is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    Bound,
    Dynamic,
    Local,
}

impl Claim {
    pub const ALL: [Self; 3] = [Self::Bound, Self::Dynamic, Self::Local];
}

/// A call, and the answer that it must get.
#[derive(Clone)]
struct Question {
    client: PlacementServiceClient<Channel>,
    request: FilterRequest,
    nodes: u32,
    /// The only zone where the pod fits, if not everywhere.
    zone: Option<u32>,
}

impl Question {
    fn new(fleet: &Fleet, gateway: &Service, claim: Claim) -> Result<Self> {
        let spare = fleet.volume(SPARES.start);
        let (name, zone) = match claim {
            Claim::Bound => (spare.claim(), Some(spare.zone())),
            Claim::Dynamic => (DYNAMIC_CLAIM.into(), None),
            Claim::Local => (LOCAL_CLAIM.into(), None),
        };
        let source = Some(Source::Json(fleet.pending_pod("new", &name)?.to_string()));
        Ok(Self {
            client: PlacementServiceClient::new(gateway.channel()),
            request: FilterRequest { pods: vec![PodSource { source }], ..Default::default() },
            nodes: fleet.nodes,
            zone,
        })
    }

    /// How long the right answer took.
    async fn ask(mut self) -> Result<Duration> {
        let began = Instant::now();
        let mut reply = self.client.filter(self.request.clone()).await?.into_inner();
        let took = began.elapsed();
        self.check(&reply.fits.pop().context("the reply has no pod")?)?;
        Ok(took)
    }

    fn check(&self, fit: &PodFit) -> Result<()> {
        let refused = fit.refusals.iter().flat_map(|refusal| &refusal.nodes);
        let feasible = fit.feasible_nodes.iter().map(|node| (node, true));
        let mut unseen = vec![true; self.nodes as usize];
        for (node, fits) in feasible.chain(refused.map(|node| (node, false))) {
            let number = node_number(node).filter(|number| *number < self.nodes);
            let number = number.with_context(|| format!("there is no {node}"))?;
            let should = self.zone.is_none_or(|zone| number % ZONES == zone);
            ensure!(fits == should, "the verdict on {node} is wrong");
            ensure!(std::mem::take(&mut unseen[number as usize]), "{node} has two verdicts");
        }
        ensure!(!unseen.contains(&true), "a node has no verdict");
        Ok(())
    }
}

/// The milliseconds of CPU that `processes` together spend on one call to `gateway`.
pub async fn cost(
    fleet: &Fleet,
    gateway: &Service,
    processes: &[&Process],
    claim: Claim,
) -> Result<f64> {
    let question = Question::new(fleet, gateway, claim)?;
    let spent = || processes.iter().map(|process| cpu(process)).sum::<Result<f64>>();
    let before = spent()?;
    for _ in 0..CALLS {
        question.clone().ask().await?;
    }
    Ok((spent()? - before) * 1e3 / f64::from(CALLS))
}

/// The p99 in milliseconds of calls for each kind of claim in turn, for as long as `event` lasts.
/// A call does not wait for the one before, so a stall counts against every call that it holds up.
pub async fn latency(
    fleet: &Fleet,
    gateway: &Service,
    event: impl Future<Output = Result<()>>,
) -> Result<f64> {
    let mut questions = Vec::new();
    for claim in Claim::ALL {
        let question = Question::new(fleet, gateway, claim)?;
        question.clone().ask().await?;
        questions.push(question);
    }
    let (mut calls, mut ticks) = (JoinSet::new(), tokio::time::interval(PACE));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut event = std::pin::pin!(event);
    for question in questions.iter().cycle() {
        tokio::select! {
            _ = ticks.tick() => drop(calls.spawn(question.clone().ask())),
            ended = &mut event => { ended?; break }
        }
    }
    p99(calls.join_all().await.into_iter().collect::<Result<_>>()?)
}
