//! A node loses an attach slot, and its CSINode follows.

use anyhow::{Result, ensure};
use moorage_e2e::{Simulation, eventually};

use crate::cluster::NODES;
use crate::demo::{Demo, heading};

pub async fn run(demo: &Demo) -> Result<()> {
    let (node, lower) = (NODES[0].0, Simulation::ATTACH_LIMIT - 1);

    heading(&format!("A network card takes one of {node}'s attach slots"));
    let period = demo.sandbox.poll_period(10);
    demo.show(&format!("kubectl patch csidriver {} -p '{period}'", Simulation::DRIVER)).await?;
    eventually("every plugin has answered", || async {
        let limits = demo.run("moorage limits").await?;
        ensure!(limits.matches(" ago").count() == NODES.len(), "{limits}");
        Ok(())
    })
    .await?;
    demo.show("moorage limits").await?;

    println!("\nThe plugin on {node} now says {lower}. Its agent asks it every 10s.");
    demo.sandbox.set_limit(node, lower)?;
    eventually("the new limit is published", || async {
        ensure!(!demo.sandbox.events("AttachLimitChanged").await?.is_empty(), "it is not");
        Ok(())
    })
    .await?;
    demo.show("moorage limits").await?;
    demo.show("kubectl get events --field-selector reason=AttachLimitChanged").await
}
