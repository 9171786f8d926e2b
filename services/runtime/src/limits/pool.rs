//! An amount that callers share, of which no one caller can keep the others.
//!
//! Anyone may take from it up to its limit. Beyond that, a further tenth is kept for callers who
//! hold little, so a flood is refused and the others are not.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

/// Tells one caller from another. It is a hash of the caller's token or address.
pub(crate) type CallerId = u64;

/// What is in use of one limit.
#[derive(Default)]
pub(super) struct Usage {
    total: u64,
    by_caller: HashMap<CallerId, u64>,
}

impl Usage {
    /// Adds `amount` to what `caller` holds, if `limit` has room for it.
    pub fn take(&mut self, caller: CallerId, amount: u64, limit: u64) -> bool {
        let held = self.by_caller.get(&caller).copied().unwrap_or_default().saturating_add(amount);
        let reserve = if held <= limit.div_ceil(100) { limit / 10 } else { 0 };
        let fits = self.total.saturating_add(amount) <= limit + reserve;
        if fits {
            self.total += amount;
            self.by_caller.insert(caller, held);
        }
        fits
    }
}

pub(super) struct Pool {
    limit: u64,
    usage: Mutex<Usage>,
}

impl Pool {
    pub fn new(limit: impl Into<u64>) -> Arc<Self> {
        Arc::new(Self { limit: limit.into(), usage: Mutex::default() })
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub fn take(self: &Arc<Self>, caller: CallerId, amount: u64) -> Option<Permit> {
        let mut permit = Permit { pool: self.clone(), caller, amount: 0 };
        permit.grow_to(amount).then_some(permit)
    }
}

/// A part of a [`Pool`], given back when it is dropped.
pub(crate) struct Permit {
    pool: Arc<Pool>,
    caller: CallerId,
    amount: u64,
}

impl Permit {
    /// Returns whether the permit now covers `amount`.
    pub fn grow_to(&mut self, amount: u64) -> bool {
        let more = amount.saturating_sub(self.amount);
        let fits = more == 0 || self.pool.usage.lock().take(self.caller, more, self.pool.limit);
        self.amount += if fits { more } else { 0 };
        fits
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let usage = &mut *self.pool.usage.lock();
        usage.total -= self.amount;
        if let Some(held) = usage.by_caller.get_mut(&self.caller) {
            *held -= self.amount;
            if *held == 0 {
                usage.by_caller.remove(&self.caller);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_who_takes_it_all_leaves_a_tenth_for_those_who_take_little() {
        let pool = Pool::new(200_u32);
        let flood: Vec<_> = std::iter::from_fn(|| pool.take(0, 1)).collect();
        assert!(pool.take(1, 3).is_none());
        let others: Vec<_> = (1..100).filter_map(|caller| pool.take(caller, 2)).collect();
        assert_eq!((flood.len(), others.len()), (200, 10));
        drop((flood, others));
        assert!(pool.usage.lock().by_caller.is_empty() && pool.take(0, 200).is_some());
    }
}
