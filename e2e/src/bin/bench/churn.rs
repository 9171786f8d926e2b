//! Whether memory stays flat while volumes, reservations and node failures come and go.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use moorage_e2e::{Service, eventually, objects};
use moorage_proto::time::duration;
use moorage_proto::volumecache::v1::placement_service_client::PlacementServiceClient;
use moorage_proto::volumecache::v1::pod_source::Source;
use moorage_proto::volumecache::v1::{Placement, PodSource, ReserveRequest};
use tokio::time::{Instant, interval, sleep};
use tonic::Code;

use crate::fleet::{self, Fleet, SPARES};
use crate::gauges::{memory, metric};
use crate::scale::launch;

const RESERVATION_PACE: Duration = Duration::from_millis(50);
const RESERVATION_TTL: Duration = Duration::from_secs(1);
const FAILURE_PACE: Duration = Duration::from_secs(2);
/// How much the last quarter of the run may lie above the third. The first half is left out,
/// because a deleted PersistentVolume is remembered for up to ten minutes.
const MOST_GROWTH: f64 = 1.02;

#[derive(clap::Args)]
pub struct Args {
    /// The size of the fleet, in nodes with ten attached volumes each
    #[arg(long, default_value_t = 5_000, value_parser = fleet::size())]
    nodes: u32,

    /// How long it lasts
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(4..=120))]
    minutes: u32,
}

pub async fn run(Args { nodes, minutes }: Args) -> Result<()> {
    let fleet = Fleet::start(nodes).await?;
    let flags = ["--failure-threshold=1s", "--failure-retention=10s"];
    let moorage = launch::whole(&fleet, &flags).await?;
    let end = Instant::now() + Duration::from_secs(60) * minutes;
    let work = async {
        tokio::try_join!(
            sample(&moorage, minutes),
            reserve(&fleet, &moorage, end),
            fail_nodes(&fleet, end)
        )
    };
    let (samples, reservations, failures) = fleet.churning(work).await?;

    launch::holds_the_fleet(&fleet, &moorage).await?;
    eventually("reservations and NodeFailures are gone", || async {
        ensure!(metric(&moorage, "moorage_reservations", "").await? == 0.0, "reservations stand");
        ensure!(fleet.list("NodeFailure").await?.is_empty(), "NodeFailures are left");
        Ok(())
    })
    .await?;
    let replaced = fleet.attached().next().map_or(0, |oldest| oldest.number);
    println!("{replaced} volumes replaced, {reservations} reservations, {failures} node failures");

    let mut quarters = samples.rchunks(samples.len() / 4).map(|it| it.iter().sum::<f64>());
    let growth = quarters.next().unwrap_or_default() / quarters.next().unwrap_or_default();
    println!("the last quarter's memory is {growth:.3} times the third's");
    ensure!(growth <= MOST_GROWTH, "that should be at most {MOST_GROWTH}");
    Ok(())
}

/// The resident MiB at the end of each minute.
async fn sample(moorage: &Service, minutes: u32) -> Result<Vec<f64>> {
    let mut samples = Vec::new();
    for minute in 1..=minutes {
        sleep(Duration::from_secs(60)).await;
        let resident = memory(moorage)?;
        println!("  minute {minute:>3}  {resident:.1} MiB");
        samples.push(resident);
    }
    Ok(samples)
}

/// Reserves for pods of ever new names and lets that expire. Returns for how many.
async fn reserve(fleet: &Fleet, moorage: &Service, end: Instant) -> Result<u32> {
    let mut client = PlacementServiceClient::new(moorage.channel());
    let (mut ticks, mut count) = (interval(RESERVATION_PACE), 0);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    while ticks.tick().await < end {
        let spare = fleet.volume(SPARES.start + count % SPARES.len() as u32);
        let pod = objects::pending_pod(&format!("passing-{count}"), &[&spare.claim()]);
        let pod = Some(PodSource { source: Some(Source::Json(pod.to_string())) });
        let request = ReserveRequest {
            placements: vec![Placement { pod, node: spare.node() }],
            ttl: Some(duration(RESERVATION_TTL)),
            ..Default::default()
        };
        let held = match client.reserve(request).await {
            // On a busy machine the API server may drop a watch, and a stale cache reserves nothing.
            Err(status) if status.code() == Code::Unavailable => continue,
            reply => reply?.into_inner().reservations,
        };
        ensure!(held.iter().map(|it| &it.node).eq([&spare.node()]), "{held:?} was reserved");
        count += 1;
    }
    Ok(count)
}

/// Has one node after another fail and recover. Returns how many.
async fn fail_nodes(fleet: &Fleet, end: Instant) -> Result<u32> {
    let (mut ticks, mut count) = (interval(FAILURE_PACE), 0);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    while ticks.tick().await < end {
        // Just behind the churn, which would write the node's status over.
        let oldest = fleet.attached().next().map_or(0, |oldest| oldest.number);
        let node = fleet.volume(oldest + fleet.nodes - 2).node();
        fleet.patch_status("Node", &node, objects::ready("Unknown", Timestamp::now())).await?;
        eventually(&format!("{node} is declared failed"), || async {
            let records = fleet.list("NodeFailure").await?;
            ensure!(records.iter().any(|record| record["spec"]["nodeName"] == *node));
            Ok(())
        })
        .await?;
        fleet.patch_status("Node", &node, objects::ready("True", Timestamp::now())).await?;
        count += 1;
    }
    Ok(count)
}
