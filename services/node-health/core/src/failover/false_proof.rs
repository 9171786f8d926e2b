//! Life after the taint.
//!
//! A machine that runs with the boot ID that was fenced was never off: the proof was wrong, or it
//! was a virtual machine that has been resumed. Its volumes may have two writers.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::machine::{Action, Need, StateMachine};
use super::status::{Failover, Step};
use crate::node::{Health, Node};
use crate::proof::evidence::RENEWED;
use crate::record::Record;
use crate::time::after;

/// Leases are not watched, so that of a tainted node is read this often.
const LEASE_POLL: Duration = Duration::from_secs(5);
/// A kubelet that has just booted may renew its Lease before it posts its new boot ID, which it
/// tries this often.
const STATUS_PERIOD: Duration = Duration::from_secs(10);
const AWAITING_BOOT_ID: &str =
    "the node has renewed its Lease; waiting to see whether it has rebooted";

impl StateMachine<'_> {
    /// What to do about a sign of life, if there is one that is not on record.
    pub(super) fn check_for_life(&self, failover: &Failover) -> Result<Option<Action>, Need> {
        if !self.looks_for_life(failover) {
            return Ok(None);
        }
        let (live, proof) = (self.live()?, failover.proof.as_ref());
        let is_real = live.node.is_real();
        if is_real && !self.is_fenced_boot(failover, &live.node) {
            return Ok(None);
        }
        let sign = if live.ready {
            "the node is Ready"
        } else if is_real && proof.is_some_and(|proof| proof.has_reported(live)) {
            "the node has posted its status"
        } else if !failover.has_renewed(live) || (is_real && failover.step.is_final()) {
            return Ok(None);
        } else if is_real && failover.step == Step::Releasing {
            // No machine reboots in the moments that this step takes.
            RENEWED
        } else {
            let seen =
                if failover.message == AWAITING_BOOT_ID { self.seen.message } else { self.now };
            let until = after(seen, STATUS_PERIOD);
            if self.now < until {
                return self.say(failover.clone(), AWAITING_BOOT_ID, Some(until)).map(Some);
            }
            RENEWED
        };
        let failover =
            Failover { false_proof: Some(sign.into()), volumes_free: false, ..failover.clone() };
        let failover = failover.voided(sign);
        let message = two_writers(&failover).unwrap_or_default();
        self.go(failover, Step::Halted, message).map(Some)
    }

    /// When to read the Lease again. A Node that is gone for good is asked after ever more rarely.
    pub(super) fn next_life_check(&self, failover: &Failover) -> Option<Timestamp> {
        let pause = match failover.step.is_final() {
            false => LEASE_POLL,
            true if self.view.tracked.is_some() => return None,
            true => {
                let over_for = Duration::try_from(self.now.duration_since(self.seen.step));
                LEASE_POLL.max(over_for.unwrap_or_default() / 4)
            }
        };
        self.looks_for_life(failover).then(|| after(self.now, pause))
    }

    fn looks_for_life(&self, failover: &Failover) -> bool {
        let tracked = self.view.tracked.as_ref().map(|tracked| &tracked.node);
        let may_be_alive = if failover.step.is_final() {
            // Someone may have removed the taint, or the Node, while the machine was only cut off.
            let is_posting =
                |node: &Node| matches!(node.reading.health, Health::Ready | Health::NotReady);
            match tracked {
                Some(node) => is_posting(node) && self.is_fenced_boot(failover, node),
                None => self.was_the_last_of_its_name(),
            }
        } else {
            tracked.is_none_or(|node| self.is_fenced_boot(failover, node))
        };
        may_be_alive
            && failover.has_tainted()
            && !failover.is_disproved()
            && failover.unfenced_by.is_none()
    }

    /// Otherwise the Lease may be that of a later Node.
    fn was_the_last_of_its_name(&self) -> bool {
        let is_later = |other: &Arc<Record>| other.spec.since > self.record.spec.since;
        self.view.deletion.is_none() && !self.view.records.iter().any(is_later)
    }

    /// The boot ID that the machine had when it was fenced. Empty if it gave none.
    pub(super) fn fenced_boot_id<'a>(&'a self, failover: &'a Failover) -> &'a str {
        let marked = self
            .view
            .node()
            .filter(|node| self.has_our_taint(node) && !node.fenced_boot_id.is_empty());
        match (&failover.proof, &self.record.status.last_seen, marked) {
            (Some(proof), ..) if !proof.node_deleted => &proof.boot_id,
            (Some(_), Some(last_seen), _) => &last_seen.boot_id,
            (None, _, Some(node)) => &node.fenced_boot_id,
            _ => &self.record.spec.boot_id,
        }
    }

    /// Whether `node` is the fenced machine, under any UID, and shows no reboot.
    pub(super) fn is_fenced_boot(&self, failover: &Failover, node: &Node) -> bool {
        *node.boot_id == *self.fenced_boot_id(failover)
            && (self.is_the_node(node) || !node.boot_id.is_empty())
    }
}

/// The warning of a failover whose proof was false.
pub(super) fn two_writers(failover: &Failover) -> Option<String> {
    const MOST_NAMED: usize = 5;
    let sign = failover.false_proof.as_ref()?;
    let names = if failover.claims.is_empty() { &failover.volumes } else { &failover.claims };
    let which = match names.split_at(names.len().min(MOST_NAMED)) {
        ([], _) => "its volumes".into(),
        (named, []) => named.join(", "),
        (named, more) => format!("{} and {} more", named.join(", "), more.len()),
    };
    Some(match failover.standing_proof() {
        None => format!("halted, as the proof was false ({sign}): {which} may have two writers"),
        Some(_) => format!("an earlier proof was false ({sign}): {which} may have had two writers"),
    })
}
