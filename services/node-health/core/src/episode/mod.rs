//! When an episode begins, goes on, ends and is forgotten.
//!
//! [`Case::next`] gives one write at a time, and is asked again after each. A node name has at
//! most one open record. An episode is tied to a Node's UID and to one spell of not being Ready; a
//! deletion during it is part of it.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use moorage_model::Name;
use moorage_model::name::digest;

use crate::audience;
use crate::node::Health;
use crate::record::{Cause, Phase, Record, Spec, Status};
use crate::roster::{Departure, Member};
use crate::survey::Survey;

/// What the operator chose.
#[derive(Clone, Debug)]
pub struct Policy {
    pub threshold: Duration,
    pub retention: Duration,
    /// Empty for all drivers.
    pub drivers: Vec<String>,
}

/// `time` plus `span`, or the end of time.
pub fn after(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}

/// All that is known of one node name.
#[derive(Clone, Debug)]
pub struct Case {
    pub name: Name,
    /// The Node of that name.
    pub member: Option<Member>,
    /// A Node of that name whose deletion is not on record yet.
    pub departure: Option<Departure>,
    /// volume-cache has volumes on the node, and no such Node.
    pub missing: bool,
    /// There is word that the machine is off, so the threshold need not pass.
    pub proven_off: bool,
    /// The ended records, then the open ones, oldest first.
    pub records: Vec<Arc<Record>>,
}

/// The next thing to do about a node.
#[derive(Debug, PartialEq)]
pub enum Decision {
    Create(Record),
    Update(Arc<Record>, Status),
    Delete(Arc<Record>),
    /// Nothing until this time, or until the case changes.
    Wait(Option<Timestamp>),
}

impl Case {
    /// Nothing is to be done until the case changes.
    pub fn is_quiet(&self) -> bool {
        let in_order = self.member.as_ref().map_or(!self.missing, |member| member.spell.is_none());
        in_order && self.departure.is_none() && self.records.is_empty()
    }

    /// It matters what is on the node.
    pub fn needs_survey(&self) -> bool {
        let is_active = |record: &Arc<Record>| record.is_failed() || record.is_failing_over();
        (self.missing && self.member.is_none()) || self.records.iter().any(is_active)
    }

    /// The record of the episode that goes on.
    pub fn open(&self) -> Option<&Arc<Record>> {
        self.records.iter().find(|record| record.is_open())
    }

    /// The failure that whatever is on the node now should hear of.
    pub fn current_failure(&self) -> Option<&Arc<Record>> {
        self.open().filter(|record| record.is_failed()).filter(|record| match &self.member {
            None => true,
            Some(member) if is_about(record, member) => goes_on(record, member),
            // What is first found there was on the deleted node; later arrivals are its successor's.
            Some(_) => !record.status.surveyed,
        })
    }

    /// Since when the node that exists has been Ready, or has not, by its record too.
    pub fn since(&self, member: &Member) -> Timestamp {
        let open = self.open().filter(|record| is_about(record, member) && goes_on(record, member));
        open.map_or(member.since, |record| record.spec.since.min(member.since))
    }

    /// When a node that is not Ready has failed.
    pub fn deadline(&self, member: &Member, policy: &Policy) -> Timestamp {
        if self.proven_off || member.node.reading.health == Health::Terminated {
            self.since(member)
        } else {
            after(self.since(member), policy.threshold)
        }
    }

    pub fn next(&self, survey: &Survey, policy: &Policy, now: Timestamp) -> Decision {
        let mut open = self.records.iter().filter(|record| record.is_open());
        let decision = match (open.next(), open.next()) {
            // Two leaders may each have opened one.
            (_, Some(double)) => end(double, Phase::Superseded, now),
            (Some(record), None) => self.follow(record, survey, policy, now),
            (None, None) => self.begin(survey, policy, now),
        };
        let Decision::Wait(until) = decision else { return decision };
        let expiries = self.records.iter().filter(|r| !r.is_failing_over()).filter_map(|record| {
            // Even with no retention, the last Events get time to be recorded.
            let owing = audience::count_due(record) > 0;
            let least = if owing { Duration::from_secs(3600) } else { Duration::ZERO };
            Some((after(record.status.end_time?, policy.retention.max(least)), record))
        });
        match expiries.min_by_key(|(expiry, _)| *expiry) {
            Some((expiry, record)) if expiry <= now => Decision::Delete(record.clone()),
            Some((expiry, _)) => Decision::Wait(Some(until.map_or(expiry, |at| at.min(expiry)))),
            None => Decision::Wait(until),
        }
    }

    fn begin(&self, survey: &Survey, policy: &Policy, now: Timestamp) -> Decision {
        let deleted = failed(Status { cause: Cause::Deleted, ..Status::default() }, now);
        if let Some(Departure { member, time }) = &self.departure {
            let since = if member.spell.is_some() { member.since } else { *time };
            return self.create(Some(member), since, deleted);
        }
        let Some(member) = &self.member else {
            return if self.missing && self.has_untold(survey, policy) {
                self.create(None, now, deleted)
            } else {
                Decision::Wait(None)
            };
        };
        let Some(spell) = &member.spell else { return Decision::Wait(None) };
        let suspected =
            with_reading(Status { phase: Phase::Suspected, ..Status::default() }, member);
        let deadline = self.deadline(member, policy);
        if deadline <= now {
            self.create(Some(member), member.since, failed(suspected, now))
        } else if spell.has_moved() {
            self.create(Some(member), member.since, suspected)
        } else {
            Decision::Wait(Some(deadline))
        }
    }

    /// Something is on a missing node that has not heard of its deletion. A replica of
    /// volume-cache that lags may still show what has.
    fn has_untold(&self, survey: &Survey, policy: &Policy) -> bool {
        let Survey::Known(contents) = survey else { return false };
        let removal = self.records.last().filter(|last| last.status.phase == Phase::Removed);
        audience::of(contents, &policy.drivers)
            .keys()
            .any(|uid| removal.is_none_or(|removal| !removal.status.recipients.contains_key(uid)))
    }

    fn follow(
        &self,
        record: &Arc<Record>,
        survey: &Survey,
        policy: &Policy,
        now: Timestamp,
    ) -> Decision {
        if record.status.cause == Cause::Deleted {
            return self.follow_deleted(record, survey, policy, now);
        }
        let present = self.member.as_ref().filter(|member| is_about(record, member));
        let departed = self.departure.as_ref().map(|departure| &departure.member);
        let last_seen = present.or(departed.filter(|member| is_about(record, member)));
        if last_seen.is_some_and(|member| !goes_on(record, member)) {
            return end(record, Phase::Recovered, now);
        }
        let Some(member) = present else {
            let status = Status { cause: Cause::Deleted, ..record.status.clone() };
            return Decision::Update(record.clone(), failed(status, now));
        };
        let deadline = self.deadline(member, policy);
        let mut status = with_reading(record.status.clone(), member);
        if deadline <= now {
            status = failed(status, now);
        }
        if status == record.status {
            Decision::Wait(status.fail_time.is_none().then_some(deadline))
        } else {
            Decision::Update(record.clone(), status)
        }
    }

    fn follow_deleted(
        &self,
        record: &Arc<Record>,
        survey: &Survey,
        policy: &Policy,
        now: Timestamp,
    ) -> Decision {
        // A node that is back at once still failed, so give volume-cache the time to answer.
        if !record.status.surveyed && *survey != Survey::Unavailable {
            return Decision::Wait(None);
        }
        match (&self.member, survey) {
            _ if self.departure.is_some() => end(record, Phase::Superseded, now),
            (None, Survey::Known(contents)) if contents.is_empty() => {
                end(record, Phase::Removed, now)
            }
            (None, _) => Decision::Wait(None),
            (Some(successor), _) if successor.spell.is_none() => end(record, Phase::Recovered, now),
            (Some(successor), _) => match self.deadline(successor, policy) {
                deadline if deadline <= now => end(record, Phase::Superseded, now),
                deadline => Decision::Wait(Some(deadline)),
            },
        }
    }

    /// Any replica gives an episode the same name, so a second try meets the first.
    fn create(&self, member: Option<&Member>, since: Timestamp, status: Status) -> Decision {
        let node = member.map(|member| member.node.clone()).unwrap_or_default();
        let transition = node.reading.transition_time.unwrap_or_default().to_string();
        let stem = self.name[..self.name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let mut suffix = digest(&[&self.name, &node.uid, &node.boot_id, &transition]);
        let name = loop {
            let name = format!("{stem}-{}", &suffix[..10]);
            // An earlier episode may have had the same time, or none.
            if self.records.iter().all(|record| record.name != name) {
                break name;
            }
            suffix = digest(&[&suffix]);
        };
        let spec = Spec {
            node_name: self.name.to_string(),
            node_uid: node.uid.to_string(),
            boot_id: node.boot_id.to_string(),
            since,
        };
        Decision::Create(Record { name, spec, status, ..Record::default() })
    }
}

fn is_about(record: &Record, member: &Member) -> bool {
    record.spec.node_uid == *member.node.uid
}

fn goes_on(record: &Record, member: &Member) -> bool {
    member.spell.as_ref().is_some_and(|spell| spell.includes(&record.status.reading))
}

fn with_reading(status: Status, member: &Member) -> Status {
    Status { reading: member.node.reading, cause: member.node.reading.health.into(), ..status }
}

fn failed(status: Status, now: Timestamp) -> Status {
    match status.fail_time {
        Some(_) => status,
        None => Status { phase: Phase::Failed, fail_time: Some(now), ..status },
    }
}

/// A node that was only suspected leaves no trace.
fn end(record: &Arc<Record>, phase: Phase, now: Timestamp) -> Decision {
    if record.status.fail_time.is_none() {
        return Decision::Delete(record.clone());
    }
    Decision::Update(record.clone(), Status { phase, end_time: Some(now), ..record.status.clone() })
}
