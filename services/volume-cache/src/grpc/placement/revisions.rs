//! Holds a call back until the cache has what its caller has seen.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::try_join_all;
use moorage_model::revision::Revision;
use moorage_runtime::status::{ErrorReason, aged, failure, invalid};
use moorage_volume_cache_core::objects::Kind;
use tonic::{Code, Status};

use super::requests::at_most;
use crate::controller::cache::SharedCache;

const TIMEOUT: Duration = Duration::from_secs(5);
const MOST_KINDS: usize = 100;

/// `least` is by kind.
pub async fn reach(live: &SharedCache, least: &HashMap<String, String>) -> Result<(), Status> {
    at_most("revisions", least.len(), MOST_KINDS)?;
    try_join_all(least.iter().map(|(kind, text)| reach_one(live, kind, text))).await.map(drop)
}

async fn reach_one(live: &SharedCache, kind: &str, text: &str) -> Result<(), Status> {
    let malformed = |error| invalid(&format!("min_revisions[{kind:?}]"), format!("{error}"));
    let Revision { version, .. } = text.parse().map_err(malformed)?;
    // Skipping a kind that is only misspelt would answer without the wait that was asked for.
    let mut spellings = Kind::TABLE.iter().map(|it| it.spelling());
    let meant = spellings.find(|(_, name, plural)| {
        *name != kind && [name, plural].iter().any(|it| it.eq_ignore_ascii_case(kind))
    });
    if let Some((_, name, _)) = meant {
        return Err(invalid(&format!("min_revisions[{kind:?}]"), format!("must be spelt {name}")));
    }
    let Some(progress) = live.progress(kind) else { return Ok(()) };
    let cause = match tokio::time::timeout(TIMEOUT, progress.reach(version)).await {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "its watch lags".into(),
    };
    let message = format!("volume-cache has not seen {kind} at version {version}: {cause}");
    Err(aged(failure(Code::Unavailable, ErrorReason::NotSynced, message), &live.readiness))
}
