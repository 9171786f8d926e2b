//! The first step: StatefulSets get their volumes, though one mount fails at first.

use anyhow::{Result, ensure};
use moorage_e2e::{Call, Fault, Simulation, eventually, objects};
use tonic::Status;

use crate::demo::{Demo, heading};

const STATEFUL_SETS: [(&str, u32); 2] = [("postgres", 3), ("kafka", 3)];
const DAMAGED: &str = "default/data-kafka-2";

pub async fn run(demo: &Demo) -> Result<()> {
    heading("Two StatefulSets ask for volumes, and one does not mount");
    let damage = Fault::Fail(Status::internal("mount failed: bad superblock"));
    demo.sandbox.driver().inject(Call::NodeStage, DAMAGED, damage);
    for (name, replicas) in STATEFUL_SETS {
        demo.sandbox.create(&objects::stateful_set(name, replicas, Simulation::CLASS)).await?;
    }
    eventually("the mount is seen to fail", || async {
        let answer = demo.run("moorage why pod/kafka-2").await?;
        ensure!(answer.contains("MountFailed"), "{answer}");
        Ok(())
    })
    .await?;
    demo.show("moorage why sts/kafka").await?;

    heading("The disk is repaired, and every pod has its volume");
    demo.sandbox.driver().heal(Call::NodeStage, DAMAGED);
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
