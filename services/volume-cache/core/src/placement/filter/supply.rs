//! Where each waiting claim gets its volume on a node: from a free PersistentVolume if one suits
//! it, and else from its class's provisioner.

use std::cmp::Reverse;
use std::ops::Range;

use foldhash::HashMap;
use moorage_model::{Key, Name};

use super::capacity::{Pool, Usage};
use super::gates::Gate;
use super::matching::Matching;
use crate::index::{NodeId, NodeSet, Place, Regions, Slot};
use crate::objects::{Capacity, Claim, PersistentVolume};
use crate::placement::candidate::Candidate;
use crate::placement::cause::Cause;
use crate::placement::claims::{Waiting, could_serve, suits};
use crate::placement::reservation::record::{Charge, Method};
use crate::placement::state::SchedulingState;
use crate::rules::Rules;

/// A PersistentVolume that a claim could take.
#[derive(Clone, Copy)]
struct Offer<'a> {
    name: &'a Name,
    volume: &'a PersistentVolume,
}

impl PartialEq for Offer<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// The free volumes of a claim's class, with the best few of each region remembered once found.
struct Shelf<'a> {
    regions: &'a Regions<PersistentVolume>,
    found: Vec<Offer<'a>>,
    /// The parts of `found`, one for each region that has been searched.
    parts: Vec<Range<usize>>,
    /// For each region, its place among `parts` from 1, or 0. Zeroes cost next to nothing to make,
    /// which matters to a caller that judges one node of thousands.
    part_by_region: Vec<u32>,
    /// How many suitable volumes each region has, of those that have been counted.
    counts: HashMap<usize, usize>,
}

/// What is left, after the pod's own claims, where one of them gets its volume.
#[derive(Clone, Copy)]
pub enum Spare<'a> {
    /// Suitable free volumes, in the region whose first volume is `first`.
    Volumes { first: &'a Name, count: usize },
    /// Capacity.
    Bytes { pool: &'a Key, bytes: i64 },
}

impl<'a> Spare<'a> {
    /// A name that is the same on every node that draws on this storage.
    pub fn source(&self) -> &'a Name {
        match self {
            Self::Volumes { first: source, .. } | Self::Bytes { pool: source, .. } => source,
        }
    }
}

/// What limits the volumes that a class makes.
struct Provisioner<'a> {
    /// `None` for every node.
    allowed: Option<NodeSet>,
    /// Capacity must be checked. If there are then no `pools`, there is none.
    metered: bool,
    pools: Option<&'a Regions<Capacity>>,
}

/// One waiting claim, and its sources.
struct Want<'a> {
    key: &'a Key,
    claim: &'a Claim,
    /// The volume that is kept for it, which it takes in place of any free one.
    kept: Option<Offer<'a>>,
    /// Where a volume is kept, the only nodes on which it takes any existing volume.
    reach: Option<NodeSet>,
    shelf: Option<Shelf<'a>>,
    provisioner: Option<Provisioner<'a>>,
    /// The slot that it takes by its class.
    slot: Option<Slot<'a>>,
    /// A volume that it takes is counted against that volume's own driver, not the class's.
    slot_follows_volume: bool,
    /// The pool that it is charged to on the node at hand.
    pool: Option<&'a Pool>,
}

pub struct Supply<'a> {
    state: SchedulingState<'a>,
    pod: &'a Candidate,
    /// Smallest first, the order in which kube-scheduler lets them choose.
    wants: Vec<Want<'a>>,
    matching: Matching<Offer<'a>>,
    usage: Usage<'a>,
}

impl<'a> Supply<'a> {
    /// Also adds a gate for each claim whose volume or node is settled already.
    pub fn new(
        state: SchedulingState<'a>,
        pod: &'a Candidate,
        waiting: &[Waiting<'a>],
        gates: &mut Vec<Gate>,
    ) -> Self {
        let mut wants = Vec::<Want>::new();
        for claim in waiting {
            let repeated = wants.iter().any(|want| want.key == claim.key);
            let held = state.store.hold(claim.key, claim.claim, pod, &state.cache.graph);
            // kube-scheduler finds a volume for a claim as often as the pod lists it.
            if !repeated || state.rules == Rules::Upstream && held.is_none() {
                wants.push(Want::new(state, claim, held, repeated, gates));
            }
        }
        wants.sort_by_key(|want| want.claim.shape.bytes);

        let metered =
            wants.iter().filter(|want| want.provisioner.as_ref().is_some_and(|it| it.metered));
        let metered: Vec<_> = metered.map(|want| want.key).collect();
        let usage = if metered.is_empty() { Usage::default() } else { Usage::new(state, &metered) };
        Self { state, pod, matching: Matching::new(wants.len()), wants, usage }
    }

    /// Finds every claim a source on `node`.
    pub fn assign(&mut self, node: NodeId) -> Result<(), Cause> {
        let (state, pod, claims) = (self.state, self.pod, self.wants.len());
        for (want, options) in self.wants.iter_mut().zip(&mut self.matching.options) {
            want.list(node, claims, options, |name| !state.store.holds_volume(name, pod));
        }
        self.matching.greedy();
        let outcome = self.provision_the_rest(node);
        let has_choice = claims > 1 && self.matching.taken.iter().any(Option::is_some);
        if outcome.is_ok() || state.rules == Rules::Upstream || !has_choice {
            return outcome;
        }

        // Free volumes go first to claims that cannot be provisioned, then to those that would
        // take the most capacity.
        self.usage.reset();
        let mut order: Vec<_> = (0..claims).collect();
        order.sort_by_key(|claim| {
            (self.wants[*claim].pool_on(node, &self.usage).is_ok(), Reverse(*claim))
        });
        self.matching.maximal(order);
        self.provision_the_rest(node)
    }

    /// The largest go first, which packs several pools best.
    fn provision_the_rest(&mut self, node: NodeId) -> Result<(), Cause> {
        self.usage.reset();
        for (want, taken) in self.wants.iter_mut().zip(&self.matching.taken).rev() {
            want.pool = if taken.is_some() { None } else { want.pool_on(node, &self.usage)? };
            if let Some(pool) = want.pool {
                self.usage.take(pool, want.claim.shape.bytes);
            }
        }
        Ok(())
    }

    fn assigned(&self) -> impl Iterator<Item = (&Want<'a>, Option<Offer<'a>>)> {
        self.wants.iter().zip(self.matching.taken.iter().copied())
    }

    /// The slots that the last assignment needs.
    pub fn slots(&self) -> impl Iterator<Item = Slot<'a>> {
        self.assigned().filter_map(|(want, offer)| match offer {
            Some(offer) if want.slot_follows_volume => Slot::of_source(&offer.volume.source),
            _ => want.slot,
        })
    }

    /// Over the volumes of the last assignment, the sum of the share of each that is asked for.
    pub fn tightness(&self) -> f64 {
        let share = |(want, offer): (&Want, Option<Offer>)| {
            Some(want.claim.shape.bytes as f64 / offer?.volume.shape.bytes.max(1) as f64)
        };
        self.assigned().filter_map(share).sum()
    }

    /// What the last assignment, which was on `node`, leaves of each source that has a limit.
    pub fn spare(&mut self, node: NodeId) -> Vec<Spare<'a>> {
        let (store, pod) = (self.state.store, self.pod);
        let taken = self.matching.taken.iter().flatten();
        let mut spare = Vec::new();
        for (want, offer) in self.wants.iter_mut().zip(&self.matching.taken) {
            if let Some((pool, free)) = want.pool.and_then(|it| Some((it, it.record.free?))) {
                spare.push(Spare::Bytes {
                    pool: &pool.name,
                    bytes: free.saturating_sub(self.usage.of(pool)),
                });
            }
            let unlimited = matches!(want.pool_on(node, &self.usage), Ok(None));
            let (Some(offer), Some(shelf), false) = (offer, &mut want.shelf, unlimited) else {
                continue;
            };
            let has_offer = |region: &&usize| {
                let part = (shelf.part_by_region[**region] as usize).checked_sub(1);
                part.is_some_and(|it| shelf.found[shelf.parts[it].clone()].contains(offer))
            };
            let Some(&region) = shelf.regions.around(node).iter().find(has_offer) else { continue };
            let items = shelf.regions.items(region);
            let suitable = *shelf.counts.entry(region).or_insert_with(|| {
                let suitable = items.iter().filter(|item| suits(&item.record, want.claim));
                suitable.filter(|item| !store.holds_volume(&item.name, pod)).count()
            });
            let own = taken.clone().filter(|it| it.volume.class == want.claim.class).count();
            spare.push(Spare::Volumes {
                first: &items[0].name,
                count: suitable.saturating_sub(own),
            });
        }
        spare
    }

    /// How the last assignment serves `claim`.
    pub fn method(&self, claim: &Key) -> Option<Method> {
        let (want, offer) = self.assigned().find(|(want, _)| want.key == claim)?;
        let charge = |pool: &Pool| Charge {
            pool: pool.name.clone(),
            bytes: want.claim.shape.bytes,
            left: pool.record.free.map(|free| free.saturating_sub(self.usage.of(pool))),
        };
        Some(match offer {
            Some(offer) => Method::Static(offer.name.clone()),
            None => Method::Provision(want.pool.map(charge)),
        })
    }
}

impl<'a> Want<'a> {
    /// `held` is what the store has settled for the claim on behalf of others, and on which node.
    fn new(
        state: SchedulingState<'a>,
        waiting: &Waiting<'a>,
        held: Option<(&'a Method, &'a Name)>,
        repeated: bool,
        gates: &mut Vec<Gate>,
    ) -> Self {
        let Waiting { key, claim, class } = *waiting;
        let (graph, index, strict) =
            (&state.cache.graph, state.index(), state.rules == Rules::Strict);
        let (held_volume, held_node) = match held {
            Some((Method::Static(name), _)) => {
                (graph.persistent_volume(name).map(|it| (name, it)), None)
            }
            Some((_, node)) => (None, Some(node)),
            None => (None, None),
        };
        let selected = claim.selected_node.as_ref().or(held_node);
        let prebound = || {
            graph
                .volumes_naming(key)
                .find(|(_, it)| it.accepts(key, claim) && could_serve(it, claim))
        };
        let kept = held_volume.or_else(prebound).filter(|_| selected.is_none());
        let kept = kept.map(|(name, volume)| Offer { name, volume });
        let reach = kept.map(|it| Place::of_unbound(it.volume, state.rules).nodes(&index.topology));

        if let Some(node) = selected {
            let cause = Cause::OtherNodeSelected { claim: key.clone(), node: node.clone() };
            gates.push(Gate { cause, allowed: index.topology.named([node]) });
        }
        // kube-scheduler would provision where a kept volume is out of reach, though the claim is
        // about to be bound to that volume.
        let settled = strict || held.is_some();
        if let (Some(kept), Some(reach), true) = (kept, &reach, settled) {
            let cause = Cause::NodeAffinity { claim: key.clone(), volume: kept.name.clone() };
            gates.push(Gate { cause, allowed: reach.clone() });
        }

        let chooses = selected.is_none() && (kept.is_none() || repeated);
        let shelf = index.free(&claim.class, state.rules).filter(|_| chooses).map(|regions| {
            let (found, parts, part_by_region) =
                (Vec::new(), Vec::new(), vec![0; regions.id_limit()]);
            Shelf { regions, found, parts, part_by_region, counts: HashMap::default() }
        });
        let reports = graph.csi_driver(&class.provisioner).is_some_and(|it| it.reports_capacity);
        let provisioner = class.provisions().then(|| Provisioner {
            allowed: class.topology.as_ref().map(|selector| index.topology.matching(selector)),
            // A volume that is being made has been charged for once already.
            metered: reports && !(settled && selected.is_some()),
            pools: index.pools(&claim.class),
        });
        Self {
            key,
            claim,
            kept: kept.filter(|_| !repeated),
            reach,
            shelf,
            provisioner,
            slot: Slot::of_claim(graph, key, claim),
            slot_follows_volume: settled,
            pool: None,
        }
    }

    /// Fills `options` with its volumes on `node`, smallest first. As there are only `claims` in
    /// all, it can never need more than that many from one region.
    fn list(
        &mut self,
        node: NodeId,
        claims: usize,
        options: &mut Vec<Offer<'a>>,
        unheld: impl Fn(&Name) -> bool,
    ) {
        options.clear();
        if self.reach.as_ref().is_some_and(|reach| !reach.contains(node)) {
            return;
        }
        options.extend(self.kept);
        let Some(Shelf { regions, found, parts, part_by_region, .. }) = &mut self.shelf else {
            return;
        };
        let around = regions.around(node);
        for &region in around {
            if part_by_region[region] == 0 {
                let items = regions.items(region);
                let large =
                    &items[items.partition_point(|item| item.bytes < self.claim.shape.bytes)..];
                let suitable = large
                    .iter()
                    .filter(|item| suits(&item.record, self.claim) && unheld(&item.name));
                let start = found.len();
                found.extend(
                    suitable
                        .take(claims)
                        .map(|item| Offer { name: &item.name, volume: &item.record }),
                );
                parts.push(start..found.len());
                part_by_region[region] = parts.len() as u32;
            }
            options.extend_from_slice(&found[parts[part_by_region[region] as usize - 1].clone()]);
        }
        if around.len() > 1 {
            options.sort_by_key(|offer| (offer.volume.shape.bytes, offer.name));
        }
    }

    /// The pool from which its volume would be made on `node`, if capacity is reported.
    fn pool_on(&self, node: NodeId, usage: &Usage<'a>) -> Result<Option<&'a Pool>, Cause> {
        let (claim, class) = (|| self.key.clone(), || self.claim.class.clone());
        let Some(provisioner) = &self.provisioner else {
            return Err(Cause::NoVolume { claim: claim(), class: class() });
        };
        if provisioner.allowed.as_ref().is_some_and(|allowed| !allowed.contains(node)) {
            return Err(Cause::ClassTopology { claim: claim(), class: class() });
        }
        if !provisioner.metered {
            return Ok(None);
        }
        let pool =
            provisioner.pools.and_then(|pools| usage.find(pools, node, self.claim.shape.bytes));
        pool.map(Some).ok_or_else(|| Cause::Capacity { claim: claim(), class: class() })
    }
}
