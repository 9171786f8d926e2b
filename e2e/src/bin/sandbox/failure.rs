//! A node dies and comes back, and its claims get Events both times.

use anyhow::{Context, Result, ensure};
use moorage_e2e::eventually;
use moorage_e2e::objects::text;

use crate::cluster::NODES;
use crate::demo::{Demo, FAILURE_THRESHOLD, heading};

pub async fn run(demo: &Demo) -> Result<()> {
    let nodes = NODES.into_iter().map(|(node, _)| node);
    let node = nodes.max_by_key(|node| demo.sandbox.mounted(node).ok()).context("no nodes")?;
    let claims = demo.sandbox.mounted(node)?;

    heading(&format!("{node} loses power"));
    println!(
        "Once Kubernetes has noticed, the failure threshold here is {FAILURE_THRESHOLD} more."
    );
    demo.sandbox.power_off(node).await?;
    show_events(demo, "NodeFailed", claims).await?;
    demo.show("kubectl get nodefailures").await?;

    heading(&format!("{node} comes back"));
    demo.sandbox.boot(node).await?;
    show_events(demo, "NodeRecovered", claims).await?;
    demo.show("kubectl get nodefailures").await
}

async fn show_events(demo: &Demo, reason: &str, claims: usize) -> Result<()> {
    eventually(&format!("{claims} claims get {reason}"), || async {
        let events = demo.sandbox.events(reason).await?;
        let notified = events
            .iter()
            .filter(|event| text(&event["involvedObject"]["kind"]) == "PersistentVolumeClaim")
            .count();
        ensure!(notified >= claims, "{notified} have it");
        Ok(())
    })
    .await?;
    demo.show(&format!("kubectl get events --field-selector reason={reason}")).await
}
