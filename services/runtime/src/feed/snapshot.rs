//! The snapshots that watchers have yet to read, held once between them.
//!
//! A snapshot is cut into runs at points that depend on the items alone, so two snapshots that
//! differ in a few items have all their other runs in common, and share those.

use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use foldhash::quality::FixedState;

/// About how many items a run has.
const RUN_LENGTH: u64 = 128;

type Run<T> = Arc<Vec<Arc<T>>>;

/// The runs that some watcher still holds, by the address of their first item.
pub(super) struct Runs<T>(HashMap<usize, Weak<Vec<Arc<T>>>>);

impl<T> Default for Runs<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<T> Runs<T> {
    pub fn share(&mut self, items: &[Arc<T>]) -> Snapshot<T> {
        self.0.retain(|_, run| run.strong_count() > 0);
        let address = |item: &Arc<T>| Arc::as_ptr(item).addr();
        let ends_run = |item: &Arc<T>| {
            FixedState::default().hash_one(address(item)).is_multiple_of(RUN_LENGTH)
        };
        let runs = items.split_inclusive(ends_run).map(|run| {
            let known = self.0.entry(address(&run[0])).or_default();
            let same = |held: &Run<T>| held.iter().map(address).eq(run.iter().map(address));
            known.upgrade().filter(same).unwrap_or_else(|| {
                let new = Arc::new(run.to_vec());
                *known = Arc::downgrade(&new);
                new
            })
        });
        let mut runs: Vec<_> = runs.collect();
        runs.reverse();
        Snapshot { runs, taken: 0 }
    }
}

/// The items that one watcher has yet to read.
pub(super) struct Snapshot<T> {
    /// The next is last.
    runs: Vec<Run<T>>,
    /// How many items of the next run have been read.
    taken: usize,
}

impl<T> Iterator for Snapshot<T> {
    type Item = Arc<T>;

    fn next(&mut self) -> Option<Arc<T>> {
        let run = self.runs.last()?;
        let item = run[self.taken].clone();
        self.taken += 1;
        if self.taken == run.len() {
            self.runs.pop();
            self.taken = 0;
        }
        Some(item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn snapshots_that_differ_a_little_share_the_rest_and_each_reads_as_it_was_taken() {
        let mut items: Vec<_> = (0..20_000).map(Arc::new).collect();
        let (mut runs, mut taken) = (Runs::default(), Vec::new());
        for round in 0..20 {
            items[round * 1000] = Arc::new(-1);
            taken.push((runs.share(&items), items.iter().map(|item| **item).collect::<Vec<_>>()));
        }
        let copies: usize = items.iter().map(|item| Arc::strong_count(item) - 1).sum();
        assert!(copies < 3 * items.len(), "{copies} pointers are held");
        for (snapshot, expected) in taken {
            assert!(snapshot.map(|item| *item).eq(expected));
        }
    }
}
