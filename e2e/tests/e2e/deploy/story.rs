//! The whole story, played by the release's own pods, through the gateway, over TLS.

use anyhow::{Context, Result, ensure};
use k8s_openapi::ByteString;
use moorage_e2e::objects::{self, With, items, text};
use moorage_e2e::{
    Command, Machine, Plugin, Process, Sandbox, Service, Simulation, Workload, eventually,
    hwameistor,
};
use serde_json::{Value, json};

use super::permissions::Audit;
use super::pods::{Pod, on_node};
use super::prometheus::Prometheus;
use super::{NAMESPACE, SERVICES, namespace, part, release};

const AGENTS: &str = "moorage-agents";
const OPERATOR: &str = "ann";
const SCHEDULER: &str = "system:kube-scheduler";

#[tokio::test(flavor = "multi_thread")]
async fn the_releases_pods_play_the_whole_story_with_exactly_their_permissions() -> Result<()> {
    let audit = Audit::new()?;
    let builder = Sandbox::builder().mutable_attach_limits();
    let sandbox = audit.enable(builder).controllers().start().await?;
    let simulation = Simulation::start(&sandbox).await?;
    // This node is cordoned, so that of Moorage only an agent is lost with it.
    let (workload, machine) = Workload::start(&sandbox, &simulation, "db").await?;
    for spare in ["a", "b"] {
        simulation.add_node(spare, Workload::ZONE).await?;
    }

    let story = async {
        let release = Release::start(&sandbox).await?;
        release.until(&["volumes", "--node", "db"], "Attached").await?;
        tokio::try_join!(
            release.is_spread_and_guarded(),
            release.keeps_a_declaration(),
            release.shares_its_watches(),
            release.places_a_pod(),
            release.follows_a_limit(),
            release.reserves_a_disk(),
            release.names_a_claim_in_its_alerts(),
        )?;
        release.fails_over(&workload, &machine).await?;
        eventually("every permission is used", || audit.every_permission_was_used(&sandbox))
            .await?;
        release.loses_disk_action().await?;
        release.prometheus.has_only_what_is_documented().await?;
        release.prometheus.has_all_that_is_asked_for().await
    };
    let outcome = story.await;
    // A refusal is the likelier cause of any other failure, so it is reported first.
    audit.nothing_was_refused().and(outcome)
}

struct Release<'a> {
    sandbox: &'a Sandbox,
    pods: Vec<Pod>,
    /// The process of each of `pods`.
    processes: Vec<Process>,
    prometheus: Prometheus,
    /// A gateway, as a port-forward would offer it.
    gateway: String,
    /// The path of the release's authority.
    authority: String,
    /// The path of the operator's kubeconfig.
    kubeconfig: String,
    /// A token for an account with the operator's permissions.
    token: String,
}

impl<'a> Release<'a> {
    async fn start(sandbox: &'a Sandbox) -> Result<Self> {
        let namespaces = [namespace(NAMESPACE, "restricted"), namespace(AGENTS, "privileged")];
        sandbox.create_all(namespaces).await?;
        sandbox.apply_crds(hwameistor::CRDS).await?;
        sandbox.apply_crds(include_str!("../../../crds/snapshots.yaml")).await?;
        let values = json!({
            "nodeHealth": {
                "failureThreshold": "1s",
                "failover": {"enabled": true},
                "extraArgs": ["--failover-hold-down=1s", "--failure-retention=1s"],
            },
            "gateway": {"extenderBind": true},
            "agent": {"namespace": AGENTS},
        });
        release(sandbox, values).await?;
        let roles = ["moorage-read", "moorage-declare", "moorage-place", "moorage-fence"];
        allow(sandbox, &[OPERATOR, "system:serviceaccount:default:script"], &roles).await?;
        allow(sandbox, &[SCHEDULER], &["moorage-place", "moorage-bind"]).await?;

        let pods = eventually("the release's pods are scheduled", || scheduled(sandbox)).await?;
        let mut processes = Vec::new();
        for pod in &pods {
            processes.push(pod.start(sandbox, &pods).await?);
        }
        let services = pods.iter().filter(|pod| pod.part() != "agent");
        let mut targets: Vec<_> =
            services.map(|pod| pod.address("admin")).collect::<Result<_>>()?;
        targets.push(fencer_without_agents(sandbox).await?.admin_address());
        let prometheus = Prometheus::start(sandbox, &targets).await?;
        for (pod, process) in pods.iter().zip(&processes) {
            process.until("its probes pass", || pod.probe()).await?;
        }

        let published = sandbox.get("ConfigMap", "moorage/moorage-ca").await?;
        let authority = sandbox.folder().join("moorage-ca.crt").display().to_string();
        std::fs::write(&authority, text(&published["data"]["ca.crt"]))?;
        let gateway = pods.iter().find(|pod| pod.part() == "gateway").context("no gateway")?;
        let gateway = format!("localhost:{}", gateway.address("grpc")?.port());
        let (kubeconfig, token) =
            (sandbox.kubeconfig_for_user(OPERATOR)?, sandbox.token("script").await?);
        Ok(Self { sandbox, pods, processes, prometheus, gateway, authority, kubeconfig, token })
    }

    /// `moorage ARGS`, as the operator.
    fn moorage(&self, args: &[&str]) -> Command<'_> {
        let command = self.sandbox.moorage(args).env("KUBECONFIG", &self.kubeconfig);
        command.args(["--server", &self.gateway, "--server-ca", &self.authority])
    }

    /// Repeats `moorage ARGS` until its output has `words`.
    async fn until(&self, args: &[&str], words: &str) -> Result<()> {
        eventually(&format!("moorage {args:?} says {words}"), || async {
            let output = self.moorage(args).stdout().await?;
            ensure!(output.contains(words), "{output}");
            Ok(())
        })
        .await
    }

    fn grpcurl(&self) -> Command<'_> {
        self.sandbox
            .command(self.sandbox.tools().path("grpcurl"))
            .args(["-cacert", &self.authority])
    }

    /// Repeats a call with the token until its answer or its error has `words`.
    async fn call(&self, method: &str, request: Value, words: &str) -> Result<()> {
        let (header, method) =
            (format!("authorization: Bearer {}", self.token), format!("moorage.{method}"));
        eventually(&format!("{method} says {words}"), || async {
            let args = ["-H", &header, "-d", &request.to_string(), &self.gateway, &method];
            let output = self.grpcurl().args(args).run().await?;
            ensure!(output.stdout.contains(words) || output.stderr.contains(words), "{output:?}");
            Ok(())
        })
        .await
    }

    fn running(&self) -> impl Iterator<Item = (&Pod, &Process)> {
        self.pods.iter().zip(&self.processes)
    }

    async fn is_spread_and_guarded(&self) -> Result<()> {
        let policies = self.sandbox.list("NetworkPolicy").await?;
        for service in SERVICES {
            let replicas: Vec<_> = self.pods.iter().filter(|pod| pod.part() == service).collect();
            assert_ne!(replicas[0].node(), replicas[1].node(), "{service}");
            eventually(&format!("one replica of {service} may be evicted"), || async {
                let key = format!("{NAMESPACE}/moorage-{service}");
                let status = &self.sandbox.get("PodDisruptionBudget", &key).await?["status"];
                ensure!(
                    status["expectedPods"] == 2 && status["disruptionsAllowed"] == 1,
                    "{status}"
                );
                Ok(())
            })
            .await?;

            for caller in &self.pods {
                let calls = match (caller.part(), service) {
                    (_, "gateway") | ("gateway", _) => true,
                    ("agent", _) => service == "csi-updater",
                    (controller, _) => service == "volume-cache" && controller != service,
                };
                let admits = |port| replicas[0].admits(&policies, caller, port);
                let reaches = (admits("grpc")?, admits("admin")?);
                assert_eq!(reaches, (calls, false), "{} to {service}", caller.part());
            }

            let name = format!("moorage-{service}.{NAMESPACE}.svc");
            let args = ["-authority", &name, &replicas[0].address("grpc")?.to_string(), "list"];
            let stranger = self.grpcurl().args(args).run().await?;
            assert!(stranger.stderr.contains("Unauthenticated"), "{service}: {stranger:?}");
        }
        Ok(())
    }

    async fn keeps_a_declaration(&self) -> Result<()> {
        let (volume, on_node) = (json!({"volume": "lun"}), json!({"volume": "lun", "node": "a"}));
        let method = |name| format!("volumecache.v1.AttachDetachCacheService/{name}");
        self.call(&method("AddVolume"), volume.clone(), "{").await?;
        self.call(&method("AddNode"), on_node.clone(), "{").await?;
        let stored = self.sandbox.list("VolumeDeclaration").await?;
        assert!(
            stored[0].to_string().contains("system:serviceaccount:default:script"),
            "{stored:?}"
        );
        self.call(&method("DeleteNode"), on_node, "{").await?;
        self.call(&method("DeleteVolume"), volume, "{").await?;
        assert_eq!(self.sandbox.list("VolumeDeclaration").await?, [Value::Null; 0]);
        Ok(())
    }

    async fn shares_its_watches(&self) -> Result<()> {
        let reads = json!([{"apiGroups": ["", "apps", "policy", "resource.k8s.io", "storage.k8s.io", "scheduling.k8s.io"], "resources": ["*"], "verbs": ["list", "watch"]}]);
        self.sandbox.grant("system:serviceaccount:default:script", reads).await?;
        self.call("gateway.v1.ResourceService/WaitForSync", json!({}), "{").await?;
        let mut kinds = vec!["PodDisruptionBudget", "ResourceQuota"];
        if self.sandbox.tools().is_at_least(34) {
            kinds.extend(["ResourceClaim", "ResourceSlice", "DeviceClass"]);
        }
        self.call("gateway.v1.ResourceService/WaitForSync", json!({"kinds": kinds}), "{").await?;
        self.call("gateway.v1.ResourceService/List", json!({"kind": "ConfigMap"}), "moorage-ca")
            .await
    }

    /// A real kube-scheduler that leaves volumes to the extender places a pod with two claims: one
    /// for a volume that exists, and one to provision.
    async fn places_a_pod(&self) -> Result<()> {
        let unseen = json!({"pods": [{"name": "default/unseen"}]});
        self.call("volumecache.v1.PlacementService/Filter", unseen, "NotFound").await?;
        let misspelt = json!({"namespace": "defualt"});
        self.call("volumecache.v1.VolumeService/Explain", misspelt, "no namespace").await?;

        let kubeconfig = std::fs::read(self.sandbox.kubeconfig_for_user(SCHEDULER)?)?;
        let user = &serde_json::from_slice::<Value>(&kubeconfig)?["users"][0]["user"];
        let plugins = json!({"multiPoint": {"disabled": [{"name": "VolumeBinding"}]}});
        self.sandbox.start_scheduler(json!({
            "profiles": [{"schedulerName": "moorage", "plugins": plugins}],
            "extenders": [{
                "urlPrefix": format!("https://{}/extender", self.gateway),
                "filterVerb": "filter?retryWaiting",
                "bindVerb": "bind",
                "nodeCacheCapable": true,
                "httpTimeout": "30s",
                "enableHTTPS": true,
                "tlsConfig": {
                    "caData": ByteString(std::fs::read(&self.authority)?),
                    "certData": user["client-certificate-data"],
                    "keyData": user["client-key-data"],
                },
            }],
        }))?;
        let class = json!({"spec": {"storageClassName": "static"}});
        let scheduler = json!({"spec": {"schedulerName": "moorage"}});
        let objects = [
            objects::storage_class("static", "kubernetes.io/no-provisioner"),
            objects::pv("ready-made", Simulation::DRIVER, "ready-made").with(class),
            objects::claim("old", "static"),
            objects::claim("new", Simulation::CLASS),
            objects::pending_pod("placed", &["old", "new"]).with(scheduler),
        ];
        self.sandbox.create_all(objects).await?;
        eventually("the placed pod runs", || async {
            let status = &self.sandbox.get("Pod", "placed").await?["status"];
            ensure!(status["phase"] == "Running", "{status}");
            Ok(())
        })
        .await
    }

    async fn follows_a_limit(&self) -> Result<()> {
        let path = |path| on_node(self.sandbox, "db", &format!("/var/lib/kubelet/{path}"));
        let (socket, endpoint) = (path("plugins_registry/disk.sock"), path("plugins/disk.sock"));
        let _plugin = Plugin::with_registrar(&socket, &endpoint, Simulation::DRIVER, 7)?;
        let period = self.sandbox.poll_period(10);
        self.sandbox.patch("CSIDriver", Simulation::DRIVER, period).await?;
        self.is_told("AttachLimitChanged").await?;
        let node = self.sandbox.get("CSINode", "db").await?;
        let count = &node["spec"]["drivers"][0]["allocatable"]["count"];
        let mutable = self.sandbox.has_mutable_attach_limits();
        assert_eq!(*count, if mutable { 7 } else { Simulation::ATTACH_LIMIT });
        assert_eq!(node["metadata"]["annotations"].to_string().contains(r#"live\":7"#), !mutable);
        Ok(())
    }

    async fn reserves_a_disk(&self) -> Result<()> {
        let rule = hwameistor::rule("ceph", json!({"devicePath": "/dev/rbd*"}));
        self.sandbox.create_all([hwameistor::disk("a-rbd0", "a", "/dev/rbd0", 20), rule]).await?;
        self.until(&["disks"], "yes").await?;
        assert_eq!(self.sandbox.get("LocalDisk", "a-rbd0").await?["spec"]["reserved"], true);

        // As a leader leaves a disk if it dies while the rule is deleted.
        let annotations = json!({
            "moorage.io/reserved-by": "deleted",
            "moorage.io/reserved-at": "2026-01-01T00:00:00Z",
            "moorage.io/unreported": "its-uid",
        });
        let mut left = hwameistor::disk("a-sdb", "a", "/dev/sdb", 20);
        left["metadata"]["annotations"] = annotations;
        left["spec"]["reserved"] = json!(true);
        self.sandbox.create(&left).await.map(drop)
    }

    async fn names_a_claim_in_its_alerts(&self) -> Result<()> {
        let [unused, used] = ["unused", "used"].map(|name| objects::bound_claim(name, name));
        self.sandbox.create_all([unused, used, objects::pending_pod("blocked", &["used"])]).await?;
        for (alert, claim) in [("FindingsLinger", "unused"), ("PodsBlocked", "used")] {
            let series = format!(r#"ALERTS{{alertname="Moorage{alert}", claim="{claim}"}}"#);
            let labels = self.prometheus.shows(&series).await?;
            assert_eq!([&labels["namespace"], &labels["reason"]], ["default", "claim_lost"]);
        }
        self.is_told("FindingOpened").await
    }

    async fn fails_over(&self, workload: &Workload, machine: &Machine) -> Result<()> {
        machine.power_off().await;
        for (_, agent) in self.running().filter(|(pod, _)| pod.node() == machine.name()) {
            agent.kill().await?;
        }
        self.is_told("NodeFailed").await?;
        self.prometheus.shows(r#"ALERTS{alertname="MoorageNodeFailed"}"#).await?;
        let child = r#"moorage_finding_info{node="db", workload="db", namespace="default"}"#;
        let parent = &self.prometheus.shows(child).await?["parent"];
        self.prometheus
            .shows(&format!(r#"moorage_finding_info{{id={parent}, namespace=""}}"#))
            .await?;

        self.moorage(&["fence", "db", "--powered-off", "--wait=60s"]).stdout().await?;
        workload.moved().await?;
        machine.reboot().await?;
        self.is_told("FailoverEnded").await?;
        assert!(
            items(&self.sandbox.get("Node", "db").await?["spec"]["taints"])
                .iter()
                .all(|taint| taint["key"] != "node.kubernetes.io/out-of-service")
        );
        Ok(())
    }

    async fn loses_disk_action(&self) -> Result<()> {
        for (_, process) in self.running().filter(|(pod, _)| pod.part() == "disk-action") {
            assert!(process.terminate().await?.success());
        }
        assert!(!self.moorage(&["disks"]).run().await?.status.success());
        let alert = r#"ALERTS{alertname="MoorageServiceDown", part="disk-action"}"#;
        self.prometheus.shows(alert).await.map(drop)
    }

    async fn is_told(&self, reason: &str) -> Result<()> {
        eventually(&format!("there is an Event {reason}"), || async {
            ensure!(!self.sandbox.events(reason).await?.is_empty(), "there is none");
            Ok(())
        })
        .await
    }
}

/// The fencer's pods are tested on real nodes. This one only gives its alerts their series.
async fn fencer_without_agents(sandbox: &Sandbox) -> Result<Service> {
    let config = sandbox.folder().join("fence.yaml");
    std::fs::write(&config, "targets: [{agent: fence_absent, nodes: {db: {}}}]")?;
    sandbox.serve("fencer", &[&format!("--fence-config={}", config.display())]).await
}

/// Two pods of each service and an agent on each of three nodes, once all have a node.
async fn scheduled(sandbox: &Sandbox) -> Result<Vec<Pod>> {
    let mut pods = sandbox.list("Pod").await?;
    pods.retain(|pod| !part(pod).is_empty() && pod["spec"]["nodeName"].is_string());
    ensure!(pods.len() == 2 * SERVICES.len() + 3, "{:?}", Vec::from_iter(pods.iter().map(part)));
    pods.into_iter().map(|pod| Pod::new(sandbox, pod)).collect()
}

/// Binds ClusterRoles of the release to `users`.
async fn allow(sandbox: &Sandbox, users: &[&str], roles: &[&str]) -> Result<()> {
    let subjects: Value = users.iter().map(|user| json!({"kind": "User", "name": user})).collect();
    for role in roles {
        let fields =
            json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": subjects});
        let (version, name) = ("rbac.authorization.k8s.io/v1", format!("{}:{role}", users[0]));
        sandbox.create(&objects::object(version, "ClusterRoleBinding", &name, fields)).await?;
    }
    Ok(())
}
