//! Waits until a kind's watch has a revision that a caller names, or says why it will not.

use std::time::Duration;

use moorage_model::revision::Revision;
use moorage_runtime::status::{ErrorReason, failure};
use tokio::time::{Instant, timeout, timeout_at};
use tonic::{Code, Status};

use crate::controller::Upstream;
use crate::core::store::RevisionError;

/// Long enough for a list that has to keep its distance from the one before.
pub const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(8);
/// How long a change that is on its way may take, before the API server is asked.
const GRACE: Duration = Duration::from_secs(1);

/// Waits until `upstream` can answer with nothing older than `revision`, at most until `due`.
pub async fn catch_up(upstream: &Upstream, revision: Revision, due: Instant) -> Result<(), Status> {
    let store = &upstream.store;
    let is_met = || {
        // A stale watch may have missed a restore, and then its versions prove nothing.
        let trusts_version = revision.digest.is_none() || upstream.readiness.stale().is_none();
        (trusts_version && store.reached() >= revision.version) || store.knows(revision)
    };
    if is_met() {
        // The answer is right even if the API server cannot be asked.
        let due = due.min(Instant::now() + GRACE);
        return timeout_at(due, refuse_if_lost(upstream, revision)).await.unwrap_or(Ok(()));
    }
    let waiting = async {
        let mut advances = upstream.advanced.subscribe();
        loop {
            let before = store.reached();
            if timeout(GRACE, advances.wait_for(|()| is_met())).await.is_ok() {
                return Ok(());
            }
            refuse_if_lost(upstream, revision).await?;
            // Only a list shows that nothing has happened to a quiet kind.
            if store.reached() == before && before < revision.version {
                upstream.request_relist();
            }
        }
    };
    match timeout_at(due, waiting).await {
        Ok(outcome) => outcome,
        Err(_) if is_met() => Ok(()),
        Err(_) => Err(refusal(upstream, &RevisionError::Behind(revision))),
    }
}

async fn refuse_if_lost(upstream: &Upstream, revision: Revision) -> Result<(), Status> {
    let is_later = revision.version > upstream.store.revision().version;
    if !(is_later && upstream.is_ahead_of_cluster(revision.version).await) {
        return Ok(());
    }
    let message = format!(
        "the cluster itself is behind revision {revision} of {}, as after a restore of etcd; \
         start again without it",
        upstream.kind.name
    );
    Err(failure(Code::OutOfRange, ErrorReason::RevisionOutOfRange, message))
}

/// What the caller is told.
pub fn refusal(upstream: &Upstream, error: &RevisionError) -> Status {
    let (kind, current) = (upstream.kind.name, upstream.store.revision());
    match error {
        RevisionError::Behind(revision) => {
            let stale = upstream.readiness.stale().map(|stale| format!(" ({})", stale.cause));
            let message = format!(
                "this replica has not caught up with revision {revision} of {kind}: \
                 it is at {current}{}",
                stale.unwrap_or_default()
            );
            failure(Code::Unavailable, ErrorReason::NotSynced, message)
        }
        RevisionError::NotKept(revision) => {
            let why = if revision.digest.is_some() {
                "it is older than the changes that this replica has, or etcd was restored"
            } else {
                "a bare resourceVersion does not say which objects the caller has"
            };
            let message =
                format!("cannot resume {kind} from revision {revision}: {why}; ask for a snapshot");
            failure(Code::OutOfRange, ErrorReason::RevisionOutOfRange, message)
        }
    }
}
