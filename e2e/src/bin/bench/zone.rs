//! A zone's nodes pass the failure threshold together: how long until every claim is told.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use moorage_e2e::objects::{self, text};
use moorage_e2e::{Sandbox, eventually};

const DRIVER: &str = "disk.example.com";
const CLAIMS_PER_NODE: u32 = 10;
const THRESHOLD: Duration = Duration::from_secs(10);
const BUDGET: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Args {
    /// How many nodes fail, each with ten pods that have a claim each
    #[arg(long, default_value_t = 167, value_parser = clap::value_parser!(u32).range(1..=500))]
    nodes: u32,
}

pub async fn run(Args { nodes }: Args) -> Result<()> {
    let sandbox = Sandbox::builder().gogc(100).quiet().start().await?;
    sandbox.install_crds().await?;
    let fill = async |index: u32| {
        let node = format!("node-{index}");
        sandbox.create(&objects::node(&node)).await?;
        for name in (0..CLAIMS_PER_NODE).map(|claim| format!("{node}-{claim}")) {
            let volume = objects::bound_pv(&name, DRIVER, &name, &name);
            let users = [objects::bound_claim(&name, &name), objects::pod(&name, &node, &[&name])];
            sandbox.create_all([volume].into_iter().chain(users)).await?;
        }
        anyhow::Ok(())
    };
    stream::iter(0..nodes).map(fill).buffer_unordered(16).try_collect::<()>().await?;
    let threshold = format!("--failure-threshold={}s", THRESHOLD.as_secs());
    let moorage = sandbox.serve("all", &[&threshold]).await?;
    moorage.ready().await?;

    let since = Timestamp::from_second(Timestamp::now().as_second())?;
    let fail = async |index: u32| {
        let node = format!("node-{index}");
        sandbox.patch_status("Node", &node, objects::ready("Unknown", since)).await.map(drop)
    };
    stream::iter(0..nodes).map(fail).buffer_unordered(16).try_collect::<()>().await?;
    let (deadline, events) = (since + THRESHOLD, 2 * nodes * CLAIMS_PER_NODE);
    let all_told = format!("moorage_node_events_total{{reason=\"NodeFailed\"}} {events}\n");
    eventually("every claim and pod is told", || async {
        ensure!(moorage.admin("/metrics").await?.1.contains(&all_told));
        Ok(())
    })
    .await?;
    let told = Timestamp::now().duration_since(deadline).unsigned_abs();

    let stored = sandbox.events("NodeFailed").await?.len();
    ensure!(stored == events as usize, "{stored} Events are stored, not {events}");
    let mut delays = Vec::new();
    for record in sandbox.list("NodeFailure").await? {
        let declared: Timestamp = text(&record["status"]["failTime"]).parse()?;
        delays.push(declared.duration_since(deadline).as_secs_f64());
    }
    delays.sort_by(f64::total_cmp);
    let (first, last) = (delays[0], delays[delays.len() - 1]);
    println!("{nodes} nodes declared failed from {first:.3} s to {last:.3} s past the threshold");
    println!("{events} Events on claims and pods recorded {told:.1?} past it");
    ensure!(told <= BUDGET, "that should take at most {BUDGET:?}");
    Ok(())
}
