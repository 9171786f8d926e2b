//! When one plugin is polled.
//!
//! A schedule polls at once, then every period, a little early by a random amount so that nodes
//! drift apart. A trigger adds a poll and leaves the timer alone. One poll is out at a time, and a
//! trigger is only ever served by a poll that is sent after it.

use std::time::{Duration, Instant};

/// The most by which a first poll is put off.
pub const START_JITTER: Duration = Duration::from_millis(500);
/// The least time between two polls that triggers cause.
pub const DEBOUNCE: Duration = Duration::from_secs(2);
/// Longer periods are cut to this, which no process outlives and every clock can add.
const LONGEST_PERIOD: Duration = Duration::from_secs(30 * 365 * 86_400);

/// What a schedule was made for. When any of it changes, the schedule starts over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScheduleKey {
    pub period: Duration,
    pub session: u64,
    pub registration: u64,
}

/// A poll that has not been answered.
#[derive(Clone, Copy, Debug)]
pub struct Outstanding {
    id: u64,
    deadline: Instant,
    /// The CSINode changed meanwhile, perhaps to something newer than the answer.
    pub overtaken: bool,
}

#[derive(Debug)]
pub struct Schedule {
    pub key: ScheduleKey,
    tick: Instant,
    trigger: Option<Instant>,
    last_triggered_poll: Option<Instant>,
    outstanding: Option<Outstanding>,
}

impl Schedule {
    pub fn start(key: ScheduleKey, now: Instant, random: &mut fastrand::Rng) -> Self {
        let tick = now + START_JITTER.mul_f64(random.f64());
        Self { key, tick, trigger: None, last_triggered_poll: None, outstanding: None }
    }

    /// Asks for a poll as soon as the debounce allows.
    pub fn trigger(&mut self, now: Instant) {
        let allowed = self.last_triggered_poll.map_or(now, |last| now.max(last + DEBOUNCE));
        self.trigger.get_or_insert(allowed);
    }

    /// A poll is out, or a trigger is waiting for one.
    pub fn is_busy(&self) -> bool {
        self.trigger.is_some() || self.outstanding.is_some()
    }

    /// When there is next something to do.
    pub fn wake(&self) -> Instant {
        match (self.outstanding, self.trigger) {
            (Some(poll), _) => poll.deadline,
            (None, Some(trigger)) => trigger.min(self.tick),
            (None, None) => self.tick,
        }
    }

    /// The id of a poll to send now, whose answer may take `timeout`.
    pub fn poll(
        &mut self,
        now: Instant,
        timeout: Duration,
        random: &mut fastrand::Rng,
    ) -> Option<u64> {
        if self.outstanding.is_some() || now < self.wake() {
            return None;
        }
        if now >= self.tick {
            self.tick =
                now + self.key.period.min(LONGEST_PERIOD).mul_f64(1.0 - random.f64() / 10.0);
        }
        if self.trigger.take().is_some() {
            self.last_triggered_poll = Some(now);
        }
        let id = random.u64(..);
        self.outstanding = Some(Outstanding { id, deadline: now + timeout, overtaken: false });
        Some(id)
    }

    /// Closes the poll `id`, unless it is not the one that is out.
    pub fn answered(&mut self, id: u64) -> Option<Outstanding> {
        self.outstanding.take_if(|poll| poll.id == id)
    }

    /// Gives up on a poll that is overdue, and returns whether there was one.
    pub fn expire(&mut self, now: Instant) -> bool {
        self.outstanding.take_if(|poll| now >= poll.deadline).is_some()
    }

    /// Notes that the CSINode has changed under the poll that is out.
    pub fn overtake(&mut self) {
        if let Some(poll) = &mut self.outstanding {
            poll.overtaken = true;
        }
    }
}
