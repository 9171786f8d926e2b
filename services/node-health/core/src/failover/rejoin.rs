//! From a fenced node back to one in service.
//!
//! A machine that has not rebooted may still have the volumes mounted, and its containers running.

use std::time::Duration;

use jiff::Timestamp;

use super::false_proof::two_writers;
use super::machine::{Action, Need, StateMachine, Verdict};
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
        let Some(tracked) =
            self.view.tracked.as_ref().filter(|tracked| self.has_our_taint(&tracked.node))
        else {
            return self.without_taint(failover);
        };
        if let Some((why, until)) = self.why_taint_stays(&failover, tracked)? {
            let (step, account) = account(&failover);
            let message = format!("{account}the taint stays: {why}");
            return self.stay(failover.at(step, message, self.now), until);
        }
        let live = &self.live()?.node;
        match failover.step {
            _ if !self.has_our_taint(live) => self.without_taint(failover),
            _ if *live != tracked.node => self.recheck(),
            Step::Untainting => Ok(Action::Untaint),
            _ => self.go(
                Failover { steady_reading: Some(live.reading), ..failover },
                Step::Untainting,
                "",
            ),
        }
    }

    fn without_taint(&self, failover: Failover) -> Verdict {
        let live = &self.live()?.node;
        if self.has_our_taint(live) {
            return self.recheck();
        }
        // Losing the taint, or the Node, does not stop the machine.
        let may_still_write =
            failover.is_disproved() && (!live.is_real() || self.is_fenced_boot(&failover, live));
        if let Some(warning) = two_writers(&failover).filter(|_| may_still_write) {
            let message = format!("{warning}; this lasts until the node reboots or is unfenced");
            return self.stay(failover.at(Step::Halted, message, self.now), None);
        }
        let was_deleted = failover.proof.as_ref().is_some_and(|proof| proof.node_deleted);
        let message = match self.loss_of_taint(live) {
            _ if was_deleted && failover.step == Step::Fenced => {
                "the volumes are off the deleted node"
            }
            Some(_) if failover.step == Step::Untainting && live.is_real() => {
                "the node has rebooted and is back in service"
            }
            Some(reason) => reason,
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
        let fenced_boot = self.fenced_boot_id(failover);
        let steady = after(tracked.seen, self.settings.hold_down);
        let why = if !tracked.node.is_ready() {
            ("the node is not Ready".into(), None)
        } else if fenced_boot.is_empty() || tracked.node.boot_id.is_empty() {
            ("the node gave no boot ID to show a reboot by".into(), None)
        } else if *tracked.node.boot_id == *fenced_boot {
            ("the node has not rebooted, and may still have the volumes mounted".into(), None)
        } else if self.now < steady && failover.steady_reading != Some(tracked.node.reading) {
            // The time differs by replica, and would have each new leader rewrite the record.
            (
                format!("the node must stay Ready for {}s", self.settings.hold_down.as_secs()),
                Some(steady),
            )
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

/// The step of a failover whose taint stays, and what an operator must know before all else.
fn account(failover: &Failover) -> (Step, String) {
    if let Some(warning) = two_writers(failover) {
        let step = if failover.is_disproved() { Step::Halted } else { Step::Fenced };
        return (step, format!("{warning}; "));
    }
    if let Some(reason) = failover.proof.as_ref().and_then(|proof| proof.void_reason.as_ref()) {
        return (Step::Halted, format!("halted, as {reason}; "));
    }
    let notes = [
        (failover.pods_left.len(), "pod(s) were left their volumes"),
        (failover.claims_pinned.len(), "claim(s) could not move to any other Ready node"),
    ];
    let notes = notes.iter().filter(|(count, _)| *count > 0);
    (Step::Fenced, notes.map(|(count, what)| format!("{count} {what}; ")).collect())
}
