//! The clients' unary calls through the gateways: repeated until answered, counted and timed.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use moorage_proto::csiupdater::v1::ListAttachLimitsRequest;
use moorage_proto::csiupdater::v1::attach_limit_service_client::AttachLimitServiceClient;
use moorage_proto::diskaction::v1::ListRulesRequest;
use moorage_proto::diskaction::v1::disk_action_service_client::DiskActionServiceClient;
use moorage_proto::nodehealth::v1::GetNodeHealthRequest;
use moorage_proto::nodehealth::v1::node_health_service_client::NodeHealthServiceClient;
use moorage_proto::volumecache::v1::GetNodeRequest;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use moorage_runtime::Peer;
use parking_lot::Mutex;
use tokio::sync::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Response, Status};

use super::scenario::STEADY_NODE;
use crate::wait::WAIT_TIMEOUT;

/// The pause between one client's calls.
pub const PACE: Duration = Duration::from_millis(200);

/// The calls since the last look.
#[derive(Default)]
pub struct CallStats {
    pub calls: usize,
    /// The calls that ended with UNAVAILABLE, in words.
    pub failures: Vec<String>,
    pub longest: Duration,
}

pub struct Calls {
    pub cache: Peer,
    pub health: Peer,
    limits: Peer,
    disks: Peer,
    stats: Mutex<CallStats>,
    stage: RwLock<()>,
}

impl Calls {
    pub fn new([cache, health, limits, disks]: [Peer; 4]) -> Self {
        Self { cache, health, limits, disks, stats: Mutex::default(), stage: RwLock::default() }
    }

    /// Held by a writer until it knows the outcome of what it has begun.
    pub async fn turn(&self) -> RwLockReadGuard<'_, ()> {
        self.stage.read().await
    }

    /// Waits until no write is under way, and holds further ones back.
    pub async fn pause_writers(&self) -> RwLockWriteGuard<'_, ()> {
        self.stage.write().await
    }

    pub fn take_stats(&self) -> CallStats {
        std::mem::take(&mut self.stats.lock())
    }

    /// Repeats `call` while it is UNAVAILABLE, and returns the answer, which may be a refusal.
    pub async fn answer<T>(
        &self,
        name: &str,
        call: impl AsyncFn() -> Result<Response<T>, Status>,
    ) -> Result<Result<T, Status>> {
        let tries = async {
            loop {
                let outcome = call().await;
                self.stats.lock().calls += 1;
                match outcome {
                    Err(status) if status.code() == Code::Unavailable => {
                        self.stats.lock().failures.push(format!("{name}: {}", status.message()));
                    }
                    answer => return answer.map(Response::into_inner),
                }
                sleep(PACE).await;
            }
        };
        timeout(WAIT_TIMEOUT, tries).await.with_context(|| {
            format!("{name} got no answer; last failure: {:?}", self.stats.lock().failures.last())
        })
    }

    /// Like [`Self::answer`], for a call that must succeed and waits for nothing but Moorage.
    pub async fn succeed<T>(
        &self,
        name: &str,
        call: impl AsyncFn() -> Result<Response<T>, Status>,
    ) -> Result<T> {
        let began = Instant::now();
        let answer = self.answer(name, call).await?;
        let mut stats = self.stats.lock();
        stats.longest = stats.longest.max(began.elapsed());
        answer.with_context(|| format!("{name} was refused"))
    }

    /// Asks each service something, over and over.
    pub async fn keep_reading(&self) -> Result<Infallible> {
        let slots = self.repeat("GetNode", async || {
            let request = GetNodeRequest { node: STEADY_NODE.into() };
            VolumeServiceClient::new(self.cache.clone()).get_node(request).await
        });
        let health = self.repeat("GetNodeHealth", async || {
            let request = GetNodeHealthRequest { node: STEADY_NODE.into() };
            NodeHealthServiceClient::new(self.health.clone()).get_node_health(request).await
        });
        let limits = self.repeat("ListAttachLimits", async || {
            let request = ListAttachLimitsRequest::default();
            AttachLimitServiceClient::new(self.limits.clone()).list_attach_limits(request).await
        });
        let rules = self.repeat("ListRules", async || {
            let request = ListRulesRequest::default();
            DiskActionServiceClient::new(self.disks.clone()).list_rules(request).await
        });
        tokio::try_join!(slots, health, limits, rules).map(|(never, ..)| never)
    }

    async fn repeat<T>(
        &self,
        name: &str,
        call: impl AsyncFn() -> Result<Response<T>, Status>,
    ) -> Result<Infallible> {
        loop {
            // A turn keeps the call in the stats of the fault that it met.
            let turn = self.turn().await;
            self.succeed(name, &call).await?;
            drop(turn);
            sleep(PACE).await;
        }
    }
}
