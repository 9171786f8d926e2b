//! One leader per part, chosen through a Kubernetes Lease.
//!
//! No clocks are compared. A standby takes the Lease once it has seen it unchanged for the Lease's
//! duration; the leader stops leading two thirds of that duration after it *sent* its last
//! successful renewal. Each is timed on the replica's own monotonic clock, and every write carries
//! a resourceVersion. The deadline is checked on each call, so a leader that was frozen refuses
//! calls from the moment it wakes.

mod lock;

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use self::lock::LeaseLock;
use crate::cluster::{ApiError, Cluster};
use crate::host::Part;
use crate::readiness::{Condition, Guard};

/// How often a standby reads a Lease that it cannot watch, which bounds the pause in a handover.
const STANDBY_PERIOD: Duration = Duration::from_millis(400);
/// How long a draining leader lets its calls finish before it hands over.
const HANDOVER_GRACE: Duration = Duration::from_secs(1);
const POD_NAMESPACE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/namespace";

/// Where the Leases are, and how long they last.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Leader election")]
pub struct LeaseArgs {
    /// The namespace of the Leases [default: the pod's, else `default`]
    #[arg(long, env = "MOORAGE_LEASE_NAMESPACE", value_name = "NAMESPACE")]
    lease_namespace: Option<String>,

    /// How long a standby waits for a silent leader
    #[arg(long, env = "MOORAGE_LEASE_DURATION", default_value = "15s", value_name = "TIME")]
    #[arg(value_parser = parse_duration)]
    lease_duration: Duration,
}

fn parse_duration(text: &str) -> Result<Duration, String> {
    let duration = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    if duration.subsec_nanos() == 0 && (2..=3600).contains(&duration.as_secs()) {
        Ok(duration)
    } else {
        Err("must be whole seconds, from 2s to 1h".into())
    }
}

impl LeaseArgs {
    /// The namespace that holds the Leases.
    pub fn namespace(&self) -> String {
        let of_pod = || Some(std::fs::read_to_string(POD_NAMESPACE).ok()?.trim().to_owned());
        self.lease_namespace.clone().or_else(of_pod).unwrap_or_else(|| "default".into())
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LeaderState {
    /// When leadership ends unless it is renewed.
    until: Option<Instant>,
    /// The leader has read its records and takes calls.
    open: bool,
}

/// Whether this replica leads its service.
#[derive(Clone, Debug)]
pub struct Leadership(pub(crate) watch::Sender<LeaderState>);

impl Leadership {
    /// This replica leads, and has opened its term.
    pub fn is_serving(&self) -> bool {
        let state = *self.0.borrow();
        state.open && state.until.is_some_and(|until| Instant::now() < until)
    }
}

/// One spell of leadership.
#[derive(Debug)]
pub struct Term(Leadership, Note);

type Note = Arc<Mutex<Option<String>>>;

impl Term {
    /// Starts taking the leader's calls. Read the service's records afresh first.
    pub fn open(&self) {
        self.0.0.send_modify(|state| state.open = true);
    }

    /// Takes the note of the last leader, if that stopped in good order, and leaves `note` for the
    /// next. A note is passed on only if this process stops while it leads.
    #[doc(hidden)]
    pub fn swap_note(&self, note: Option<String>) -> Option<String> {
        std::mem::replace(&mut self.1.lock(), note)
    }
}

/// Contends for `part`'s Lease once the service is ready, and runs `work` for each term won.
///
/// The future is dropped when the term ends. If it finishes sooner, the term goes on.
pub fn lead<F: Future<Output = ()> + Send>(
    part: &Part,
    cluster: &Cluster,
    args: &LeaseArgs,
    mut work: impl FnMut(Term) -> F + Send + 'static,
) -> Leadership {
    let leadership = Leadership(watch::Sender::default());
    let mut candidate = Candidate {
        lock: LeaseLock::new(cluster, &args.namespace(), part.name(), args.lease_duration),
        guard: part.readiness().guard("Lease", Condition::Ready),
        duration: args.lease_duration,
        leadership: leadership.clone(),
        part: part.clone(),
        note: Note::default(),
    };
    let part = part.clone();
    part.host().clone().spawn_draining(async move {
        let stop = async {
            part.host().draining().cancelled().await;
            timeout(HANDOVER_GRACE, part.idle()).await.ok();
        };
        tokio::select! {
            () = stop => {}
            () = candidate.campaign(&mut work) => {}
        }
        candidate.step_down();
        let note = candidate.note.lock().take();
        if let Err(error) = candidate.lock.release(note.as_deref()).await {
            tracing::warn!(part = part.name(), %error, "could not hand the Lease over");
        }
    });
    leadership
}

struct Candidate {
    part: Part,
    lock: LeaseLock,
    guard: Guard,
    duration: Duration,
    leadership: Leadership,
    note: Note,
}

impl Candidate {
    async fn campaign<F: Future<Output = ()>>(&mut self, work: &mut impl FnMut(Term) -> F) {
        self.report(0);
        self.part.readiness().ready().await;
        loop {
            let until = self.acquire().await;
            self.leadership.0.send_replace(LeaderState { until: Some(until), open: false });
            self.report(1);
            tracing::info!(part = self.part.name(), "leading");
            *self.note.lock() = self.lock.inherited.take();
            let term = work(Term(self.leadership.clone(), self.note.clone()));
            tokio::select! {
                // An expired term must end before its work takes another step.
                biased;
                () = self.keep(until) => {}
                () = async { term.await; std::future::pending().await } => {}
            }
            self.step_down();
            *self.note.lock() = None;
            tracing::warn!(part = self.part.name(), "lost the Lease");
        }
    }

    async fn acquire(&mut self) -> Instant {
        loop {
            let asked = Instant::now();
            match self.claim().await {
                Ok(true) => return self.deadline(asked),
                Ok(false) => {
                    self.lock.watch_holder().await;
                    // However the watch ended, the reads come no faster than this.
                    let lapse = self.lock.holder_time_left().map(|left| Instant::now() + left);
                    let next = asked + STANDBY_PERIOD;
                    sleep_until(lapse.map_or(next, |lapse| lapse.min(next))).await;
                }
                Err(_) => sleep(STANDBY_PERIOD * 2).await,
            }
        }
    }

    /// Renews until the Lease is lost or the deadline passes.
    async fn keep(&mut self, mut until: Instant) {
        let mut period = self.duration / 5;
        loop {
            let renewal = async {
                sleep(period).await;
                (Instant::now(), self.claim().await)
            };
            let (asked, outcome) = tokio::select! {
                biased;
                () = sleep_until(until) => return,
                renewed = renewal => renewed,
            };
            period = self.duration / if outcome.is_ok() { 5 } else { 12 };
            match outcome {
                Ok(true) => until = self.deadline(asked),
                Ok(false) => return,
                Err(_) => continue,
            }
            // A later deadline need not wake those who follow the state.
            self.leadership.0.send_if_modified(|state| {
                state.until.replace(until).is_none_or(|lapsed| lapsed <= Instant::now())
            });
        }
    }

    async fn claim(&mut self) -> Result<bool, ApiError> {
        let claim = timeout(self.duration / 3, self.lock.claim()).await;
        let outcome = claim.unwrap_or(Err(ApiError::TimedOut));
        let Err(error) = &outcome else {
            self.guard.set(Condition::Ready);
            return outcome;
        };
        let cause = self.lock.explain(error);
        if self.guard.set(Condition::Degraded(cause.clone())) {
            tracing::warn!(part = self.part.name(), cause, "cannot use the Lease");
        }
        outcome
    }

    fn deadline(&self, asked: Instant) -> Instant {
        asked + self.duration * 2 / 3
    }

    fn step_down(&self) {
        self.leadership.0.send_replace(LeaderState::default());
        self.report(0);
    }

    fn report(&self, leading: i64) {
        let gauges = &self.part.host().metrics().leader;
        gauges.get_or_create(&[("part", self.part.name())]).set(leading);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_leader_serves_only_between_opening_and_its_deadline() {
        let until = Some(Instant::now() + Duration::from_secs(10));
        let leadership = Leadership(watch::Sender::new(LeaderState { until, open: false }));
        assert!(!leadership.is_serving());
        Term(leadership.clone(), Note::default()).open();
        assert!(leadership.is_serving());
        tokio::time::advance(Duration::from_secs(10)).await;
        assert!(!leadership.is_serving());
    }
}
