//! From a failed node to a proof that the brake has let through.

use super::machine::{Action, Need, StateMachine, Verdict};
use super::status::{Failover, Step};
use crate::node::Node;
use crate::node_index::TrackedNode;
use crate::proof::evidence::{Proof, Source, next_renewal};
use crate::proof::webhook;
use crate::settings::Mode;
use crate::time::after;

const OPTED_OUT: &str = "the node has opted out of failover";
const EPISODE_OVER: &str = "the episode ended before the node was tainted";

impl StateMachine<'_> {
    pub(super) fn waiting(&self, failover: Failover) -> Verdict {
        let tracked = self.tracked().filter(|_| self.record.is_failed());
        match (tracked, failover.standing_proof()) {
            (None, _) if self.record.is_failing_over() => self.finish(failover, EPISODE_OVER),
            (None, _) => Ok(Action::Wait(None)),
            (Some(tracked), Some(_)) => self.admit(failover, &tracked.node),
            (Some(tracked), None) => self.seek_proof(failover, tracked),
        }
    }

    fn seek_proof(&self, failover: Failover, tracked: &TrackedNode) -> Verdict {
        let (settings, node) = (self.settings, &tracked.node);
        // A machine that has disproved one proof is left to the operator.
        let disproved = failover.proof.as_ref().is_some_and(|proof| !proof.dry_run);
        let dry_run_done = settings.mode == Mode::DryRun
            && (failover.step == Step::DryRun || failover.proof.is_some());
        let has_volumes = node.has_volumes || !self.record.status.recipients.is_empty();
        if settings.mode == Mode::Off || disproved || dry_run_done || !has_volumes {
            return Ok(Action::Wait(None));
        }
        if let Some(time) = tracked.shutdown_proof(settings) {
            let live = self.live()?;
            if live.node != *node {
                return self.recheck();
            }
            let proof = Proof::new(Source::ShutdownTaint, time, live);
            let proof = Proof { dry_run: settings.mode == Mode::DryRun, ..proof };
            return self.go(Failover { proof: Some(proof), ..failover }, Step::Waiting, "");
        }
        if !settings.webhook {
            return Ok(Action::Wait(None));
        }
        let due = match failover.webhook_failures.unsigned_abs() {
            0 => self.deadline,
            failures => after(failover.step_time(), webhook::pause(failures)),
        };
        if self.now < due {
            return Ok(Action::Wait(Some(due)));
        }
        if let Some(hold) = self.hold_on_webhook(node).or_else(|| self.brake.on_any(settings)) {
            return self.stay(failover.at(Step::Waiting, hold, self.now), self.soon());
        }
        if !self.is_still_down()? {
            return self.recheck();
        }
        if settings.mode == Mode::DryRun {
            let first = format!("ask the webhook to power off {}, then ", node.provider_id);
            return self.dry_run(failover, &first);
        }
        self.go(failover, Step::PoweringOff, "")
    }

    pub(super) fn powering_off(&self, failover: Failover) -> Verdict {
        let Some(tracked) = self.tracked().filter(|_| self.record.is_failed()) else {
            return self.finish(failover, EPISODE_OVER);
        };
        if failover.standing_proof().is_some() {
            return self.admit(failover, &tracked.node);
        }
        // The step may have been recorded long ago, by a process with other flags.
        if self.settings.mode != Mode::On || !self.settings.webhook {
            return self.go(failover, Step::Waiting, "the webhook is switched off");
        }
        if let Some(hold) = self.hold_on_webhook(&tracked.node) {
            return self.go(failover, Step::Waiting, hold);
        }
        if self.is_still_down()? { Ok(Action::PowerOff) } else { self.recheck() }
    }

    fn hold_on_webhook(&self, node: &Node) -> Option<String> {
        if node.opted_out {
            Some(OPTED_OUT.into())
        } else if node.provider_id.is_empty() {
            Some("the node has no providerID for the webhook to confirm".into())
        } else {
            self.brake.on_automatic(self.settings)
        }
    }

    /// Whether the live Node is down in this very episode, and may be powered off.
    fn is_still_down(&self) -> Result<bool, Need> {
        let live = self.live()?;
        Ok(self.is_the_node(&live.node)
            && !live.ready
            && !live.node.opted_out
            && live.node.reading == self.record.status.reading)
    }

    /// Takes a failover that has a standing proof towards the taint.
    fn admit(&self, failover: Failover, node: &Node) -> Verdict {
        if let Some(reason) = self.bar_on_starting(&failover, node) {
            return self.give_up(failover, reason);
        }
        let by_operator = failover.standing_proof().is_some_and(|p| p.source == Source::Operator);
        let hold = match failover.step {
            // The brake was applied before the webhook.
            Step::PoweringOff => None,
            _ if by_operator => self.brake.on_any(self.settings),
            _ => {
                self.brake.on_automatic(self.settings).or_else(|| self.brake.on_any(self.settings))
            }
        };
        if let Some(hold) = hold {
            return self.say(failover, &hold, self.soon());
        }
        let live = self.live()?;
        if let Some(reason) = self.fault(&failover, live) {
            return self.give_up(failover, reason);
        }
        if let Some(time) = next_renewal(live).filter(|time| self.now < *time) {
            let message = format!(
                "the node's Lease is fresh; a kubelet that still runs will renew it by {time:.0}"
            );
            return self.say(failover, &message, self.soon().min(Some(time)));
        }
        if self.settings.mode == Mode::DryRun {
            return self.dry_run(failover.voided("it was given to a dry run"), "");
        }
        let failover = self.with_evictees(failover)?;
        self.go(failover, Step::Tainting, "")
    }

    /// Why a proof that nothing has disproved still may not lead to a taint.
    pub(super) fn bar_on_starting(&self, failover: &Failover, node: &Node) -> Option<&'static str> {
        let proof = failover.standing_proof()?;
        if self.settings.mode == Mode::Off {
            Some("failover was switched off")
        } else if proof.dry_run != (self.settings.mode == Mode::DryRun) {
            Some("--failover-dry-run has changed since the proof")
        } else if node.opted_out {
            Some(OPTED_OUT)
        } else if proof.has_expired(self.now) {
            Some("the proof was not acted on within ten minutes")
        } else {
            None
        }
    }

    /// Voids the proof of a failover that has not tainted the node.
    pub(super) fn give_up(&self, failover: Failover, reason: &str) -> Verdict {
        let message = format!("the proof is void, and nothing was released: {reason}");
        self.go(failover.voided(reason), Step::Waiting, message)
    }

    fn dry_run(&self, failover: Failover, first: &str) -> Verdict {
        let failover = self.with_evictees(failover)?;
        let pods = failover.pods.len();
        let message =
            format!("dry run: would {first}taint the node and force-delete {pods} pod(s)");
        self.go(failover, Step::DryRun, message)
    }
}
