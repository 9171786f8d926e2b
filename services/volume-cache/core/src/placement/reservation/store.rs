//! The reservations of one leader, and the ways to find them.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use moorage_model::{Key, Name};

use super::record::{Charge, ClaimPlan, Method, Reservation, Stage};
use super::write::Write;
use crate::cache::Cache;
use crate::graph::Graph;
use crate::links::{Edit, Links};
use crate::objects::Claim;
use crate::placement::candidate::Candidate;
use crate::rules::Rules;

/// Everything that is held.
#[derive(Clone, Debug, Default)]
pub struct ReservationStore {
    by_token: HashMap<Name, Reservation>,
    /// From a pod's key, and from its UID.
    by_pod: Links,
    by_node: Links,
    /// From a claim's key, and from an inline disk's name.
    by_use: Links,
    by_volume: Links,
    /// By claim.
    writes: HashMap<Key, Write>,
    claims_by_written_volume: Links,
}

impl ReservationStore {
    pub(super) fn insert(&mut self, reservation: Reservation) {
        self.relate(Edit::Link, &reservation);
        self.by_token.insert(reservation.token.clone(), reservation);
    }

    /// Holds `claims` for `pod` under its key, in a copy of a store that only tries things out.
    pub(crate) fn suppose(
        &mut self,
        pod: &Candidate,
        node: &Name,
        rules: Rules,
        claims: Vec<ClaimPlan>,
    ) {
        self.insert(Reservation {
            token: pod.key.clone(),
            pod: pod.clone(),
            node: node.clone(),
            rules,
            claims,
            stage: Stage::Held,
            expires: Instant::now(),
            ttl: Duration::ZERO,
            seen: false,
        });
    }

    /// Ends a reservation and returns it, if it still stood.
    pub fn release(&mut self, token: &str) -> Option<Reservation> {
        let reservation = self.by_token.remove(token)?;
        self.relate(Edit::Unlink, &reservation);
        Some(reservation)
    }

    fn relate(&mut self, edit: Edit, reservation: &Reservation) {
        let Reservation { token, pod: Candidate { key, pod }, node, claims, .. } = reservation;
        for name in [key, &pod.uid].into_iter().filter(|name| !name.is_empty()) {
            self.by_pod.edit(edit, name, token);
        }
        self.by_node.edit(edit, node, token);
        for used in pod.claims().chain(pod.disks.iter().map(|disk| &disk.name)) {
            self.by_use.edit(edit, used, token);
        }
        for plan in claims {
            if let Method::Static(volume) = &plan.method {
                self.by_volume.edit(edit, volume, token);
            }
        }
    }

    /// The reservation with this token.
    pub fn get(&self, token: &str) -> Option<&Reservation> {
        self.by_token.get(token)
    }

    /// Every reservation, in no particular order.
    pub fn all(&self) -> impl ExactSizeIterator<Item = &Reservation> {
        self.by_token.values()
    }

    fn linked<'a>(
        &'a self,
        links: &'a Links,
        from: &str,
    ) -> impl Iterator<Item = &'a Reservation> + use<'a> {
        links.of(from).filter_map(|token| self.get(token))
    }

    /// The reservations of the pod with this key or UID.
    pub fn of_pod<'a>(&'a self, pod: &str) -> impl Iterator<Item = &'a Reservation> + use<'a> {
        self.linked(&self.by_pod, pod)
    }

    /// The reservations on `node`.
    pub fn on_node<'a>(&'a self, node: &str) -> impl Iterator<Item = &'a Reservation> + use<'a> {
        self.linked(&self.by_node, node)
    }

    /// The reservations of pods that have this claim or inline disk.
    pub(crate) fn using<'a>(
        &'a self,
        used: &str,
    ) -> impl Iterator<Item = &'a Reservation> + use<'a> {
        self.linked(&self.by_use, used)
    }

    /// Whether a free PersistentVolume is out of bounds for `pod`.
    pub(crate) fn holds_volume(&self, volume: &str, pod: &Candidate) -> bool {
        self.claims_by_written_volume.count(volume) > 0
            || self.linked(&self.by_volume, volume).any(|reservation| !reservation.is_for(pod))
    }

    /// What is settled for a waiting claim, and on which node, other than by `pod`'s own reservation.
    pub(crate) fn hold(
        &self,
        key: &Key,
        claim: &Claim,
        pod: &Candidate,
        graph: &Graph,
    ) -> Option<(&Method, &Name)> {
        let written = self.writes.get(key).map(|write| (&write.plan, &write.node));
        let others = self.using(key).filter(|reservation| !reservation.is_for(pod));
        let planned = others.flat_map(|it| it.claims.iter().map(|plan| (plan, &it.node)));
        let stands = |plan: &ClaimPlan| match &plan.method {
            Method::Static(name) => {
                graph.persistent_volume(name).is_some_and(|it| it.accepts(key, claim))
            }
            method => *method != Method::AlreadyBound,
        };
        let mut holds = written.into_iter().chain(planned);
        let (plan, node) = holds.find(|(plan, _)| {
            plan.claim.key == *key && plan.claim.uid == claim.uid && stands(plan)
        })?;
        Some((&plan.method, node))
    }

    /// The capacity that is held, by claim. A claim may come more than once.
    pub(crate) fn charges<'a>(
        &'a self,
        graph: &'a Graph,
    ) -> impl Iterator<Item = (&'a Key, &'a Charge)> {
        let charge = |plan: &'a ClaimPlan| match &plan.method {
            Method::Provision(Some(charge)) => Some((&plan.claim.key, charge)),
            _ => None,
        };
        let unbound =
            |key: &Key| graph.claim(key).is_some_and(|claim| claim.persistent_volume.is_none());
        let planned = self.all().flat_map(|reservation| &reservation.claims).filter_map(charge);
        let written = self.writes.values().filter_map(move |write| charge(&write.plan));
        written.chain(planned.filter(move |(key, _)| unbound(key)))
    }

    /// Makes a reservation last for `ttl` from now, and returns it.
    pub fn renew(&mut self, token: &str, ttl: Duration, now: Instant) -> Option<&Reservation> {
        let reservation = self.by_token.get_mut(token)?;
        reservation.renew(ttl, now);
        Some(reservation)
    }

    /// Stops a reservation from expiring while its claims are being bound.
    pub fn begin_bind(&mut self, token: &str) {
        if let Some(reservation) = self.by_token.get_mut(token) {
            reservation.stage = Stage::Binding;
        }
    }

    /// Notes that `plan` is about to be written, and returns whether its reservation still stands.
    pub fn note_write(&mut self, token: &str, plan: &ClaimPlan, now: Instant) -> bool {
        let Some(node) = self.get(token).map(|reservation| reservation.node.clone()) else {
            return false;
        };
        self.forget_write(&plan.claim.key);
        if let Method::Static(volume) = &plan.method {
            self.claims_by_written_volume.edit(Edit::Link, volume, &plan.claim.key);
        }
        self.writes.insert(plan.claim.key.clone(), Write::new(plan.clone(), node, now));
        true
    }

    /// Stops holding what was written for `claim`, as it has had its effect or has failed.
    pub fn forget_write(&mut self, claim: &Key) {
        if let Some(Method::Static(volume)) =
            self.writes.remove(claim).map(|write| write.plan.method)
        {
            self.claims_by_written_volume.edit(Edit::Unlink, &volume, claim);
        }
    }

    /// Notes the volumes that a reservation's claims are bound to, in order, and returns it.
    pub fn complete_bind(
        &mut self,
        token: &str,
        volumes: Vec<Name>,
        now: Instant,
    ) -> Option<&Reservation> {
        let reservation = self.by_token.get_mut(token)?;
        for (plan, volume) in reservation.claims.iter_mut().zip(volumes) {
            plan.bound = Some(volume);
        }
        reservation.stage = Stage::Bound;
        reservation.renew(reservation.ttl, now);
        Some(reservation)
    }

    /// Ends whatever has expired, and whatever the cache shows to be over.
    pub fn reconcile(&mut self, cache: &Cache, now: Instant) {
        let mut ended = Vec::new();
        for reservation in self.by_token.values_mut() {
            let over = match reservation.pod.observed(cache) {
                None => reservation.seen,
                Some(pod) => {
                    reservation.seen = true;
                    // A bind on the node that the pod has come to is worth finishing.
                    let binding_there = reservation.stage == Stage::Binding
                        && pod.node.as_ref() == Some(&reservation.node);
                    pod.finished || pod.node.is_some() && !binding_there
                }
            };
            if over || reservation.has_expired(now) {
                ended.push(reservation.token.clone());
            }
        }
        for token in ended {
            self.release(&token);
        }

        let writes = self.writes.iter_mut();
        let over = writes
            .filter_map(|(claim, write)| write.is_over(&cache.graph, now).then(|| claim.clone()));
        for claim in over.collect::<Vec<_>>() {
            self.forget_write(&claim);
        }
    }

    /// Nothing is held, and nothing is left of what was.
    pub fn is_empty(&self) -> bool {
        let links = [
            &self.by_pod,
            &self.by_node,
            &self.by_use,
            &self.by_volume,
            &self.claims_by_written_volume,
        ];
        self.by_token.is_empty()
            && self.writes.is_empty()
            && links.iter().all(|links| links.is_empty())
    }
}
