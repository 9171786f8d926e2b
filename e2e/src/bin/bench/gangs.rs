//! The gang scheduler in clients/go, with its informers on the gateway and on the API server.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use moorage_e2e::{Process, With, objects};
use serde_json::json;

use crate::fleet::{self, DRIVER, FLEET_TIMEOUT, Fleet};
use crate::gauges::{cpu, peak_memory};

const GANG_SIZE: usize = 10;
const GANGS: usize = 50;
const PODS: usize = GANGS * GANG_SIZE;
/// Each with the flags that choose it.
const SOURCES: [(&str, &[&str]); 2] = [("gateway", &[]), ("api-server", &["--direct"])];

#[derive(clap::Args)]
pub struct Args {
    /// The scheduler, built without the race detector
    program: PathBuf,
    /// The size of the fleet, in nodes with ten attached volumes each
    #[arg(long, default_value_t = 500, value_parser = fleet::size())]
    nodes: u32,
}

pub async fn run(Args { program, nodes }: Args) -> Result<()> {
    let (program, fleet) = (program.canonicalize()?, Fleet::start(nodes).await?);
    let moorage = fleet.serve("all", &["--resource-idle-timeout=1h"]).await?;
    moorage.serving("moorage.volumecache.v1.PlacementService").await?;
    let start = async |flags: &[&str]| {
        let command = fleet.command(&program).args(["--server", &moorage.address()]).args(flags);
        let scheduler = command.spawn("gang-scheduler").await?;
        logs(&scheduler, "\"Synced\"", 1).await?;
        anyhow::Ok(scheduler)
    };

    // Only in the first round does the gateway have to list.
    for round in 1..=4 {
        for (source, flags) in SOURCES {
            let began = Instant::now();
            let scheduler = start(flags).await?;
            let (took, cpu, peak) = (began.elapsed(), cpu(&scheduler)?, peak_memory(&scheduler)?);
            println!(
                "round {round}, {source}: synced in {took:.2?}, {cpu:.2} s CPU, {peak:.0} MiB"
            );
            scheduler.terminate().await?;
        }
    }
    for (source, flags) in SOURCES {
        let create = async |index| create_member(&fleet, source, index).await;
        stream::iter(0..PODS).map(create).buffer_unordered(16).try_collect::<()>().await?;
        let (scheduler, began) = (start(flags).await?, Instant::now());
        logs(&scheduler, "\"Placed\"", GANGS).await?;
        let (rate, peak) = (PODS as f64 / began.elapsed().as_secs_f64(), peak_memory(&scheduler)?);
        println!("{source}: {PODS} pods in {GANGS} gangs, {rate:.0} a second, {peak:.0} MiB");
        scheduler.terminate().await?;
    }
    let pods = fleet.kubectl(&["get", "pods", "--field-selector=spec.nodeName=", "--output=name"]);
    let unplaced = pods.stdout().await?;
    ensure!(unplaced.is_empty(), "these have no node:\n{unplaced}");
    Ok(())
}

/// A pending pod with a bound claim.
async fn create_member(fleet: &Fleet, prefix: &str, index: usize) -> Result<()> {
    let name = format!("{prefix}-{index}");
    let pod = objects::pending_pod(&name, &[&name]).with(json!({
        "metadata": {
            "labels": {"moorage.io/gang": format!("{prefix}-{}", index / GANG_SIZE)},
            "annotations": {"moorage.io/gang-size": GANG_SIZE.to_string()},
        },
        "spec": {"schedulerName": "gang"},
    }));
    let volume = objects::bound_pv(&name, DRIVER, &name, &name);
    fleet.create_all([volume, objects::bound_claim(&name, &name), pod]).await
}

/// Looks more often than `eventually` does, as the wait is timed.
async fn logs(scheduler: &Process, text: &str, times: usize) -> Result<()> {
    let began = Instant::now();
    while scheduler.log().matches(text).count() < times {
        let may_come = scheduler.exit_status().is_none() && began.elapsed() < FLEET_TIMEOUT;
        ensure!(may_come, "the scheduler did not log {text}:\n{}", scheduler.log_tail());
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}
