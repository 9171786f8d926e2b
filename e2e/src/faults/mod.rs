//! Faults thrown at two replicas of every service, and the invariants checked after each.
//!
//! Clients declare, reserve, bind, read and watch through the gateways throughout. In each round a
//! fault begins, one node fails and another recovers, and the fault ends. Then the writers finish
//! what they are doing and wait, and everything is compared with the API server. The seed fixes the
//! faults, their targets and their lengths; it cannot fix how the processes interleave.

mod calls;
mod declarer;
mod facts;
mod fault;
mod fleet;
mod link;
mod race;
mod report;
mod scenario;
mod watcher;

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::Instant;

use self::calls::Calls;
use self::declarer::Declarer;
pub use self::fault::Fault;
use self::fleet::{Fleet, Replica};
use self::race::Races;
pub use self::report::{Report, Round};
use self::scenario::Scenario;
use self::watcher::Watchers;
use crate::sandbox::Sandbox;
use crate::wait::eventually;

/// What to run.
pub struct Plan {
    /// Chooses the faults.
    pub seed: u64,
    /// How many faults. Every kind comes once before any comes again.
    pub faults: usize,
    /// The services' `--lease-duration`.
    pub lease: Duration,
}

/// Runs `plan`, and stops at the first invariant that does not hold.
pub async fn run(plan: &Plan, progress: impl Fn(&Round)) -> Result<Report> {
    // The run itself marks a silent node Unknown, so that no outage of the API server can.
    let builder = Sandbox::builder().controller_manager().node_grace(Duration::from_secs(86_400));
    // It also counts every Event, which Kubernetes would drop after an hour.
    let builder = builder.api_server_flag("--event-ttl=24h");
    let sandbox = builder.start().await?;
    let scenario = Scenario::start(&sandbox).await?;
    let fleet = Fleet::start(&sandbox, plan.lease).await?;
    let run = Run {
        sandbox: &sandbox,
        calls: Calls::new(fleet.gateways()?),
        declarer: Declarer::default(),
        races: Races::default(),
        watchers: Watchers::default(),
        scenario,
        fleet,
    };
    let rounds = tokio::select! {
        Err(error) = run.clients() => Err(error),
        rounds = run.rounds(plan, progress) => rounds,
    };
    Ok(Report {
        rounds: rounds.with_context(|| format!("with seed {}", plan.seed))?,
        writes: run.declarer.acknowledged(),
        binds: run.races.won(),
        events: run.scenario.expected_events(),
        changes: run.watchers.changes(),
    })
}

struct Run<'a> {
    sandbox: &'a Sandbox,
    scenario: Scenario,
    fleet: Fleet,
    calls: Calls,
    declarer: Declarer,
    races: Races,
    watchers: Watchers,
}

impl Run<'_> {
    /// Runs the clients until one of them sees something wrong.
    async fn clients(&self) -> Result<Infallible> {
        tokio::select! {
            ended = self.calls.keep_reading() => ended.context("reading"),
            ended = self.declarer.run(&self.calls) => ended.context("declaring"),
            ended = self.races.run(&self.calls, self.sandbox) => ended.context("binding"),
            ended = self.watchers.run(&self.calls) => ended.context("watching"),
        }
    }

    async fn rounds(&self, plan: &Plan, progress: impl Fn(&Round)) -> Result<Vec<Round>> {
        let mut rng = fastrand::Rng::with_seed(plan.seed);
        let mut rounds = Vec::new();
        self.check().await.context("before the first fault")?;
        self.calls.take_stats();
        for (number, fault) in (1..).zip(Fault::draw(&mut rng, plan.faults)) {
            let began = Instant::now();
            let title = format!("fault {number}, {fault}");
            let injecting =
                fault.inject(self.sandbox, &self.scenario, &self.fleet, &self.calls, &mut rng);
            let injection = injecting.await.context(title.clone())?;
            let healed = Instant::now();
            self.check().await.with_context(|| format!("after {title} ({})", injection.target))?;
            let stats = self.calls.take_stats();
            let round = Round {
                number,
                fault,
                target: injection.target,
                reaction: injection.reaction,
                calls: stats.calls,
                failures: stats.failures,
                longest_call: stats.longest,
                recovery: healed.elapsed(),
                length: began.elapsed(),
                load: report::load(),
            };
            progress(&round);
            rounds.push(round);
        }
        let fenced = self.scenario.fence(&self.calls.health).await;
        fenced.context("releasing a volume with proof")?;
        Ok(rounds)
    }

    /// Checks every invariant. What may lag is waited for; what may never be so fails at once.
    async fn check(&self) -> Result<()> {
        let Self { sandbox, scenario, fleet, calls, declarer, races, .. } = self;
        fleet.settled().await?;
        let _writers_wait = calls.pause_writers().await;
        tokio::try_join!(
            async { declarer.check(&facts::declared(sandbox).await?).context("a write is lost") },
            async { races.check(sandbox).await.context("a volume is given twice") },
            async {
                eventually("each Event is recorded once", || scenario.check_events()).await?;
                scenario
                    .check_nothing_released()
                    .await
                    .context("a volume is released without proof")
            },
            eventually("caches and watchers equal a fresh list", || self.check_copies()),
        )?;
        races.clear(sandbox).await
    }

    async fn check_copies(&self) -> Result<()> {
        let (stored, episodes) =
            tokio::try_join!(facts::stored(self.sandbox), facts::episodes(self.sandbox))?;
        for Replica { name, service, .. } in self.fleet.replicas(fleet::CACHE) {
            let volumes = facts::volumes(service).await?;
            facts::same(&facts::cached(&volumes), &stored).context(name.clone())?;
            ensure!(self.watchers.volumes() == volumes, "the watcher differs from {name}");
        }
        facts::same(&self.watchers.episodes(), &episodes).context("the watcher of episodes")
    }
}
