//! `upstream` rules against the real kube-scheduler, on random clusters.
//!
//! `MOORAGE_DIFFERENTIAL_FIRST_SEED` and `MOORAGE_DIFFERENTIAL_SEEDS` choose the clusters.
//!
//! A batch of seeds is written whole into a new API server, where no controller changes it. Only
//! then do the judges start, and with the watch cache off their first lists come from etcd: so
//! both have seen everything.

mod generator;
mod loader;
mod ours;
mod upstream;
mod verdict;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use moorage_e2e::Sandbox;

use self::generator::Scenario;
use self::verdict::{Cause, Tally, Verdict};

/// The seeds that share an API server, and the number that run by default. The scheduler tries
/// each pod on every seed's nodes, so larger batches cost more than they save.
const BATCH: usize = 42;

#[tokio::test]
async fn upstream_rules_give_kube_schedulers_verdicts_on_random_clusters() -> Result<()> {
    let first = setting("MOORAGE_DIFFERENTIAL_FIRST_SEED", 0)?;
    let count = setting("MOORAGE_DIFFERENTIAL_SEEDS", BATCH as u64)?;
    ensure!(count > 0, "MOORAGE_DIFFERENTIAL_SEEDS must be at least 1");
    let seeds: Vec<u64> = (first..first.saturating_add(count)).collect();

    let (mut tally, mut differences) = (Tally::default(), Vec::new());
    for batch in seeds.chunks(BATCH) {
        let scenarios: Vec<_> = batch.iter().copied().map(Scenario::generate).collect();
        differences.extend(compare(&scenarios, &mut tally).await?);
    }
    println!("{count} seeds from {first}, {} differences: {tally:#?}", differences.len());
    ensure!(differences.is_empty(), "the judges differ:\n\n{}", differences.join("\n\n"));

    // A few seeds, run to look into a difference, need not show everything.
    if seeds.len() >= BATCH {
        let rarest = tally.fit_everywhere.min(tally.fit_somewhere).min(tally.fit_nowhere);
        ensure!(rarest * 10 >= tally.pods, "the verdicts are too alike");
        let unseen: Vec<_> = Cause::ALL
            .iter()
            .filter(|c| !tally.causes.contains_key(c) || !tally.named.contains(c))
            .collect();
        ensure!(unseen.is_empty(), "a judge refused no pod for {unseen:?}");
    }
    Ok(())
}

pub fn setting(variable: &str, default: u64) -> Result<u64> {
    match std::env::var(variable) {
        Ok(text) => text.parse().with_context(|| format!("{variable}={text} is not a number")),
        Err(_) => Ok(default),
    }
}

/// Has both judges try every pod, and describes each verdict on which they differ.
async fn compare(scenarios: &[Scenario], tally: &mut Tally) -> Result<Vec<String>> {
    // It is on by default from 1.31.
    let builder = Sandbox::builder().feature_gate("CSIMigrationPortworx", true);
    let sandbox = builder.api_server_flag("--watch-cache=false").start().await?;
    sandbox.install_crds().await?;
    sandbox.create_all(generator::shared()).await?;
    futures::stream::iter(scenarios)
        .map(|scenario| loader::load(&sandbox, &scenario.objects))
        .buffer_unordered(4)
        .try_collect::<()>()
        .await?;

    let pods: Vec<_> = scenarios.iter().flat_map(|scenario| scenario.candidates.clone()).collect();
    let (upstream, judge) =
        tokio::try_join!(upstream::judge(&sandbox, &pods), ours::Judge::start(&sandbox))?;

    let mut differences = Vec::new();
    for scenario in scenarios {
        for pod in &scenario.candidates {
            let (ours, theirs) = (judge.judge(&sandbox, scenario, pod).await?, &upstream[pod]);
            tally.add(theirs, &ours, scenario.nodes.len());
            let old = !sandbox.tools().is_at_least(32);
            if !(ours.agrees_with(theirs) || old && overlooks_nodes(scenario, theirs, &ours)) {
                let file = keep(scenario)?;
                differences.push(format!(
                    "{pod} in {}\n  kube-scheduler: {theirs}\n  Moorage:        {ours}",
                    file.display()
                ));
            }
        }
    }
    Ok(differences)
}

/// Whether the judges differ only on nodes that kube-scheduler never looked at. Where a volume's
/// node affinity has hostnames, older ones look only at the nodes of those names.
fn overlooks_nodes(scenario: &Scenario, theirs: &Verdict, ours: &Verdict) -> bool {
    let looked_at = theirs.feasible.len() + theirs.causes.values().sum::<usize>();
    !theirs.words.contains(upstream::OTHER_SEED)
        && theirs.feasible.is_subset(&ours.feasible)
        && looked_at + ours.feasible.difference(&theirs.feasible).count() <= scenario.nodes.len()
}

/// Writes a scenario's objects where they outlast the test.
fn keep(scenario: &Scenario) -> Result<PathBuf> {
    let name = format!("differential-{}.json", scenario.seed);
    let file = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::write(&file, serde_json::to_string_pretty(&scenario.objects)?)?;
    Ok(file)
}
