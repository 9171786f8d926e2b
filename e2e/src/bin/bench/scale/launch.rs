//! Starting Moorage on the fleet: as one process, or a process for each part.

use anyhow::{Result, ensure};
use moorage_e2e::{Authority, Service, eventually_within};
use moorage_proto::volumecache::v1::placement_service_server;
use serde_json::json;

use super::client::Client;
use crate::fleet::{FLEET_TIMEOUT, Fleet};
use crate::gauges::metric;

/// `moorage serve all ARGS`, once it leads.
pub async fn whole(fleet: &Fleet, args: &[&str]) -> Result<Service> {
    let service = cache(fleet, "all", args).await?;
    service.serving(placement_service_server::SERVICE_NAME).await?;
    Ok(service)
}

/// `moorage serve all` with TLS, and a client whose token may read and place.
pub async fn secured(fleet: &Fleet) -> Result<(Service, Client)> {
    let authority = Authority::new()?;
    let flags = certify(fleet, &authority, ["tls-cert", "tls-key"])?;
    let rule = json!({"apiGroups": ["*"], "resources": ["state", "placements"], "verbs": ["get", "create"]});
    fleet.grant("system:serviceaccount:default:scheduler", json!([rule])).await?;
    let service = cache(fleet, "all", &[&flags[0], &flags[1]]).await?;
    let client = Client::secured(&service, &authority, &fleet.token("scheduler").await?)?;
    Ok((service, client))
}

/// Writes a new certificate and its key, and returns `flags` with their paths.
pub fn certify(fleet: &Fleet, authority: &Authority, flags: [&str; 2]) -> Result<Vec<String>> {
    let identity = authority.issue("server")?;
    let write = |(flag, pem)| {
        let file = fleet.folder().join(flag);
        std::fs::write(&file, pem)?;
        Ok(format!("--{flag}={}", file.display()))
    };
    flags.into_iter().zip([identity.certificate, identity.key]).map(write).collect()
}

/// A `part` that has a cache, once that holds the whole fleet.
async fn cache(fleet: &Fleet, part: &str, args: &[&str]) -> Result<Service> {
    let service = ready(fleet, part, args).await?;
    holds_the_fleet(fleet, &service).await?;
    Ok(service)
}

/// A `part`, once its `/readyz` says that it is ready.
pub async fn ready(fleet: &Fleet, part: &str, args: &[&str]) -> Result<Service> {
    // As in a pod, lists are not compressed.
    let (kubeconfig, args) = match args {
        ["--kubeconfig", given, rest @ ..] => (given.to_string(), rest),
        _ => (fleet.kubeconfig(), args),
    };
    let mut config: serde_json::Value = serde_json::from_slice(&std::fs::read(&kubeconfig)?)?;
    config["clusters"][0]["cluster"]["disable-compression"] = true.into();
    let kubeconfig = kubeconfig + "-uncompressed";
    std::fs::write(&kubeconfig, config.to_string())?;
    let service = fleet.serve(part, &[&["--kubeconfig", &kubeconfig], args].concat()).await?;
    service.ready().await?;
    Ok(service)
}

/// Waits until the cache in `service` has as many volumes and nodes as the fleet.
pub async fn holds_the_fleet(fleet: &Fleet, service: &Service) -> Result<()> {
    eventually_within(FLEET_TIMEOUT, "the cache holds the fleet", || async {
        let volumes = metric(service, "moorage_volumes", "").await? as usize;
        let nodes = metric(service, "moorage_nodes", "").await? as u32;
        ensure!((volumes, nodes) == (fleet.volumes(), fleet.nodes), "{volumes} on {nodes} nodes");
        Ok(())
    })
    .await
}

/// The parts as the chart runs them, though without TLS.
pub struct Parts {
    /// The leader, and a standby.
    pub caches: [Service; 2],
    pub node_health: Service,
    pub csi_updater: Service,
    pub disk_action: Service,
    pub gateway: Service,
}

impl Parts {
    pub async fn start(fleet: &Fleet) -> Result<Self> {
        let leader = cache(fleet, "volume-cache", &[]).await?;
        leader.serving(placement_service_server::SERVICE_NAME).await?;
        let standby = cache(fleet, "volume-cache", &[]).await?;
        let caches = format!("--volume-cache={},{}", leader.address(), standby.address());
        let parts = Self {
            caches: [leader, standby],
            node_health: ready(fleet, "node-health", &[&caches]).await?,
            csi_updater: ready(fleet, "csi-updater", &[&caches]).await?,
            disk_action: ready(fleet, "disk-action", &[&caches]).await?,
            gateway: ready(fleet, "gateway", &[&caches]).await?,
        };
        parts.gateway.serving(placement_service_server::SERVICE_NAME).await?;
        Ok(parts)
    }
}
