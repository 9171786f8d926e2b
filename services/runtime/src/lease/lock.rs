//! Reads and writes of one Lease object.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{PostParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use tokio::time::{Instant, timeout};

use crate::cluster::{ApiError, Cluster, request};

/// How long a standby polls before it tries to watch again.
const WATCH_RETRY: Duration = Duration::from_secs(30);
/// The annotation in which a leader leaves a note for the next, after its own term's number. A
/// release that does not know it leaves it in place, and the number then shows it to be old.
const NOTE: &str = "moorage.io/handover";

pub(super) struct LeaseLock {
    /// What the last holder left, once a claim has found the Lease free.
    pub inherited: Option<String>,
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
    /// When a watch last failed, as it does without the permission.
    watch_failed: Option<Instant>,
}

impl LeaseLock {
    pub fn new(cluster: &Cluster, namespace: &str, part: &str, duration: Duration) -> Self {
        let host = gethostname::gethostname();
        Self {
            inherited: None,
            leases: Api::namespaced(cluster.client(), namespace),
            namespace: namespace.to_owned(),
            name: format!("moorage-{part}"),
            identity: format!("{}_{:016x}", host.to_string_lossy(), fastrand::u64(..)),
            duration,
            other: None,
            held: None,
            claimed: false,
            watch_failed: None,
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
            match holder(lease) {
                Some(holder) if holder != self.identity => self.note_holder(lease.clone()),
                Some(_) => self.other = None,
                None => (self.other, self.inherited) = (None, note(lease)),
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

    /// Waits for as long as a watch shows the other holder renewing. It decides nothing: whatever
    /// ends the wait, the next claim reads the Lease afresh.
    pub async fn watch_holder(&mut self) {
        if self.watch_failed.is_some_and(|failed| failed.elapsed() < WATCH_RETRY) {
            return;
        }
        let Some(version) = self.other.as_ref().and_then(|(seen, _)| seen.resource_version())
        else {
            return;
        };
        let only = WatchParams::default().fields(&format!("metadata.name={}", self.name));
        let leases = self.leases.clone();
        let opening =
            timeout(self.holder_time_left().unwrap_or_default(), leases.watch(&only, &version));
        let Ok(Ok(events)) = opening.await else {
            self.watch_failed = Some(Instant::now());
            return;
        };
        let mut events = std::pin::pin!(events);
        while let Some(left) = self.holder_time_left() {
            match timeout(left, events.next()).await {
                Ok(Some(Ok(WatchEvent::Bookmark(_)))) => {}
                Ok(Some(Ok(WatchEvent::Modified(lease))))
                    if holder(&lease).is_some_and(|holder| holder != self.identity) =>
                {
                    self.note_holder(lease);
                }
                Ok(Some(Ok(WatchEvent::Error(_)))) => {
                    self.watch_failed = Some(Instant::now());
                    return;
                }
                _ => return,
            }
        }
    }

    fn note_holder(&mut self, lease: Lease) {
        self.inherited = None;
        let unchanged = self.other.take().filter(|(seen, _)| seen.spec == lease.spec);
        self.other = Some((lease, unchanged.map_or_else(Instant::now, |(_, since)| since)));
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

    /// Frees the Lease if it is ours, so that a standby need not wait it out, and leaves it `note`.
    pub async fn release(&self, note: Option<&str>) -> Result<(), ApiError> {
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
            let note = note.map(|note| (NOTE.to_owned(), format!("{} {note}", term(&lease))));
            lease.annotations_mut().extend(note);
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
        lease.annotations_mut().remove(NOTE);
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

fn term(lease: &Lease) -> i32 {
    lease.spec.as_ref().and_then(|spec| spec.lease_transitions).unwrap_or(0)
}

fn note(lease: &Lease) -> Option<String> {
    Some(lease.annotations().get(NOTE)?.strip_prefix(&format!("{} ", term(lease)))?.to_owned())
}

fn duration_of(lease: &Lease) -> Option<Duration> {
    let seconds = lease.spec.as_ref()?.lease_duration_seconds?;
    Some(Duration::from_secs(seconds.try_into().ok()?))
}
