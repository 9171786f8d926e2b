//! The process, and the services that run in it.
//!
//! Shutdown has two phases. While *draining*, health says NOT_SERVING, streams end, calls under
//! way finish and Leases are handed over. Once that is done, or its deadline has passed, the
//! process exits and takes the background tasks with it. A task that panics ends the process too:
//! a service with a dead watch would go on answering from frozen state.

use std::io;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::limits::{LimitArgs, Limits};
use crate::metrics::{Metrics, Sample};
use crate::readiness::Readiness;

/// How long a drain may take. Kubernetes' default grace period is 30 s.
const DRAIN_DEADLINE: Duration = Duration::from_secs(15);

/// A background task panicked.
#[derive(Debug, thiserror::Error)]
#[error("a background task failed; its panic is logged above")]
pub struct TaskFailed;

/// What the services of one process share.
#[derive(Clone)]
pub struct Host {
    pub(crate) limits: Arc<Limits>,
    metrics: Metrics,
    parts: Arc<Mutex<Vec<(&'static str, Readiness)>>>,
    draining: CancellationToken,
    failed: CancellationToken,
    /// Tasks that the drain waits for.
    finishing: TaskTracker,
}

impl Default for Host {
    fn default() -> Self {
        Self::new(LimitArgs::default())
    }
}

impl Host {
    /// A process with no services yet.
    pub fn new(limits: LimitArgs) -> Self {
        let host = Self {
            limits: Arc::new(Limits::new(limits)),
            metrics: Metrics::default(),
            parts: Arc::default(),
            draining: CancellationToken::new(),
            failed: CancellationToken::new(),
            finishing: TaskTracker::new(),
        };
        host.sample("ready", "1 once the part has synced", |part| part.pending().is_none().into());
        host.sample("stale_seconds", "Age of the part's view; 0 while current", |part| {
            let age = |since| jiff::Timestamp::now().duration_since(since).as_secs().max(1);
            part.stale().map_or(0, |stale| age(stale.since))
        });
        host
    }

    fn sample(&self, name: &'static str, help: &'static str, read: fn(&Readiness) -> i64) {
        let parts = self.parts.clone();
        self.metrics.sample(name, help, move || {
            let sample = |(part, readiness): &(&str, Readiness)| -> Sample {
                (vec![("part", (*part).to_owned())], read(readiness))
            };
            parts.lock().iter().map(sample).collect()
        });
    }

    /// Adds a service, such as `volume-cache`.
    pub fn part(&self, name: &'static str) -> Part {
        let readiness = Readiness::default();
        self.parts.lock().push((name, readiness.clone()));
        Part { name, readiness, calls: TaskTracker::new(), host: self.clone() }
    }

    pub(crate) fn parts(&self) -> Vec<(&'static str, Readiness)> {
        self.parts.lock().clone()
    }

    /// The process's metrics.
    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// Cancelled when the drain begins.
    pub fn draining(&self) -> &CancellationToken {
        &self.draining
    }

    /// Runs `task` in the background until the process ends.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.supervised(task));
    }

    /// Runs `task`, which winds up when the drain begins, and holds the drain until it has.
    pub fn spawn_draining(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.finishing.spawn(self.supervised(task));
    }

    fn supervised<F: Future<Output = ()>>(&self, task: F) -> impl Future<Output = ()> + use<F> {
        let failed = self.failed.clone();
        AssertUnwindSafe(task).catch_unwind().map(move |outcome| {
            if outcome.is_err() {
                failed.cancel();
            }
        })
    }

    /// Runs until a signal comes or a task fails, then drains. A second signal cuts that short.
    pub async fn run(&self, mut signals: Signals) -> Result<(), TaskFailed> {
        tokio::select! {
            () = signals.next() => {}
            () = self.failed.cancelled() => {}
        }
        tracing::info!("draining");
        self.draining.cancel();
        self.finishing.close();
        tokio::select! {
            () = self.finishing.wait() => tracing::info!("drained"),
            () = tokio::time::sleep(DRAIN_DEADLINE) => tracing::warn!("the drain ran out of time"),
            () = signals.next() => {}
        }
        if self.failed.is_cancelled() { Err(TaskFailed) } else { Ok(()) }
    }
}

/// SIGTERM and SIGINT.
pub struct Signals([Signal; 2]);

impl Signals {
    /// Starts catching them. Do this first, so that an early signal drains too.
    pub fn catch() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

/// One service within a process.
#[derive(Clone)]
pub struct Part {
    name: &'static str,
    readiness: Readiness,
    /// The calls that are being answered.
    pub(crate) calls: TaskTracker,
    host: Host,
}

impl Part {
    /// Its name, such as `volume-cache`.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// What it is waiting for. Add every guard before serving.
    pub fn readiness(&self) -> &Readiness {
        &self.readiness
    }

    /// The process that it runs in.
    pub fn host(&self) -> &Host {
        &self.host
    }

    /// Waits, during a drain, until no call is being answered.
    pub(crate) async fn idle(&self) {
        self.calls.close();
        self.calls.wait().await;
    }
}
