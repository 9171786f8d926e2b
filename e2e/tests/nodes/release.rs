//! A Helm release on real nodes, and its callers.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Result, ensure};
use moorage_e2e::objects::{self, items, text};
use moorage_e2e::{Command, Node, RealCluster, eventually, eventually_within};
use serde_json::{Value, json};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");
pub const NAMESPACE: &str = "moorage";

/// A rollout waits 35 s for each of two replicas.
const ROLLOUT_TIMEOUT: Duration = Duration::from_secs(300);

pub struct Release<'a> {
    cluster: &'a RealCluster,
    /// The gateway's Service.
    service: SocketAddr,
    /// The path of the release's authority.
    authority: String,
    /// The path of an operator's kubeconfig.
    kubeconfig: String,
    /// A token for an account with the operator's permissions.
    token: String,
}

/// `helm VERB moorage CHART`, as `docs/deploy.md` gives it, with more values.
pub async fn helm(cluster: &RealCluster, verb: &str, chart: &str, values: &Value) -> Result<()> {
    let image = format!("image.repository={}", RealCluster::REPOSITORY);
    let helm = cluster.command(cluster.tools().path("helm"));
    helm.args([verb, "moorage", chart, "-n", NAMESPACE, "--create-namespace", "--set", &image])
        .args(["--values", "-"])
        .stdin(values.to_string())
        .stdout()
        .await
        .map(drop)
}

impl<'a> Release<'a> {
    /// Installs `chart`, and waits until its pods are Ready.
    pub async fn install(cluster: &'a RealCluster, chart: &str, values: &Value) -> Result<Self> {
        helm(cluster, "install", chart, values).await?;
        for role in ["moorage-read", "moorage-declare", "moorage-fence"] {
            let bind = ["create", "clusterrolebinding", role, "--clusterrole", role];
            let callers = ["--user", "ann", "--serviceaccount", "default:script"];
            cluster.kubectl(&bind).args(callers).stdout().await?;
        }
        let published = cluster.get("ConfigMap", "moorage/moorage-ca").await?;
        let authority = cluster.folder().join("moorage-ca.crt").display().to_string();
        std::fs::write(&authority, text(&published["data"]["ca.crt"]))?;
        let service = cluster.get("Service", "moorage/moorage-gateway").await?;
        let service = SocketAddr::new(text(&service["spec"]["clusterIP"]).parse()?, 7470);
        let (kubeconfig, token) =
            (cluster.kubeconfig_for_user("ann")?, cluster.token("script").await?);
        let release = Self { cluster, service, authority, kubeconfig, token };
        release.ready().await?;
        Ok(release)
    }

    /// Its pods.
    pub async fn pods(&self) -> Result<Vec<Value>> {
        let mut pods = self.cluster.list("Pod").await?;
        pods.retain(|pod| pod["metadata"]["namespace"] == NAMESPACE);
        Ok(pods)
    }

    /// Waits until it has just the pods that it should have, all up to date and Ready.
    pub async fn ready(&self) -> Result<()> {
        self.settled("readyReplicas").await
    }

    /// Like [`ready`](Self::ready), and until they have been so for `minReadySeconds`.
    pub async fn available(&self) -> Result<()> {
        self.settled("availableReplicas").await
    }

    async fn settled(&self, count: &str) -> Result<()> {
        eventually_within(ROLLOUT_TIMEOUT, &format!("the release has its {count}"), || async {
            // Listing is costly, and a rollout takes over a minute.
            tokio::time::sleep(Duration::from_secs(1)).await;
            let mut wanted = 0;
            let sets = [
                ("Deployment", "/spec/replicas", ["updatedReplicas", count]),
                (
                    "DaemonSet",
                    "/status/desiredNumberScheduled",
                    ["updatedNumberScheduled", "numberReady"],
                ),
            ];
            for (kind, size, counts) in sets {
                for set in self.cluster.list(kind).await? {
                    let (status, size) = (&set["status"], set.pointer(size));
                    ensure!(
                        status["observedGeneration"] == set["metadata"]["generation"]
                            && counts.iter().all(|count| status.get(count) == size),
                        "{} has {status}",
                        objects::key(&set)
                    );
                    wanted += size.and_then(Value::as_u64).unwrap_or_default();
                }
            }
            let pods = self.pods().await?.len();
            ensure!(pods as u64 == wanted, "it has {pods} pods, not {wanted}");
            Ok(())
        })
        .await
    }

    /// Checks that no container has ended, by a crash or a failed probe.
    pub async fn never_restarted(&self) -> Result<()> {
        for pod in self.pods().await? {
            for container in items(&pod["status"]["containerStatuses"]) {
                ensure!(container["restartCount"] == 0, "{}: {container}", objects::key(&pod));
            }
        }
        Ok(())
    }

    /// The gateway's Service as `node` reaches it, for `--server`.
    pub async fn gateway_from(&self, node: &Node) -> Result<String> {
        Ok(format!("localhost:{}", node.forward(self.service).await?.port()))
    }

    /// `moorage ARGS`, as the operator.
    pub fn moorage(&self, server: &str, args: &[&str]) -> Command<'_> {
        let command = self.cluster.moorage(args).env("KUBECONFIG", &self.kubeconfig);
        command.args(["--server", server, "--server-ca", &self.authority])
    }

    /// Repeats `moorage ARGS` until its output has `words`.
    pub async fn until(&self, server: &str, args: &[&str], words: &str) -> Result<()> {
        eventually(&format!("moorage {args:?} says {words}"), || async {
            let output = self.moorage(server, args).stdout().await?;
            ensure!(output.contains(words), "{output}");
            Ok(())
        })
        .await
    }

    /// Calls `moorage.METHOD` once, on a new connection from `node` to the gateway's Service.
    pub async fn call(&self, node: &Node, method: &str, request: &Value) -> Result<Value> {
        let grpcurl = node.command(self.cluster.tools().path("grpcurl"))?;
        let output = grpcurl
            .args(["-cacert", &self.authority, "-authority", "moorage-gateway.moorage.svc"])
            .args(["-H", &format!("authorization: Bearer {}", self.token), "-max-time", "30"])
            .args([
                "-d",
                &request.to_string(),
                &self.service.to_string(),
                &format!("moorage.{method}"),
            ])
            .run()
            .await?;
        ensure!(output.status.success(), "{method}: {}", output.stderr.trim());
        Ok(serde_json::from_str(&output.stdout)?)
    }
}

/// Values with which a failure and a failover take seconds.
pub fn quick_failover() -> Value {
    json!({"nodeHealth": {
        "failureThreshold": "1s",
        "failover": {"enabled": true},
        "extraArgs": ["--failover-hold-down=3s"],
    }})
}
