//! The kinds of fault, and how each is caused and ended.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures::future::try_join_all;
use jiff::Timestamp;
use moorage_proto::volumecache::v1::ListVolumesRequest;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use tokio::time::{Instant, sleep};

use super::calls::Calls;
use super::facts;
use super::fleet::{CACHE, Fleet, HEALTH, PARTS, Replica, WITH_LEADER};
use super::scenario::Scenario;
use crate::fixtures::proxy::ProxyFault;
use crate::kubernetes::objects;
use crate::sandbox::Sandbox;
use crate::wait::eventually;

/// Longer than a peer waits for a ping.
const BLACK_HOLE: Duration = Duration::from_secs(7);
const SKEW: i32 = 30;

/// A kind of fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// A leader gets SIGKILL, and is started again once the standby serves.
    KillLeader,
    /// A standby or a gateway gets SIGKILL.
    KillStandby,
    /// A leader gets SIGSTOP, and SIGCONT once the standby serves.
    StopLeader,
    /// A standby or a gateway gets SIGSTOP.
    StopStandby,
    /// Every replica in turn gets SIGTERM, and is started again until it is ready.
    RollingRestart,
    /// kube-apiserver gets SIGKILL.
    RestartApiServer,
    /// etcd gets SIGKILL.
    RestartEtcd,
    /// Both replicas of volume-cache are down until a node's failure is on record.
    CacheAway,
    /// The path to the API server goes wrong.
    Proxy(ProxyFault),
    /// etcd goes back to a snapshot, and so do its versions.
    RestoreEtcd,
    /// The same with the revision bumped.
    RestoreEtcdBumped,
    /// Every NodeFailure is deleted.
    DeleteRecords,
    /// Their CRD is deleted, and installed again.
    DeleteCrd,
    /// Nothing gets through from one service to another, until the caller has given up.
    BlackHole,
    /// A leader's wall clock is 30 s ahead or behind.
    SkewClock,
}

/// What a fault hit, and how the services reacted.
pub(super) struct Injection {
    pub target: String,
    pub reaction: Option<Duration>,
}

impl Injection {
    fn at(target: &str) -> Self {
        Self { target: target.to_owned(), reaction: None }
    }
}

impl Fault {
    /// Every kind, with its share of a long run. The slow ones are rare.
    pub const KINDS: [(Self, usize); 20] = [
        (Self::KillLeader, 10),
        (Self::KillStandby, 18),
        (Self::StopLeader, 6),
        (Self::StopStandby, 14),
        (Self::RollingRestart, 3),
        (Self::RestartApiServer, 1),
        (Self::RestartEtcd, 1),
        (Self::CacheAway, 3),
        (Self::Proxy(ProxyFault::Stall), 1),
        (Self::Proxy(ProxyFault::StallWatches), 1),
        (Self::Proxy(ProxyFault::Cut), 11),
        (Self::Proxy(ProxyFault::LoseAnswers), 11),
        (Self::Proxy(ProxyFault::Throttle), 10),
        (Self::Proxy(ProxyFault::Expire), 10),
        (Self::RestoreEtcd, 1),
        (Self::RestoreEtcdBumped, 1),
        (Self::DeleteRecords, 3),
        (Self::DeleteCrd, 1),
        (Self::BlackHole, 3),
        (Self::SkewClock, 3),
    ];

    /// One of each kind, then more by their shares.
    pub(super) fn draw(rng: &mut Rng, count: usize) -> Vec<Self> {
        let mut faults = Self::KINDS.map(|(kind, _)| kind).to_vec();
        rng.shuffle(&mut faults);
        let weighted: Vec<_> =
            Self::KINDS.iter().flat_map(|&(kind, share)| vec![kind; share]).collect();
        faults.resize_with(count, || weighted[rng.usize(..weighted.len())]);
        faults
    }

    /// Causes the fault, changes the scenario while it lasts, and ends it.
    pub(super) async fn inject(
        self,
        sandbox: &Sandbox,
        scenario: &Scenario,
        fleet: &Fleet,
        calls: &Calls,
        rng: &mut Rng,
    ) -> Result<Injection> {
        let length = Duration::from_millis(rng.u64(200..1500));
        let meanwhile = async {
            scenario.advance().await?;
            sleep(length).await;
            anyhow::Ok(())
        };
        match self {
            Self::KillLeader | Self::StopLeader => {
                let [leader, standby] =
                    fleet.roles(WITH_LEADER[rng.usize(..WITH_LEADER.len())]).await?;
                let began = Instant::now();
                self.halt(leader).await?;
                let takeover = async {
                    eventually("the standby takes over", || standby.leads()).await?;
                    Ok(began.elapsed())
                };
                let (takeover, ()) = tokio::try_join!(takeover, meanwhile)?;
                self.revive(leader).await?;
                Ok(Injection { reaction: Some(takeover), ..Injection::at(&leader.name) })
            }
            Self::KillStandby | Self::StopStandby => {
                let [_, standby] = fleet.roles(PARTS[rng.usize(..PARTS.len())]).await?;
                self.halt(standby).await?;
                meanwhile.await?;
                self.revive(standby).await?;
                Ok(Injection::at(&standby.name))
            }
            Self::RollingRestart => {
                tokio::try_join!(roll(fleet.all()), meanwhile)?;
                Ok(Injection::at("every replica"))
            }
            Self::RestartApiServer => {
                scenario.advance().await?;
                sandbox.restart_api_server().await?;
                Ok(Injection::at("kube-apiserver"))
            }
            Self::RestartEtcd => {
                scenario.advance().await?;
                sandbox.restart_etcd().await?;
                Ok(Injection::at("etcd"))
            }
            Self::CacheAway => {
                let caches = fleet.replicas(CACHE);
                try_join_all(caches.iter().map(|cache| cache.service.kill())).await?;
                meanwhile.await?;
                eventually("the failure is on record", || scenario.check_failure_recorded())
                    .await?;
                try_join_all(caches.iter().map(|cache| cache.service.restart())).await?;
                Ok(Injection::at(CACHE))
            }
            Self::Proxy(kind @ (ProxyFault::Stall | ProxyFault::StallWatches)) => {
                let cache = fleet.roles(CACHE).await?[rng.usize(..2)];
                cache.proxy.cause(kind);
                let (noticed, ()) = tokio::try_join!(stays_stale(cache), meanwhile)?;
                cache.proxy.heal();
                Ok(Injection { reaction: Some(noticed), ..Injection::at(&cache.name) })
            }
            Self::Proxy(kind) => {
                let (target, replicas) = match WITH_LEADER.get(rng.usize(..=WITH_LEADER.len())) {
                    Some(&part) => (part, fleet.replicas(part)),
                    None => ("every replica", fleet.all()),
                };
                replicas.iter().for_each(|replica| replica.proxy.cause(kind));
                meanwhile.await?;
                replicas.iter().for_each(|replica| replica.proxy.heal());
                Ok(Injection::at(target))
            }
            Self::RestoreEtcd | Self::RestoreEtcdBumped => {
                restore(sandbox, fleet, calls, self == Self::RestoreEtcdBumped).await?;
                scenario.advance().await?;
                Ok(Injection::at("etcd"))
            }
            Self::DeleteRecords | Self::DeleteCrd => {
                meanwhile.await?;
                eventually("the Events are recorded", || scenario.check_events()).await?;
                let (kind, name) = match self {
                    Self::DeleteCrd => ("crd", "nodefailures.moorage.io"),
                    _ => ("nodefailures", "--all"),
                };
                sandbox.kubectl(&["delete", kind, name]).stdout().await?;
                sandbox.install_crds().await?;
                eventually("the failure is on record again", || scenario.check_failure_recorded())
                    .await?;
                Ok(Injection::at(HEALTH))
            }
            Self::BlackHole => {
                let callers = fleet.replicas(PARTS[rng.usize(1..PARTS.len())]);
                let (callee, _) = callers[0].links[rng.usize(..callers[0].links.len())];
                let links =
                    || callers.iter().flat_map(|it| &it.links).filter(|(to, _)| *to == callee);
                links().for_each(|(_, link)| link.swallow(true));
                meanwhile.await?;
                sleep(BLACK_HOLE).await;
                links().for_each(|(_, link)| link.swallow(false));
                Ok(Injection::at(&format!("{} to {callee}", callers[0].part)))
            }
            Self::SkewClock => {
                let [leader, _] = fleet.roles(WITH_LEADER[rng.usize(..WITH_LEADER.len())]).await?;
                let seconds = if rng.bool() { SKEW } else { -SKEW };
                leader.skew(seconds)?;
                eventually("its Lease shows the skew", || async {
                    let lease = sandbox.get("Lease", &format!("moorage-{}", leader.part)).await?;
                    let renewed: Timestamp = objects::text(&lease["spec"]["renewTime"]).parse()?;
                    let off =
                        renewed.duration_since(Timestamp::now()).as_secs() - i64::from(seconds);
                    ensure!(off.abs() < 10 || leader.leads().await.is_err(), "it says {renewed}");
                    Ok(())
                })
                .await?;
                meanwhile.await?;
                leader.skew(0)?;
                Ok(Injection::at(&leader.name))
            }
        }
    }

    async fn halt(self, replica: &Replica) -> Result<()> {
        match self {
            Self::StopLeader | Self::StopStandby => replica.service.pause(),
            _ => replica.service.kill().await.map(drop),
        }
    }

    async fn revive(self, replica: &Replica) -> Result<()> {
        match self {
            Self::StopLeader | Self::StopStandby => replica.service.resume(),
            _ => replica.service.restart().await,
        }
    }
}

/// A restore loses what was written since the snapshot, so the writers wait, and one volume is lost.
async fn restore(sandbox: &Sandbox, fleet: &Fleet, calls: &Calls, bump: bool) -> Result<()> {
    let _writers_wait = calls.pause_writers().await;
    let snapshot = sandbox.snapshot_etcd().await?;
    sandbox.create(&objects::pv("lost", "lost.example.com", "lost")).await?;
    let name = objects::volume_name("lost.example.com", "lost");
    for cache in fleet.replicas(CACHE) {
        eventually("the volume is cached", || async {
            facts::volumes(&cache.service).await?.remove(&name).context("not yet")
        })
        .await?;
    }
    let revision = sandbox.raise_revision(0).await?;
    sandbox.restore_cluster(&snapshot, bump).await?;
    fleet.settled().await?;
    // The simulated kubelets have ordinary watches, which see nothing until the store has caught up.
    sandbox.raise_revision(revision + 100).await.map(drop)
}

async fn roll(replicas: Vec<&Replica>) -> Result<()> {
    for Replica { name, service, .. } in replicas {
        let status = service.terminate().await?;
        ensure!(status.success(), "{name} ended with {status}");
        service.restart().await?;
        service.ready().await?;
    }
    Ok(())
}

/// Returns how long a stalled `cache` takes to mark its answers, and sees that it keeps the mark.
async fn stays_stale(cache: &Replica) -> Result<Duration> {
    let began = Instant::now();
    let marked = || async {
        let request = ListVolumesRequest { page_size: 1, ..Default::default() };
        let page = VolumeServiceClient::new(cache.service.channel()).list_volumes(request).await?;
        ensure!(page.get_ref().stale.is_some(), "{} answers as if it were current", cache.name);
        Ok(())
    };
    eventually("the stall is noticed", marked).await?;
    let noticed = began.elapsed();
    // Long enough for a watch to be opened again.
    for _ in 0..8 {
        sleep(Duration::from_millis(250)).await;
        marked().await?;
    }
    Ok(noticed)
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::KillLeader => "kill -9 of a leader",
            Self::KillStandby => "kill -9 of a standby or gateway",
            Self::StopLeader => "SIGSTOP of a leader",
            Self::StopStandby => "SIGSTOP of a standby or gateway",
            Self::RollingRestart => "rolling restart",
            Self::RestartApiServer => "API server restart",
            Self::RestartEtcd => "etcd restart",
            Self::CacheAway => "volume-cache away",
            Self::Proxy(ProxyFault::Stall) => "all connections stall",
            Self::Proxy(ProxyFault::StallWatches) => "watches stall",
            Self::Proxy(ProxyFault::Cut) => "connections are cut",
            Self::Proxy(ProxyFault::LoseAnswers) => "answers to writes are lost",
            Self::Proxy(ProxyFault::Throttle) => "429 to every request",
            Self::Proxy(ProxyFault::Expire) => "410 to every watch",
            Self::RestoreEtcd => "etcd restore",
            Self::RestoreEtcdBumped => "etcd restore, revision bumped",
            Self::DeleteRecords => "NodeFailures deleted",
            Self::DeleteCrd => "their CRD deleted",
            Self::BlackHole => "black hole between two services",
            Self::SkewClock => "a leader's clock is off",
        })
    }
}
