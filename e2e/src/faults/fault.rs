//! The kinds of fault, and how each is caused and ended.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures::future::try_join_all;
use moorage_proto::volumecache::v1::ListVolumesRequest;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use tokio::time::{Instant, sleep};

use super::Trial;
use super::fleet::{CACHE, LED, PARTS, Replica};
use crate::proxy::Trouble;
use crate::wait::eventually;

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
    Proxy(Trouble),
}

/// What a fault hit, and how the services reacted.
pub(super) struct Strike {
    pub target: String,
    pub reaction: Option<Duration>,
}

impl Strike {
    fn at(target: &str) -> Self {
        Self { target: target.to_owned(), reaction: None }
    }
}

impl Fault {
    /// Every kind, with its share of a long run. The slow ones are rare.
    pub const KINDS: [(Self, usize); 14] = [
        (Self::KillLeader, 10),
        (Self::KillStandby, 18),
        (Self::StopLeader, 6),
        (Self::StopStandby, 14),
        (Self::RollingRestart, 3),
        (Self::RestartApiServer, 1),
        (Self::RestartEtcd, 1),
        (Self::CacheAway, 3),
        (Self::Proxy(Trouble::Stall), 1),
        (Self::Proxy(Trouble::StallWatches), 1),
        (Self::Proxy(Trouble::Cut), 11),
        (Self::Proxy(Trouble::LoseAnswers), 11),
        (Self::Proxy(Trouble::Throttle), 10),
        (Self::Proxy(Trouble::Expire), 10),
    ];

    /// One of each kind, then more by their shares.
    pub(super) fn draw(dice: &mut Rng, count: usize) -> Vec<Self> {
        let mut faults = Self::KINDS.map(|(kind, _)| kind).to_vec();
        dice.shuffle(&mut faults);
        let urn: Vec<_> = Self::KINDS.iter().flat_map(|&(kind, share)| vec![kind; share]).collect();
        faults.resize_with(count, || urn[dice.usize(..urn.len())]);
        faults
    }

    /// Causes the fault, changes the scene while it lasts, and ends it.
    pub(super) async fn strike(self, trial: &Trial<'_>, dice: &mut Rng) -> Result<Strike> {
        let Trial { sandbox, scene, fleet, .. } = trial;
        let length = Duration::from_millis(dice.u64(200..1500));
        let meanwhile = async {
            scene.advance().await?;
            sleep(length).await;
            anyhow::Ok(())
        };
        match self {
            Self::KillLeader | Self::StopLeader => {
                let [leader, standby] = fleet.roles(LED[dice.usize(..LED.len())]).await?;
                let began = Instant::now();
                self.halt(leader).await?;
                let takeover = async {
                    eventually("the standby takes over", || standby.leads()).await?;
                    Ok(began.elapsed())
                };
                let (takeover, ()) = tokio::try_join!(takeover, meanwhile)?;
                self.revive(leader).await?;
                Ok(Strike { reaction: Some(takeover), ..Strike::at(&leader.name) })
            }
            Self::KillStandby | Self::StopStandby => {
                let [_, standby] = fleet.roles(PARTS[dice.usize(..PARTS.len())]).await?;
                self.halt(standby).await?;
                meanwhile.await?;
                self.revive(standby).await?;
                Ok(Strike::at(&standby.name))
            }
            Self::RollingRestart => {
                tokio::try_join!(roll(fleet.all()), meanwhile)?;
                Ok(Strike::at("every replica"))
            }
            Self::RestartApiServer => {
                scene.advance().await?;
                sandbox.restart_api_server().await?;
                Ok(Strike::at("kube-apiserver"))
            }
            Self::RestartEtcd => {
                scene.advance().await?;
                sandbox.restart_etcd().await?;
                Ok(Strike::at("etcd"))
            }
            Self::CacheAway => {
                let caches = fleet.replicas(CACHE);
                try_join_all(caches.iter().map(|cache| cache.service.kill())).await?;
                meanwhile.await?;
                eventually("the failure is on record", || scene.check_failure_recorded()).await?;
                try_join_all(caches.iter().map(|cache| cache.service.restart())).await?;
                Ok(Strike::at(CACHE))
            }
            Self::Proxy(trouble @ (Trouble::Stall | Trouble::StallWatches)) => {
                let cache = fleet.roles(CACHE).await?[dice.usize(..2)];
                cache.proxy.cause(trouble);
                let (noticed, ()) = tokio::try_join!(stays_stale(cache), meanwhile)?;
                cache.proxy.mend();
                Ok(Strike { reaction: Some(noticed), ..Strike::at(&cache.name) })
            }
            Self::Proxy(trouble) => {
                let (target, replicas) = match LED.get(dice.usize(..=LED.len())) {
                    Some(&part) => (part, fleet.replicas(part)),
                    None => ("every replica", fleet.all()),
                };
                replicas.iter().for_each(|replica| replica.proxy.cause(trouble));
                meanwhile.await?;
                replicas.iter().for_each(|replica| replica.proxy.mend());
                Ok(Strike::at(target))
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
            Self::Proxy(Trouble::Stall) => "all connections stall",
            Self::Proxy(Trouble::StallWatches) => "watches stall",
            Self::Proxy(Trouble::Cut) => "connections are cut",
            Self::Proxy(Trouble::LoseAnswers) => "answers to writes are lost",
            Self::Proxy(Trouble::Throttle) => "429 to every request",
            Self::Proxy(Trouble::Expire) => "410 to every watch",
        })
    }
}
