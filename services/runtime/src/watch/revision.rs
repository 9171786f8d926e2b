//! Tells a quiet watch from one whose version the store no longer has, as after a restore of etcd.
//!
//! An API server that outlives a restore keeps the lost history in its watch cache, and answers even
//! consistent lists from there. A list of one name at an exact version always goes to the store, and
//! one at version 0 never does, so the two can be compared. Both need only the permission to list.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::source::Source;
use crate::cluster::ApiError;

/// How long one sight of a version in the store serves all of the process's watches.
const REVISION_TTL: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(10);
/// Whether an object has this name makes no difference.
const ONE_NAME: (&str, &str) = ("fieldSelector", "metadata.name=moorage-revision-check");

/// Whether the store has yet to reach `version`, which it once gave out.
pub(super) async fn is_ahead(source: &Source, version: u64) -> Result<bool, ApiError> {
    let due = Instant::now() + TIMEOUT;
    let shared = timeout_at(due, source.cluster.watches.revision.lock()).await;
    let mut shared = shared.map_err(|_| ApiError::TimedOut)?;
    // Large clusters keep Events in an etcd of their own.
    let mut own = None;
    let reached = if source.kind() == "Event" { &mut own } else { &mut *shared };
    ask_store(source, version, reached, due).await
}

impl Source {
    /// Whether the store has yet to reach `version`, which a caller names. Callers wait for each
    /// other, and no watch waits for them. Call it under a deadline.
    #[doc(hidden)]
    pub async fn is_ahead(&self, version: u64) -> Result<bool, ApiError> {
        let mut reached = self.reached.lock().await;
        ask_store(self, version, &mut reached, Instant::now() + TIMEOUT).await
    }
}

/// `reached` is when the store was last seen at a version, and which.
async fn ask_store(
    source: &Source,
    version: u64,
    reached: &mut Option<(Instant, u64)>,
    due: Instant,
) -> Result<bool, ApiError> {
    if reached.is_some_and(|(seen, stored)| seen.elapsed() < REVISION_TTL && stored >= version) {
        return Ok(false);
    }
    let (asked, text) = (Instant::now(), version.to_string());
    let query = [ONE_NAME, ("resourceVersion", &text), ("resourceVersionMatch", "Exact")];
    match list_version(source, &query, due).await {
        Err(error) if is_future_revision(&error) => {
            *reached = None;
            return Ok(true);
        }
        // A version that has been compacted was reached.
        Err(error) if error.code() != Some(410) => return Err(error),
        _ => *reached = Some((asked, version)),
    }
    Ok(false)
}

/// The version of the API server's watch cache. Versions that are not numbers cannot be compared.
pub(super) async fn cached(source: &Source) -> Result<Option<u64>, ApiError> {
    let query = [ONE_NAME, ("resourceVersion", "0")];
    Ok(list_version(source, &query, Instant::now() + TIMEOUT).await?.parse().ok())
}

/// The API server's words, and etcd's, which older ones pass on.
fn is_future_revision(error: &ApiError) -> bool {
    let ApiError::Refused { message, .. } = error else { return false };
    message.contains("Too large resource version") || message.contains("future revision")
}

/// A name stands for one key only within a namespace, if the kind has namespaces at all.
async fn list_version(
    source: &Source,
    query: &[(&str, &str)],
    due: Instant,
) -> Result<String, ApiError> {
    let asking = async {
        if !source.is_cluster_scoped.load(Ordering::Relaxed) {
            let namespace = source.namespace.as_deref().unwrap_or("default");
            match source.clone().within(namespace).page(query).await {
                Err(error) if error.is_not_found() => {}
                answer => return answer,
            }
        }
        let page = source.page(query).await?;
        source.is_cluster_scoped.store(true, Ordering::Relaxed);
        Ok(page)
    };
    Ok(timeout_at(due, asking).await.map_err(|_| ApiError::TimedOut)??.version)
}
