//! Which tasks to look at next, and which must wait.
//!
//! A task runs at most once at a time, and a wake-up during its run is kept. One that fails backs
//! off on its own. Retries go last and get only half of the slots, so failing tasks hold up no other.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use moorage_runtime::backoff::Backoff;

/// How many tasks run at once.
const SLOTS: usize = 16;
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));

#[derive(Debug)]
struct Setback {
    backoff: Backoff,
    /// When to try again; `None` once that has come, or has been overtaken by a change.
    until: Option<Instant>,
}

/// Tasks of type `T`, of which the least goes first.
#[derive(Debug)]
pub struct Agenda<T> {
    due: BTreeSet<T>,
    running: BTreeSet<T>,
    setbacks: BTreeMap<T, Setback>,
}

impl<T> Default for Agenda<T> {
    fn default() -> Self {
        Self { due: BTreeSet::new(), running: BTreeSet::new(), setbacks: BTreeMap::new() }
    }
}

impl<T: Ord + Clone> Agenda<T> {
    /// Has `task` looked at, though not before its pause is over.
    pub fn wake(&mut self, task: T) {
        if self.setbacks.get(&task).is_none_or(|setback| setback.until.is_none()) {
            self.due.insert(task);
        }
    }

    /// Has `task` looked at without a pause, as what made it fail may have changed.
    pub fn hasten(&mut self, task: T) {
        if let Some(setback) = self.setbacks.get_mut(&task) {
            setback.until = None;
        }
        self.due.insert(task);
    }

    /// Takes the next task, if there is one and a slot for it. The caller must report its end.
    pub fn start(&mut self, now: Instant) -> Option<T> {
        if self.running.len() >= SLOTS {
            return None;
        }
        let task = match self.due.iter().find(|task| !self.running.contains(task)) {
            Some(task) => task.clone(),
            None => self.next_retry().filter(|(until, _)| *until <= now)?.1.clone(),
        };
        self.due.remove(&task);
        self.running.insert(task.clone());
        if let Some(setback) = self.setbacks.get_mut(&task) {
            setback.until = None;
        }
        Some(task)
    }

    /// When [`Self::start`] will have a retry to give, if nothing else happens first.
    pub fn next_retry_at(&self) -> Option<Instant> {
        self.next_retry().map(|(until, _)| until)
    }

    fn next_retry(&self) -> Option<(Instant, &T)> {
        if self.running.len() >= SLOTS / 2 {
            return None;
        }
        self.setbacks.iter().filter_map(|(task, setback)| Some((setback.until?, task))).min()
    }

    /// The task succeeded, or had nothing to do.
    pub fn finish(&mut self, task: &T) {
        self.running.remove(task);
        self.setbacks.remove(task);
    }

    /// The task failed. It runs again after a pause, or at once if `overtaken` by a change.
    pub fn fail(&mut self, task: T, overtaken: bool, now: Instant) {
        self.running.remove(&task);
        self.due.remove(&task);
        if overtaken {
            return self.hasten(task);
        }
        let setback =
            self.setbacks.entry(task).or_insert(Setback { backoff: BACKOFF, until: None });
        setback.until = Some(now + setback.backoff.pause());
    }

    /// Whether the last run of any task failed.
    pub fn has_setbacks(&self) -> bool {
        !self.setbacks.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_woken_while_it_runs_runs_again_but_never_twice_at_once() {
        let (mut agenda, now) = (Agenda::default(), Instant::now());
        agenda.wake(1);
        assert_eq!(agenda.start(now), Some(1));
        agenda.wake(1);
        assert_eq!(agenda.start(now), None);
        agenda.finish(&1);
        assert_eq!(agenda.start(now), Some(1));
    }

    #[test]
    fn pauses_grow_and_only_a_change_cuts_one_short() {
        let (mut agenda, mut now) = (Agenda::default(), Instant::now());
        let mut pauses = Vec::new();
        agenda.wake(1);
        for _ in 0..10 {
            assert_eq!(agenda.start(now), Some(1));
            agenda.fail(1, false, now);
            agenda.wake(1);
            assert_eq!(agenda.start(now), None);
            pauses.push(agenda.next_retry_at().unwrap() - now);
            now = agenda.next_retry_at().unwrap();
        }
        assert!(pauses[..7].is_sorted() && pauses[0] <= Duration::from_millis(250), "{pauses:?}");
        assert!((22..=30).contains(&pauses[9].as_secs()), "{pauses:?}");
        agenda.hasten(1);
        assert_eq!(agenda.start(now - pauses[9]), Some(1));
    }

    #[test]
    fn retries_that_hang_leave_slots_for_new_tasks() {
        let (mut agenda, now) = (Agenda::default(), Instant::now());
        for task in 0..100 {
            agenda.fail(task, false, now);
        }
        let later = now + Duration::from_secs(1);
        assert_eq!(std::iter::from_fn(|| agenda.start(later)).count(), SLOTS / 2);
        assert_eq!(agenda.next_retry_at(), None);
        agenda.wake(100);
        assert_eq!(agenda.start(later), Some(100));
    }
}
