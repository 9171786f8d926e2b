//! What the state machine of one record's failover sees and gives.
//!
//! [`StateMachine::next`] gives one action at a time. It first tries to decide on what the watches show,
//! and asks for live reads when it cannot; nothing that touches the node is decided without them.
//! A node that waits, as thousands may, thus costs the API server nothing.

use std::time::Duration;

use jiff::Timestamp;

use super::brake::Brake;
use super::status::{Failover, Step};
use crate::live::{LiveNode, Pod};
use crate::node::Node;
use crate::node_index::TrackedNode;
use crate::proof;
use crate::record::Record;
use crate::settings::Settings;
use crate::taint::OutOfService;
use crate::time::after;
use crate::volumes::NodeVolumes;

/// How soon to look again at what sends no change: the brake, or a watch that lags.
const RECHECK: Duration = Duration::from_secs(1);

/// The next thing to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Record(Box<Failover>),
    /// Call the webhook.
    PowerOff,
    /// Add the taint to the live Node.
    Taint,
    /// Force-delete these pods, each only if the proof still holds then.
    Release(Vec<Pod>),
    /// Remove the taint from the live Node.
    Untaint,
    /// Nothing until this time, or until something changes.
    Wait(Option<Timestamp>),
}

/// The live read that a decision lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Node,
    /// The pods, and then the Node afresh.
    Pods,
}

pub(super) type Verdict = Result<Action, Need>;

/// All that one decision rests on.
pub struct StateMachine<'a> {
    pub settings: &'a Settings,
    pub record: &'a Record,
    /// The Node of the record's name, by the watch.
    pub tracked: Option<&'a TrackedNode>,
    /// When that node fails by the threshold alone.
    pub deadline: Timestamp,
    pub volumes: &'a NodeVolumes,
    pub brake: Brake,
    pub live: Option<&'a LiveNode>,
    pub pods: Option<&'a [Pod]>,
    pub now: Timestamp,
}

/// The last check before each pod of an [`Action::Release`] is deleted.
pub fn may_release(record: &Record, live: &LiveNode) -> bool {
    let releasing = record.status.failover.as_ref().filter(|f| f.step == Step::Releasing);
    *live.node.uid == record.spec.node_uid
        && live.node.out_of_service != OutOfService::Absent
        && releasing
            .and_then(Failover::standing_proof)
            .is_some_and(|p| proof::fault(p, live).is_none())
}

impl StateMachine<'_> {
    /// The record's own node, by the watch.
    pub(super) fn tracked(&self) -> Option<&TrackedNode> {
        self.tracked.filter(|tracked| self.is_the_node(&tracked.node))
    }

    pub(super) fn is_the_node(&self, node: &Node) -> bool {
        !node.uid.is_empty() && *node.uid == self.record.spec.node_uid
    }

    pub(super) fn has_our_taint(&self, node: &Node) -> bool {
        self.is_the_node(node) && node.out_of_service.owner() == Some(&self.record.name)
    }

    pub(super) fn live(&self) -> Result<&LiveNode, Need> {
        self.live.ok_or(Need::Node)
    }

    pub(super) fn pods(&self) -> Result<&[Pod], Need> {
        self.pods.ok_or(Need::Pods)
    }

    pub(super) fn go(&self, failover: Failover, step: Step, message: impl Into<String>) -> Verdict {
        self.stay(failover.at(step, message, self.now), None)
    }

    /// Stays at the step until `until`, with `message` on record.
    pub(super) fn say(
        &self,
        failover: Failover,
        message: &str,
        until: Option<Timestamp>,
    ) -> Verdict {
        let step = failover.step;
        self.stay(failover.at(step, message, self.now), until)
    }

    pub(super) fn stay(&self, failover: Failover, until: Option<Timestamp>) -> Verdict {
        if self.record.status.failover.as_ref() == Some(&failover) {
            Ok(Action::Wait(until))
        } else {
            Ok(Action::Record(Box::new(failover)))
        }
    }

    pub(super) fn soon(&self) -> Option<Timestamp> {
        Some(after(self.now, RECHECK))
    }

    pub(super) fn recheck(&self) -> Verdict {
        Ok(Action::Wait(self.soon()))
    }

    pub(super) fn halt(&self, failover: Failover, reason: &str) -> Verdict {
        self.go(failover.voided(reason), Step::Halted, reason)
    }

    pub(super) fn finish(&self, failover: Failover, reason: &str) -> Verdict {
        self.go(failover.voided(reason), Step::Done, reason)
    }
}
