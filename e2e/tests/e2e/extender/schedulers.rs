//! The real kube-scheduler, run from the files in `deploy/scheduler/`.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use moorage_e2e::objects::{self, items, text};
use moorage_e2e::{Process, Sandbox, Service, Simulation, With, eventually};
use serde_json::{Value, json};

use super::placing;

const HOSTNAME: &str = "kubernetes.io/hostname";

#[tokio::test]
async fn beside_the_plugins_it_fixes_their_verdicts_and_is_ignored_when_down() -> Result<()> {
    let fixture = Fixture::new("beside-plugins.yaml", "default-scheduler").await?;
    let _scheduler = fixture.with_names_and_with_whole_nodes().await?;

    fixture.moorage.kill().await?;
    fixture.sandbox.create(&objects::claim("alone", Simulation::CLASS)).await?;
    fixture.sandbox.create(&fixture.pod("alone", &["alone"])).await?;
    fixture.running("alone").await.map(drop)
}

#[tokio::test]
async fn as_a_second_scheduler_it_binds_every_kind_of_claim_within_the_limits() -> Result<()> {
    let fixture = Fixture::new("second-scheduler.yaml", "moorage").await?;
    let _scheduler = fixture.with_names_and_with_whole_nodes().await?;
    fixture.a_pod_that_comes_before_its_claims_is_soon_tried_again().await?;
    fixture.five_pods_for_three_slots_place_three().await
}

struct Fixture {
    simulation: Simulation,
    moorage: Service,
    sandbox: Sandbox,
    file: &'static str,
    scheduler_name: &'static str,
}

impl Fixture {
    async fn new(file: &'static str, scheduler_name: &'static str) -> Result<Self> {
        let sandbox = Sandbox::builder().controller_manager().start().await?;
        sandbox.install_crds().await?;
        let simulation = Simulation::start(&sandbox).await?;
        tokio::try_join!(simulation.add_node("n1", "east"), simulation.add_node("n2", "east"))?;
        for (name, value) in [("low", 1), ("middle", 10), ("high", 100)] {
            let value = json!({"value": value});
            sandbox
                .create(&objects::object("scheduling.k8s.io/v1", "PriorityClass", name, value))
                .await?;
        }
        let moorage = placing(&sandbox, "all", &[]).await?;
        Ok(Self { simulation, moorage, sandbox, file, scheduler_name })
    }

    /// Tries what both files must do, in both modes. Returns a scheduler that runs the file as it is.
    async fn with_names_and_with_whole_nodes(&self) -> Result<Process> {
        let whole =
            self.scheduler(&[("nodeCacheCapable: true", "nodeCacheCapable: false")]).await?;
        self.filters_ranks_and_preempts("whole", 8001).await?;
        whole.terminate().await?;

        let by_name = self.scheduler(&[]).await?;
        self.filters_ranks_and_preempts("named", 8002).await?;
        Ok(by_name)
    }

    async fn scheduler(&self, changes: &[(&str, &str)]) -> Result<Process> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../deploy/scheduler");
        let mut config = fs::read_to_string(folder.join(self.file))?;
        let (address, kubeconfig) = (self.moorage.address(), self.sandbox.kubeconfig());
        let local =
            [("127.0.0.1:7470", &*address), ("/etc/kubernetes/scheduler.conf", &kubeconfig)];
        for (shipped, ours) in local.iter().chain(changes) {
            ensure!(config.contains(shipped), "{} has no {shipped}", self.file);
            config = config.replace(shipped, ours);
        }
        let file = self.sandbox.folder().join(self.file);
        fs::write(&file, config)?;
        let command = self.sandbox.command(self.sandbox.tools().path("kube-scheduler"));
        command.arg("--config").arg(file).arg("--secure-port=0").spawn("scheduler").await
    }

    /// Each outcome here is one that kube-scheduler would not reach by itself.
    async fn filters_ranks_and_preempts(&self, round: &str, port: u16) -> Result<()> {
        let [owner, sharer, urgent, fitted] =
            ["owner", "sharer", "urgent", "fitted"].map(|role| format!("{round}-{role}"));
        self.sandbox.create(&objects::claim(&owner, Simulation::CLASS)).await?;
        self.sandbox.create(&self.pod(&owner, &[&owner]).with(only_on("n1"))).await?;
        assert_eq!(self.running(&owner).await?, "n1");

        // Filter: the ReadWriteOnce volume is in use on n1, so n2 will not do.
        self.sandbox.create(&self.pod(&sharer, &[&owner]).with(only_on("n2"))).await?;
        self.refused(&sharer, &owner).await?;
        self.sandbox.delete("Pod", &sharer).await?;

        // Preempt: n2 has the cheaper victim, but only n1 can take the volume.
        let with_port = |pod: Value, priority: &str| {
            let ports = json!([{"containerPort": 80, "hostPort": port}]);
            let containers = json!([{"name": "app", "image": "app", "ports": ports}]);
            pod.with(json!({"spec": {"priorityClassName": priority, "containers": containers}}))
        };
        for (node, priority) in [("n1", "middle"), ("n2", "low")] {
            let victim = format!("{round}-on-{node}");
            self.sandbox
                .create(&with_port(self.pod(&victim, &[]).with(only_on(node)), priority))
                .await?;
            self.running(&victim).await?;
        }
        self.sandbox.create(&with_port(self.pod(&urgent, &[&owner]), "high")).await?;
        assert_eq!(self.running(&urgent).await?, "n1");
        assert_eq!(self.sandbox.find("Pod", &format!("{round}-on-n1")).await?, None);
        let spared = self.sandbox.get("Pod", &format!("{round}-on-n2")).await?;
        assert_eq!(spared["metadata"]["deletionTimestamp"], Value::Null);

        // Prioritize: the busier node has the tighter volume.
        self.sandbox.create(&objects::storage_class(round, "kubernetes.io/no-provisioner")).await?;
        for (node, size) in [("n2", "100Gi"), ("n1", "1Gi")] {
            self.add_local_volume(&format!("{round}-{node}"), round, node, size).await?;
        }
        self.sandbox.create(&objects::claim(&fitted, round)).await?;
        self.until_moorage_sees(&fitted).await?;
        self.sandbox.create(&self.pod(&fitted, &[&fitted])).await?;
        assert_eq!(self.placed(&fitted).await?, "n1");
        let claim = self.sandbox.get("PersistentVolumeClaim", &fitted).await?;
        assert_eq!(claim["spec"]["volumeName"], format!("{round}-n1"));
        Ok(())
    }

    async fn a_pod_that_comes_before_its_claims_is_soon_tried_again(&self) -> Result<()> {
        let template = json!({"spec": objects::claim("template", Simulation::CLASS)["spec"]});
        let volumes = json!([
            {"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}},
            {"name": "data", "persistentVolumeClaim": {"claimName": "late"}},
        ]);
        let pod = self.pod("early", &[]).with(json!({"spec": {"volumes": volumes}}));
        self.sandbox.create(&pod).await?;
        self.refused("early", "does not exist").await?;
        self.sandbox.create(&objects::claim("late", Simulation::IMMEDIATE_CLASS)).await?;
        self.running("early").await.map(drop)
    }

    /// The scheduler filters each pod before the last one's bind has reserved anything.
    async fn five_pods_for_three_slots_place_three(&self) -> Result<()> {
        let small = |node| self.simulation.add_node_with_limit(node, "west", 1);
        tokio::try_join!(small("w1"), small("w2"), small("w3"))?;
        let pods = ["p1", "p2", "p3", "p4", "p5"];
        self.sandbox.create_all(pods.map(|pod| objects::claim(pod, Simulation::CLASS))).await?;
        let west = json!({"spec": {"nodeSelector": {objects::ZONE: "west"}}});
        self.sandbox.create_all(pods.map(|pod| self.pod(pod, &[pod]).with(west.clone()))).await?;

        eventually("three pods have a node each, and two are refused", || async {
            let (mut nodes, mut refused) = (BTreeSet::new(), 0);
            for pod in pods {
                let pod = self.sandbox.get("Pod", pod).await?;
                nodes.extend(pod["spec"]["nodeName"].as_str().map(str::to_owned));
                refused += usize::from(complaint(&pod).starts_with("0/5 nodes are available"));
            }
            ensure!((nodes.len(), refused) == (3, 2), "on {nodes:?}, with {refused} refused");
            Ok(())
        })
        .await
    }

    fn pod(&self, name: &str, claims: &[&str]) -> Value {
        objects::pending_pod(name, claims)
            .with(json!({"spec": {"schedulerName": self.scheduler_name}}))
    }

    async fn add_local_volume(
        &self,
        name: &str,
        class: &str,
        node: &str,
        size: &str,
    ) -> Result<()> {
        let on_node = json!({"key": HOSTNAME, "operator": "In", "values": [node]});
        let volume = objects::pv(name, "", "").with(json!({"spec": {
            "csi": null,
            "local": {"path": "/data"},
            "storageClassName": class,
            "capacity": {"storage": size},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
        }}));
        self.sandbox.create(&volume).await.map(drop)
    }

    /// Waits until a pod with `claim` would fit on both nodes.
    async fn until_moorage_sees(&self, claim: &str) -> Result<()> {
        let args = json!({"Pod": self.pod("probe", &[claim]), "NodeNames": ["n1", "n2"]});
        eventually("Moorage has seen the claim and its volumes", || async {
            let (_, answer) = super::post(self.moorage.socket_address(), "filter", &args).await?;
            ensure!(answer["NodeNames"] == args["NodeNames"], "{answer}");
            Ok(())
        })
        .await
    }

    async fn placed(&self, pod: &str) -> Result<String> {
        let placed =
            self.once(pod, "has a node", |pod| pod["spec"]["nodeName"].is_string()).await?;
        Ok(text(&placed["spec"]["nodeName"]).to_owned())
    }

    async fn running(&self, pod: &str) -> Result<String> {
        self.once(pod, "runs", |pod| pod["status"]["phase"] == "Running").await?;
        self.placed(pod).await
    }

    async fn refused(&self, pod: &str, words: &str) -> Result<()> {
        let what = format!("is refused with {words:?}");
        self.once(pod, &what, |pod| complaint(pod).contains(words)).await.map(drop)
    }

    async fn once(&self, pod: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        eventually(&format!("{pod} {what}"), || async {
            let pod = self.sandbox.get("Pod", pod).await?;
            let state = format!("it is on {} with {}", pod["spec"]["nodeName"], pod["status"]);
            holds(&pod).then_some(pod).context(state)
        })
        .await
    }
}

fn only_on(node: &str) -> Value {
    json!({"spec": {"nodeSelector": {HOSTNAME: node}}})
}

/// What the scheduler has against a pod that it has not placed.
fn complaint(pod: &Value) -> &str {
    let mut conditions = items(&pod["status"]["conditions"]).iter();
    let refusal = conditions.find(|c| c["type"] == "PodScheduled" && c["status"] == "False");
    refusal.map_or("", |condition| text(&condition["message"]))
}
