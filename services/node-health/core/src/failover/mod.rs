//! Failover: getting the volumes off a node that is proven to be off.
//!
//! ```text
//! Waiting ─► (PoweringOff) ─► Tainting ─► Releasing ─► Detaching ─► Fenced ─► Untainting ─► Done
//!    ▲             │             │           │            │           │           ▲
//!    └── no proof ─┴─────────────┘           └────────────┴───────────┴─► Halted ─┘
//!                                               the machine shows life
//! ```
//!
//! Neither NotReady nor a deleted Node shows that writes have stopped, so only a proof starts a
//! failover. Each step is in the record before it is taken, and can be taken twice.

mod admission;
pub mod brake;
mod false_proof;
pub mod machine;
mod rejoin;
mod release;
pub mod status;
#[cfg(test)]
mod tests;

use self::machine::{Action, StateMachine, Verdict};
use self::status::{Failover, Step};
use crate::settings::Mode;
use crate::volumes::NodeVolumes;

impl StateMachine<'_> {
    /// The next thing to do about the record's failover, or the read that is needed to tell.
    pub fn next(&self) -> Verdict {
        let failover = self.record.status.failover.clone().unwrap_or_default();
        let is_anothers =
            failover.installation.as_ref().is_some_and(|it| *it != self.settings.installation);
        if is_anothers || failover.step == Step::Other {
            return Ok(Action::Wait(None));
        }
        let is_idle = failover.step.is_final()
            || (failover.step == Step::Waiting
                && failover.standing_proof().is_none()
                && failover.power_off.is_none());
        let tainted = self.view.tracked.as_ref().is_some_and(|it| self.has_our_taint(&it.node));
        if is_idle && tainted {
            return match &failover.proof {
                None if self.settings.mode != Mode::On => Ok(Action::Wait(None)),
                _ if !self.has_our_taint(&self.live()?.node) => self.recheck(),
                // A deposed leader's patch can land after its successor has given the failover up.
                Some(_) => self.halt(failover, "the taint is on the node without a failover"),
                // A power-off has failed after a false proof.
                None if failover.is_disproved() => {
                    self.go(failover.clone(), Step::Halted, &*failover.message)
                }
                // The proof went with a deleted record. Kubernetes deletes the pods by itself.
                None => {
                    let adopted_renew_time = self.live()?.heartbeats.lease;
                    let failover = Failover { adopted_renew_time, ..self.with_evictees(failover)? };
                    self.go(failover, Step::Detaching, "")
                }
            };
        }
        if let Some(action) = self.check_for_life(&failover)? {
            return Ok(action);
        }
        let action = match failover.step {
            Step::Waiting | Step::DryRun => self.waiting(failover.clone())?,
            Step::PoweringOff => self.powering_off(failover.clone())?,
            Step::Tainting => self.tainting(failover.clone())?,
            Step::Releasing => self.releasing(failover.clone())?,
            Step::Done | Step::Other => Action::Wait(None),
            // A new leader has no answer from volume-cache yet, which is no reason to step back.
            _ if *self.volumes == NodeVolumes::Pending && failover.unfenced_by.is_none() => {
                Action::Wait(None)
            }
            Step::Detaching => self.detaching(failover.clone())?,
            Step::Fenced | Step::Halted | Step::Untainting => self.returning(failover.clone())?,
        };
        Ok(match action {
            Action::Wait(until) => {
                Action::Wait(until.into_iter().chain(self.next_life_check(&failover)).min())
            }
            action => action,
        })
    }
}
