//! One node: its CSINode, its agents and a [`Limit`] per driver.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use moorage_model::Name;
use moorage_model::text::printable;
use moorage_runtime::backoff::Backoff;

use super::action::{Actions, Now, Poll, WriteOutcome};
use super::csi_node::{CsiNode, DriverEntry, Edit, Write};
use super::limit::{Failure, Limit, PublishContext};
use super::rules::Rules;
use super::schedule::{Schedule, ScheduleKey};

/// How much longer than a plugin an agent may take.
pub const AGENT_GRACE: Duration = Duration::from_secs(2);

/// What one agent has reported.
#[derive(Debug, Default)]
pub struct Agent {
    pub session: u64,
    /// Each driver's registration.
    pub plugins: BTreeMap<Name, u64>,
    pub troubles: Vec<String>,
}

#[derive(Debug, Default)]
enum WriteState {
    #[default]
    Free,
    Busy,
    /// This version has been replaced, and the watch will bring the next.
    AwaitingWatch(String),
    BackingOff(Instant),
}

#[derive(Debug, Default)]
pub struct Node {
    pub record: Option<CsiNode>,
    /// Two overlap during a rollout. The last is used and the others stand by, so none is sent
    /// away only to call again.
    pub agents: Vec<Agent>,
    /// Boxed, as the map has room for eleven and most nodes have one.
    pub limits: BTreeMap<Name, Box<Limit>>,
    writer: WriteState,
    backoff: Backoff,
}

impl Node {
    pub fn entry(&self, driver: &str) -> Option<DriverEntry> {
        entry_in(&self.record, driver)
    }

    /// Whether kubelet or the agent knows of `driver` here.
    pub fn has(&self, driver: &str) -> bool {
        self.entry(driver).is_some()
            || self.agents.last().is_some_and(|agent| agent.plugins.contains_key(driver))
    }

    pub fn set_record(&mut self, record: Option<CsiNode>, now: Instant) {
        let old = std::mem::replace(&mut self.record, record);
        for (driver, limit) in &mut self.limits {
            let [old, new] = [&old, &self.record].map(|record| entry_in(record, driver));
            if old != new {
                limit.relisted(old, new, now);
            }
        }
        let Some(record) = &self.record else { return };
        for driver in record.entries.keys().chain(&record.annotations) {
            self.limits.entry(driver.clone()).or_default();
        }
    }

    /// Makes sure that each plugin of the agent in charge has a [`Limit`].
    pub fn add_plugin_limits(&mut self) {
        for driver in self.agents.last().into_iter().flat_map(|agent| agent.plugins.keys()) {
            self.limits.entry(driver.clone()).or_default();
        }
    }

    /// Takes in the answer to a poll, and returns whether it was good, unless it was not awaited.
    pub fn read(
        &mut self,
        name: &str,
        poll: &Poll,
        answer: Result<i64, String>,
        rules: &Rules,
        now: Now,
    ) -> Option<bool> {
        let context = self.context(&poll.driver, rules);
        let limit = self.limits.get_mut(&poll.driver)?;
        let schedule = limit.schedule.as_mut().filter(|it| it.key.session == poll.session)?;
        let overtaken = schedule.answered(poll.id)?.overtaken;
        let failure = match answer {
            Ok(live @ 0..) => {
                // kubelet cuts a larger answer the same way, so the two agree.
                limit.read(live.try_into().unwrap_or(i32::MAX), overtaken, context, now);
                // A write that changed nothing brings no new version, and must not block for ever.
                if matches!(self.writer, WriteState::AwaitingWatch(_)) {
                    self.writer = WriteState::Free;
                }
                return Some(true);
            }
            Ok(negative) => format!("the plugin reported {negative}; CSI forbids a negative limit"),
            Err(message) => message,
        };
        fail(&mut limit.poll_failure, name, &poll.driver, failure, now);
        Some(false)
    }

    /// Starts and stops schedules, sends what is due, and returns when to come back.
    pub fn advance(
        &mut self,
        name: &Name,
        rules: &Rules,
        now: Now,
        random: &mut fastrand::Rng,
        actions: &mut Actions,
    ) -> Option<Instant> {
        let mut wakes = Vec::new();
        for (driver, limit) in &mut self.limits {
            let key = self.agents.last().and_then(|agent| {
                let period = rules.periods.get(driver)?.duration()?;
                let registration = *agent.plugins.get(driver)?;
                Some(ScheduleKey { period, session: agent.session, registration })
            });
            if key != limit.schedule.as_ref().map(|schedule| schedule.key) {
                limit.reschedule(key.map(|key| Schedule::start(key, now.instant, random)));
            }
            if let Some(schedule) = &mut limit.schedule {
                if schedule.expire(now.instant) {
                    let message = "the node's agent did not answer".to_owned();
                    fail(&mut limit.poll_failure, name, driver, message, now);
                }
                if let Some(id) = schedule.poll(now.instant, rules.timeout + AGENT_GRACE, random) {
                    let session = schedule.key.session;
                    actions.polls.push(Poll { session, driver: driver.clone(), id });
                }
                wakes.push(schedule.wake());
            } else {
                limit.idle_since.get_or_insert(now.instant);
                wakes.extend(limit.grace_ends().filter(|end| *end > now.instant));
            }

            let Some(record) = &self.record else { continue };
            let context = rules.context(driver, record.entries.get(driver).copied());
            if limit.edit(context, record.annotations.contains(driver), now.instant).is_none() {
                limit.write_failure = None;
            }
            if let Some(event) = limit.event(context, rules.used(name, driver)) {
                actions.notices.push(event.notice(name, driver, &record.version));
            }
        }
        self.forget_departed(rules);
        if let WriteState::BackingOff(until) = self.writer {
            wakes.extend((until > now.instant).then_some(until));
        }
        wakes.into_iter().min()
    }

    /// A reading outlives its plugin, so that a restart with another limit is seen as a change.
    fn forget_departed(&mut self, rules: &Rules) {
        let mut limits = std::mem::take(&mut self.limits);
        limits.retain(|driver, limit| {
            self.has(driver)
                || self.record.as_ref().is_some_and(|record| record.annotations.contains(driver))
                || limit.reading.is_some() && rules.periods.contains_key(driver)
        });
        self.limits = limits;
    }

    /// The write that is wanted, if one may be made now.
    pub fn write(&self, name: &Name, rules: &Rules, now: Instant) -> Option<Write> {
        let record = self.record.as_ref()?;
        match &self.writer {
            WriteState::Busy => return None,
            WriteState::AwaitingWatch(version) if *version == record.version => return None,
            WriteState::BackingOff(until) if now < *until => return None,
            _ => {}
        }
        let edits = self.limits.iter().filter_map(|(driver, limit)| {
            let has_annotation = record.annotations.contains(driver);
            Some((driver.clone(), limit.edit(self.context(driver, rules), has_annotation, now)?))
        });
        let edits: Vec<_> = edits.collect();
        (!edits.is_empty()).then(|| Write {
            node: name.clone(),
            version: record.version.clone(),
            edits,
        })
    }

    pub fn context<'a>(&self, driver: &str, rules: &'a Rules) -> PublishContext<'a> {
        rules.context(driver, self.entry(driver))
    }

    pub fn begin_write(&mut self) {
        self.writer = WriteState::Busy;
    }

    pub fn end_write(&mut self, write: &Write, outcome: &WriteOutcome, now: Now) {
        self.writer = match outcome {
            WriteOutcome::Stored | WriteOutcome::Outdated => {
                self.backoff.reset();
                WriteState::AwaitingWatch(write.version.clone())
            }
            WriteOutcome::CountIsFixed => WriteState::Free,
            WriteOutcome::Failed(_) => WriteState::BackingOff(now.instant + self.backoff.pause()),
        };
        for (driver, edit) in &write.edits {
            let Some(limit) = self.limits.get_mut(driver) else { continue };
            match outcome {
                WriteOutcome::Stored => {
                    limit.rounds = limit.rounds.saturating_add((*edit != Edit::Withdraw).into());
                    limit.write_failure = None;
                }
                WriteOutcome::Failed(cause) => {
                    let message = format!("cannot patch the CSINode: {cause}");
                    fail(&mut limit.write_failure, &write.node, driver, message, now);
                }
                WriteOutcome::Outdated | WriteOutcome::CountIsFixed => {}
            }
        }
    }

    /// Drops what an earlier term knew: another leader may have acted since.
    pub fn begin_term(&mut self) {
        self.writer = WriteState::Free;
        self.limits.values_mut().for_each(|limit| **limit = Limit::default());
    }
}

fn entry_in(record: &Option<CsiNode>, driver: &str) -> Option<DriverEntry> {
    record.as_ref()?.entries.get(driver).copied()
}

/// Records a failure, and logs it unless it is a repeat.
fn fail(slot: &mut Option<Failure>, node: &str, driver: &str, message: String, now: Now) {
    if slot.as_ref().is_none_or(|failure| failure.message != message) {
        tracing::warn!(node, driver, "{}", printable(&message));
    }
    *slot = Some(Failure { message, time: now.time });
}
