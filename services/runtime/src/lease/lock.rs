//! Reads and writes of one Lease object.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::Api;
use kube::api::PostParams;
use tokio::time::Instant;

use crate::cluster::{ApiError, Cluster, request};

pub(super) struct LeaseLock {
    leases: Api<Lease>,
    namespace: String,
    name: String,
    identity: String,
    duration: Duration,
    /// The Lease as another replica held it, and when it was first seen so.
    other: Option<(Lease, Instant)>,
    /// The Lease as our last claim stored it, which spares a renewal the read.
    held: Option<Lease>,
    /// A write in our name has been sent, so the Lease may be ours.
    claimed: bool,
}

impl LeaseLock {
    pub fn new(cluster: &Cluster, namespace: &str, part: &str, duration: Duration) -> Self {
        let host = gethostname::gethostname();
        Self {
            leases: Api::namespaced(cluster.client(), namespace),
            namespace: namespace.to_owned(),
            name: format!("moorage-{part}"),
            identity: format!("{}_{:016x}", host.to_string_lossy(), fastrand::u64(..)),
            duration,
            other: None,
            held: None,
            claimed: false,
        }
    }

    /// Takes or renews the Lease, and returns whether it is ours.
    pub async fn claim(&mut self) -> Result<bool, ApiError> {
        if let Some(held) = self.held.take() {
            match self.write(Some(held)).await {
                Err(error) if error.is_conflict() || error.is_not_found() => {}
                outcome => return outcome.map(|()| true),
            }
        }
        let found = request(self.leases.get_opt(&self.name)).await?;
        if let Some(lease) = &found {
            let held_by_other = holder(lease).is_some_and(|holder| holder != self.identity);
            if !held_by_other {
                self.other = None;
            } else if self.other.as_ref().is_none_or(|(seen, _)| seen.spec != lease.spec) {
                self.other = Some((lease.clone(), Instant::now()));
            }
        }
        // Another holder whose Lease was deleted still leads until it notices, so it is waited out too.
        if self.holder_time_left().is_some() {
            return Ok(false);
        }
        match self.write(found).await {
            Err(error) if error.is_conflict() => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Stores the Lease in our name, provided that it still is as `found`.
    async fn write(&mut self, found: Option<Lease>) -> Result<(), ApiError> {
        self.claimed = true;
        let options = PostParams::default();
        let written = match found {
            Some(lease) => {
                request(self.leases.replace(&self.name, &options, &self.ours(lease))).await
            }
            None => request(self.leases.create(&options, &self.ours(Lease::default()))).await,
        };
        self.held = Some(written?);
        Ok(())
    }

    /// How much longer another replica's hold must be respected, if at all.
    pub fn holder_time_left(&self) -> Option<Duration> {
        let (lease, since) = self.other.as_ref()?;
        duration_of(lease).unwrap_or(self.duration).checked_sub(since.elapsed())
    }

    /// Frees the Lease if it is ours, so that a standby need not wait it out.
    pub async fn release(&self) -> Result<(), ApiError> {
        if !self.claimed {
            return Ok(());
        }
        // A renewal that was abandoned may still land between the read and the write.
        for _ in 0..3 {
            let found = request(self.leases.get_opt(&self.name)).await?;
            let Some(mut lease) = found.filter(|lease| holder(lease) == Some(&self.identity))
            else {
                break;
            };
            lease.spec.get_or_insert_default().holder_identity = None;
            match request(self.leases.replace(&self.name, &PostParams::default(), &lease)).await {
                Err(error) if error.is_conflict() => {}
                outcome => return outcome.map(drop),
            }
        }
        Ok(())
    }

    pub fn explain(&self, error: &ApiError) -> String {
        let namespace = &self.namespace;
        match error.code() {
            Some(403) => format!(
                "RBAC must allow get, create and update on leases.coordination.k8s.io in {namespace}: {error}"
            ),
            Some(404) => {
                format!("create the namespace {namespace} or set --lease-namespace: {error}")
            }
            _ => error.to_string(),
        }
    }

    fn ours(&self, mut lease: Lease) -> Lease {
        let now = Some(MicroTime(jiff::Timestamp::now()));
        let taking_over = holder(&lease) != Some(&self.identity);
        lease.metadata.name = Some(self.name.clone());
        let spec = lease.spec.get_or_insert_default();
        if taking_over {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time = now.clone();
            spec.lease_transitions =
                Some(spec.lease_transitions.map_or(0, |n| n.saturating_add(1)));
        }
        spec.renew_time = now;
        spec.lease_duration_seconds = self.duration.as_secs().try_into().ok();
        lease
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

fn duration_of(lease: &Lease) -> Option<Duration> {
    let seconds = lease.spec.as_ref()?.lease_duration_seconds?;
    Some(Duration::from_secs(seconds.try_into().ok()?))
}
