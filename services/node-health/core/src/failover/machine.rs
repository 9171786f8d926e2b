//! The state machine of one record's failover.
//!
//! [`Machine::next`] gives one action at a time. It first tries to decide on what the watches show,
//! and asks for live reads when it cannot; nothing that touches the node is decided without them.
//! A node that waits, as thousands may, thus costs the API server nothing.

mod admission;
mod comeback;
mod release;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;

use super::brake::Brake;
use super::scene::{Pod, Scene};
use super::{Failover, Settings, Step};
use crate::episode::after;
use crate::node::Node;
use crate::record::Record;
use crate::roster::Member;
use crate::survey::Survey;
use crate::taint::OutOfService;

/// How soon to look again at what sends no news: the brake, or a watch that lags.
const RECHECK: Duration = Duration::from_secs(1);

/// The next thing to do.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Record(Box<Failover>),
    /// Call the webhook.
    PowerOff,
    /// Add the taint to the Node in the scene.
    Taint,
    /// Force-delete these pods, each only if the proof still holds then.
    Release(Vec<Pod>),
    /// Remove the taint from the Node in the scene.
    Untaint,
    /// Nothing until this time, or until there is news.
    Wait(Option<Timestamp>),
}

/// The live read that a decision lacks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    Scene,
    /// The pods, and then the scene afresh.
    Pods,
}

type Verdict = Result<Action, Need>;

/// All that one decision rests on.
pub struct Machine<'a> {
    pub settings: &'a Settings,
    pub record: &'a Record,
    /// The Node of the record's name, by the watch.
    pub member: Option<&'a Member>,
    /// When that node fails by the threshold alone.
    pub deadline: Timestamp,
    pub survey: &'a Survey,
    pub brake: Brake,
    pub scene: Option<&'a Scene>,
    pub pods: Option<&'a [Pod]>,
    pub now: Timestamp,
}

/// The last check before each pod of an [`Action::Release`] is deleted.
pub fn may_release(record: &Record, scene: &Scene) -> bool {
    let releasing = record.status.failover.as_ref().filter(|f| f.step == Step::Releasing);
    *scene.node.uid == record.spec.node_uid
        && scene.node.out_of_service != OutOfService::Absent
        && releasing.and_then(Failover::standing_proof).is_some_and(|p| p.fault(scene).is_none())
}

impl Machine<'_> {
    pub fn next(&self) -> Verdict {
        let failover = self.record.status.failover.clone().unwrap_or_default();
        // A deposed leader's patch can land after its successor has given the failover up.
        let given_up = failover.step.is_final()
            || (failover.step == Step::Waiting && failover.standing_proof().is_none());
        if given_up && self.member().is_some_and(|member| self.has_our_taint(&member.node)) {
            return if self.has_our_taint(&self.scene()?.node) {
                self.halt(failover, "the taint is on the node without a failover")
            } else {
                self.recheck()
            };
        }
        match failover.step {
            Step::Waiting | Step::DryRun => self.waiting(failover),
            Step::PoweringOff => self.powering_off(failover),
            Step::Tainting => self.tainting(failover),
            Step::Releasing => self.releasing(failover),
            // A new leader has yet to hear from volume-cache, which is no reason to step back.
            Step::Detaching | Step::Fenced | Step::Halted | Step::Untainting
                if *self.survey == Survey::Asking && failover.unfenced_by.is_none() =>
            {
                Ok(Action::Wait(None))
            }
            Step::Detaching => self.detaching(failover),
            Step::Fenced | Step::Halted | Step::Untainting => self.returning(failover),
            Step::Done | Step::Other => Ok(Action::Wait(None)),
        }
    }

    /// The record's own node, by the watch.
    fn member(&self) -> Option<&Member> {
        self.member.filter(|member| self.is_the_node(&member.node))
    }

    fn is_the_node(&self, node: &Node) -> bool {
        !node.uid.is_empty() && *node.uid == self.record.spec.node_uid
    }

    fn has_our_taint(&self, node: &Node) -> bool {
        self.is_the_node(node) && node.out_of_service.owner() == Some(&self.record.name)
    }

    fn scene(&self) -> Result<&Scene, Need> {
        self.scene.ok_or(Need::Scene)
    }

    fn pods(&self) -> Result<&[Pod], Need> {
        self.pods.ok_or(Need::Pods)
    }

    fn go(&self, failover: Failover, step: Step, message: impl Into<String>) -> Verdict {
        self.stay(failover.at(step, message, self.now), None)
    }

    /// Stays at the step until `until`, with `message` on record.
    fn say(&self, failover: Failover, message: &str, until: Option<Timestamp>) -> Verdict {
        let step = failover.step;
        self.stay(failover.at(step, message, self.now), until)
    }

    fn stay(&self, failover: Failover, until: Option<Timestamp>) -> Verdict {
        if self.record.status.failover.as_ref() == Some(&failover) {
            Ok(Action::Wait(until))
        } else {
            Ok(Action::Record(Box::new(failover)))
        }
    }

    fn soon(&self) -> Option<Timestamp> {
        Some(after(self.now, RECHECK))
    }

    fn recheck(&self) -> Verdict {
        Ok(Action::Wait(self.soon()))
    }

    fn halt(&self, failover: Failover, reason: &str) -> Verdict {
        self.go(failover.voided(reason), Step::Halted, reason)
    }

    fn finish(&self, failover: Failover, reason: &str) -> Verdict {
        self.go(failover.voided(reason), Step::Done, reason)
    }
}
