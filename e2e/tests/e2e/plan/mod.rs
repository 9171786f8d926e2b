//! `moorage plan` against what the real controllers and scheduler then do, on seeded clusters.
//!
//! `MOORAGE_PLAN_FIRST_SEED` and `MOORAGE_PLAN_SEEDS` choose the clusters. The scheduler breaks ties by
//! chance, so a seed fixes the nodes and workloads, but not where the pods first go.

mod commands;
mod scenario;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use moorage_e2e::objects::{self, condition, items, key, text};
use moorage_e2e::{Sandbox, Simulation, eventually};
use serde_json::{Value, json};

use self::scenario::Scenario;
use crate::differential::setting;

/// The seeds that share a control plane, and the number that run by default.
const BATCH: usize = 3;

/// How often each thing was foretold and then seen.
type Tally = BTreeMap<String, usize>;

#[tokio::test]
async fn the_pods_that_a_plan_strands_are_those_that_do_not_come_back() -> Result<()> {
    let first = setting("MOORAGE_PLAN_FIRST_SEED", 0)?;
    let count = setting("MOORAGE_PLAN_SEEDS", BATCH as u64)?;
    let seeds: Vec<u64> = (first..first.saturating_add(count)).collect();
    let (mut tally, mut disagreements) = (Tally::new(), Vec::new());
    for batch in seeds.chunks(BATCH) {
        disagreements.extend(compare(batch, &mut tally).await?);
        println!("to seed {:?}: {} disagreements: {tally:#?}", batch.last(), disagreements.len());
    }
    ensure!(disagreements.is_empty(), "{}", disagreements.join("\n\n"));
    ensure!(!tally.is_empty(), "no pod was displaced");
    Ok(())
}

async fn compare(seeds: &[u64], tally: &mut Tally) -> Result<Vec<String>> {
    let sandbox = &Sandbox::builder().controllers().start().await?;
    sandbox.install_crds().await?;
    let simulation = &Simulation::start(sandbox).await?;
    let mut scenarios = try_join_all(seeds.iter().map(async |seed| {
        let mut scenario = Scenario::start(*seed, sandbox, simulation).await?;
        let account = format!("{}/default", scenario.name);
        eventually("the namespace has its account", || sandbox.get("ServiceAccount", &account))
            .await?;
        sandbox.create_all(scenario.bare_pod()).await?;
        eventually("every pod runs", || async {
            let pods = pods(sandbox, &scenario).await?;
            let waiting: Vec<_> = pods
                .iter()
                .filter(|it| !is_running(it))
                .map(|it| (key(it), &it["status"]))
                .collect();
            ensure!(
                pods.len() == scenario.pods && waiting.is_empty(),
                "{} pods; {waiting:?}",
                pods.len()
            );
            Ok(())
        })
        .await?;
        anyhow::Ok(scenario)
    }))
    .await?;
    for scenario in &mut scenarios {
        scenario.tighten(sandbox).await?;
    }

    let moorage = sandbox.serve("all", &[]).await?;
    moorage.serving("moorage.volumecache.v1.PlanService").await?;
    let server = format!("--server={}", moorage.address());
    let plans =
        try_join_all(scenarios.iter().map(|it| commands::plan(sandbox, it, &server))).await?;
    commands::check(sandbox, &scenarios[0], &server, &plans[0]).await?;
    drop(moorage);

    let ends = try_join_all(scenarios.iter().map(|it| disrupt(sandbox, it))).await?;
    let mut disagreements = Vec::new();
    for ((scenario, plan), back) in scenarios.iter().zip(&plans).zip(&ends) {
        let faults = contradictions(plan, back, tally);
        if !faults.is_empty() {
            disagreements.push(format!("{}: {faults:?}\nback: {back:?}\n{plan:#}", scenario.name));
        }
    }
    Ok(disagreements)
}

/// The pods of a scenario, apart from its DaemonSet's.
async fn pods(sandbox: &Sandbox, scenario: &Scenario) -> Result<Vec<Value>> {
    let mut pods = sandbox.list("Pod").await?;
    pods.retain(|it| {
        it["metadata"]["namespace"] == scenario.name && it["metadata"]["labels"]["app"] != "agent"
    });
    Ok(pods)
}

fn is_running(pod: &Value) -> bool {
    condition(pod, "Ready") == Some("True")
}

/// A name that a pod shares with its replacement. Each Deployment has one replica.
fn role(pod: &str) -> String {
    pod.split_once('-').filter(|_| pod.starts_with("job")).map_or(pod, |(app, _)| app).into()
}

/// Drains the nodes or loses them, and returns the roles of the pods that run in the end.
async fn disrupt(sandbox: &Sandbox, scenario: &Scenario) -> Result<BTreeSet<String>> {
    let before = pods(sandbox, scenario).await?;
    let is_going =
        |pod: &Value| scenario.going.iter().any(|node| pod["spec"]["nodeName"] == **node);
    let count = scenario.pods
        - before.iter().filter(|it| is_going(it) && it["metadata"]["name"] == "bare").count();
    if scenario.loss {
        lose(sandbox, scenario).await?;
    } else {
        let going = format!("--selector=going={}", scenario.name);
        sandbox.kubectl(&["drain", &going, "--force", "--ignore-daemonsets"]).stdout().await?;
    }

    // A refusal may be from before the others had settled. So each refused pod is made anew, until no
    // more get a node.
    let (mut refused, mut deleted) = (usize::MAX, Vec::<Value>::new());
    loop {
        let (running, waiting): (Vec<_>, Vec<_>) =
            eventually("each pod runs or is refused", || async {
                let pods = pods(sandbox, scenario).await?;
                let is_old = |pod: &Value| {
                    deleted.iter().any(|it| it["metadata"]["uid"] == pod["metadata"]["uid"])
                };
                let mut open = pods
                    .iter()
                    .filter(|it| is_going(it) || is_old(it) || !is_running(it) && !is_refused(it));
                let open = open.next().map(|it| (key(it), &it["status"]));
                ensure!(
                    pods.len() == count && open.is_none(),
                    "{} of {count} pods; {open:?}",
                    pods.len()
                );
                Ok(pods.into_iter().partition(is_running))
            })
            .await?;
        if waiting.is_empty() || waiting.len() == refused {
            return Ok(running.iter().map(|pod| role(text(&pod["metadata"]["name"]))).collect());
        }
        try_join_all(waiting.iter().map(async |pod| sandbox.delete("Pod", &key(pod)).await))
            .await?;
        (refused, deleted) = (waiting.len(), waiting);
    }
}

/// Whether the scheduler has tried the pod on the nodes, and found none.
fn is_refused(pod: &Value) -> bool {
    items(&pod["status"]["conditions"]).iter().any(|it| {
        // It gives these without looking at a node, while an ephemeral volume's claim is on its way.
        let early =
            ["waiting for ephemeral", "not found", "was not created for pod", "is being deleted"];
        it["reason"] == "Unschedulable"
            && !early.iter().any(|words| text(&it["message"]).contains(words))
    })
}

async fn lose(sandbox: &Sandbox, scenario: &Scenario) -> Result<()> {
    for machine in
        scenario.machines.iter().filter(|it| scenario.going.iter().any(|node| node == it.name()))
    {
        machine.power_off().await;
        sandbox
            .patch_status("Node", machine.name(), objects::ready("Unknown", jiff::Timestamp::now()))
            .await?;
    }
    let fenced = json!([{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]);
    // No pod may be evicted before all the nodes are closed to its replacement.
    for patch in [json!({"unschedulable": true}), json!({"taints": fenced})] {
        for node in &scenario.going {
            sandbox.patch("Node", node, json!({"spec": patch})).await?;
        }
    }
    Ok(())
}

/// What `plan` said that the pods which came `back` prove wrong.
fn contradictions(plan: &Value, back: &BTreeSet<String>, tally: &mut Tally) -> Vec<String> {
    let (mut faults, mut left_out) = (Vec::new(), 0);
    for pod in items(&plan["pods"]) {
        let (name, outcome) = (text(&pod["pod"]["name"]), text(&pod["outcome"]));
        let (came, contested) = (back.contains(&role(name)), pod["contested"] == true);
        let holds = match outcome.trim_start_matches("POD_OUTCOME_") {
            "NOT_MOVED" if name.starts_with("agent") => continue,
            "MOVES" => came,
            "STRANDED" => !came || contested,
            other => other == "UNCERTAIN",
        };
        faults.extend((!holds).then(|| name.to_owned()));
        left_out += i64::from(!came);
        let reason = text(&pod["reason"]).trim_start_matches("PLAN_REASON_");
        *tally
            .entry(format!("{outcome} {reason}, contested {contested}, back {came}"))
            .or_default() += 1;
    }
    if plan["searchCutShort"] == false && Some(left_out) < plan["strandedCount"].as_i64() {
        faults.push(format!("only {left_out} were left out"));
    }
    faults
}
