//! The cluster and the services that the steps run on, and how they print.

use std::path::Path;

use anyhow::{Context, Result};
use moorage_e2e::objects::text;
use moorage_e2e::{Builder, Sandbox, Service, http_get};
use serde_json::Value;

use crate::cluster::{DemoCluster, NODES};

/// Moorage's own default is five minutes.
pub const FAILURE_THRESHOLD: &str = "5s";

pub struct Demo {
    pub gateway: Service,
    pub sandbox: DemoCluster,
}

/// Starts a step.
pub fn heading(text: &str) {
    println!("\n== {text}");
}

impl Demo {
    pub async fn start(version: Option<&str>, real_nodes: bool) -> Result<Self> {
        moorage_e2e::binary::locate().await?;
        heading("Starting etcd, kube-apiserver, kube-controller-manager and kube-scheduler");
        let builder = version.into_iter().fold(Sandbox::builder(), Builder::kubernetes);
        let sandbox =
            DemoCluster::start(builder.mutable_attach_limits().quiet(), real_nodes).await?;
        let etcd = http_get(sandbox.etcd_address(), "/version").await?.1;
        let etcd: Value = serde_json::from_str(&etcd)?;
        let server: Value = serde_json::from_str(&sandbox.get_path("/version").await?)?;
        let (server, etcd) = (text(&server["gitVersion"]), text(&etcd["etcdserver"]));
        println!("Kubernetes {server}, with etcd {etcd}, is on {}.", sandbox.api_server_address());
        println!("{}", sandbox.caveat());

        heading("Starting Moorage, a process per service");
        sandbox.install_crds().await?;
        let cache = serve(&sandbox, "volume-cache", &[]).await?.address();
        let health = [
            "--volume-cache",
            &cache,
            "--failure-threshold",
            FAILURE_THRESHOLD,
            "--failover",
            "--failover-hold-down=3s",
        ];
        let health = serve(&sandbox, "node-health", &health).await?.address();
        let updater = serve(&sandbox, "csi-updater", &["--volume-cache", &cache]).await?.address();
        let disks = serve(&sandbox, "disk-action", &["--volume-cache", &cache]).await?.address();
        let peers = [
            ["--volume-cache", &cache],
            ["--node-health", &health],
            ["--csi-updater", &updater],
            ["--disk-action", &disks],
        ];
        let gateway = serve(&sandbox, "gateway", peers.as_flattened()).await?;
        for (node, _) in NODES {
            let agent = sandbox.start_agent(node, &updater).await?;
            println!("{:<13} {node:<15}  pid {}", "agent", agent.pid());
        }
        Ok(Self { gateway, sandbox })
    }

    /// Runs a `moorage` or `kubectl` line, whose words are split at spaces, and shows its output.
    pub async fn show(&self, line: &str) -> Result<()> {
        println!("\n$ {line}");
        print!("{}", self.run(line).await?);
        Ok(())
    }

    /// Like [`Self::show`], but returns the output instead.
    pub async fn run(&self, line: &str) -> Result<String> {
        let words: Vec<_> = line.split(' ').map(|word| word.trim_matches('\'')).collect();
        let command = match words[0] {
            "moorage" => self.sandbox.moorage(&words[1..]),
            _ => self.sandbox.kubectl(&words[1..]),
        };
        command.env("MOORAGE_SERVER", self.gateway.address()).stdout().await
    }

    /// Prints lines to paste.
    pub async fn print_next_steps(&self) -> Result<()> {
        let binary = moorage_e2e::binary::locate().await?;
        let [binaries, tools, kubeconfig] = [
            binary.parent().context("the binary has no folder")?,
            self.sandbox.tools().folder(),
            Path::new(&self.sandbox.kubeconfig()),
        ]
        .map(|path| format!("'{}'", path.display().to_string().replace('\'', r"'\''")));
        let gateway = self.gateway.address();
        heading("Your turn. Paste these into another terminal:");
        println!(
            r#"
  export PATH={binaries}:{tools}:"$PATH"
  export KUBECONFIG={kubeconfig} MOORAGE_SERVER={gateway}
  moorage volumes -o wide
  moorage nodes
  moorage limits
  moorage disks
  kubectl get pods,pvc,nodefailures
  grpcurl -plaintext {gateway} list
  grpcurl -plaintext -d '{{"node": "node-1"}}' {gateway} moorage.volumecache.v1.VolumeService/ListVolumes
  grpcurl -plaintext -d '{{"volume": "lun-7"}}' {gateway} moorage.volumecache.v1.AttachDetachCacheService/AddVolume

The page is at http://{gateway}/
The logs are in {}. Press Ctrl-C to stop."#,
            self.sandbox.folder().display()
        );
        Ok(())
    }
}

async fn serve(sandbox: &Sandbox, part: &str, args: &[&str]) -> Result<Service> {
    let service = sandbox.serve(part, args).await?;
    service.ready().await?;
    println!("{part:<13} {}  pid {}", service.address(), service.pid());
    Ok(service)
}
