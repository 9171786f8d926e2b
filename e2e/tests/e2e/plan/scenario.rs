//! The nodes and workloads of one seed. They keep to themselves, so several seeds share a cluster.

use anyhow::Result;
use fastrand::Rng;
use moorage_e2e::objects::{self, With, ZONE};
use moorage_e2e::{Machine, Sandbox, Simulation};
use serde_json::{Value, json};

const HOST: &str = "kubernetes.io/hostname";
const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

pub struct Scenario {
    /// Its namespace, and the value of its nodes' label `seed`.
    pub name: String,
    /// The nodes are lost, and not drained.
    pub loss: bool,
    pub machines: Vec<Machine>,
    /// The nodes that go, which have the label `going`.
    pub going: Vec<String>,
    /// How many pods it has, apart from its DaemonSet's.
    pub pods: usize,
    rng: Rng,
}

impl Scenario {
    /// Starts the workloads on nodes that have room for them all.
    pub async fn start(seed: u64, sandbox: &Sandbox, simulation: &Simulation) -> Result<Self> {
        let (name, rng) = (format!("s{seed}"), Rng::with_seed(seed));
        let mut this = Self {
            name,
            loss: seed % 3 == 2,
            machines: Vec::new(),
            going: Vec::new(),
            pods: 0,
            rng,
        };
        sandbox.create(&objects::namespace(&this.name)).await?;
        for index in 0..this.rng.u32(4..=6) {
            let node = format!("{}-n{index}", this.name);
            this.machines
                .push(simulation.add_node_with_limit(&node, &format!("z{}", index % 2), 99).await?);
            let labels =
                json!({"seed": this.name, "pool": if index < 2 { "blue" } else { "green" }});
            sandbox.patch("Node", &node, json!({"metadata": {"labels": labels}})).await?;
        }
        sandbox.create_all(this.volumes()).await?;
        sandbox.create_all(this.workloads()).await?;
        Ok(this)
    }

    fn class(&self, kind: &str) -> String {
        format!("{}-{kind}", self.name)
    }

    /// Free volumes: some that every node can attach, and some that are local to each.
    fn volumes(&mut self) -> Vec<Value> {
        let mut all = Vec::from(
            ["any", "local"].map(|it| objects::storage_class(&self.class(it), NO_PROVISIONER)),
        );
        for index in 0..9 {
            let name = format!("{}-{index}", self.class("any"));
            let spec = json!({"storageClassName": self.class("any")});
            all.push(
                objects::pv(&name, Simulation::DRIVER, &name)
                    .with(json!({"spec": spec, "status": null})),
            );
        }
        for (index, machine) in self.machines.iter().enumerate() {
            for disk in 0..if index < 2 { 2 } else { self.rng.u32(..2) } {
                let here = json!({"key": HOST, "operator": "In", "values": [machine.name()]});
                let spec = json!({
                    "csi": null,
                    "local": {"path": format!("/mnt/{disk}")},
                    "storageClassName": self.class("local"),
                    "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
                });
                let volume = objects::pv(&format!("{}-{disk}", machine.name()), "", "");
                all.push(volume.with(json!({"spec": spec, "status": null})));
            }
        }
        all
    }

    fn workloads(&mut self) -> Vec<Value> {
        let (any, local) = (self.class("any"), self.class("local"));
        let mut all = Vec::new();
        for index in 0..3 {
            let (app, replicas) = (format!("db{index}"), self.rng.u32(1..=3));
            let class = if self.rng.bool() { &any } else { Simulation::CLASS };
            let mut set = self.stateful_set(&app, replicas, class);
            if class == Simulation::CLASS && self.rng.u32(..3) == 0 {
                let log = json!({"metadata": {"name": "log"}});
                let data = set["spec"]["volumeClaimTemplates"][0].clone();
                set["spec"]["volumeClaimTemplates"] = json!([data.clone().with(log), data]);
            }
            all.push(set.with(json!({"spec": {"template": {"spec": self.constraint(&app)}}})));
        }
        all.push(self.stateful_set("disk", 1, &local));
        for index in 0..2 {
            let class = if self.rng.bool() { &local } else { Simulation::CLASS };
            let template = json!({"spec": objects::claim("", class)["spec"]});
            let volume = json!({"name": "data", "ephemeral": {"volumeClaimTemplate": template}});
            all.push(self.stateless("Deployment", &format!("job{index}"), volume));
        }
        let share = json!({"name": "data", "nfs": {"server": "nfs.test", "path": "/"}});
        all.push(self.stateless("DaemonSet", "agent", share));
        self.pods += 2;
        all
    }

    /// A pod that nothing controls. It needs its namespace's service account, which comes late.
    pub fn bare_pod(&mut self) -> [Value; 2] {
        let (key, own) =
            (format!("{}/bare", self.name), json!({"nodeSelector": {"seed": self.name}}));
        self.pods += 1;
        let pod = objects::pending_pod(&key, &["bare"]).with(json!({"spec": own}));
        [objects::claim(&key, Simulation::CLASS), pod]
    }

    fn stateful_set(&mut self, app: &str, replicas: u32, class: &str) -> Value {
        self.pods += replicas as usize;
        let spec = json!({"template": {"spec": {"nodeSelector": {"seed": self.name}}}});
        objects::stateful_set(&format!("{}/{app}", self.name), replicas, class)
            .with(json!({"spec": spec}))
    }

    fn stateless(&mut self, kind: &str, app: &str, volume: Value) -> Value {
        let spec = json!({
            "replicas": null,
            "podManagementPolicy": null,
            "volumeClaimTemplates": null,
            "template": {"spec": {"volumes": [volume]}},
        });
        self.stateful_set(app, 0, "").with(json!({"kind": kind, "spec": spec}))
    }

    fn constraint(&mut self, app: &str) -> Value {
        let own = json!({"matchLabels": {"app": app}});
        let required = |kind: &str, rule: Value| json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": rule}}});
        let spread = json!({"labelSelector": own, "topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"});
        let green =
            json!({"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": ["blue"]}]});
        match self.rng.u32(..8) {
            0 | 1 => {
                required("podAntiAffinity", json!([{"labelSelector": own, "topologyKey": HOST}]))
            }
            2 => json!({"topologySpreadConstraints": [spread]}),
            3 => json!({"nodeSelector": {"pool": "blue"}}),
            4 => required("nodeAffinity", json!({"nodeSelectorTerms": [green]})),
            5 => json!({"tolerations": [{"key": "dedicated", "operator": "Exists"}]}),
            _ => json!({}),
        }
    }

    /// Once the pods run: chooses the nodes that go, and leaves the others little room.
    pub async fn tighten(&mut self, sandbox: &Sandbox) -> Result<()> {
        let attachments = sandbox.list("VolumeAttachment").await?;
        let mut nodes: Vec<_> = self.machines.iter().map(|it| it.name().to_owned()).collect();
        self.going = if self.rng.u32(..4) == 0 {
            nodes.iter().step_by(2).cloned().collect()
        } else {
            self.rng.shuffle(&mut nodes);
            nodes[..self.rng.u32(1..=2) as usize].to_vec()
        };
        for node in &nodes {
            let used =
                attachments.iter().filter(|it| it["spec"]["nodeName"] == **node).count() as u32;
            let limit = (used + self.rng.u32(..4)).max(1);
            // The count cannot be changed in place.
            sandbox.delete("CSINode", node).await?;
            sandbox.create(&objects::csi_node(node, Simulation::DRIVER, Some(limit))).await?;
            let patch = match self.rng.u32(..8) {
                _ if self.going.contains(node) => {
                    json!({"metadata": {"labels": {"going": self.name}}})
                }
                0 => json!({"spec": {"unschedulable": true}}),
                1 => json!({"spec": {"taints": [{"key": "dedicated", "effect": "NoSchedule"}]}}),
                _ => continue,
            };
            sandbox.patch("Node", node, patch).await?;
        }
        Ok(())
    }
}
