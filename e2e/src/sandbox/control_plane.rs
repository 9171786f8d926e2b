//! The real Kubernetes programs: their flags, and how to tell that each is up.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use rcgen::KeyPair;
use serde_json::{Value, json};

use super::options::Builder;
use crate::host::http::http_get;
use crate::host::process::{Host, Process};
use crate::kubernetes::cluster::Cluster;
use crate::kubernetes::credentials::{Authority, random_token};
use crate::kubernetes::objects::With;
use crate::tools::Tools;

/// Admission plugins that wait for, or leave work to, a controller.
const NEED_CONTROLLERS: &str = "ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection";

/// The controllers that bear on pods, nodes, volumes and RBAC. The rest would only cost CPU.
const CONTROLLERS: [&str; 19] = [
    "clusterrole-aggregation-controller",
    "daemonset-controller",
    "deployment-controller",
    "disruption-controller",
    "ephemeral-volume-controller",
    "garbage-collector-controller",
    "job-controller",
    "namespace-controller",
    "node-lifecycle-controller",
    "persistentvolume-attach-detach-controller",
    "persistentvolume-binder-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
    "pod-garbage-collector-controller",
    "replicaset-controller",
    "root-ca-certificate-publisher-controller",
    "serviceaccount-controller",
    "statefulset-controller",
    "taint-eviction-controller",
];

/// etcd and the API server, with the means to reach them.
pub(crate) struct ControlPlane {
    pub(crate) authority: Authority,
    pub(crate) etcd: Process,
    pub(crate) etcd_address: SocketAddr,
    pub(crate) api_server: Process,
    pub(crate) api_address: SocketAddr,
    pub(crate) cluster: Cluster,
}

impl ControlPlane {
    pub(crate) async fn start(host: &Host, tools: &Tools, options: &Builder) -> Result<Self> {
        let authority = Authority::new()?;
        let token = random_token()?;
        let (etcd_address, api_address) = (host.ports.reserve()?, host.ports.reserve()?);
        host.write("kubeconfig", authority.kubeconfig(api_address, json!({"token": token})))?;
        let cluster = Cluster::connect(api_address, authority.der(), &token)?;

        let etcd = host.spawn("etcd", etcd(host, tools, options, etcd_address)?)?;
        etcd_ready(&etcd, etcd_address).await?;

        let mut command = kubernetes(host, tools, options, "kube-apiserver");
        command
            .args(credential_flags(host, options, &authority, &token)?)
            .arg(format!("--etcd-servers=http://{etcd_address}"))
            .arg(format!("--secure-port={}", api_address.port()))
            .args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.0.0.0/24",
                "--service-account-issuer=https://kubernetes.default.svc",
                "--authorization-mode=Node,RBAC",
                "--allow-privileged",
            ]);
        if !options.controllers {
            command.arg(format!("--disable-admission-plugins={NEED_CONTROLLERS}"));
        }
        command.args(&options.api_server_flags);
        let api_server = host.spawn("kube-apiserver", command)?;

        let plane = Self { authority, etcd, etcd_address, api_server, api_address, cluster };
        plane.ready().await?;
        Ok(plane)
    }

    /// Waits until the API server is ready and its built-in namespaces exist.
    pub(crate) async fn ready(&self) -> Result<()> {
        let probe = || async {
            for path in
                ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-node-lease"]
            {
                self.cluster.get_path(path).await?;
            }
            Ok(())
        };
        self.api_server.until("the API server is ready", probe).await
    }
}

pub(crate) async fn etcd_ready(etcd: &Process, address: SocketAddr) -> Result<()> {
    etcd.until("etcd is healthy", || async {
        let (status, body) = http_get(address, "/health").await?;
        ensure!(status == 200, "{status}: {body}");
        Ok(())
    })
    .await
}

fn etcd(host: &Host, tools: &Tools, options: &Builder, address: SocketAddr) -> Result<Command> {
    let peer = host.ports.reserve()?;
    let mut command = go_program(host, tools, options, "etcd");
    command.arg("--data-dir").arg(host.folder.join("etcd")).args([
        format!("--listen-client-urls=http://{address}"),
        format!("--advertise-client-urls=http://{address}"),
        format!("--listen-peer-urls=http://{peer}"),
        format!("--initial-advertise-peer-urls=http://{peer}"),
        format!("--initial-cluster=default=http://{peer}"),
        format!("--quota-backend-bytes={}", 8_u64 << 30),
    ]);
    // A lone member still sits out an election before it serves.
    command.args(["--unsafe-no-fsync", "--heartbeat-interval=50", "--election-timeout=250"]);
    command.args(&options.etcd_flags);
    if cfg!(target_arch = "aarch64") {
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    Ok(command)
}

/// Writes the API server's keys and tokens, and returns the flags that name them.
fn credential_flags(
    host: &Host,
    options: &Builder,
    authority: &Authority,
    token: &str,
) -> Result<Vec<String>> {
    let serving = authority.issue_with("kube-apiserver", None, &options.api_server_addresses)?;
    let signer = KeyPair::generate()?;
    [
        ("client-ca-file", "ca.crt", authority.pem()),
        ("tls-cert-file", "apiserver.crt", serving.certificate),
        ("tls-private-key-file", "apiserver.key", serving.key),
        ("service-account-key-file", "accounts.pub", signer.public_key_pem()),
        ("service-account-signing-key-file", "accounts.key", signer.serialize_pem()),
        ("token-auth-file", "tokens.csv", format!("{token},admin,admin,system:masters\n")),
    ]
    .into_iter()
    .map(|(flag, file, text)| Ok(path_flag(flag, &host.write(file, text)?)))
    .collect()
}

pub(crate) fn controller_manager(host: &Host, tools: &Tools, options: &Builder) -> Command {
    let mut command = kubernetes(host, tools, options, "kube-controller-manager");
    command
        .arg(path_flag("kubeconfig", &host.kubeconfig()))
        .arg(path_flag("root-ca-file", &host.folder.join("ca.crt")))
        // It creates this folder, by default under /usr.
        .arg(path_flag("flex-volume-plugin-dir", &host.folder.join("flexvolume")))
        .arg(format!("--controllers={}", CONTROLLERS.join(",")))
        .arg(format!("--node-monitor-grace-period={}ms", options.node_grace.as_millis()))
        .args(["--node-monitor-period=1s", "--leader-elect=false", "--secure-port=0"])
        .args(["--kube-api-qps=200", "--kube-api-burst=400"])
        .args(&options.controller_manager_flags);
    command
}

/// A scheduler with `config` laid over a minimal `KubeSchedulerConfiguration`.
pub(crate) fn scheduler(
    host: &Host,
    tools: &Tools,
    options: &Builder,
    config: Value,
) -> Result<Command> {
    let config = json!({
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
    })
    .with(config)
    .with(json!({
        "clientConnection": {"kubeconfig": host.kubeconfig()},
        "leaderElection": {"leaderElect": false},
    }));
    let file =
        host.write(&format!("scheduler-{:x}.json", fastrand::u64(..)), config.to_string())?;
    let mut command = kubernetes(host, tools, options, "kube-scheduler");
    command.arg(path_flag("config", &file)).arg("--secure-port=0");
    Ok(command)
}

fn kubernetes(host: &Host, tools: &Tools, options: &Builder, name: &str) -> Command {
    let mut command = go_program(host, tools, options, name);
    command.args(options.feature_gates.iter().map(|gate| format!("--feature-gates={gate}")));
    command
}

fn go_program(host: &Host, tools: &Tools, options: &Builder, name: &str) -> Command {
    let mut command = host.command(&tools.path(name));
    command.env("GOGC", options.gogc.to_string());
    command
}

fn path_flag(flag: &str, path: &Path) -> String {
    format!("--{flag}={}", path.display())
}
