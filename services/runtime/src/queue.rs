//! A controller's work queue: which tasks to run next, and which must wait.
//!
//! A task runs at most once at a time, and one that is added during its run runs again. One that
//! fails backs off on its own. Timers go last and get only half of the slots, so failing tasks hold
//! up no other. The queue reads no clock, so a synchronous core can own it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use crate::backoff::Backoff;

/// At most one timer for each key.
#[derive(Debug)]
pub struct Timers<K> {
    by_key: BTreeMap<K, Instant>,
    by_time: BTreeSet<(Instant, K)>,
}

impl<K> Default for Timers<K> {
    fn default() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeSet::new() }
    }
}

impl<K: Ord + Clone> Timers<K> {
    /// Replaces or removes the timer of `key`.
    pub fn set(&mut self, key: &K, time: Option<Instant>) {
        if let Some(old) = self.by_key.remove(key) {
            self.by_time.remove(&(old, key.clone()));
        }
        if let Some(time) = time {
            self.by_key.insert(key.clone(), time);
            self.by_time.insert((time, key.clone()));
        }
    }

    /// The earliest timer.
    pub fn next(&self) -> Option<Instant> {
        self.by_time.first().map(|(time, _)| *time)
    }

    /// The keys whose time has come, earliest first. Their timers stay until they are set again.
    pub fn due(&self, now: Instant) -> impl Iterator<Item = &K> {
        self.by_time.iter().take_while(move |(time, _)| *time <= now).map(|(_, key)| key)
    }
}

/// Sleeps until `time`, or for ever.
pub async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time.into()).await,
        None => std::future::pending().await,
    }
}

/// Tasks of type `T`, of which the least goes first.
#[derive(Debug)]
pub struct WorkQueue<T> {
    slots: usize,
    backoff: Backoff,
    due: BTreeSet<T>,
    running: BTreeSet<T>,
    /// Only for tasks that are neither due nor running.
    timers: Timers<T>,
    /// The tasks whose last run failed.
    retries: BTreeMap<T, Backoff>,
}

impl<T: Ord + Clone> WorkQueue<T> {
    /// A queue that runs up to `slots` tasks at once, each with a `backoff` of its own.
    pub fn new(slots: usize, backoff: Backoff) -> Self {
        let (due, running, timers, retries) = Default::default();
        Self { slots, backoff, due, running, timers, retries }
    }

    /// Has `task` run, though not before its backoff is over.
    pub fn add(&mut self, task: T) {
        if !(self.retries.contains_key(&task) && self.timers.by_key.contains_key(&task)) {
            self.requeue_now(task);
        }
    }

    /// Has `task` run without a pause, as what made it fail may have changed.
    pub fn requeue_now(&mut self, task: T) {
        self.timers.set(&task, None);
        self.due.insert(task);
    }

    /// Takes the next task, if there is one and a slot for it. The caller must report its end.
    pub fn start(&mut self, now: Instant) -> Option<T> {
        if self.running.len() >= self.slots {
            return None;
        }
        let task = match self.due.iter().find(|task| !self.running.contains(task)) {
            Some(task) => task.clone(),
            None => self.next_timer().and(self.timers.due(now).next())?.clone(),
        };
        self.due.remove(&task);
        self.timers.set(&task, None);
        self.running.insert(task.clone());
        Some(task)
    }

    /// When [`Self::start`] will have a task to give, if nothing else happens first.
    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.next().filter(|_| self.running.len() < self.slots.div_ceil(2))
    }

    /// The task succeeded, or had nothing to do. It runs `again` at that time, or when it is added.
    pub fn finish(&mut self, task: &T, again: Option<Instant>) {
        self.running.remove(task);
        self.retries.remove(task);
        self.timers.set(task, again.filter(|_| !self.due.contains(task)));
    }

    /// The task failed. It runs again after a pause, or at [`Self::requeue_now`].
    pub fn fail(&mut self, task: &T, now: Instant) {
        self.running.remove(task);
        self.due.remove(task);
        let backoff = self.retries.entry(task.clone()).or_insert_with(|| self.backoff.clone());
        self.timers.set(task, Some(now + backoff.pause()));
    }

    /// Whether the last run of any task failed.
    pub fn is_retrying(&self) -> bool {
        !self.retries.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn queue() -> (WorkQueue<u8>, Instant) {
        (WorkQueue::new(16, Backoff::new(SECOND / 4, SECOND * 30)), Instant::now())
    }

    #[test]
    fn a_task_added_while_it_runs_runs_again_but_never_twice_at_once() {
        let (mut queue, now) = queue();
        queue.add(1);
        assert_eq!(queue.start(now), Some(1));
        queue.add(1);
        assert_eq!(queue.start(now), None);
        queue.finish(&1, Some(now + SECOND));
        assert_eq!(queue.start(now), Some(1));
        queue.finish(&1, Some(now + SECOND));
        assert_eq!((queue.start(now), queue.start(now + SECOND)), (None, Some(1)));
    }

    #[test]
    fn pauses_grow_and_only_a_change_cuts_one_short() {
        let ((mut queue, mut now), mut pauses) = (queue(), Vec::new());
        queue.add(1);
        for _ in 0..10 {
            assert_eq!(queue.start(now), Some(1));
            queue.fail(&1, now);
            queue.add(1);
            assert_eq!(queue.start(now), None);
            pauses.push(queue.next_timer().unwrap() - now);
            now = queue.next_timer().unwrap();
        }
        assert!(pauses[..7].is_sorted() && pauses[0] <= SECOND / 4, "{pauses:?}");
        assert!((22..=30).contains(&pauses[9].as_secs()), "{pauses:?}");
        queue.requeue_now(1);
        assert_eq!(queue.start(now - pauses[9]), Some(1));
    }

    #[test]
    fn retries_that_hang_leave_slots_for_new_tasks() {
        let (mut queue, now) = queue();
        (0..100).for_each(|task| queue.fail(&task, now));
        assert_eq!(std::iter::from_fn(|| queue.start(now + SECOND)).count(), 8);
        assert_eq!(queue.next_timer(), None);
        queue.add(100);
        assert_eq!(queue.start(now + SECOND), Some(100));
    }
}
