//! One term of leadership: starts the planner's steps, and tells it how they ended.
//!
//! No step starts while a watch is stale, since a rule may have been changed or deleted unseen.

use std::sync::Arc;
use std::time::Instant;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use moorage_runtime::queue::sleep_until;
use moorage_runtime::readiness::{Condition, Guard};
use prometheus_client::metrics::counter::Counter;

use crate::controller::state::{Model, State};
use crate::controller::writer::{WriteError, Writer};
use crate::core::planner::{Planner, Step, Task};

/// Holds the planner in the shared state for as long as it lives.
pub struct Leader {
    state: Arc<State>,
    guard: Guard,
    failures: Counter,
    was_stale: bool,
}

impl Leader {
    pub fn new(state: Arc<State>, failures: Counter) -> Self {
        let guard = state.readiness.guard("writes", Condition::Ready);
        let mut model = state.model.lock();
        model.planner = Some(Planner::new(&model.inventory));
        drop(model);
        Self { state, guard, failures, was_stale: false }
    }

    /// Works until it is dropped.
    pub async fn run(mut self, writer: Arc<Writer>) {
        let mut conditions = self.state.readiness.subscribe();
        let mut running = FuturesUnordered::new();
        loop {
            let (steps, retry_at) = self.plan();
            for (task, step) in steps {
                let writer = &writer;
                running.push(async move { (writer.take(&step).await, task, step) });
            }
            tokio::select! {
                Some((outcome, task, step)) = running.next() => self.ended(task, &step, outcome),
                () = self.state.changed.notified() => {}
                _ = conditions.changed() => {}
                () = sleep_until(retry_at) => {}
            }
        }
    }

    /// The steps to start now, and when to ask again.
    fn plan(&mut self) -> (Vec<(Task, Step)>, Option<Instant>) {
        if self.state.readiness.stale().is_some() {
            self.was_stale = true;
            return (Vec::new(), None);
        }
        let Model { inventory, planner: Some(planner) } = &mut *self.state.model.lock() else {
            return (Vec::new(), None);
        };
        if std::mem::take(&mut self.was_stale) {
            planner.resync(inventory);
        }
        let next = || planner.next(inventory, Instant::now(), Timestamp::now());
        let steps = std::iter::from_fn(next).collect();
        if !planner.queue.is_retrying() {
            self.guard.set(Condition::Ready);
        }
        (steps, planner.queue.next_timer())
    }

    fn ended(&self, task: Task, step: &Step, outcome: Result<(), WriteError>) {
        if let Err(error) = &outcome
            && !error.is_outdated()
        {
            let ((kind, name), cause) = (&task, error.to_string());
            tracing::warn!(step = ?kind, object = %name, cause, "a write failed; it will be retried");
            self.failures.inc();
            self.guard.set(Condition::Degraded(format!("retrying; last, for {name}: {cause}")));
        }
        if let Model { inventory, planner: Some(planner) } = &mut *self.state.model.lock() {
            planner.ended(inventory, task, step, outcome.is_ok(), Instant::now());
        }
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.state.model.lock().planner = None;
    }
}
