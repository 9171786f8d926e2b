//! The cluster under the faults: two busy nodes that fail in turn, and disks to reserve.
//!
//! A node fails by its kubelet alone, so its volume stays mounted and nobody has proof otherwise.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use moorage_proto::nodehealth::v1::FenceNodeRequest;
use moorage_proto::nodehealth::v1::node_health_service_client::NodeHealthServiceClient;
use moorage_runtime::Peer;
use serde_json::{Value, json};

use super::facts::{self, Facts};
use crate::kubernetes::cluster::Cluster;
use crate::kubernetes::hwameistor;
use crate::kubernetes::objects::{self, With, items, text};
use crate::sandbox::Sandbox;
use crate::simulation::{Machine, Simulation};
use crate::wait::eventually;

/// A node that never fails.
pub const STEADY_NODE: &str = "steady";
/// A class whose volumes are made by hand.
pub const STATIC_CLASS: &str = "static";

const ZONE: &str = "east";
const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

pub struct Scenario {
    cluster: Cluster,
    /// Each has a pod, a claim and a volume of its own name.
    busy: [Machine; 2],
    /// How [`Self::holdings`] were at the start.
    holdings: Facts,
    steps: AtomicUsize,
    _simulation: Simulation,
}

impl Scenario {
    pub async fn start(sandbox: &Sandbox) -> Result<Self> {
        sandbox.install_crds().await?;
        sandbox.apply_crds(hwameistor::CRDS).await?;
        let class = objects::storage_class(STATIC_CLASS, "kubernetes.io/no-provisioner");
        sandbox
            .create_all([class, hwameistor::rule("all", json!({"devicePath": "/dev/*"}))])
            .await?;
        let simulation = Simulation::start(sandbox).await?;
        let (_, left, right) = tokio::try_join!(
            simulation.add_node(STEADY_NODE, ZONE),
            add_busy_node(sandbox, &simulation, "left"),
            add_busy_node(sandbox, &simulation, "right"),
        )?;
        Ok(Self {
            cluster: Cluster::clone(sandbox),
            busy: [left, right],
            holdings: holdings(sandbox).await?,
            steps: AtomicUsize::new(0),
            _simulation: simulation,
        })
    }

    fn steps(&self) -> usize {
        self.steps.load(Ordering::Relaxed)
    }

    /// The node that failed in the last step.
    fn down(&self) -> &Machine {
        &self.busy[(self.steps() + 1) % 2]
    }

    /// Recovers the node that is down, fails the other, and replaces the disk.
    pub async fn advance(&self) -> Result<()> {
        self.down().resume().await?;
        let step = self.steps.fetch_add(1, Ordering::Relaxed);
        self.down().stop_kubelet().await;
        let silent = objects::ready("Unknown", Timestamp::now());
        self.cluster.patch_status("Node", self.down().name(), silent).await?;
        if step > 0 {
            self.cluster.delete("LocalDisk", &disk(step - 1)).await?;
        }
        self.cluster.create(&hwameistor::disk(&disk(step), STEADY_NODE, "/dev/sdb", 1)).await?;
        Ok(())
    }

    /// How many Events each object should have, by reason, kind and name.
    fn expected(&self) -> BTreeMap<String, usize> {
        let mut expected = BTreeMap::new();
        let mut expect = |event: String| *expected.entry(event).or_default() += 1;
        for step in 0..self.steps() {
            let node = self.busy[step % 2].name();
            expect(format!("NodeFailed Pod {node}"));
            expect(format!("NodeFailed PersistentVolumeClaim {node}"));
            if step + 1 < self.steps() {
                expect(format!("NodeRecovered PersistentVolumeClaim {node}"));
            }
            expect(format!("DiskReserved LocalDisk {}", disk(step)));
        }
        expected
    }

    pub fn expected_events(&self) -> usize {
        self.expected().values().sum()
    }

    /// Succeeds if the Events of the whole run are exactly those that are expected.
    pub async fn check_events(&self) -> Result<()> {
        let mut recorded = BTreeMap::<String, usize>::new();
        for reason in ["NodeFailed", "NodeRecovered", "DiskReserved"] {
            for event in self.cluster.events(reason).await? {
                let [kind, name] = ["kind", "name"].map(|key| text(&event["involvedObject"][key]));
                if kind != "LocalDiskAction" {
                    *recorded.entry(format!("{reason} {kind} {name}")).or_default() += 1;
                }
            }
        }
        let [recorded, expected] = [recorded, self.expected()]
            .map(|all| all.iter().map(|(event, count)| format!("{count} of {event}")).collect());
        facts::same(&recorded, &expected)
    }

    /// Succeeds if the node that is down has an open NodeFailure.
    pub async fn check_failure_recorded(&self) -> Result<()> {
        let node = self.down().name();
        let open = |record: &Value| {
            record["spec"]["nodeName"] == node && record["status"]["phase"] == "Failed"
        };
        ensure!(self.cluster.list("NodeFailure").await?.iter().any(open), "{node} has none");
        Ok(())
    }

    /// Succeeds if the first pods and attachments are untouched, and no node is out of service.
    pub async fn check_nothing_released(&self) -> Result<()> {
        facts::same(&holdings(&self.cluster).await?, &self.holdings)
    }

    /// Gives the proof at last, and waits for the release: only its lack can have held the volume.
    pub async fn fence(&self, health: &Peer) -> Result<()> {
        self.down().power_off().await;
        let node = self.down().name();
        eventually(&format!("{node} is fenced"), || async {
            let request = FenceNodeRequest { node: node.into(), powered_off: true };
            Ok(NodeHealthServiceClient::new(health.clone()).fence_node(request).await?)
        })
        .await?;
        let attachment = objects::attachment_name(Simulation::DRIVER, node, node);
        eventually(&format!("the volume of {node} is detached"), || async {
            let found = self.cluster.find("VolumeAttachment", &attachment).await?;
            ensure!(found.is_none(), "it is still attached");
            Ok(())
        })
        .await
    }
}

fn disk(step: usize) -> String {
    format!("disk-{step}")
}

async fn add_busy_node(cluster: &Cluster, simulation: &Simulation, name: &str) -> Result<Machine> {
    let machine = simulation.add_node(name, ZONE).await?;
    // Kubernetes would itself evict the pod from a node that is down for five minutes.
    let tolerations = ["unreachable", "not-ready"]
        .map(|state| json!({"key": format!("node.kubernetes.io/{state}"), "operator": "Exists"}));
    let pod = objects::pending_pod(name, &[name])
        .with(json!({"spec": {"nodeName": name, "tolerations": tolerations}}));
    let pv = objects::bound_pv(name, Simulation::DRIVER, name, name).with(json!({"status": null}));
    let claim = objects::claim(name, "").with(json!({"spec": {"volumeName": name}}));
    cluster.create_all([pv, claim, pod]).await?;
    eventually(&format!("{name} has its volume mounted"), || async {
        ensure!(!machine.mounted().is_empty(), "it has none");
        Ok(())
    })
    .await?;
    Ok(machine)
}

/// The objects that hold volumes on nodes, and the taints that would release them.
async fn holdings(cluster: &Cluster) -> Result<Facts> {
    let mut facts = Facts::new();
    for kind in ["Pod", "VolumeAttachment"] {
        for object in cluster.list(kind).await? {
            let [name, uid, deleted] =
                ["name", "uid", "deletionTimestamp"].map(|key| &object["metadata"][key]);
            facts.insert(format!("{kind} {name} with UID {uid}, deleted: {deleted}"));
        }
    }
    for node in cluster.list("Node").await? {
        if items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == OUT_OF_SERVICE) {
            facts.insert(format!("{} is out of service", objects::key(&node)));
        }
    }
    Ok(facts)
}
