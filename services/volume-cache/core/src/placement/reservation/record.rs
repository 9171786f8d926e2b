//! A reservation, and how each of its claims gets a volume.

use std::time::{Duration, Instant};

use moorage_model::{Key, Name};

use crate::objects::ClaimRef;
use crate::placement::candidate::Candidate;
use crate::rules::Rules;

/// How far a reservation has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Nothing has been written.
    Held,
    /// A bind is under way, and it does not expire.
    Binding,
    /// Its claims are bound, and it waits for the pod to show its node.
    Bound,
}

/// Capacity that is held for a volume which is yet to be made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Charge {
    /// The CSIStorageCapacity.
    pub pool: Key,
    /// The volume's size.
    pub bytes: i64,
    /// What the pool will report once this volume, and those held before it, have been made.
    pub left: Option<i64>,
}

/// Where a claim's volume comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Method {
    /// It has one.
    AlreadyBound,
    /// It takes this PersistentVolume.
    Static(Name),
    /// Its class makes one.
    Provision(Option<Charge>),
}

/// How one claim gets its volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimPlan {
    /// The claim.
    pub claim: ClaimRef,
    /// Where its volume comes from.
    pub method: Method,
    /// Its PersistentVolume, once the binding is complete.
    pub bound: Option<Name>,
}

/// What is held for one pod on one node.
#[derive(Clone, Debug)]
pub struct Reservation {
    /// Its name, which no other reservation has under any leader. Empty in a dry run.
    pub token: Name,
    /// The pod.
    pub pod: Candidate,
    /// The node.
    pub node: Name,
    /// The rules that it was judged by.
    pub rules: Rules,
    /// Each of the pod's claims, once.
    pub claims: Vec<ClaimPlan>,
    /// How far it has come.
    pub stage: Stage,
    /// When it ends, unless it is renewed or binding.
    pub expires: Instant,
    /// How long it was last made to last, and so lasts after a bind.
    pub ttl: Duration,
    /// The cache has shown the pod, so that its absence means that it is deleted.
    pub(super) seen: bool,
}

impl Reservation {
    /// Whether it is the reservation of `pod`.
    pub fn is_for(&self, pod: &Candidate) -> bool {
        pod.is(&self.pod.key, &self.pod.pod.uid)
    }

    pub(super) fn renew(&mut self, ttl: Duration, now: Instant) {
        (self.ttl, self.expires) = (ttl, now + ttl);
    }

    pub(super) fn has_expired(&self, now: Instant) -> bool {
        self.stage != Stage::Binding && self.expires <= now
    }
}
