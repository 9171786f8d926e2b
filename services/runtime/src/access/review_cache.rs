//! A short and bounded cache of what Kubernetes answered.
//!
//! An answer's age counts from when it was asked for. Callers with the same question share one
//! request. A failure to answer is shared among those who waited for it, and then forgotten.
//!
//! Questions that were granted are kept apart from the rest, so no flood of refusals evicts them.

use std::sync::Arc;
use std::time::Duration;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use sha2::{Digest as _, Sha256};
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::refusal::Refusal;

/// Three times the agents of a cluster of 5,000 nodes.
const CAPACITY: u64 = 16_384;
/// How long a question counts as known after it was last granted and asked.
const KNOWN_FOR: Duration = Duration::from_secs(3600);

/// A question, in a form that is small and gives no token away.
pub(super) type Digest = [u8; 32];

pub(super) fn digest<'a>(parts: impl IntoIterator<Item = &'a [u8]>) -> Digest {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part.len().to_le_bytes());
        hash.update(part);
    }
    hash.finalize().into()
}

type Entry<T> = (Instant, Arc<OnceCell<Result<T, Refusal>>>);

pub(super) struct ReviewCache<T> {
    ttl: Duration,
    /// Questions whose last answer was yes, however old. Those asked most often stay.
    known: Cache<Digest, Entry<T>>,
    others: Cache<Digest, Entry<T>>,
}

impl<T: Clone + Send + Sync + 'static> ReviewCache<T> {
    pub fn new(ttl: Duration) -> Self {
        let cache = || Cache::builder().max_capacity(CAPACITY);
        let others = cache().time_to_live(ttl).eviction_policy(EvictionPolicy::lru()).build();
        Self { ttl, known: cache().time_to_idle(KNOWN_FOR).build(), others }
    }

    /// Whether the last answer to `question` was yes.
    pub fn knows(&self, question: &Digest) -> bool {
        self.known.contains_key(question)
    }

    /// The recent answer to `question`, or else the outcome of `ask`.
    pub async fn get_or_ask(
        &self,
        question: Digest,
        ask: impl Future<Output = Result<T, Refusal>>,
    ) -> Result<T, Refusal> {
        let holds = |(asked, answer): &Entry<T>| {
            let unanswered =
                matches!(answer.get(), Some(Err(Refusal::Unanswered(_) | Refusal::Throttled(_))));
            asked.elapsed() < self.ttl && !unanswered
        };
        if let Some(answer) =
            self.known.get(&question).filter(holds).and_then(|it| it.1.get().cloned())
        {
            return answer;
        }
        let new = || (Instant::now(), Arc::default());
        let entry =
            self.others.entry(question).or_insert_with_if(new, |old| !holds(old)).into_value();
        // Boxed, since a request's state is large and most calls make none.
        let answer = entry.1.get_or_init(|| Box::pin(ask)).await.clone();
        match &answer {
            Ok(_) => self.known.insert(question, entry),
            Err(Refusal::Unanswered(_) | Refusal::Throttled(_)) => {}
            Err(_) => self.known.invalidate(&question),
        }
        answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::ApiError;

    const TTL: Duration = Duration::from_secs(10);

    #[tokio::test(start_paused = true)]
    async fn an_answer_is_shared_and_ends_a_ttl_after_it_was_asked_for() {
        let cache = ReviewCache::new(TTL);
        let slowly = async |answer| {
            tokio::time::sleep(TTL / 2).await;
            Ok(answer)
        };
        let both = tokio::join!(
            cache.get_or_ask([0; 32], slowly(1)),
            cache.get_or_ask([0; 32], slowly(2))
        );
        assert!(matches!(both, (Ok(1), Ok(1))));
        assert!(matches!(cache.get_or_ask([0; 32], async { Ok(3) }).await, Ok(1)));
        tokio::time::sleep(TTL / 2).await;
        assert!(matches!(cache.get_or_ask([0; 32], async { Ok(4) }).await, Ok(4)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_refusal_is_remembered_and_an_outage_is_not() {
        let cache = ReviewCache::new(TTL);
        assert!(cache.get_or_ask([0; 32], async { Err(ApiError::TimedOut.into()) }).await.is_err());
        assert!(cache.get_or_ask([0; 32], async { Ok(()) }).await.is_ok());
        assert!(
            cache
                .get_or_ask([1; 32], async { Err(Refusal::Unknown("who?".into())) })
                .await
                .is_err()
        );
        assert!(cache.get_or_ask([1; 32], async { Ok(()) }).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_refusals_evicts_no_granted_answer() {
        let cache = ReviewCache::new(TTL);
        let refuse = || async { Err(Refusal::Unknown("who?".into())) };
        assert!(cache.get_or_ask([0; 32], async { Ok(()) }).await.is_ok());
        for number in 0..CAPACITY + 1000 {
            assert!(cache.get_or_ask(digest([&number.to_le_bytes()[..]]), refuse()).await.is_err());
        }
        cache.others.run_pending_tasks();
        assert!(cache.others.entry_count() <= CAPACITY);
        assert!(cache.get_or_ask([0; 32], refuse()).await.is_ok());
    }
}
