//! A node loses an attach slot, and its CSINode follows.

use anyhow::{Context, Result, ensure};
use moorage_e2e::{Simulation, eventually};

use crate::stage::{Stage, heading};

pub async fn play(stage: &Stage) -> Result<()> {
    let (machine, plugin) = stage.machines.iter().zip(&stage.plugins).next().context("no nodes")?;
    let (node, lower) = (machine.name(), Simulation::ATTACH_LIMIT - 1);

    heading(&format!("A network card takes one of {node}'s attach slots"));
    let period = r#"{"spec":{"nodeAllocatableUpdatePeriodSeconds":10}}"#;
    stage.show(&format!("kubectl patch csidriver {} -p '{period}'", Simulation::DRIVER)).await?;
    eventually("every plugin has answered", || async {
        let limits = stage.run("moorage limits").await?;
        ensure!(limits.matches(" ago").count() == stage.plugins.len(), "{limits}");
        Ok(())
    })
    .await?;
    stage.show("moorage limits").await?;

    println!("\nThe plugin on {node} now says {lower}. Its agent asks it every 10s.");
    plugin.set_limit(lower.into());
    eventually("the new limit is published", || async {
        ensure!(!stage.sandbox.events("AttachLimitChanged").await?.is_empty(), "it is not");
        Ok(())
    })
    .await?;
    stage.show("moorage limits").await?;
    stage.show("kubectl get events --field-selector reason=AttachLimitChanged").await
}
