//! kill -9 after every write of a failover, before node-health has heard that the write is stored.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use moorage_e2e::objects::text;
use moorage_e2e::{Sandbox, Simulation, Workload};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::node_health::rig::{FAILED, Rig};

const WRITES: [&str; 4] = [
    "POST /apis/moorage.io/",
    "PATCH /apis/moorage.io/",
    "PATCH /api/v1/nodes/",
    "DELETE /api/v1/namespaces/default/pods/",
];

/// Relays plain HTTP, but withholds the answer to each of the [`WRITES`], and reports it instead.
async fn relay(listener: TcpListener, to: SocketAddr, stored: mpsc::UnboundedSender<&'static str>) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        connections.spawn(relay_connection(client, to, stored.clone()));
    }
}

async fn relay_connection(
    mut client: TcpStream,
    to: SocketAddr,
    stored: mpsc::UnboundedSender<&'static str>,
) -> Result<()> {
    let mut server = TcpStream::connect(to).await?;
    let (mut asked, mut answered, mut write) = (Vec::new(), Vec::new(), None);
    loop {
        let read = tokio::select! {
            read = client.read_buf(&mut asked) => read?,
            read = server.read_buf(&mut answered) => read?,
        };
        if read == 0 {
            return Ok(());
        }
        write = write.or(WRITES.into_iter().find(|start| asked.starts_with(start.as_bytes())));
        if let Some(write) = write.take_if(|_| !answered.is_empty())
            && answered.starts_with(b"HTTP/1.1 20")
        {
            stored.send(write)?;
            // The connection stays silent until the process is killed.
            return Ok(client.read_to_end(&mut asked).await.map(drop)?);
        }
        server.write_all(&std::mem::take(&mut asked)).await?;
        client.write_all(&std::mem::take(&mut answered)).await?;
    }
}

#[tokio::test]
async fn a_failover_is_resumed_after_a_kill_at_every_step() -> Result<()> {
    let rig = Rig::on(Sandbox::builder().controllers().start().await?).await?;
    let simulation = Simulation::start(&rig).await?;
    let (workload, machine) = Workload::start(&rig, &simulation, "dead").await?;
    simulation.add_node("spare", Workload::ZONE).await?;
    machine.power_off().await;

    let plain = rig.free_address()?;
    let port = format!("--port={}", plain.port());
    rig.kubectl(&["proxy", "--address=127.0.0.1", &port]).spawn("kubectl-proxy").await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let kubeconfig = rig.folder().join("relayed-kubeconfig");
    let config = json!({
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    });
    std::fs::write(&kubeconfig, config.to_string())?;
    let (report, mut stored) = mpsc::unbounded_channel();
    let mut relaying = JoinSet::new();
    relaying.spawn(relay(listener, plain, report));
    let kubeconfig = format!("--kubeconfig={}", kubeconfig.display());
    let health = rig
        .leader(&[&kubeconfig, "--failover", "--failover-hold-down=1s", "--failure-threshold=1s"])
        .await?;

    let mut kills = Vec::new();
    let killer = async {
        loop {
            let write = stored.recv().await.context("the relay ended")?;
            health.kill().await?;
            let record = rig.records("dead").await?.pop().context("no record")?;
            let step = text(&record["status"]["failover"]["step"]).to_owned();
            // The next process need not wait for the Lease to lapse.
            rig.delete("Lease", "moorage-node-health").await.ok();
            health.restart().await?;
            kills.push((write, step.clone()));
            if step == "Done" {
                return anyhow::Ok(());
            }
        }
    };
    let operator = async {
        rig.marked("dead", 1, 1).await?;
        rig.fenced(&health, "dead").await?;
        workload.moved().await?;
        rig.step("dead", "Fenced", "").await?;
        machine.reboot().await?;
        rig.step("dead", "Done", "back in service").await
    };
    tokio::try_join!(killer, operator)?;

    let killed_at =
        |write: &str, step: &str| kills.iter().any(|kill| kill.0 == write && kill.1 == step);
    for step in ["Waiting", "Tainting", "Releasing", "Detaching", "Fenced", "Untainting", "Done"] {
        assert!(killed_at(WRITES[1], step), "no kill at {step}: {kills:?}");
    }
    assert!(killed_at(WRITES[2], "Tainting") && killed_at(WRITES[2], "Untainting"), "{kills:?}");
    assert_eq!(kills.iter().filter(|(write, _)| *write == WRITES[2]).count(), 2, "{kills:?}");
    assert!(!rig.is_tainted("dead").await?);
    rig.phases("dead", &["Recovered"]).await?;
    rig.hear(FAILED, "dead", &["pod/dead-0", "pvc/data-dead-0"]).await
}
