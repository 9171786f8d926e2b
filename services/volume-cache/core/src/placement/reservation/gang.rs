//! Finding nodes for all of a gang's pods, and reserving them.

use std::time::Instant;

use foldhash::HashSet;
use moorage_model::Name;
use moorage_proto::volumecache::v1::PlanRefusal;

use super::record::{ClaimPlan, Reservation, Stage};
use super::reserve::{MOST_RESERVATIONS, ReserveError, Terms};
use super::store::ReservationStore;
use crate::cache::Cache;
use crate::index::NodeSet;
use crate::placement::assignment::{Constraints, Neighbour, Neighbours, Problem, Refusals};
use crate::placement::candidate::Candidate;
use crate::placement::state::SchedulingState;

/// A tenth of a plan's, as this search holds the locks.
const MAX_SEARCH_STEPS: usize = 1_000_000;

/// What came of a gang's request.
#[derive(Debug)]
pub enum Gang {
    /// A reservation for each pod, in order.
    Reserved(Vec<Reservation>),
    /// Not all fit, and nothing has changed.
    Short(Shortage),
}

/// The pods that the best assignment leaves out.
#[derive(Debug)]
pub struct Shortage {
    /// Each with why the nodes refuse it.
    pub unplaced: Vec<(Candidate, Vec<PlanRefusal>)>,
    /// No assignment leaves out fewer.
    pub is_best: bool,
    /// All would fit if nothing were reserved for other pods.
    pub reserved: bool,
}

/// The pods that are to get a new reservation, each with its node and its claims' plans.
type Placements = Vec<(Name, Vec<ClaimPlan>)>;

impl ReservationStore {
    /// Reserves one of `nodes`, or of all nodes, for each of `pods`, or for none of them.
    ///
    /// A pod keeps the reservation that it has while that node still suits it, unless the others fit
    /// only if it moves. One that has begun to bind always keeps it.
    #[doc(hidden)]
    pub fn reserve_gang(
        &mut self,
        cache: &Cache,
        pods: &[Candidate],
        nodes: Option<&[String]>,
        terms: Terms,
        now: Instant,
    ) -> Result<Gang, ReserveError> {
        self.admit_gang(cache, pods)?;
        let (state, constraints) =
            (SchedulingState::new(cache, terms.rules).with(self), Constraints::new(cache));
        let (nodes, _) = state.select(nodes);
        let suits = |pod: &Candidate, held: &Reservation| {
            let node = state.index().topology.id(&held.node).filter(|node| nodes.contains(*node));
            !held.has_expired(now)
                && held.pod.pod.volumes == pod.pod.volumes
                && node.is_some_and(|node| constraints.allow(&pod.pod.scheduling, node))
                && state.plan(pod, &held.node).is_ok()
        };
        let keeping = |settled_only: bool| {
            let kept = pods.iter().map(|pod| {
                let stays =
                    |it: &&Reservation| it.stage != Stage::Held || !settled_only && suits(pod, it);
                self.own(pod).find(stays).map(|it| it.token.clone())
            });
            Vec::from_iter(kept)
        };
        let (mut kept, settled) = (keeping(false), keeping(true));
        self.forget_crowded(cache, pods, &mut kept, &constraints);
        let mut found = self.search(cache, pods, &kept, &nodes, terms);
        if found.is_err() && kept != settled {
            found = self.search(cache, pods, &settled, &nodes, terms);
            kept = settled;
        }
        let mut found = match found {
            Ok(found) => found.into_iter(),
            Err(shortage) => {
                let own = pods.iter().flat_map(|pod| self.own(pod)).count();
                let reserved = self.all().len() > own && {
                    let mut alone = Self::default();
                    let staying = kept.iter().flatten().filter_map(|token| self.get(token));
                    staying.for_each(|it| alone.insert(it.clone()));
                    alone.search(cache, pods, &kept, &nodes, terms).is_ok()
                };
                return Ok(Gang::Short(Shortage { reserved, ..shortage }));
            }
        };
        let reservations = pods.iter().zip(kept).filter_map(|(pod, kept)| match kept {
            Some(token) if terms.dry_run => self.get(&token).cloned(),
            Some(token) => self.confirm(&token, pod, terms.ttl, now),
            None => {
                let (node, claims) = found.next()?;
                let reservation = terms.hold(cache, pod, &node, claims, now);
                if terms.dry_run {
                    return Some(Reservation { token: Name::EMPTY, ..reservation });
                }
                self.release_own(pod);
                self.insert(reservation.clone());
                Some(reservation)
            }
        });
        Ok(Gang::Reserved(reservations.collect()))
    }

    fn admit_gang(&self, cache: &Cache, pods: &[Candidate]) -> Result<(), ReserveError> {
        let mut keys = HashSet::default();
        for pod in pods {
            if !keys.insert(&pod.key) {
                return Err(ReserveError::Repeated(pod.key.clone()));
            }
            if let Some(node) = pod.assigned(cache) {
                return Err(ReserveError::Assigned { pod: pod.key.clone(), node: node.clone() });
            }
        }
        let new = pods.iter().filter(|pod| self.own(pod).next().is_none()).count();
        if self.all().len() + new > MOST_RESERVATIONS { Err(ReserveError::Full) } else { Ok(()) }
    }

    fn own<'a>(&'a self, pod: &'a Candidate) -> impl Iterator<Item = &'a Reservation> {
        self.of_pod(&pod.key).filter(|reservation| reservation.is_for(pod))
    }

    fn release_own(&mut self, pod: &Candidate) {
        for token in Vec::from_iter(self.own(pod).map(|it| it.token.clone())) {
            self.release(&token);
        }
    }

    /// The pods that have a node, and those with a reservation that are not of `gang`.
    fn residents(&self, cache: &Cache, gang: &[Candidate]) -> Vec<Neighbour> {
        let own: HashSet<_> = gang.iter().flat_map(|it| self.own(it)).map(|it| &it.token).collect();
        let running =
            cache.graph.pods().filter_map(|(key, pod)| Some((key, pod, pod.active_on()?)));
        let reserved = self.all().filter(|it| !own.contains(&it.token));
        let all = running.chain(reserved.map(|it| (&it.pod.key, &it.pod.pod, &it.node)));
        let topology = &cache.placement().topology;
        all.filter_map(|(key, pod, node)| Some(Neighbour::new(key, pod, Some(topology.id(node)?))))
            .collect()
    }

    /// Takes out of `kept` the reservations that an anti-affinity or a spread no longer allows.
    fn forget_crowded(
        &self,
        cache: &Cache,
        pods: &[Candidate],
        kept: &mut [Option<Name>],
        constraints: &Constraints<'_>,
    ) {
        let topology = &cache.placement().topology;
        let held = Vec::from_iter(kept.iter().enumerate().filter_map(|(index, token)| {
            let reservation = self.get(token.as_ref()?)?;
            Some((index, topology.id(&reservation.node)?, reservation.stage))
        }));
        if held.is_empty() {
            return;
        }
        let residents = self.residents(cache, pods);
        let mut neighbours = Neighbours::new(pods, &residents, topology, constraints);
        held.iter().for_each(|&(pod, node, _)| neighbours.count(pod, node, 1));
        for &(pod, node, _) in held.iter().rev().filter(|(.., stage)| *stage == Stage::Held) {
            neighbours.count(pod, node, -1);
            match neighbours.allow(pod, node) {
                true => neighbours.count(pod, node, 1),
                false => kept[pod] = None,
            }
        }
    }

    /// Looks for nodes for those of `gang` that have no `kept` reservation.
    fn search(
        &self,
        cache: &Cache,
        gang: &[Candidate],
        kept: &[Option<Name>],
        nodes: &NodeSet,
        terms: Terms,
    ) -> Result<Placements, Shortage> {
        let open = gang.iter().zip(kept).filter(|(_, kept)| kept.is_none());
        let staying = gang.iter().zip(kept).filter_map(|(pod, kept)| {
            let node = cache.placement().topology.id(&self.get(kept.as_ref()?)?.node)?;
            Some(Neighbour::new(&pod.key, &pod.pod, Some(node)))
        });
        let pods: Vec<_> = open.map(|(pod, _)| pod.clone()).collect();
        if pods.is_empty() {
            return Ok(Vec::new());
        }
        let mut others = self.clone();
        pods.iter().for_each(|pod| others.release_own(pod));
        let state = SchedulingState::new(cache, terms.rules).with(&others);
        let mut residents = self.residents(cache, gang);
        residents.extend(staying);
        let problem = Problem::new(state, &pods, nodes.clone(), &residents);
        let assignment = problem.assign(MAX_SEARCH_STEPS);
        let found = (0..pods.len())
            .map(|pod| Some((assignment.node(pod)?.clone(), assignment.claims(pod)?)));
        found.collect::<Option<_>>().ok_or_else(|| {
            let mut refusals = Refusals::new(&assignment);
            let unplaced =
                pods.iter().enumerate().filter(|(index, _)| assignment.node(*index).is_none());
            let unplaced = unplaced.map(|(index, pod)| (pod.clone(), refusals.describe(index)));
            Shortage { unplaced: unplaced.collect(), is_best: assignment.is_best, reserved: false }
        })
    }
}
