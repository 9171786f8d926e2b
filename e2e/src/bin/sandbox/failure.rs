//! A node dies and comes back, and its claims are told both times.

use anyhow::{Context, Result, ensure};
use moorage_e2e::eventually;
use moorage_e2e::objects::text;

use crate::stage::{FAILURE_THRESHOLD, Stage, heading};

pub async fn play(stage: &Stage) -> Result<()> {
    let machine =
        stage.machines.iter().max_by_key(|machine| machine.mounted().len()).context("no nodes")?;
    let (node, claims) = (machine.name(), machine.mounted().len());

    heading(&format!("{node} loses power"));
    println!(
        "Kubernetes notices in about 8s. The failure threshold here is {FAILURE_THRESHOLD} more."
    );
    machine.power_off().await;
    show_events(stage, "NodeFailed", claims).await?;
    stage.show("kubectl get nodefailures").await?;

    heading(&format!("{node} comes back"));
    machine.reboot().await?;
    show_events(stage, "NodeRecovered", claims).await?;
    stage.show("kubectl get nodefailures").await
}

async fn show_events(stage: &Stage, reason: &str, claims: usize) -> Result<()> {
    eventually(&format!("{claims} claims get {reason}"), || async {
        let events = stage.sandbox.events(reason).await?;
        let told = events
            .iter()
            .filter(|event| text(&event["involvedObject"]["kind"]) == "PersistentVolumeClaim")
            .count();
        ensure!(told >= claims, "{told} have it");
        Ok(())
    })
    .await?;
    stage.show(&format!("kubectl get events --field-selector reason={reason}")).await
}
