//! Reserving for several pods at once: for all of them, or for none.

use std::time::{Duration, Instant};

use moorage_model::{Key, Name};

use super::record::{ClaimPlan, Reservation, Stage};
use super::store::ReservationStore;
use crate::cache::Cache;
use crate::objects::Scheduling;
use crate::placement::candidate::Candidate;
use crate::placement::cause::Cause;
use crate::placement::state::SchedulingState;
use crate::rules::Rules;

/// Bounds the memory that callers can tie up.
pub(super) const MOST_RESERVATIONS: usize = 50_000;

/// A pod and the node chosen for it.
#[derive(Clone, Debug)]
pub struct Placement {
    /// The pod.
    pub pod: Candidate,
    /// The node.
    pub node: Name,
}

/// How to reserve.
#[derive(Clone, Copy, Debug)]
pub struct Terms {
    /// The rules to judge by.
    pub rules: Rules,
    /// How long the reservations last.
    pub ttl: Duration,
    /// Only say what would be held.
    pub dry_run: bool,
}

impl Terms {
    /// A new reservation on these terms.
    pub(super) fn hold(
        self,
        cache: &Cache,
        pod: &Candidate,
        node: &Name,
        claims: Vec<ClaimPlan>,
        now: Instant,
    ) -> Reservation {
        Reservation {
            token: Name::new(&format!("{:032x}", fastrand::u128(..))),
            pod: pod.clone(),
            node: node.clone(),
            rules: self.rules,
            claims,
            stage: Stage::Held,
            expires: now + self.ttl,
            ttl: self.ttl,
            seen: pod.observed(cache).is_some(),
        }
    }
}

/// Why nothing was reserved.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReserveError {
    /// The node cannot take the pod's volumes.
    #[error("pod {pod} does not fit on node {node}: {cause}")]
    DoesNotFit { pod: Key, node: Name, cause: Cause },
    /// The pod has another reservation.
    #[error("pod {pod} is reserved on node {node}; release that first")]
    Reserved { pod: Key, node: Name },
    /// The pod has another node.
    #[error("pod {pod} is already assigned to node {node}")]
    Assigned { pod: Key, node: Name },
    /// The request has one pod twice.
    #[error("pod {0} is listed twice")]
    Repeated(Key),
    /// The store is full.
    #[error("there are {MOST_RESERVATIONS} reservations already, which is the limit")]
    Full,
}

/// What becomes of one placement.
struct Entry {
    token: Name,
    /// The reservation is new, and not one that the pod had already.
    new: bool,
    /// An earlier reservation of the pod, which ends if all goes well.
    replaces: Option<Name>,
}

impl ReservationStore {
    /// Holds what each pod needs on its node, each judged with those before it in place.
    pub fn reserve(
        &mut self,
        cache: &Cache,
        placements: &[Placement],
        terms: Terms,
        now: Instant,
    ) -> Result<Vec<Reservation>, ReserveError> {
        let mut entries = Vec::new();
        let outcome = placements.iter().try_for_each(|placement| {
            let entry = self.enter(cache, placement, terms, &entries, now)?;
            entries.push(entry);
            Ok(())
        });
        let commit = outcome.is_ok() && !terms.dry_run;
        let mut reservations = Vec::new();
        for (Entry { token, new, replaces }, placement) in entries.into_iter().zip(placements) {
            reservations.extend(match (commit, new) {
                (true, _) => {
                    replaces.and_then(|old| self.release(&old));
                    self.confirm(&token, &placement.pod, terms.ttl, now)
                }
                (false, true) => {
                    self.release(&token).map(|it| Reservation { token: Name::EMPTY, ..it })
                }
                (false, false) => self.get(&token).cloned(),
            });
        }
        outcome.map(|()| reservations)
    }

    fn enter(
        &mut self,
        cache: &Cache,
        Placement { pod, node }: &Placement,
        terms: Terms,
        earlier: &[Entry],
        now: Instant,
    ) -> Result<Entry, ReserveError> {
        let key = || pod.key.clone();
        let own = || self.of_pod(&pod.key).filter(|reservation| reservation.is_for(pod));
        if own().any(|reservation| earlier.iter().any(|entry| entry.token == reservation.token)) {
            return Err(ReserveError::Repeated(key()));
        }
        if let Some(assigned) = pod.assigned(cache).filter(|it| *it != node) {
            return Err(ReserveError::Assigned { pod: key(), node: assigned.clone() });
        }
        let replaces = match own().next() {
            None => None,
            Some(old) if old.has_expired(now) => Some(old.token.clone()),
            Some(old) if old.node == *node && old.pod.pod.volumes == pod.pod.volumes => {
                return Ok(Entry { token: old.token.clone(), new: false, replaces: None });
            }
            // Once its claims are bound, a pod whose Binding failed may go wherever they allow.
            Some(old)
                if old.stage == Stage::Bound || old.stage == Stage::Held && old.node == *node =>
            {
                Some(old.token.clone())
            }
            Some(old) => return Err(ReserveError::Reserved { pod: key(), node: old.node.clone() }),
        };
        if self.all().len() >= MOST_RESERVATIONS {
            return Err(ReserveError::Full);
        }

        let claims = SchedulingState::new(cache, terms.rules).with(self).plan(pod, node);
        let claims = claims.map_err(|cause| ReserveError::DoesNotFit {
            pod: key(),
            node: node.clone(),
            cause,
        })?;
        let reservation = terms.hold(cache, pod, node, claims, now);
        let token = reservation.token.clone();
        self.insert(reservation);
        Ok(Entry { token, new: true, replaces })
    }

    /// Renews a reservation. One that was made before its pod existed learns the pod's UID, and
    /// one that was made without its pod's constraints learns those.
    pub(super) fn confirm(
        &mut self,
        token: &str,
        pod: &Candidate,
        ttl: Duration,
        now: Instant,
    ) -> Option<Reservation> {
        let mut reservation = self.release(token)?;
        if reservation.pod.pod.uid.is_empty() {
            reservation.pod = pod.clone();
        } else if *pod.pod.scheduling != Scheduling::default() {
            let held = &mut reservation.pod.pod;
            (held.labels, held.scheduling) = (pod.pod.labels.clone(), pod.pod.scheduling.clone());
        }
        reservation.renew(ttl, now);
        self.insert(reservation.clone());
        Some(reservation)
    }
}
