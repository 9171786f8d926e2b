//! The finale: a node dies for good, is fenced, and its volumes move in about a second.

use anyhow::{Result, ensure};
use moorage_e2e::objects::{ZONE, items, text};
use moorage_e2e::{Workload, eventually};
use tokio::time::Instant;

use crate::demo::{Demo, heading};

pub async fn run(demo: &Demo) -> Result<()> {
    let workload = movable(demo).await?;
    let (pod, node) = (&workload.pod, &workload.node);

    heading(&format!("{node} loses power, and this time stays off"));
    demo.sandbox.power_off(node).await?;
    workload.unreachable().await?;
    println!(
        "Left alone, {pod} would wait for it for ever: for all Kubernetes knows, it still writes."
    );
    println!("An operator has checked that it is off.");

    let reattachment = workload.reattachment().await?;
    let (fence, began) = (format!("moorage fence {node} --powered-off"), Instant::now());
    let ((), reattached) = tokio::try_join!(demo.show(&fence), reattachment)?;
    let took = reattached - began;
    println!("\nThe volume of {pod} had a VolumeAttachment on another node after {took:.2?}.");
    workload.moved().await?;
    demo.show("moorage volumes").await?;

    heading(&format!("{node} reboots, stays Ready, and is put back in service"));
    demo.sandbox.boot(node).await?;
    eventually("the taint is removed", || async {
        let records = demo.sandbox.list("NodeFailure").await?;
        ensure!(records.iter().any(|record| record["status"]["failover"]["step"] == "Done"));
        Ok(())
    })
    .await?;
    demo.show("kubectl get nodefailures -o wide").await
}

/// A pod whose volume's zone has another node for it.
async fn movable(demo: &Demo) -> Result<Workload> {
    let nodes = demo.sandbox.list("Node").await?;
    let zone = |node: &serde_json::Value| node["metadata"]["labels"][ZONE].clone();
    for pod in demo.sandbox.list("Pod").await? {
        let own = nodes.iter().find(|node| node["metadata"]["name"] == pod["spec"]["nodeName"]);
        let has_spare =
            own.is_some_and(|own| nodes.iter().filter(|n| zone(n) == zone(own)).count() > 1);
        let owners = items(&pod["metadata"]["ownerReferences"]);
        if has_spare && owners.iter().any(|owner| owner["kind"] == "StatefulSet") {
            return Workload::find(&demo.sandbox, text(&pod["metadata"]["name"])).await;
        }
    }
    anyhow::bail!("no StatefulSet has a pod in a zone with two nodes")
}
