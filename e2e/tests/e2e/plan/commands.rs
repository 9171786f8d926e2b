//! The command line, on a cluster that is about to be drained.

use anyhow::{Result, ensure};
use moorage_e2e::Sandbox;
use moorage_e2e::objects::{items, text};
use serde_json::Value;

use super::scenario::Scenario;

const KINDS: &str = "pods,pvc,pv,volumeattachments,nodes,csinodes,csidrivers,storageclasses";

/// The plan for a scenario, from `source`.
pub async fn plan(sandbox: &Sandbox, scenario: &Scenario, source: &str) -> Result<Value> {
    let (verb, going) =
        (if scenario.loss { "lose" } else { "drain" }, format!("going={}", scenario.name));
    let output = sandbox.moorage(&["plan", verb, "-l", &going, "-o", "json", source]).run().await?;
    ensure!(output.stderr.is_empty(), "{output:?}");
    let plan: Value = serde_json::from_str(&output.stdout)?;
    assert_eq!(output.status.code(), Some((plan["strandedCount"] != 0).into()));
    Ok(plan)
}

/// Checks the other sources and forms against the plan that `server` gave.
pub async fn check(
    sandbox: &Sandbox,
    scenario: &Scenario,
    server: &str,
    served: &Value,
) -> Result<()> {
    let save = async |name: &str, kinds: &str| {
        let file = sandbox.folder().join(name);
        std::fs::write(
            &file,
            sandbox.kubectl(&["get", kinds, "-A", "-o", "json"]).stdout().await?,
        )?;
        anyhow::Ok(format!("--filename={}", file.display()))
    };
    for source in
        [format!("--kubeconfig={}", sandbox.kubeconfig()), save("whole.json", KINDS).await?]
    {
        let plan = plan(sandbox, scenario, &source).await?;
        assert_eq!(
            (&plan["pods"], &plan["summary"]),
            (&served["pods"], &served["summary"]),
            "{source}"
        );
    }

    let run = async |args: &[&str]| sandbox.moorage(args).run().await;
    let by_name =
        |format| sandbox.moorage(&["plan", "drain", format, server]).args(&scenario.going).run();
    let (names, table) = (by_name("-oname").await?, by_name("-otable").await?);
    if !scenario.loss {
        ensure!(
            names.stdout.lines().eq(items(&served["strandedPods"]).iter().map(text)),
            "{names:?}"
        );
        ensure!(table.stdout.starts_with(text(&served["summary"])), "{table:?}");
    }
    ensure!(table.stdout.contains("CPU and memory are not judged"), "{table:?}");

    // Every node of the seed goes, so its local volume is stranded wherever it is.
    let all = run(&["plan", "lose", "-l", &format!("seed={}", scenario.name), server]).await?;
    ensure!(
        all.status.code() == Some(1) && all.stdout.contains("data-disk-0 is local to"),
        "{all:?}"
    );
    let no_pods = save("no-pods.json", "pv,pvc,nodes").await?;
    for (args, words) in [
        (["plan", "drain", "nod-1", server], "there is no node \"nod-1\""),
        (["plan", "drain", "-lpool=red", server], "no node matches the selector"),
        (["plan", "drain", "-lpool in", server], "an opening parenthesis"),
        (["plan", "lose", "-lseed", &no_pods], "no Pod was seen"),
        (["volumes", "--unused", "-A", &no_pods], "no Pod was seen"),
    ] {
        let output = run(&args).await?;
        ensure!(output.status.code() == Some(2) && output.stderr.contains(words), "{output:?}");
    }

    let volumes = sandbox.list("PersistentVolume").await?;
    let free = volumes.iter().filter(|it| it["status"]["phase"] == "Available").count();
    let unused = run(&["volumes", "--unused", server]).await?.stdout;
    ensure!(unused.ends_with(&format!("Total: {free} unused volumes, {free}Gi.\n")), "{unused}");
    ensure!(!unused.contains("<unknown>"), "{unused}");
    let wide =
        run(&["volumes", "-owide", &format!("--pod={}/bare", scenario.name), server]).await?.stdout;
    let cells: Vec<_> = wide.split_whitespace().collect();
    ensure!(
        matches!(cells[..], [.., "1Gi", "z0" | "z1", "Bound", "Delete", "<none>", "<none>"]),
        "{wide}"
    );
    Ok(())
}
