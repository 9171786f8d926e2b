//! Reservations as a leader that stops passes them to the next.
//!
//! The next leader may be of another release, so this form takes additions only. Times are spans,
//! as the two clocks may differ.

use std::time::{Duration, Instant};

use moorage_model::{Key, Name, name, wire};
use serde::{Deserialize, Serialize};

use super::record::{Charge, ClaimPlan, Method, Reservation, Stage};
use super::store::ReservationStore;
use crate::cache::Cache;
use crate::objects::{ClaimRef, PodVolume};
use crate::placement::candidate::Candidate;
use crate::rules::Rules;

/// One reservation.
#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HandedOver {
    token: String,
    pod: String,
    uid: String,
    node: String,
    upstream: bool,
    bound: bool,
    ttl_millis: u64,
    left_millis: u64,
    claims: Vec<HandedOverClaim>,
}

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct HandedOverClaim {
    key: String,
    uid: String,
    ephemeral: bool,
    /// The free volume that was matched to it.
    matched: Option<String>,
    provision: bool,
    /// The pool, the bytes, and what the pool has left then.
    charge: Option<(String, i64, Option<i64>)>,
    bound: Option<String>,
}

impl ReservationStore {
    /// Every reservation that stands, those that have come furthest first.
    pub fn hand_over(&self, now: Instant) -> Vec<HandedOver> {
        let mut standing: Vec<_> = self.all().filter(|it| !it.has_expired(now)).collect();
        standing.sort_by_key(|it| (it.stage == Stage::Held, &it.pod.key));
        standing.into_iter().map(|it| HandedOver::new(it, now)).collect()
    }

    /// Holds what the last leader held. A bind that it had under way waits to be called again.
    pub fn take_over(&mut self, cache: &Cache, reservations: Vec<HandedOver>, now: Instant) {
        for reservation in reservations {
            self.insert(reservation.restore(cache, now));
        }
    }
}

impl HandedOver {
    fn new(reservation: &Reservation, now: Instant) -> Self {
        let Reservation { token, pod, node, rules, claims, stage, expires, ttl, .. } = reservation;
        let left = if *stage == Stage::Binding { *ttl } else { *expires - now };
        let claim = |plan: &ClaimPlan| HandedOverClaim {
            key: plan.claim.key.to_string(),
            uid: plan.claim.uid.to_string(),
            ephemeral: pod.pod.volumes.contains(&PodVolume::Ephemeral(plan.claim.key.clone())),
            matched: plan.volume(None).map(ToString::to_string),
            provision: matches!(plan.method, Method::Provision(_)),
            charge: match &plan.method {
                Method::Provision(Some(it)) => Some((it.pool.to_string(), it.bytes, it.left)),
                _ => None,
            },
            bound: plan.bound.as_ref().map(ToString::to_string),
        };
        Self {
            token: token.to_string(),
            pod: pod.key.to_string(),
            uid: pod.pod.uid.to_string(),
            node: node.to_string(),
            upstream: *rules == Rules::Upstream,
            bound: *stage == Stage::Bound,
            ttl_millis: ttl.as_millis() as u64,
            left_millis: left.as_millis() as u64,
            claims: claims.iter().map(claim).collect(),
        }
    }

    fn restore(self, cache: &Cache, now: Instant) -> Reservation {
        let (namespace, name) = name::split_key(&self.pod);
        let (namespace, name) = (namespace.into(), name.into());
        let metadata = wire::ObjectMeta { namespace, name, uid: self.uid, ..Default::default() };
        let mut pod = Candidate::new(&wire::Pod { metadata, ..Default::default() });
        pod.pod.volumes = self.claims.iter().map(HandedOverClaim::volume).collect();
        // The pod itself also has its inline disks and its constraints.
        if let Some(observed) = pod.observed(cache).filter(|it| it.claims().eq(pod.pod.claims())) {
            pod.pod = observed.clone();
        }
        Reservation {
            token: Name::new(&self.token),
            seen: pod.observed(cache).is_some(),
            pod,
            node: Name::new(&self.node),
            rules: if self.upstream { Rules::Upstream } else { Rules::Strict },
            claims: self.claims.into_iter().map(HandedOverClaim::plan).collect(),
            stage: if self.bound { Stage::Bound } else { Stage::Held },
            expires: now + Duration::from_millis(self.left_millis),
            ttl: Duration::from_millis(self.ttl_millis),
        }
    }
}

impl HandedOverClaim {
    fn volume(&self) -> PodVolume {
        let key = Key::new(&self.key);
        if self.ephemeral { PodVolume::Ephemeral(key) } else { PodVolume::Claim(key) }
    }

    fn plan(self) -> ClaimPlan {
        let charge =
            |(pool, bytes, left): (String, _, _)| Charge { pool: Key::new(&pool), bytes, left };
        ClaimPlan {
            claim: ClaimRef { key: Key::new(&self.key), uid: Name::new(&self.uid) },
            method: match self.matched {
                Some(volume) => Method::Static(Name::new(&volume)),
                None if self.provision => Method::Provision(self.charge.map(charge)),
                None => Method::AlreadyBound,
            },
            bound: self.bound.as_deref().map(Name::new),
        }
    }
}
