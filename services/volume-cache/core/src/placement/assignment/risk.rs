//! Whether a pod gets a node in whatever order, and on whatever nodes, the others are scheduled.
//!
//! kube-scheduler places one pod at a time and never moves one, so that an assignment exists does not
//! mean that it will find it. A pod is safe if to shut it out of all its nodes would take more than its
//! rivals have: more volumes, or more pods. That count errs on one side only: a pod that it calls safe
//! is safe, and one that it does not may be.

use std::rc::Rc;

use foldhash::HashMap;
use moorage_model::Name;

use super::demand::{Demand, Sharing};
use super::neighbours::Domains;
use super::problem::Problem;
use crate::index::{NodeId, NodeSet};
use crate::placement::filter::{PodFilter, Spare};
use crate::placement::victims::Victims;

/// Past this many, all pods that a rule counts are taken as rivals, wherever they can go.
const MOST_RIVALS_EXAMINED: usize = 100;
/// Past this many pairs of a reach and a kind of pod, all pods are taken to compete for all nodes.
const MOST_PAIRS_EXAMINED: usize = 4_000_000;
const UNLIMITED: usize = usize::MAX;

/// How other pods could leave a pod without a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Risk {
    /// By taking the slots, the free volumes or the capacity.
    Room,
    /// By taking the topology domains that it could go to.
    Neighbours,
    /// By taking this volume to another node.
    Shared(Name),
}

/// What some pods need in all.
#[derive(Default)]
struct Load<'a> {
    pods: usize,
    /// The most volumes that one of them has.
    widest: usize,
    slots: HashMap<&'a str, usize>,
    /// The slots that are for each shared volume.
    shared: HashMap<&'a Name, usize>,
    /// By class.
    claims: HashMap<&'a Name, Claims>,
}

#[derive(Clone, Copy, Default)]
struct Claims {
    count: usize,
    bytes: i128,
    largest: i64,
}

impl<'a> Load<'a> {
    fn add(&mut self, demand: &Demand<'a>, pods: usize) {
        self.pods += if demand.is_empty() { 0 } else { pods };
        self.widest = self.widest.max(demand.len());
        for need in demand {
            if let Some(driver) = need.driver {
                *self.slots.entry(driver).or_default() += pods;
                need.shared.inspect(|(id, _)| *self.shared.entry(id).or_default() += pods);
            }
            if let Some(new) = &need.new {
                let claims = self.claims.entry(new.class).or_default();
                claims.count += pods;
                claims.bytes += i128::from(new.bytes) * pods as i128;
                claims.largest = claims.largest.max(new.bytes);
            }
        }
    }

    /// What the others can take from a pod that is part of this load.
    fn against(&self, own: &Demand<'a>) -> Rivalry {
        let mut mine = Self::default();
        mine.add(own, 1);
        let mut claims = Claims::default();
        for (all, own) in
            mine.claims.iter().filter_map(|(class, own)| Some((self.claims.get(class)?, own)))
        {
            claims.count += all.count - own.count;
            claims.bytes += all.bytes - own.bytes;
            claims.largest = claims.largest.max(all.largest);
        }
        // The driver of a volume that is yet to be found may be any.
        let contested = |driver: &str| !mine.claims.is_empty() || mine.slots.contains_key(driver);
        let slots = self.slots.iter().filter(|(driver, _)| contested(driver)).map(|(_, it)| it);
        let slots: usize = slots.chain(self.claims.values().map(|it| &it.count)).sum();
        // A volume that the pod has too takes no slot from it.
        let harmless = own.iter().map(|need| match (need.driver, need.shared) {
            (Some(_), Some((id, _))) => self.shared[id],
            _ => usize::from(need.driver.is_some() || need.new.is_some()),
        });
        let slots = slots.saturating_sub(harmless.sum());
        Rivalry { pods: self.pods - mine.pods, widest: self.widest.max(1), slots, claims }
    }
}

/// What a pod's rivals can take from it.
struct Rivalry {
    pods: usize,
    widest: usize,
    slots: usize,
    claims: Claims,
}

impl Rivalry {
    /// How many rival claims it takes to leave too little of `spare`.
    fn cost(&self, spare: &Spare<'_>) -> usize {
        match *spare {
            Spare::Volumes { count, .. } if count < self.claims.count => count + 1,
            Spare::Bytes { bytes, .. } if i128::from(bytes) < self.claims.bytes => {
                (bytes.max(0) / self.claims.largest.max(1)) as usize + 1
            }
            _ => UNLIMITED,
        }
    }
}

/// What one node has to spare once it has a pod.
#[derive(Clone)]
struct Margin<'a> {
    slots: Option<usize>,
    storage: Vec<Spare<'a>>,
}

/// The margins of the nodes for one demand, worked out as they are asked for.
struct Margins<'a, 'b> {
    filter: PodFilter<'a>,
    /// By node, with the demand that it is for.
    known: &'b mut [Option<(usize, Margin<'a>)>],
    demand: usize,
}

impl<'a> Margins<'a, '_> {
    fn of(&mut self, node: NodeId) -> &Margin<'a> {
        let known = &mut self.known[node];
        known.take_if(|(demand, _)| *demand != self.demand);
        let mut measure = || match self.filter.judge(node, &Victims::default()) {
            Ok(_) => Margin {
                slots: self.filter.free_slots(node).map(|free| free.max(0) as usize),
                storage: self.filter.spare_storage(node),
            },
            Err(_) => Margin { slots: Some(0), storage: Vec::new() },
        };
        &known.get_or_insert_with(|| (self.demand, measure())).1
    }
}

/// Pods that can each close one topology domain to a pod.
#[derive(Default)]
struct AntiAffinityPods {
    count: usize,
    /// The widest domains among their rules.
    domains: Option<Rc<Domains>>,
}

struct Assessor<'a> {
    problem: &'a Problem<'a>,
    competes: Vec<bool>,
    /// The competing pods that have each shared volume.
    sharers: HashMap<&'a Name, Vec<usize>>,
    /// How many competing pods there are of each reach, by demand.
    kinds: HashMap<usize, HashMap<usize, usize>>,
    /// Those counts' entries in all.
    entries: usize,
    /// By reach, or for all of them, the load of the pods that can go on any of its nodes.
    loads: HashMap<Option<usize>, Load<'a>>,
    /// By reach and topology key, the domains that it touches.
    covers: HashMap<(usize, Name), Rc<NodeSet>>,
    /// Room for a sum by domain, all zero between uses.
    sums: Vec<usize>,
}

impl<'a> Problem<'a> {
    /// For each pod, how it could be left without a node. `None` for one that cannot be.
    pub fn risks(&'a self) -> Vec<Option<Risk>> {
        let (mut assessor, mut risks) =
            (Assessor::new(self), vec![Some(Risk::Room); self.pods.len()]);
        let mut known = vec![None; self.nodes.len()];
        for (demand, pods) in self.by_demand().into_iter().enumerate() {
            let Some(filter) = self.filter_for(&pods) else { continue };
            let mut margins = Margins { filter, known: &mut known, demand };
            // Pods that no rule between pods binds differ only in their reach.
            let mut by_reach = HashMap::default();
            for pod in pods {
                let mut assess = || assessor.assess(pod, &mut margins).err();
                risks[pod] = match self.neighbours.limiting(pod).next() {
                    None => by_reach.entry(self.members[pod].reach).or_insert_with(assess).clone(),
                    Some(_) => assess(),
                };
            }
        }
        risks
    }
}

impl<'a> Assessor<'a> {
    fn new(problem: &'a Problem<'a>) -> Self {
        let competes: Vec<_> = (0..problem.pods.len()).map(|pod| problem.competes(pod)).collect();
        let (mut sharers, mut kinds) =
            (HashMap::<_, Vec<_>>::default(), HashMap::<_, HashMap<_, _>>::default());
        for (pod, member) in problem.members.iter().enumerate().filter(|(pod, _)| competes[*pod]) {
            *kinds.entry(member.reach).or_default().entry(member.demand).or_default() += 1;
            for (id, _) in problem.demand(pod).iter().filter_map(|need| need.shared) {
                sharers.entry(id).or_default().push(pod);
            }
        }
        let entries = kinds.values().map(HashMap::len).sum();
        let (loads, covers) = Default::default();
        Self {
            problem,
            competes,
            sharers,
            kinds,
            entries,
            loads,
            covers,
            sums: vec![0; problem.nodes.len() + 1],
        }
    }

    fn assess(&mut self, pod: usize, margins: &mut Margins<'a, '_>) -> Result<(), Risk> {
        if !self.problem.fits_alone(pod) {
            return Err(Risk::Neighbours);
        }
        self.check_sharing(pod)?;
        let (rivalry, repellers) = (self.rivalry(pod), self.repellers(pod)?);
        let mut outlasts = |repellers: &AntiAffinityPods| {
            [false, true]
                .into_iter()
                .any(|by_pods| self.outlasts(pod, margins, &rivalry, repellers, by_pods))
        };
        match outlasts(&repellers) {
            true => Ok(()),
            false if repellers.count > 0 && outlasts(&AntiAffinityPods::default()) => {
                Err(Risk::Neighbours)
            }
            false => Err(Risk::Room),
        }
    }

    /// kube-scheduler does not keep the pods of a ReadWriteOnce volume together.
    fn check_sharing(&self, pod: usize) -> Result<(), Risk> {
        let problem = self.problem;
        for (id, sharing) in problem.demand(pod).iter().filter_map(|need| need.shared) {
            let sharers = &self.sharers[id];
            let together = || {
                problem.reach(pod).count_ones(..) == 1
                    && sharers
                        .iter()
                        .all(|it| problem.members[*it].reach == problem.members[pod].reach)
            };
            let safe = match sharing {
                Sharing::Anywhere => true,
                Sharing::OneNode => together(),
                Sharing::Exclusive => false,
            };
            if !safe && sharers.iter().any(|other| *other != pod) {
                return Err(Risk::Shared(id.clone()));
            }
        }
        Ok(())
    }

    fn rivalry(&mut self, pod: usize) -> Rivalry {
        let problem = self.problem;
        let apart = self.entries * self.kinds.len() <= MOST_PAIRS_EXAMINED;
        let reach = apart.then_some(problem.members[pod].reach);
        let load = self.loads.entry(reach).or_insert_with(|| {
            let mut load = Load::default();
            for (other, demands) in &self.kinds {
                let meets = !apart || !problem.reaches[*other].is_disjoint(problem.reach(pod));
                for (demand, pods) in demands {
                    let demand = &problem.demands[*demand];
                    // Storage can also be taken from nodes that the pod cannot go on.
                    if meets || demand.iter().any(|need| need.new.is_some()) {
                        load.add(demand, *pods);
                    }
                }
            }
            load
        });
        load.against(problem.demand(pod))
    }

    fn cover(&mut self, pod: usize, domains: &Domains) -> Rc<NodeSet> {
        let cover = self.covers.entry((self.problem.members[pod].reach, domains.key.clone()));
        cover.or_insert_with(|| domains.covering(self.problem.reach(pod)).into()).clone()
    }

    /// Fails if their rules' domains cut across each other, which the count cannot follow.
    fn repellers(&mut self, pod: usize) -> Result<AntiAffinityPods, Risk> {
        let problem = self.problem;
        let (mut rivals, mut unexamined, mut keys) = (Vec::new(), 0, Vec::new());
        for counter in problem.neighbours.limiting(pod) {
            let (before, own) = (rivals.len() + unexamined, self.cover(pod, &counter.domains));
            if counter.movers.len() > MOST_RIVALS_EXAMINED {
                unexamined += counter.movers.len();
            } else {
                for &other in counter.movers.iter().filter(|other| **other != pod) {
                    if self.competes[other]
                        && !self.cover(other, &counter.domains).is_disjoint(&own)
                    {
                        rivals.push(other);
                    }
                }
            }
            if rivals.len() + unexamined > before {
                keys.push((own.count_ones(..), &counter.domains));
            }
        }
        rivals.sort_unstable();
        rivals.dedup();
        keys.sort_by_key(|(domains, _)| *domains);
        let Some(((_, widest), narrower)) = keys.split_first() else {
            return Ok(AntiAffinityPods::default());
        };
        for (_, domains) in narrower.iter().filter(|(_, it)| it.key != widest.key) {
            let mut within = HashMap::default();
            let nested = problem.reach(pod).ones().all(|node| {
                domains.of(node).is_none_or(|it| {
                    *within.entry(it).or_insert(widest.of(node)) == widest.of(node)
                })
            });
            if !nested {
                return Err(Risk::Neighbours);
            }
        }
        Ok(AntiAffinityPods { count: rivals.len() + unexamined, domains: Some(Rc::clone(widest)) })
    }

    /// Whether it takes more than the rivals have to close every node to `pod`, even after each
    /// repeller has closed the domain that is worth most. Slots are counted in volumes, or `by_pods`.
    ///
    /// A node is worth the least that closes it. Nodes that draw on the same storage share its worth.
    fn outlasts(
        &mut self,
        pod: usize,
        margins: &mut Margins<'a, '_>,
        rivalry: &Rivalry,
        repellers: &AntiAffinityPods,
        by_pods: bool,
    ) -> bool {
        let (unit, slots) =
            if by_pods { (rivalry.widest, rivalry.pods) } else { (1, rivalry.slots) };
        let claims = rivalry.claims.count;
        let (mut slot_budget, mut claim_budget) = (0, 0);
        let (mut total, mut largest, mut touched) = (0, 0, Vec::new());
        let mut drawn = HashMap::<&Name, usize>::default();
        let mut safe = false;
        for node in self.problem.options(pod) {
            let margin = margins.of(node);
            let mut worth = slots + claims + 1;
            if let Some(free) = margin.slots.filter(|free| *free < rivalry.slots) {
                (worth, slot_budget) = ((free + 1).div_ceil(unit), slots);
            }
            let limited = margin.storage.iter().map(|it| (it.source(), rivalry.cost(it)));
            let limited = limited.filter(|(_, cost)| *cost != UNLIMITED);
            for (source, cost) in limited.clone() {
                let left = cost.saturating_sub(drawn.get(source).copied().unwrap_or(0));
                (worth, claim_budget) = (worth.min(left), claims);
            }
            limited.for_each(|(source, _)| *drawn.entry(source).or_default() += worth);

            // Nodes without the label are in no domain, and are taken as one.
            let domain = repellers.domains.as_ref().and_then(|it| it.of(node));
            let domain = domain.unwrap_or(self.sums.len() - 1);
            touched.extend((self.sums[domain] == 0 && worth > 0).then_some(domain));
            self.sums[domain] += worth;
            (total, largest) = (total + worth, largest.max(self.sums[domain]));
            safe = total
                > largest
                    .saturating_mul(repellers.count)
                    .saturating_add(slot_budget + claim_budget);
            if safe {
                break;
            }
        }
        let mut sums: Vec<_> =
            touched.into_iter().map(|it| std::mem::take(&mut self.sums[it])).collect();
        safe || {
            sums.sort_unstable();
            sums.iter().rev().skip(repellers.count).sum::<usize>() > slot_budget + claim_budget
        }
    }
}
