//! When an episode begins, goes on, ends and is forgotten.
//!
//! [`NodeView::next`] gives one write at a time, and is asked again after each. A node name has at
//! most one open record. An episode is tied to a Node's UID and to one unbroken downtime; a
//! deletion during it is part of it.

#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use moorage_model::Name;
use moorage_model::name::digest;

use crate::failover::status::{Failover, Step};
use crate::node::{Health, Node};
use crate::node_index::{DeletedNode, TrackedNode};
use crate::recipients;
use crate::record::{Cause, LastSeen, Phase, Record, Spec, Status};
use crate::settings::Policy;
use crate::time::after;
use crate::volumes::NodeVolumes;

/// All that is known of one node name.
#[derive(Clone, Debug)]
pub struct NodeView {
    pub name: Name,
    /// The Node of that name.
    pub tracked: Option<TrackedNode>,
    /// A Node of that name whose deletion is not on record yet.
    pub deletion: Option<DeletedNode>,
    /// The Node that stands in for a deleted one of that name.
    pub stand_in: Option<Node>,
    /// volume-cache has volumes on the node, and no such Node.
    pub missing: bool,
    /// There is a proof that the machine is off, so the threshold need not pass.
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
    /// Nothing until this time, or until the view changes.
    Wait(Option<Timestamp>),
}

impl NodeView {
    /// Nothing is to be done until the view changes.
    pub fn is_idle(&self) -> bool {
        let in_order =
            self.tracked.as_ref().map_or(!self.missing, |tracked| tracked.downtime.is_none());
        let is_marked = |node: &Node| node.stand_in_label || node.out_of_service.owner().is_some();
        in_order
            && self.deletion.is_none()
            && self.records.is_empty()
            && !self.node().is_some_and(is_marked)
    }

    /// The Node of that name, real or a stand-in.
    pub fn node(&self) -> Option<&Node> {
        self.tracked.as_ref().map(|tracked| &tracked.node).or(self.stand_in.as_ref())
    }

    /// It matters what is on the node.
    pub fn needs_volumes(&self) -> bool {
        let is_active = |record: &Arc<Record>| record.is_failed() || record.is_failing_over();
        (self.missing && self.tracked.is_none()) || self.records.iter().any(is_active)
    }

    /// The record of the episode that goes on.
    pub fn open(&self) -> Option<&Arc<Record>> {
        self.records.iter().find(|record| record.is_open())
    }

    /// The failure that whatever is on the node now gets an Event of.
    pub fn current_failure(&self) -> Option<&Arc<Record>> {
        self.open().filter(|record| record.is_failed()).filter(|record| match &self.tracked {
            None => true,
            Some(tracked) if is_about(record, tracked) => goes_on(record, tracked),
            // What is first found there was on the deleted node; later arrivals are its successor's.
            Some(_) => !record.status.surveyed,
        })
    }

    /// Since when the node that exists has been Ready, or has not, by its record too.
    pub fn since(&self, tracked: &TrackedNode) -> Timestamp {
        let open =
            self.open().filter(|record| is_about(record, tracked) && goes_on(record, tracked));
        open.map_or(tracked.since, |record| record.spec.since.min(tracked.since))
    }

    /// When a node that is not Ready has failed.
    ///
    /// One that was seen to go down is timed from then. For one that was found down there is only
    /// the time on the Node, which is enough for Events. A power-off never relies on it.
    pub fn deadline(&self, tracked: &TrackedNode, policy: &Policy) -> Timestamp {
        if self.proven_off || tracked.node.reading.health == Health::Terminated {
            self.since(tracked)
        } else if tracked.downtime.as_ref().is_some_and(|downtime| downtime.start_known) {
            after(tracked.seen, policy.threshold)
        } else {
            after(self.since(tracked), policy.threshold)
        }
    }

    pub fn next(&self, volumes: &NodeVolumes, policy: &Policy, now: Timestamp) -> Decision {
        let mut open = self.records.iter().filter(|record| record.is_open());
        let decision = match (open.next(), open.next()) {
            // Two leaders may each have opened one.
            (_, Some(double)) => end(double, Phase::Superseded, now),
            (Some(record), None) => self.follow(record, volumes, policy, now),
            (None, None) => self.begin(volumes, policy, now),
        };
        let Decision::Wait(until) = decision else { return decision };
        if let Some(record) = self.adopt_taint(now).filter(|_| policy.adopts_taints) {
            return Decision::Create(record);
        }
        for record in &self.records {
            let phase = self.phase_on_return(record);
            if matches!(record.status.phase, Phase::Recovered | Phase::Halted)
                && record.status.phase != phase
            {
                return Decision::Update(record.clone(), Status { phase, ..record.status.clone() });
            }
        }
        let expiries = self.records.iter().filter(|r| !r.is_failing_over()).filter_map(|record| {
            // Even with no retention, the last Events get time to be recorded.
            let owing = recipients::count_due(record) > 0;
            let least = if owing { Duration::from_secs(3600) } else { Duration::ZERO };
            Some((after(record.status.end_time?, policy.retention.max(least)), record))
        });
        match expiries.min_by_key(|(expiry, _)| *expiry) {
            Some((expiry, record)) if expiry <= now => Decision::Delete(record.clone()),
            Some((expiry, _)) => Decision::Wait(Some(until.map_or(expiry, |at| at.min(expiry)))),
            None => Decision::Wait(until),
        }
    }

    /// How an episode stands whose node has been Ready again.
    fn phase_on_return(&self, record: &Record) -> Phase {
        let Some(failover) = &record.status.failover else { return Phase::Recovered };
        let is_fenced_boot = |node: &Node| {
            node.out_of_service.owner() == Some(&record.name) && node.boot_id == node.fenced_boot_id
        };
        // The Node shows it a moment before the failover has it on record.
        let is_false = failover.is_disproved()
            || (failover.unfenced_by.is_none() && self.node().is_some_and(is_fenced_boot));
        if is_false && !failover.step.is_final() { Phase::Halted } else { Phase::Recovered }
    }

    /// A new record for a taint of ours whose record someone has deleted.
    fn adopt_taint(&self, now: Timestamp) -> Option<Record> {
        let tracked = self.tracked.as_ref()?;
        let (node, name) = (&tracked.node, tracked.node.out_of_service.owner()?);
        // Without the fenced boot ID, nothing shows whether a Ready node has rebooted.
        let boot_id = match &node.fenced_boot_id {
            known if !known.is_empty() => known,
            _ => Some(&node.boot_id).filter(|_| !node.is_ready())?,
        };
        if node.stand_in_label || self.records.iter().any(|record| record.name == name) {
            return None;
        }
        let failover = Some(Failover::default().at(Step::Waiting, "", now));
        let mut status =
            failed(with_reading(Status { failover, ..Status::default() }, tracked), now);
        if node.is_ready() || self.open().is_some() {
            status.phase = match node.is_ready() {
                true if node.boot_id == *boot_id => Phase::Halted,
                true => Phase::Recovered,
                false => Phase::Superseded,
            };
            status.end_time = Some(now);
        }
        let spec = Spec {
            node_name: self.name.to_string(),
            node_uid: node.uid.to_string(),
            boot_id: boot_id.to_string(),
            since: tracked.since,
        };
        Some(Record { name: name.into(), spec, status, ..Record::default() })
    }

    fn begin(&self, volumes: &NodeVolumes, policy: &Policy, now: Timestamp) -> Decision {
        let deleted = failed(Status { cause: Cause::Deleted, ..Status::default() }, now);
        if let Some(DeletedNode { tracked, time }) = &self.deletion {
            let since = if tracked.downtime.is_some() { tracked.since } else { *time };
            return self.create(Some(tracked), since, deleted);
        }
        let Some(tracked) = &self.tracked else {
            return if self.missing && self.has_new_recipient(volumes, policy) {
                self.create(None, now, deleted)
            } else {
                Decision::Wait(None)
            };
        };
        let Some(downtime) = &tracked.downtime else { return Decision::Wait(None) };
        let suspected =
            with_reading(Status { phase: Phase::Suspected, ..Status::default() }, tracked);
        let deadline = self.deadline(tracked, policy);
        if deadline <= now {
            self.create(Some(tracked), tracked.since, failed(suspected, now))
        } else if downtime.has_moved() {
            self.create(Some(tracked), tracked.since, suspected)
        } else {
            Decision::Wait(Some(deadline))
        }
    }

    /// Something is on a missing node that has no Event of its deletion. A replica of
    /// volume-cache that lags may still show what has.
    fn has_new_recipient(&self, volumes: &NodeVolumes, policy: &Policy) -> bool {
        let NodeVolumes::Known(on_node) = volumes else { return false };
        let removal = self.records.last().filter(|last| last.status.phase == Phase::Removed);
        recipients::of(on_node, &policy.drivers)
            .keys()
            .any(|uid| removal.is_none_or(|removal| !removal.status.recipients.contains_key(uid)))
    }

    fn follow(
        &self,
        record: &Arc<Record>,
        volumes: &NodeVolumes,
        policy: &Policy,
        now: Timestamp,
    ) -> Decision {
        if record.status.cause == Cause::Deleted {
            return self.follow_deleted(record, volumes, policy, now);
        }
        let present = self.tracked.as_ref().filter(|tracked| is_about(record, tracked));
        let deleted = self.deletion.as_ref().map(|deletion| &deletion.tracked);
        let last_seen = present.or(deleted.filter(|tracked| is_about(record, tracked)));
        if last_seen.is_some_and(|tracked| !goes_on(record, tracked)) {
            return end(record, self.phase_on_return(record), now);
        }
        let Some(tracked) = present else {
            let mut status = Status { cause: Cause::Deleted, ..record.status.clone() };
            status.last_seen = last_seen.map(|it| LastSeen::from(&it.node)).or(status.last_seen);
            return Decision::Update(record.clone(), failed(status, now));
        };
        let deadline = self.deadline(tracked, policy);
        let mut status = with_reading(record.status.clone(), tracked);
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
        volumes: &NodeVolumes,
        policy: &Policy,
        now: Timestamp,
    ) -> Decision {
        // A node that is back at once still failed, so give volume-cache the time to answer.
        if !record.status.surveyed && *volumes != NodeVolumes::Unavailable {
            return Decision::Wait(None);
        }
        match (&self.tracked, volumes) {
            _ if self.deletion.is_some() => end(record, Phase::Superseded, now),
            (None, NodeVolumes::Known(on_node)) if on_node.is_empty() => {
                end(record, Phase::Removed, now)
            }
            (None, _) => Decision::Wait(None),
            (Some(successor), _) if successor.downtime.is_none() => {
                end(record, self.phase_on_return(record), now)
            }
            (Some(successor), _) => match self.deadline(successor, policy) {
                deadline if deadline <= now => end(record, Phase::Superseded, now),
                deadline => Decision::Wait(Some(deadline)),
            },
        }
    }

    /// Any replica gives an episode the same name, so a second try meets the first.
    fn create(&self, tracked: Option<&TrackedNode>, since: Timestamp, status: Status) -> Decision {
        let node = tracked.map(|tracked| tracked.node.clone()).unwrap_or_default();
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
        let status = Status { last_seen: tracked.map(|_| LastSeen::from(&node)), ..status };
        Decision::Create(Record { name, spec, status, ..Record::default() })
    }
}

fn is_about(record: &Record, tracked: &TrackedNode) -> bool {
    record.spec.node_uid == *tracked.node.uid
}

fn goes_on(record: &Record, tracked: &TrackedNode) -> bool {
    tracked.downtime.as_ref().is_some_and(|downtime| downtime.includes(&record.status.reading))
}

fn with_reading(status: Status, TrackedNode { node, .. }: &TrackedNode) -> Status {
    // An older CRD drops the field, and writing it again and again would not change that.
    let last_seen = status.last_seen.map(|_| LastSeen::from(node));
    Status { reading: node.reading, cause: node.reading.health.into(), last_seen, ..status }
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
