//! Failover: getting the volumes off a node that is proven to be off.
//!
//! ```text
//! Waiting ─► (PoweringOff) ─► Tainting ─► Releasing ─► Detaching ─► Fenced ─► Untainting ─► Done
//!    ▲             │             │           │                                    ▲
//!    └── no proof ─┴─────────────┘           └─── the proof is void ─► Halted ────┘
//! ```
//!
//! Neither NotReady nor a deleted Node shows that writes have stopped, so only a proof starts a
//! failover. Each step is in the record before it is taken, and can be taken twice.

mod admission;
pub mod brake;
pub mod machine;
mod rejoin;
mod release;
pub mod status;
#[cfg(test)]
mod tests;

use self::machine::{Action, StateMachine, Verdict};
use self::status::Step;
use crate::volumes::NodeVolumes;

impl StateMachine<'_> {
    pub fn next(&self) -> Verdict {
        let failover = self.record.status.failover.clone().unwrap_or_default();
        // A deposed leader's patch can land after its successor has given the failover up.
        let given_up = failover.step.is_final()
            || (failover.step == Step::Waiting && failover.standing_proof().is_none());
        if given_up && self.tracked().is_some_and(|tracked| self.has_our_taint(&tracked.node)) {
            return if self.has_our_taint(&self.live()?.node) {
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
                if *self.volumes == NodeVolumes::Pending && failover.unfenced_by.is_none() =>
            {
                Ok(Action::Wait(None))
            }
            Step::Detaching => self.detaching(failover),
            Step::Fenced | Step::Halted | Step::Untainting => self.returning(failover),
            Step::Done | Step::Other => Ok(Action::Wait(None)),
        }
    }
}
