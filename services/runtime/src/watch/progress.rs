//! Waiting until a watch's consumer has what a caller has seen.
//!
//! Versions count the writes to all kinds, so one from a list or a bookmark may be far ahead of a
//! quiet kind's watch, which lacks nothing. A short watch of our own tells the two cases apart.

use std::collections::VecDeque;
use std::time::Duration;

use moorage_model::wire;
use tokio::sync::{Mutex, watch};

use super::encoding::Event;
use super::source::Source;
use super::{lag, revision};
use crate::cluster::ApiError;
use crate::readiness::{Condition, Readiness};

/// How long an event that is on its way may take before the API server is asked.
const PROBE_DELAY: Duration = Duration::from_millis(100);
/// The shortest watch that the API server takes.
const PROBE_LENGTH: Duration = Duration::from_secs(1);
const MOST_CONFIRMED: usize = 32;

/// How far the consumer of one watch has come.
pub struct Progress {
    source: Source,
    applied: watch::Receiver<u64>,
    /// Versions that were found to be ahead only in name.
    confirmed: parking_lot::Mutex<VecDeque<u64>>,
    probing: Mutex<()>,
}

impl Progress {
    pub(super) fn new(source: Source, applied: watch::Receiver<u64>) -> Self {
        Self { source, applied, confirmed: Default::default(), probing: Mutex::default() }
    }

    /// Waits until the consumer has applied every change up to `version`. For a version that the
    /// cluster has not reached, as after a restore, that is every change there is.
    pub async fn reach(&self, version: u64) -> Result<(), ApiError> {
        if self.confirmed.lock().contains(&version) {
            return Ok(());
        }
        tokio::select! {
            biased;
            () = self.has_applied(version) => Ok(()),
            outcome = self.confirm(version) => outcome,
        }
    }

    /// What keeps `readiness` stale for as long as the consumer lags behind the watch.
    pub fn report_lag(&self, readiness: &Readiness) -> impl Future<Output = ()> + use<> {
        let guard = readiness.guard(format!("{} lag", self.source.kind()), Condition::Ready);
        let source = self.source.clone();
        lag::report(self.applied.clone(), guard, move || {
            let source = source.clone();
            async move { revision::cached(&source).await.ok().flatten() }
        })
    }

    async fn has_applied(&self, version: u64) {
        if self.applied.clone().wait_for(|applied| *applied >= version).await.is_err() {
            std::future::pending().await
        }
    }

    async fn confirm(&self, version: u64) -> Result<(), ApiError> {
        tokio::time::sleep(PROBE_DELAY).await;
        let _probing = self.probing.lock().await;
        if !self.confirmed.lock().contains(&version) {
            self.has_applied(self.last_change().await?.min(version)).await;
            let mut confirmed = self.confirmed.lock();
            confirmed.truncate(MOST_CONFIRMED - 1);
            confirmed.push_front(version);
        }
        Ok(())
    }

    /// The version of the last change that the consumer lacks, or 0.
    async fn last_change(&self) -> Result<u64, ApiError> {
        let applied = self.applied.borrow().to_string();
        let (mut events, mut last) = (self.source.watch(&applied, PROBE_LENGTH).await?, 0);
        while let Some(arrived) = events.next().await? {
            for event in arrived {
                if let Event::Apply(object) | Event::Delete(object) = event {
                    let version = object.slim::<wire::Header>()?.metadata.resource_version;
                    last = version.parse().unwrap_or(last);
                }
            }
        }
        Ok(last)
    }
}
