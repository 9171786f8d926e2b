//! Filtering one pod over all nodes: what it costs, and how long it takes while the cache is busy.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use moorage_e2e::objects::{items, text};
use moorage_e2e::{Process, eventually};
use moorage_proto::volumecache::v1::placement_service_client::PlacementServiceClient;
use moorage_proto::volumecache::v1::pod_source::Source;
use moorage_proto::volumecache::v1::{FilterRequest, PodSource};
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};

use super::client::Client;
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

/// How the gateway is asked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    Grpc,
    /// With the names of all nodes in the request.
    Extender,
}

impl Route {
    pub const ALL: [Self; 2] = [Self::Grpc, Self::Extender];
}

/// Each route with each claim.
pub fn cases() -> impl Iterator<Item = (Route, Claim)> {
    Route::ALL.into_iter().flat_map(|route| Claim::ALL.map(|claim| (route, claim)))
}

/// A call, and the answer that it must get.
#[derive(Clone)]
struct Question {
    client: Client,
    route: Route,
    /// The pod, or the extender's whole request.
    json: String,
    nodes: u32,
    /// The only zone where the pod fits, if not everywhere.
    zone: Option<u32>,
}

impl Question {
    /// One that has been answered once, so that the gateway is known to have a leader.
    async fn new(fleet: &Fleet, client: &Client, route: Route, claim: Claim) -> Result<Self> {
        let spare = fleet.volume(SPARES.start);
        let (name, zone) = match claim {
            Claim::Bound => (spare.claim(), Some(spare.zone())),
            Claim::Dynamic => (DYNAMIC_CLAIM.into(), None),
            Claim::Local => (LOCAL_CLAIM.into(), None),
        };
        let pod = fleet.pending_pod("new", &name)?;
        let names: Vec<_> = (0..fleet.nodes).map(|number| fleet.volume(number).node()).collect();
        let json = match route {
            Route::Grpc => pod.to_string(),
            Route::Extender => json!({"Pod": pod, "Nodes": null, "NodeNames": names}).to_string(),
        };
        let question = Self { client: client.clone(), route, json, nodes: fleet.nodes, zone };
        eventually("a first filter is answered", || question.clone().ask()).await?;
        Ok(question)
    }

    /// How long the right answer took.
    async fn ask(self) -> Result<Duration> {
        match self.route {
            Route::Grpc => self.ask_by_grpc().await,
            Route::Extender => self.ask_the_extender().await,
        }
    }

    async fn ask_by_grpc(&self) -> Result<Duration> {
        let pod = PodSource { source: Some(Source::Json(self.json.clone())) };
        let request = FilterRequest { pods: vec![pod], ..Default::default() };
        let mut client = PlacementServiceClient::new(self.client.transport());
        let began = Instant::now();
        let mut reply = client.filter(request).await?.into_inner();
        let took = began.elapsed();
        let fit = reply.fits.pop().context("the reply has no pod")?;
        let refused = fit.refusals.iter().flat_map(|refusal| &refusal.nodes);
        self.check(fit.feasible_nodes.iter().map(String::as_str), refused).map(|()| took)
    }

    async fn ask_the_extender(&self) -> Result<Duration> {
        let began = Instant::now();
        let reply = self.client.post("/extender/filter", &self.json).await?;
        let (took, reply) = (began.elapsed(), serde_json::from_str::<Value>(&reply)?);
        ensure!(reply["Error"] == "", "the extender says {}", reply["Error"]);
        let refused = ["FailedNodes", "FailedAndUnresolvableNodes"].map(|it| reply[it].as_object());
        let refused = refused.into_iter().flatten().flat_map(|nodes| nodes.keys());
        self.check(items(&reply["NodeNames"]).iter().map(text), refused).map(|()| took)
    }

    fn check<'a>(
        &self,
        feasible: impl Iterator<Item = &'a str>,
        refused: impl Iterator<Item = &'a String>,
    ) -> Result<()> {
        let (feasible, refused) = (feasible.map(|it| (it, true)), refused.map(|it| (&**it, false)));
        let mut unseen = vec![true; self.nodes as usize];
        for (node, fits) in feasible.chain(refused) {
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

/// The milliseconds of CPU that `processes` together spend on one call of `client`.
pub async fn cost(
    fleet: &Fleet,
    client: &Client,
    processes: &[&Process],
    (route, claim): (Route, Claim),
) -> Result<f64> {
    let question = Question::new(fleet, client, route, claim).await?;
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
    client: &Client,
    event: impl Future<Output = Result<()>>,
) -> Result<f64> {
    let mut questions = Vec::new();
    for claim in Claim::ALL {
        questions.push(Question::new(fleet, client, Route::Grpc, claim).await?);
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
