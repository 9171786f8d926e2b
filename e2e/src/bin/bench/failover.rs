//! From the word that a node is off until its volume has a VolumeAttachment on another node.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use moorage_e2e::{Sandbox, Simulation, Workload};
use moorage_proto::nodehealth::v1::FenceNodeRequest;
use moorage_proto::nodehealth::v1::node_health_service_client::NodeHealthServiceClient;
use tokio::time::{Instant, sleep};

const BUDGET: Duration = Duration::from_millis(1500);
/// With the taint alone it is the pod garbage collector that force-deletes, once in each period.
const COLLECTOR_PERIOD: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Args {
    /// How many nodes fail in each of the three ways
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=8))]
    trials: u32,
}

pub async fn run(Args { trials }: Args) -> Result<()> {
    let sandbox = Sandbox::builder()
        .controllers()
        .controller_manager_flag("--kube-api-qps=20")
        .controller_manager_flag("--kube-api-burst=30")
        .gogc(100)
        .quiet()
        .start()
        .await?;
    let simulation = Simulation::start(&sandbox).await?;
    sandbox.install_crds().await?;
    let moorage = sandbox.serve("all", &["--failover"]).await?;
    moorage.ready().await?;

    let (mut workloads, mut machines) = (Vec::new(), Vec::new());
    for index in 0..3 * trials {
        let (workload, machine) =
            Workload::start(&sandbox, &simulation, &format!("n{index}")).await?;
        workloads.push(workload);
        machines.push(machine);
    }
    simulation.add_node("spare", Workload::ZONE).await?;
    for machine in machines {
        machine.power_off().await;
    }
    try_join_all(workloads.iter().map(Workload::unreachable)).await?;
    let (running, rest) = workloads.split_at(trials as usize);
    let (terminating, tainted) = rest.split_at(trials as usize);

    let fence = async |workload: &Workload| {
        let request = FenceNodeRequest { node: workload.node.clone(), powered_off: true };
        NodeHealthServiceClient::new(moorage.channel()).fence_node(request).await?;
        Ok(())
    };
    let mut worst = Duration::ZERO;
    for (title, workloads, evict_first) in
        [("fence, pod running", running, false), ("fence, pod terminating", terminating, true)]
    {
        let mut times = Vec::new();
        for workload in workloads {
            if evict_first {
                sandbox.delete_gracefully("Pod", &workload.pod).await?;
            }
            times.push(measure(workload, fence(workload)).await?);
        }
        worst = worst.max(report(title, times));
    }

    let taint = async |(index, workload): (u32, &Workload)| {
        sleep(COLLECTOR_PERIOD * index / trials).await;
        let taint = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute";
        let command = sandbox.kubectl(&["taint", "node", &workload.node, taint]);
        measure(workload, async { command.stdout().await.map(drop) }).await
    };
    report("the taint alone", try_join_all((0..).zip(tainted).map(taint)).await?);
    try_join_all(workloads.iter().map(Workload::replaced_once)).await?;
    ensure!(worst <= BUDGET, "a fence should take at most {BUDGET:?}");
    Ok(())
}

async fn measure(workload: &Workload, order: impl Future<Output = Result<()>>) -> Result<Duration> {
    let reattachment = workload.reattachment().await?;
    let began = Instant::now();
    let ((), reattached) = tokio::try_join!(order, reattachment)?;
    workload.moved().await?;
    Ok(reattached - began)
}

/// Prints one row, and returns the longest time.
fn report(title: &str, mut times: Vec<Duration>) -> Duration {
    times.sort();
    let [least, median, most] = [0, times.len() / 2, times.len() - 1].map(|index| times[index]);
    let [a, b, c] = [least, median, most].map(|time| time.as_secs_f64());
    println!("{title:<23} least {a:5.2} s   median {b:5.2} s   most {c:5.2} s");
    most
}
