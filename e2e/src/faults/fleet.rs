//! Two replicas of every service, each behind a proxy of its own.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::try_join_all;
use moorage_runtime::Peer;
use moorage_runtime::peer::Dialer;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::link::Link;
use crate::fixtures::proxy::Proxy;
use crate::fixtures::service::Service;
use crate::sandbox::Sandbox;
use crate::tools::faketime::faketime;
use crate::wait::eventually;

pub const CACHE: &str = "volume-cache";
pub const HEALTH: &str = "node-health";
pub const LIMITS: &str = "csi-updater";
pub const DISKS: &str = "disk-action";
pub const GATEWAY: &str = "gateway";

/// The parts that have a leader.
pub const WITH_LEADER: [&str; 4] = [CACHE, HEALTH, LIMITS, DISKS];
pub const PARTS: [&str; 5] = [CACHE, HEALTH, LIMITS, DISKS, GATEWAY];

pub struct Replica {
    pub part: &'static str,
    pub name: String,
    pub service: Service,
    pub proxy: Proxy,
    /// The way to the replicas of each service that it calls.
    pub links: Vec<(&'static str, Link)>,
    /// The file that holds its clock's offset.
    clock: PathBuf,
}

impl Replica {
    /// Succeeds if it holds its part's Lease and serves all of the part's services.
    pub async fn leads(&self) -> Result<()> {
        let (_, metrics) = self.service.admin("/metrics").await?;
        let leading = format!("moorage_leader{{part=\"{}\"}} 1", self.part);
        ensure!(metrics.contains(&leading), "{} does not hold the Lease", self.name);
        let mut health = HealthClient::new(self.service.channel());
        for service in moorage_proto::catalog::services_of(self.part) {
            let status = health.check(HealthCheckRequest { service }).await?.get_ref().status();
            ensure!(status == ServingStatus::Serving, "{} does not serve yet", self.name);
        }
        Ok(())
    }

    /// Sets its wall clock off by `seconds`, within a second.
    pub fn skew(&self, seconds: i32) -> Result<()> {
        write_offset(&self.clock, seconds)
    }

    /// What `/readyz` says.
    pub async fn condition(&self) -> Result<String> {
        Ok(self.service.admin("/readyz").await?.1)
    }

    async fn in_order(&self) -> Result<()> {
        let probe = || async {
            let condition = self.condition().await?;
            ensure!(condition == "ok\n", "it says {condition}");
            Ok(())
        };
        self.service.until("nothing is pending, stale or degraded", probe).await
    }
}

/// In one step, as the file is read at any time.
fn write_offset(clock: &Path, seconds: i32) -> Result<()> {
    let draft = clock.with_extension("draft");
    std::fs::write(&draft, format!("{seconds:+}\n"))?;
    Ok(std::fs::rename(draft, clock)?)
}

pub struct Fleet(Vec<Replica>);

impl Fleet {
    pub async fn start(sandbox: &Sandbox, lease: Duration) -> Result<Self> {
        let (mut fleet, faketime) = (Self(Vec::new()), faketime().await?);
        for part in PARTS {
            let peers: &[&'static str] = match part {
                CACHE => &[],
                GATEWAY => &WITH_LEADER,
                _ => &[CACHE],
            };
            let mut flags = vec![format!("--lease-duration={}s", lease.as_secs())];
            if part == HEALTH {
                flags.extend(
                    ["--failover", "--failure-threshold=1s", "--failure-retention=1m"]
                        .map(Into::into),
                );
            }
            for letter in ["a", "b"] {
                let proxy = sandbox.proxy().await?;
                let (mut flags, mut links) = (flags.clone(), Vec::new());
                for &peer in peers {
                    let mut addresses = Vec::new();
                    for replica in fleet.replicas(peer) {
                        let link = Link::to(sandbox, replica.service.socket_address()).await?;
                        addresses.push(link.address.to_string());
                        links.push((peer, link));
                    }
                    flags.push(format!("--{peer}={}", addresses.join(",")));
                }
                let mut args = vec!["--kubeconfig", proxy.kubeconfig()];
                args.extend(flags.iter().map(String::as_str));
                let name = format!("{part}-{letter}");
                let clock = sandbox.folder().join(format!("{name}.clock"));
                write_offset(&clock, 0)?;
                let env = [
                    ("LD_PRELOAD", &*faketime.to_string_lossy()),
                    ("FAKETIME_TIMESTAMP_FILE", &clock.to_string_lossy()),
                    ("FAKETIME_CACHE_DURATION", "1"),
                    ("DONT_FAKE_MONOTONIC", "1"),
                ];
                let service = sandbox.serve_with_env(part, &args, &env).await?;
                fleet.0.push(Replica { part, name, service, proxy, links, clock });
            }
        }
        fleet.settled().await?;
        Ok(fleet)
    }

    pub fn all(&self) -> Vec<&Replica> {
        self.0.iter().collect()
    }

    pub fn replicas(&self, part: &str) -> Vec<&Replica> {
        self.0.iter().filter(|replica| replica.part == part).collect()
    }

    fn addresses(&self, part: &str) -> String {
        let replicas = self.replicas(part).into_iter();
        replicas.map(|replica| replica.service.address()).collect::<Vec<_>>().join(",")
    }

    /// The way to each of [`WITH_LEADER`] through whichever gateway says that it serves.
    pub fn gateways(&self) -> Result<[Peer; 4]> {
        let addresses = self.addresses(GATEWAY).parse().map_err(|error| anyhow!("{error}"))?;
        let [cache, health, limits, disks] =
            WITH_LEADER.map(|part| Dialer::default().dial(part, Some(&addresses)));
        Ok([cache?, health?, limits?, disks?])
    }

    /// Waits until `part` has a leader, and returns it and the standby. Gateways are equals.
    pub async fn roles(&self, part: &str) -> Result<[&Replica; 2]> {
        let [a, b] = *self.replicas(part).as_array().context("there are two replicas")?;
        if part == GATEWAY {
            return Ok([a, b]);
        }
        eventually(&format!("{part} has a leader"), || async {
            match a.leads().await {
                Ok(()) => Ok([a, b]),
                Err(error) => b.leads().await.map(|()| [b, a]).context(error),
            }
        })
        .await
    }

    /// Waits until every replica is in order and every part has a leader.
    pub async fn settled(&self) -> Result<()> {
        try_join_all(self.0.iter().map(Replica::in_order)).await?;
        try_join_all(WITH_LEADER.map(|part| self.roles(part))).await.map(drop)
    }
}
