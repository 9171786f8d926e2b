//! How many reviews a caller may have the API server refuse.
//!
//! A review is paid for before it is asked, and paid back if it is granted. So callers who are let
//! in never run out, and made-up tokens cost the API server a trickle.

use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::time::Instant;

const MOST_CALLERS: u64 = 16_384;

/// A token bucket for each caller.
pub(super) struct Budgets<K> {
    burst: u32,
    refill: Duration,
    /// When each bucket will be full again.
    buckets: Cache<K, Arc<Mutex<Instant>>>,
}

impl<K: Hash + Eq + Send + Sync + 'static> Budgets<K> {
    /// Each caller has `burst` reviews, and gets one back every `refill`.
    pub fn new(burst: u32, refill: Duration) -> Self {
        let buckets = Cache::builder().max_capacity(MOST_CALLERS).time_to_idle(refill * burst);
        Self { burst, refill, buckets: buckets.build() }
    }

    pub fn spend(&self, caller: K) -> Option<Spent> {
        let now = Instant::now();
        let bucket = self.buckets.get_with(caller, || Arc::new(Mutex::new(now)));
        let mut full_at = bucket.lock();
        let later = full_at.max(now) + self.refill;
        *full_at = (later <= now + self.refill * self.burst).then_some(later)?;
        Some(Spent { bucket: bucket.clone(), refill: self.refill })
    }
}

pub(super) struct Spent {
    bucket: Arc<Mutex<Instant>>,
    refill: Duration,
}

impl Spent {
    pub fn refund(self) {
        *self.bucket.lock() -= self.refill;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_what_is_not_paid_back_runs_out_and_only_for_that_caller() {
        let budgets = Budgets::new(3, Duration::from_secs(5));
        (0..10).for_each(|_| budgets.spend(1).unwrap().refund());
        assert_eq!(std::iter::from_fn(|| budgets.spend(1)).count(), 3);
        assert!(budgets.spend(2).is_some());
        tokio::time::advance(Duration::from_secs(5)).await;
        assert_eq!(std::iter::from_fn(|| budgets.spend(1)).count(), 1);
    }
}
