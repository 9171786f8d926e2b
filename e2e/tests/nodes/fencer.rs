//! A node is cut off and goes on writing. The chart's fencer powers it off through a Redfish BMC.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::Json;
use moorage_e2e::objects::{self, With, items, text};
use moorage_e2e::{Node, RealCluster, Redfish, eventually_within, fence_agents};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio_util::task::AbortOnDropHandle;

use crate::observe::explain;
use crate::release::{CHART, NAMESPACE, Release, quick_failover};
use crate::writer;

/// A system that the BMC is about to change, and the way to let it go on.
type Change = (Value, oneshot::Sender<()>);

const BMC_PORT: u16 = 8443;
/// Kubernetes notices, the agent runs twice, and the emulator takes its time.
const FENCING_TIMEOUT: Duration = Duration::from_secs(240);

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_is_cut_off_is_powered_off_and_its_pod_moves_with_no_human_step() -> Result<()>
{
    fence_agents().await?;
    let cluster = RealCluster::start(3).await?;
    let (sender, changes) = mpsc::unbounded_channel();
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let bmc = Redfish::start(&cluster, &["n1", "n2", "n3"], Some(listener.local_addr()?)).await?;
    let wire = axum::Router::new().fallback(async move |Json(system): Json<Value>| {
        let (done, obeyed) = oneshot::channel();
        sender.send((system, done)).ok();
        obeyed.await.ok();
    });
    let _wire = AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, wire).into_future()));
    let outcome = tokio::select! {
        outcome = story(&cluster, &bmc) => outcome,
        Err(error) = obey(&cluster, changes) => Err(error),
    };
    explain(&cluster, outcome).await
}

/// Cuts a node's power before the BMC accepts the command to.
async fn obey(
    cluster: &RealCluster,
    mut changes: mpsc::UnboundedReceiver<Change>,
) -> Result<Infallible> {
    loop {
        let (system, done) = changes.recv().await.context("the BMC is gone")?;
        if system["pending_power"]["power_state"] == "Off" {
            ensure!(system["name"] == "n1", "the wrong machine is powered off: {system}");
            let node = cluster.node("n1")?;
            if !node.mounted().is_empty() {
                // Up to this moment it writes, and nothing has been released.
                writer::writes_on(node).await?;
                let taints = &cluster.get("Node", "n1").await?["spec"]["taints"];
                ensure!(!taints.to_string().contains("out-of-service"), "it is tainted already");
            }
            node.power_off().await?;
        }
        done.send(()).ok();
    }
}

async fn story(cluster: &RealCluster, bmc: &Redfish) -> Result<()> {
    let (n1, n3) = (cluster.node("n1")?, cluster.node("n3")?);
    cluster.load_image().await?;
    cluster.kubectl(&["cordon", "n2", "n3"]).stdout().await?;
    let workload = writer::start(cluster).await?;
    cluster.kubectl(&["uncordon", "n2", "n3"]).stdout().await?;
    let release = install(cluster, &expose(cluster, n3, bmc.address).await?).await?;
    let gateway = release.gateway_from(n3).await?;
    // It exits 0 only once every node's target has answered.
    release.until(&gateway, &["fence-targets"], "fence_redfish").await?;

    n1.disconnect().await?;
    eventually_within(FENCING_TIMEOUT, "the failover has its proof", || async {
        let records = cluster.list("NodeFailure").await?;
        let failover = &records.first().context("there is no record")?["status"]["failover"];
        ensure!(failover["step"] == "Fenced", "it is {failover}");
        ensure!(failover["proof"].to_string().contains("Webhook"), "it is {failover}");
        Ok(())
    })
    .await?;
    let heir = cluster.node(text(&workload.moved().await?["spec"]["nodeName"]))?;
    writer::writes_on(heir).await?;
    writer::nothing_was_lost(cluster, &["n1", heir.name()]).await?;
    release.until(&gateway, &["fence-targets", "n1"], " Off ").await
}

/// Makes `bmc`, which is on loopback, answer at `node`'s address, and returns that.
async fn expose(cluster: &RealCluster, node: &Node, bmc: SocketAddr) -> Result<String> {
    let outside = [
        format!("UNIX-LISTEN:{},fork", node.var_lib().join("bmc").display()),
        format!("TCP:{bmc}"),
    ];
    cluster.command("socat").args(outside).spawn("bmc-outside").await?;
    let inside = [&format!("TCP-LISTEN:{BMC_PORT},fork"), "UNIX-CONNECT:/var/lib/bmc"];
    node.command("socat")?.args(inside).spawn("bmc-inside").await?;
    let status = &cluster.get("Node", node.name()).await?["status"];
    let address = items(&status["addresses"]).iter().find(|it| it["type"] == "InternalIP");
    Ok(format!("{}:{BMC_PORT}", text(&address.context("it has no address")?["address"])))
}

/// Installs Moorage away from `n1`. The fencer's own image needs a registry, so it runs from
/// Moorage's, with the agents and their Python mounted from this machine.
async fn install<'a>(cluster: &'a RealCluster, bmc: &str) -> Result<Release<'a>> {
    let programs = fence_agents().await?;
    let secret = json!({"stringData": {"bmc-password": Redfish::PASSWORD}});
    let secret = objects::object("v1", "Secret", &format!("{NAMESPACE}/bmc"), secret);
    cluster.create_all([objects::namespace(NAMESPACE), secret]).await?;
    let target = json!({
        "agent": programs.join("fence_redfish"),
        "options": {
            "ip": bmc,
            "ssl_insecure": true,
            "username": Redfish::USER,
            "systems_uri": "/redfish/v1/Systems/${node}",
        },
        "secrets": {"password": "bmc-password"},
        "nodes": {"n1": {}, "n2": {}, "n3": {}},
    });
    let values = quick_failover().with(json!({
        "defaults": {"replicas": 1, "minReadySeconds": 0, "nodeSelector": {"kubernetes.io/hostname": "n3"}},
        "csiUpdater": {"enabled": false},
        "diskAction": {"enabled": false},
        "fencer": {
            "enabled": true,
            "image": {"repository": RealCluster::REPOSITORY},
            "secrets": ["bmc"],
            "targets": [target],
        },
    }));
    let release = Release::install(cluster, CHART, &values).await?;

    let cache = programs.ancestors().nth(2).context("the agents are in no cache")?;
    let (volumes, mounts): (Vec<_>, Vec<_>) = [("cache", json!(cache)), ("lib", json!("/lib"))]
        .into_iter()
        .map(|(name, path)| {
            let mount = json!({"name": name, "mountPath": path, "readOnly": true});
            (json!({"name": name, "hostPath": {"path": path}}), mount)
        })
        .unzip();
    let pod =
        json!({"volumes": volumes, "containers": [{"name": "fencer", "volumeMounts": mounts}]});
    let patch = json!({"spec": {"template": {"spec": pod}}}).to_string();
    let args = ["-n", NAMESPACE, "patch", "deployment", "moorage-fencer", "-p", &patch];
    cluster.kubectl(&args).stdout().await?;
    release.ready().await?;
    Ok(release)
}
