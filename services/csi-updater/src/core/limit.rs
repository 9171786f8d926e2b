//! One driver's limit on one node: what its plugin said, and what to do about that.
//!
//! kubelet may write the same count from its own polls. Three rules keep the two from fighting:
//! a reading is written only if the CSINode's entry has not changed since it was asked for; another
//! writer's change is never answered, only checked at the next poll; and a writer that undoes
//! [`MOST_ROUNDS`] writes in a row is left to have its way.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use moorage_model::attach_limit::{LiveLimit, Period, count_for};
use moorage_proto::csiupdater::v1::Publication;

use super::action::Now;
use super::csi_node::{DriverEntry, Edit};
use super::events::LimitEvent;
use super::schedule::Schedule;

pub const MOST_ROUNDS: u8 = 3;
/// How long an annotation outlasts its agent or plugin: enough for either to be restarted.
pub const ANNOTATION_GRACE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// The plugin's answer, where 0 is "no limit".
    pub live: i32,
    pub time: Timestamp,
    /// Nothing has happened since that could know better.
    pub current: bool,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub message: String,
    pub time: Timestamp,
}

/// What decides how a reading can be published.
#[derive(Clone, Copy)]
pub struct PublishContext<'a> {
    pub entry: Option<DriverEntry>,
    pub period: Option<&'a Period>,
    pub count_is_fixed: bool,
    pub observe_only: bool,
}

impl PublishContext<'_> {
    /// The limit that the CSINode conveys, if it lists the driver. A left-over annotation has no say.
    pub fn listed(self) -> Option<Option<i32>> {
        self.entry.map(|entry| if self.may_annotate() { entry.limit() } else { entry.count })
    }

    fn may_annotate(self) -> bool {
        self.period.is_some_and(Period::is_annotated)
    }
}

#[derive(Debug, Default)]
pub struct Limit {
    /// Set while the plugin is being polled.
    pub schedule: Option<Schedule>,
    /// Since when this leader has not been polling it.
    pub idle_since: Option<Instant>,
    pub reading: Option<Reading>,
    pub poll_failure: Option<Failure>,
    pub write_failure: Option<Failure>,
    /// Writes of the same answer in a row, with no poll between that found it in place.
    pub rounds: u8,
    /// The limit in the last Event, or that was found at first.
    reported: Option<Option<i32>>,
    /// The limit before a drop that came while the slots in use were unknown.
    unchecked_drop: Option<Option<i32>>,
    contest_reported: bool,
}

impl Limit {
    /// Replaces the schedule. What the old one read may be from another plugin, so it is not written.
    pub fn reschedule(&mut self, schedule: Option<Schedule>) {
        self.schedule = schedule;
        (self.idle_since, self.poll_failure) = (None, None);
        if let Some(reading) = &mut self.reading {
            reading.current = false;
        }
    }

    pub fn trigger(&mut self, now: Instant) {
        if let Some(schedule) = &mut self.schedule {
            schedule.trigger(now);
        }
    }

    /// Polls again, and takes up a contest that was given up, though not with the old reading.
    pub fn retry(&mut self, now: Instant) {
        if std::mem::take(&mut self.rounds) >= MOST_ROUNDS
            && let Some(reading) = &mut self.reading
        {
            reading.current = false;
        }
        self.trigger(now);
    }

    /// Takes in a plugin's valid answer.
    pub fn read(&mut self, live: i32, overtaken: bool, context: PublishContext, now: Now) {
        let agrees = context.listed() == Some(count_for(live));
        if agrees || self.reading.is_none_or(|reading| reading.live != live) {
            self.rounds = 0;
        }
        let current = agrees || !overtaken;
        if !current {
            self.trigger(now.instant);
        }
        self.reading = Some(Reading { live, time: now.time, current });
        self.poll_failure = None;
        self.reported = self.reported.or(context.listed());
    }

    /// Takes in a change to the CSINode's entry.
    pub fn relisted(&mut self, old: Option<DriverEntry>, new: Option<DriverEntry>, now: Instant) {
        if let Some(schedule) = &mut self.schedule {
            schedule.overtake();
        }
        let Some(reading) = &mut self.reading else { return };
        let wanted = Some(count_for(reading.live));
        if new.map(DriverEntry::limit) == wanted {
            return;
        }
        let unwritten = reading.current && old.map(DriverEntry::limit) != wanted;
        reading.current = false;
        if new.is_some() && (unwritten || old.is_none()) {
            self.trigger(now);
        }
    }

    /// Where the last reading stands.
    pub fn publication(&self, context: PublishContext) -> Publication {
        let Some(reading) = self.reading.filter(|_| self.schedule.is_some()) else {
            return Publication::Unspecified;
        };
        let Some(entry) = context.entry else { return Publication::NotInstalled };
        let annotated = entry.annotated == Some(reading.live) && context.may_annotate();
        if entry.count == count_for(reading.live) {
            Publication::Count
        } else if annotated && (context.count_is_fixed || context.observe_only) {
            Publication::Annotation
        } else if !reading.current {
            Publication::Superseded
        } else if context.observe_only {
            Publication::ObservedOnly
        } else if self.rounds >= MOST_ROUNDS {
            Publication::Contested
        } else if context.count_is_fixed && !context.may_annotate() {
            Publication::Refused
        } else {
            Publication::Pending
        }
    }

    /// What to change in the CSINode, which may have an annotation for this driver.
    pub fn edit(
        &self,
        context: PublishContext,
        has_annotation: bool,
        now: Instant,
    ) -> Option<Edit> {
        if context.observe_only {
            return None;
        }
        let publication = self.publication(context);
        if let (Publication::Pending, Some(Reading { live, .. }), Some(entry)) =
            (publication, self.reading, context.entry)
        {
            return Some(match context.count_is_fixed {
                true => Edit::Annotate(LiveLimit { live, published: entry.count }),
                false => Edit::Count(count_for(live)),
            });
        }
        let needless = publication == Publication::Count && self.current().is_some();
        let void = context.entry.is_none_or(|entry| entry.annotated.is_none());
        let abandoned = !context.may_annotate() || self.grace_ends().is_some_and(|end| now >= end);
        (has_annotation && (needless || void || abandoned)).then_some(Edit::Withdraw)
    }

    /// When an annotation is to go for want of an agent or a plugin.
    pub fn grace_ends(&self) -> Option<Instant> {
        Some(self.idle_since? + ANNOTATION_GRACE)
    }

    /// The plugin's answer, if nothing newer is known.
    pub fn current(&self) -> Option<i32> {
        self.reading.filter(|reading| reading.current).map(|reading| reading.live)
    }

    /// The Event that is due, if any. A change gets one once it is in the CSINode, whoever put
    /// it there.
    pub fn event(&mut self, context: PublishContext, used: Option<i32>) -> Option<LimitEvent> {
        let (to, listed) = (count_for(self.current()?), context.listed()?);
        if listed != to {
            let contested = self.rounds >= MOST_ROUNDS;
            let reported = std::mem::replace(&mut self.contest_reported, contested);
            return (contested && !reported).then_some(LimitEvent::Contested { live: to, listed });
        }
        let from = self.reported.replace(to).filter(|from| *from != to);
        let Some(to) = to else {
            self.unchecked_drop = None;
            return from.flatten().map(|from| LimitEvent::Removed { from });
        };
        if let Some(from) = from {
            self.unchecked_drop = from.is_none_or(|from| to < from).then_some(from);
        }
        if let Some(used) = used
            && let Some(from) = self.unchecked_drop.take()
            && used > to
        {
            return Some(LimitEvent::BelowUse { from, to, used });
        }
        from.map(|from| LimitEvent::Changed { from, to })
    }
}
