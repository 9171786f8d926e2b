//! From a failed node to a proof that the brake has let through.

use std::time::Duration;

use super::machine::{Action, Need, StateMachine, Verdict};
use super::status::{Failover, Step};
use crate::proof::evidence::{Proof, Source, renewal_wait};
use crate::proof::{shutdown_taint, webhook};
use crate::record::Cause;
use crate::settings::Mode;
use crate::time::after;
use crate::volumes::{Mobility, NodeVolumes};

const OPTED_OUT: &str = "the node has opted out of failover";
const EPISODE_OVER: &str = "the episode ended before the node was tainted";
const NOTHING_MOVES: &str =
    "held: nothing can move, as none of the node's volumes can attach on another Ready node";
const NO_ANSWER: &str = "held: volume-cache cannot say whether a volume can attach on another node";

/// Why a failover may not start now, and how long to wait before asking again.
type Hold = (String, Duration);
const BRAKE_POLL: Duration = Duration::from_secs(1);

impl StateMachine<'_> {
    pub(super) fn waiting(&self, failover: Failover) -> Verdict {
        if let Some(verdict) = self.without_a_failed_node(&failover) {
            verdict
        } else if failover.standing_proof().is_some() {
            self.admit(failover)
        } else if failover.power_off.is_some() {
            self.ask_webhook(failover)
        } else {
            self.seek_proof(failover)
        }
    }

    /// What to do if the record's node is not there to be fenced.
    fn without_a_failed_node(&self, failover: &Failover) -> Option<Verdict> {
        let is_deleted = self.view.tracked.is_none() && self.covers_deletion();
        if !self.record.is_failed() || (self.tracked().is_none() && !is_deleted) {
            let is_open = self.record.is_failing_over();
            return Some(if is_open {
                self.finish(failover.clone(), EPISODE_OVER)
            } else {
                Ok(Action::Wait(None))
            });
        }
        // The record has yet to say how the Node last was, or that another has come and gone.
        let is_behind = self.record.status.cause != Cause::Deleted || self.view.deletion.is_some();
        (is_deleted && is_behind).then_some(Ok(Action::Wait(None)))
    }

    fn seek_proof(&self, failover: Failover) -> Verdict {
        let (settings, tracked) = (self.settings, self.tracked());
        // A machine that has outlived one proof is left to the operator. Losing its Node is no life.
        let is_spent = |proof: &Proof| !proof.dry_run && (tracked.is_some() || proof.node_deleted);
        let is_spent = failover.proof.as_ref().is_some_and(is_spent);
        let dry_run_done = settings.mode == Mode::DryRun
            && (failover.step == Step::DryRun || failover.proof.is_some());
        let has_volumes = tracked.is_some_and(|tracked| tracked.node.has_volumes)
            || !self.record.status.recipients.is_empty();
        if settings.mode == Mode::Off || is_spent || dry_run_done || !has_volumes {
            return Ok(Action::Wait(None));
        }
        if let Some((tracked, arrival)) =
            tracked.and_then(|it| Some((it, it.shutdown_proof(settings)?)))
        {
            let live = self.live()?;
            let Some(baseline) = tracked.baseline.filter(|_| live.node == tracked.node) else {
                return self.recheck();
            };
            let proof = Some(shutdown_taint::proof(arrival, baseline, settings, live));
            return self.go(Failover { proof, ..failover }, Step::Waiting, "");
        }
        // Of a Node that was deleted unseen, only the name is known.
        if !settings.webhook || self.record.spec.node_uid.is_empty() {
            return Ok(Action::Wait(None));
        }
        let retry = match failover.webhook_failures.unsigned_abs() {
            0 => self.now,
            failures => after(self.seen.step, webhook::pause(failures)),
        };
        let due = retry.max(self.threshold_end());
        if self.now < due { Ok(Action::Wait(Some(due))) } else { self.ask_webhook(failover) }
    }

    /// When this replica has itself seen the node down for the threshold.
    fn threshold_end(&self) -> jiff::Timestamp {
        after(self.tracked().map_or(self.seen.down, |tracked| tracked.seen), self.threshold)
    }

    /// Takes a failover that is due a call of the webhook to that step.
    fn ask_webhook(&self, failover: Failover) -> Verdict {
        if let Some(reason) = self.bar_on_request(&failover) {
            return self.go(Failover { power_off: None, ..failover }, Step::Waiting, reason);
        }
        let by_operator = failover.power_off.is_some();
        if let Some((hold, pause)) = self.hold_on_starting(by_operator)? {
            return self
                .stay(failover.at(Step::Waiting, hold, self.now), Some(after(self.now, pause)));
        }
        if !self.is_still_down()? {
            return self.recheck();
        }
        if self.settings.mode == Mode::DryRun {
            let provider_id = self.last_seen().provider_id;
            let machine =
                if provider_id.is_empty() { &self.record.spec.node_name } else { &provider_id };
            let first = format!("ask the webhook to power off {machine}, then ");
            return self.dry_run(Failover { power_off: None, ..failover }, &first);
        }
        self.go(Failover { proof: None, ..failover }, Step::PoweringOff, "")
    }

    /// Why an operator's request to power off has lapsed.
    fn bar_on_request(&self, failover: &Failover) -> Option<&'static str> {
        let request = failover.power_off.as_ref()?;
        if self.settings.mode == Mode::Off || !self.settings.webhook {
            Some("the webhook is switched off")
        } else {
            self.is_outdated(request.time, self.now)
                .then_some("the request to power off was not acted on within ten minutes")
        }
    }

    pub(super) fn powering_off(&self, failover: Failover) -> Verdict {
        if let Some(verdict) = self.without_a_failed_node(&failover) {
            return verdict;
        }
        if failover.standing_proof().is_some() {
            return self.admit(failover);
        }
        // The step may have been recorded long ago, by a process with other flags or another clock.
        let by_operator = failover.power_off.is_some();
        let reason = if self.settings.mode != Mode::On || !self.settings.webhook {
            Some("the webhook is switched off".into())
        } else if self.last_seen().opted_out {
            Some(OPTED_OUT.into())
        } else if by_operator {
            self.bar_on_request(&failover).map(String::from)
        } else if self.now < self.threshold_end() {
            Some("this replica has not yet seen the node down for the failure threshold".into())
        } else {
            self.hold_on_automatic()?.map(|(hold, _)| hold)
        };
        match reason {
            Some(reason) => {
                self.go(Failover { power_off: None, ..failover }, Step::Waiting, reason)
            }
            None if self.is_still_down()? => Ok(Action::PowerOff),
            None => self.recheck(),
        }
    }

    fn hold_on_starting(&self, by_operator: bool) -> Result<Option<Hold>, Need> {
        if self.last_seen().opted_out {
            return Ok(Some((OPTED_OUT.into(), BRAKE_POLL)));
        }
        let by_brake = self.brake.on_automatic(self.settings).filter(|_| !by_operator);
        match by_brake.or_else(|| self.brake.on_any(self.settings)) {
            Some(hold) => Ok(Some((hold, BRAKE_POLL))),
            None if by_operator => Ok(None),
            None => self.hold_on_automatic(),
        }
    }

    /// Why to do nothing without an operator: too much is down, or it would not help.
    fn hold_on_automatic(&self) -> Result<Option<Hold>, Need> {
        if let Some(hold) = self.brake.on_automatic(self.settings) {
            return Ok(Some((hold, BRAKE_POLL)));
        }
        let hold = match self.volumes {
            NodeVolumes::Pending | NodeVolumes::Unavailable => NO_ANSWER,
            NodeVolumes::Known(_) => match self.mobility()? {
                Mobility::Known { any_movable: true, .. } => return Ok(None),
                Mobility::Known { .. } => NOTHING_MOVES,
                Mobility::Unknown => NO_ANSWER,
            },
        };
        // The question names every Ready node, so it is asked ever less often.
        let held =
            Duration::try_from(self.now.duration_since(self.seen.message)).unwrap_or_default();
        Ok(Some((hold.into(), (held / 4).clamp(BRAKE_POLL, Duration::from_secs(30)))))
    }

    /// Whether the live Node is down, or deleted, in this very episode, and may be powered off.
    fn is_still_down(&self) -> Result<bool, Need> {
        let live = self.live()?;
        if self.tracked().is_none() {
            return Ok(!live.node.is_real());
        }
        Ok(self.is_the_node(&live.node)
            && !live.ready
            && !live.node.opted_out
            && live.node.reading == self.record.status.reading)
    }

    /// Takes a failover that has a standing proof towards the taint.
    fn admit(&self, failover: Failover) -> Verdict {
        if let Some(reason) = self.bar_on_starting(&failover, self.last_seen().opted_out) {
            return self.give_up(failover, reason);
        }
        let by_operator = failover.standing_proof().is_some_and(|p| p.source == Source::Operator);
        // The brake was applied before the webhook.
        if failover.step != Step::PoweringOff
            && let Some((hold, pause)) = self.hold_on_starting(by_operator)?
        {
            return self.say(failover, &hold, Some(after(self.now, pause)));
        }
        let live = self.live()?;
        if let Some(reason) = self.fault(&failover, live) {
            return self.give_up(failover, reason);
        }
        let wait = match self.tracked() {
            Some(tracked) => renewal_wait(live, live.node.reading, tracked.baseline),
            None => renewal_wait(live, self.record.status.reading, Some(live.heartbeats)),
        };
        if let Some(time) =
            wait.map(|wait| after(self.seen.proof, wait)).filter(|time| self.now < *time)
        {
            let message =
                "the node's Lease is fresh; waiting to see whether a kubelet still renews it";
            return self.say(failover, message, self.soon().min(Some(time)));
        }
        if self.settings.mode == Mode::DryRun {
            return self.dry_run(failover.voided("it was given to a dry run"), "");
        }
        self.go(self.with_evictees(failover)?, Step::Tainting, "")
    }

    /// Why a proof that no sign of life has voided still may not lead to a taint.
    pub(super) fn bar_on_starting(
        &self,
        failover: &Failover,
        opted_out: bool,
    ) -> Option<&'static str> {
        let proof = failover.standing_proof()?;
        if self.settings.mode == Mode::Off {
            Some("failover was switched off")
        } else if proof.dry_run != (self.settings.mode == Mode::DryRun) {
            Some("--failover-dry-run has changed since the proof")
        } else if opted_out {
            Some(OPTED_OUT)
        } else if self.seen.restored {
            Some("the record went back to an older version, as after a restore of etcd")
        } else if self.is_outdated(proof.time, self.now) {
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
