//! A zone's nodes pass the failure threshold together: how long until every claim is notified.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use moorage_e2e::eventually;
use moorage_e2e::objects::{self, text};

use super::launch;
use crate::fleet::{Fleet, ZONES};
use crate::gauges::metric;

const THRESHOLD: Duration = Duration::from_secs(10);

/// The seconds past the threshold at which the last Event is stored. The zone stays failed.
pub async fn fail(fleet: &Fleet) -> Result<f64> {
    let threshold = format!("--failure-threshold={}s", THRESHOLD.as_secs());
    let moorage = launch::whole(fleet, &[&threshold]).await?;

    let zone: Vec<_> = (0..fleet.nodes).step_by(ZONES as usize).map(|n| fleet.volume(n)).collect();
    let since = Timestamp::from_second(Timestamp::now().as_second())?;
    let fail = async |node: String| {
        fleet.patch_status("Node", &node, objects::ready("Unknown", since)).await.map(drop)
    };
    let failing = stream::iter(&zone).map(|volume| fail(volume.node()));
    failing.buffer_unordered(16).try_collect::<()>().await?;

    let volumes = fleet.attached().filter(|volume| volume.zone() == 0);
    let mut expected: Vec<_> = volumes.flat_map(|volume| [volume.claim(), volume.pod()]).collect();
    eventually("every claim and pod is notified", || async {
        let notified = metric(&moorage, "moorage_node_events_total", "\"NodeFailed\"").await?;
        ensure!(notified as usize >= expected.len(), "{notified} are");
        Ok(())
    })
    .await?;
    let late = Timestamp::now().duration_since(since + THRESHOLD).as_secs_f64();

    let events = fleet.events("NodeFailed").await?;
    let mut notified: Vec<_> =
        events.iter().map(|it| text(&it["involvedObject"]["name"])).collect();
    notified.sort_unstable();
    expected.sort_unstable();
    ensure!(
        notified == expected,
        "the {} Events are not one for each claim and pod",
        notified.len()
    );
    Ok(late)
}
