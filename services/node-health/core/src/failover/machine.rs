//! What the state machine of one record's failover sees and gives.
//!
//! [`StateMachine::next`] gives one action at a time. It first tries to decide on what the watches show,
//! and asks for live reads when it cannot; nothing that touches the node is decided without them.
//! A node that waits, as thousands may, thus costs the API server nothing.

use std::time::Duration;

use jiff::Timestamp;

use super::brake::Brake;
use super::status::{Failover, Step};
use crate::episode::NodeView;
use crate::failure_store::Seen;
use crate::live::{LiveNode, Pod};
use crate::node::Node;
use crate::node_index::TrackedNode;
use crate::proof;
use crate::proof::evidence::PROOF_LIFETIME;
use crate::record::{LastSeen, Phase, Record};
use crate::settings::{Mode, Settings};
use crate::taint::OutOfService;
use crate::time::after;
use crate::volumes::{Mobility, NodeVolumes};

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
    /// Create a stand-in, with the taint, for the deleted Node.
    CreateStandIn,
    /// Force-delete these pods, each only if the proof still holds then.
    Release(Vec<Pod>),
    /// Remove the taint from the live Node.
    Untaint,
    /// Nothing until this time, or until something changes.
    Wait(Option<Timestamp>),
}

/// The read that a decision lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Node,
    /// The pods, and then the Node afresh.
    Pods,
    /// Whether the volumes can attach elsewhere.
    Mobility,
}

pub(super) type Verdict = Result<Action, Need>;

/// All that one decision rests on.
pub struct StateMachine<'a> {
    pub settings: &'a Settings,
    pub record: &'a Record,
    pub seen: Seen,
    /// The record's node name, by the watch.
    pub view: &'a NodeView,
    /// The failure threshold.
    pub threshold: Duration,
    pub volumes: &'a NodeVolumes,
    pub brake: Brake,
    pub live: Option<&'a LiveNode>,
    pub pods: Option<&'a [Pod]>,
    pub mobility: Option<&'a Mobility>,
    pub now: Timestamp,
}

/// The record's node: as the watch shows it, or as it last was.
pub fn last_seen(record: &Record, view: &NodeView) -> LastSeen {
    match view.node().filter(|node| *node.uid == record.spec.node_uid) {
        Some(node) => node.into(),
        None => record.status.last_seen.clone().unwrap_or_else(|| LastSeen {
            boot_id: record.spec.boot_id.clone(),
            ..LastSeen::default()
        }),
    }
}

/// The last check before each pod of an [`Action::Release`] is deleted.
pub fn may_release(record: &Record, live: &LiveNode) -> bool {
    let releasing = record.status.failover.as_ref().filter(|f| f.step == Step::Releasing);
    (*live.node.uid == record.spec.node_uid
        || live.node.out_of_service.owner() == Some(&record.name))
        && live.node.out_of_service != OutOfService::Absent
        && releasing
            .and_then(Failover::standing_proof)
            .is_some_and(|p| proof::fault(p, live).is_none())
}

impl StateMachine<'_> {
    /// The record's own node, by the watch.
    pub(super) fn tracked(&self) -> Option<&TrackedNode> {
        self.view.tracked.as_ref().filter(|tracked| self.is_the_node(&tracked.node))
    }

    pub(super) fn is_the_node(&self, node: &Node) -> bool {
        !node.uid.is_empty() && *node.uid == self.record.spec.node_uid
    }

    pub(super) fn has_our_taint(&self, node: &Node) -> bool {
        node.out_of_service.owner() == Some(&self.record.name)
    }

    pub(super) fn last_seen(&self) -> LastSeen {
        last_seen(self.record, self.view)
    }

    /// Whether the failover may go on although the Node is deleted.
    pub(super) fn covers_deletion(&self) -> bool {
        self.settings.deleted_nodes
            && self.settings.mode != Mode::Off
            && matches!(self.record.status.phase, Phase::Failed | Phase::Removed)
    }

    /// Whether a proof or a request that was given at `time` is too old to act on by `when`. The
    /// time may be another replica's, so it can make the proof older than we have seen, never younger.
    pub(super) fn is_outdated(&self, time: Timestamp, when: Timestamp) -> bool {
        self.seen.restored || when > after(time.min(self.seen.proof), PROOF_LIFETIME)
    }

    pub(super) fn mobility(&self) -> Result<&Mobility, Need> {
        self.mobility.ok_or(Need::Mobility)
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
            let installation = Some(self.settings.installation.clone());
            Ok(Action::Record(Box::new(Failover { installation, ..failover })))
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
