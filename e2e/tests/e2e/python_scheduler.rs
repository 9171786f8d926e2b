//! The example scheduler in Python, which is the sandbox's only one.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use moorage_e2e::objects::{self, text};
use moorage_e2e::{Process, Sandbox, Simulation, With, python};
use serde_json::{Value, json};

fn example(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/python-scheduler").join(file)
}

#[tokio::test]
async fn the_python_scheduler_places_pods_within_limits_and_outlives_the_gateway() -> Result<()> {
    let python = python(&example("requirements.txt")).await?;
    let sandbox = Sandbox::builder().controller_manager().start().await?;
    sandbox.install_crds().await?;
    let simulation = Simulation::start(&sandbox).await?;
    let node = |name| simulation.add_node_with_limit(name, "east", 1);
    tokio::try_join!(node("n1"), node("n2"), node("n3"))?;
    sandbox.patch("Node", "n3", json!({"spec": {"unschedulable": true}})).await?;
    let moorage = sandbox.serve("all", &[]).await?;

    let stubs = sandbox.folder();
    sandbox.command(example("generate")).arg(stubs).env("PYTHON", &python).stdout().await?;
    let inherited = env::var_os("PATH").unwrap_or_default();
    let with_kubectl =
        [sandbox.tools().folder().to_owned()].into_iter().chain(env::split_paths(&inherited));
    // -P skips any stubs that were generated beside the script.
    let scheduler = sandbox
        .command(&python)
        .arg("-P")
        .arg(example("scheduler.py"))
        .args(["--server", &moorage.address()])
        .env("PYTHONPATH", stubs)
        .env("PATH", env::join_paths(with_kubectl)?)
        .spawn("python-scheduler")
        .await?;

    let ours = json!({"spec": {"template": {"spec": {"schedulerName": "python"}}}});
    sandbox.create(&objects::pending_pod("not-ours", &[])).await?;
    sandbox.create(&objects::stateful_set("db", 3, Simulation::CLASS).with(ours)).await?;
    running_on(&sandbox, &scheduler, &["n1", "n2"]).await?;
    let says_why = || async {
        let log = scheduler.log();
        ensure!(
            log.lines().any(|line| line.contains("waits") && line.contains(Simulation::DRIVER))
        );
        Ok(())
    };
    scheduler.until("the third pod is said to lack a slot", says_why).await?;

    moorage.terminate().await?;
    sandbox.patch("Node", "n3", json!({"spec": {"unschedulable": null}})).await?;
    moorage.restart().await?;
    running_on(&sandbox, &scheduler, &["n1", "n2", "n3"]).await?;
    assert_eq!(sandbox.get("Pod", "not-ours").await?["spec"]["nodeName"], Value::Null);
    Ok(())
}

/// Waits until each of `nodes` runs one pod, and no other pod has a node.
async fn running_on(sandbox: &Sandbox, scheduler: &Process, nodes: &[&str]) -> Result<()> {
    let expected: BTreeSet<_> = nodes.iter().map(|node| (*node, "Running")).collect();
    let probe = || async {
        let pods = sandbox.list("Pod").await?;
        let placed: Vec<_> = pods
            .iter()
            .filter_map(|pod| {
                Some((pod["spec"]["nodeName"].as_str()?, text(&pod["status"]["phase"])))
            })
            .collect();
        let all_there = placed.iter().copied().collect::<BTreeSet<_>>() == expected;
        ensure!(all_there && placed.len() == nodes.len(), "the pods are {placed:?}");
        Ok(())
    };
    scheduler.until(&format!("pods run on {nodes:?}"), probe).await
}
