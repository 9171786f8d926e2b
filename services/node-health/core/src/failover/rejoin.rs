//! From a fenced node back to one in service.
//!
//! A machine that has not rebooted may still have the volumes mounted, and its containers running.

use std::time::Duration;

use jiff::Timestamp;

use super::machine::{Action, Need, StateMachine, Verdict};
use super::release::NODE_DELETED;
use super::status::{Failover, Step};
use crate::node_index::TrackedNode;
use crate::time::after;

/// A pod that a finalizer holds may have no volume left, and then sends no change.
const POD_POLL: Duration = Duration::from_secs(5);

impl StateMachine<'_> {
    pub(super) fn returning(&self, failover: Failover) -> Verdict {
        if let Some(user) = &failover.unfenced_by {
            return if self.has_our_taint(&self.live()?.node) {
                Ok(Action::Untaint)
            } else {
                self.go(failover.clone(), Step::Done, format!("unfenced by {user}"))
            };
        }
        let Some(tracked) = self.tracked().filter(|tracked| self.has_our_taint(&tracked.node))
        else {
            return self.without_taint(failover);
        };
        if let Some((why, until)) = self.why_taint_stays(&failover, tracked)? {
            let void = failover.proof.as_ref().and_then(|proof| proof.void_reason.as_ref());
            let (step, message) = match void {
                Some(reason) => {
                    (Step::Halted, format!("halted, as {reason}; the taint stays: {why}"))
                }
                None if failover.pods_left.is_empty() => {
                    (Step::Fenced, format!("the taint stays: {why}"))
                }
                None => {
                    let left = failover.pods_left.len();
                    (
                        Step::Fenced,
                        format!("{left} pod(s) were left their volumes; the taint stays: {why}"),
                    )
                }
            };
            return self.stay(failover.at(step, message, self.now), until);
        }
        let live = &self.live()?.node;
        match failover.step {
            _ if !self.has_our_taint(live) => self.without_taint(failover),
            _ if *live != tracked.node => self.recheck(),
            Step::Untainting => Ok(Action::Untaint),
            _ => self.go(failover, Step::Untainting, ""),
        }
    }

    fn without_taint(&self, failover: Failover) -> Verdict {
        let live = &self.live()?.node;
        let message = match self.loss_of_taint(live) {
            _ if self.has_our_taint(live) => return self.recheck(),
            Some(reason) if reason == NODE_DELETED || failover.step != Step::Untainting => reason,
            Some(_) => "the node has rebooted and is back in service",
            None => "the taint stays: someone else added it",
        };
        self.go(failover, Step::Done, message)
    }

    /// The reason, and when to look again if no change will be seen.
    fn why_taint_stays(
        &self,
        failover: &Failover,
        tracked: &TrackedNode,
    ) -> Result<Option<(String, Option<Timestamp>)>, Need> {
        let fenced_boot = failover.proof.as_ref().map_or(&self.record.spec.boot_id, |p| &p.boot_id);
        let steady = after(tracked.since, self.settings.hold_down);
        let why = if !tracked.node.is_ready() {
            ("the node is not Ready".into(), None)
        } else if fenced_boot.is_empty() || tracked.node.boot_id.is_empty() {
            ("the node gave no boot ID to show a reboot by".into(), None)
        } else if *tracked.node.boot_id == **fenced_boot {
            ("the node has not rebooted, and may still have the volumes mounted".into(), None)
        } else if self.now < steady {
            (format!("the node must stay Ready until {steady:.0}"), Some(steady))
        } else if let Some(why) = self.awaited_attachments(failover) {
            (why, None)
        } else if let Some(pod) = self.pods()?.iter().find(|p| failover.pods.contains_key(&p.uid)) {
            let why = format!("pod {}/{} still exists", pod.namespace, pod.name);
            (why, Some(after(self.now, POD_POLL)))
        } else {
            return Ok(None);
        };
        Ok(Some(why))
    }
}
