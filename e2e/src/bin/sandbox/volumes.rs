//! The first step: StatefulSets get their volumes.

use anyhow::{Result, ensure};
use moorage_e2e::{Simulation, eventually, objects};

use crate::demo::{Demo, heading};

const STATEFUL_SETS: [(&str, u32); 2] = [("postgres", 3), ("kafka", 3)];

pub async fn run(demo: &Demo) -> Result<()> {
    heading("Two StatefulSets get their volumes");
    for (name, replicas) in STATEFUL_SETS {
        demo.sandbox.create(&objects::stateful_set(name, replicas, Simulation::CLASS)).await?;
    }
    let wanted: u32 = STATEFUL_SETS.iter().map(|(_, replicas)| replicas).sum();
    eventually("every volume is attached and every pod runs", || async {
        let (volumes, pods) =
            (demo.run("moorage volumes").await?, demo.run("kubectl get pods").await?);
        ensure!(volumes.matches("Attached").count() == wanted as usize, "{volumes}");
        ensure!(pods.matches("Running").count() == wanted as usize, "{pods}");
        Ok(())
    })
    .await?;
    demo.show("moorage volumes").await?;
    demo.show("moorage nodes").await
}
