//! How much of each CSIStorageCapacity is spoken for, beyond what its driver has reported.

use foldhash::{HashMap, HashSet};
use moorage_model::Key;

use crate::index::{Item, NodeId, Regions};
use crate::objects::Capacity;
use crate::placement::state::SchedulingState;
use crate::rules::Rules;

/// One CSIStorageCapacity.
pub type Pool = Item<Capacity>;

/// The bytes spoken for, by pool.
#[derive(Default)]
pub struct Usage<'a> {
    by_others: HashMap<&'a Key, i64>,
    /// What the pod's own claims take on the node at hand.
    own: Vec<(&'a Key, i64)>,
    /// The pod's claims are added up. kube-scheduler compares each with the capacity alone.
    summed: bool,
}

impl<'a> Usage<'a> {
    /// Counts every claim but those in `own`, which are about to be charged.
    pub fn new(state: SchedulingState<'a>, own: &[&'a Key]) -> Self {
        let mut usage = Self { summed: state.rules == Rules::Strict, ..Self::default() };
        let mut counted: HashSet<_> = own.iter().copied().collect();
        for (claim, charge) in state.store.charges(&state.cache.graph) {
            if counted.insert(claim) {
                usage.add(&charge.pool, charge.bytes);
            }
        }
        if state.rules == Rules::Upstream {
            return usage;
        }
        // These were placed by another scheduler, or under an earlier leader.
        let index = state.index();
        for (_, claim) in state.cache.graph.provisioning().filter(|(key, _)| !counted.contains(key))
        {
            let node = claim.selected_node.as_ref().and_then(|node| index.topology.id(node));
            let pools = node.zip(index.pools(&claim.class));
            let reached = pools.into_iter().flat_map(|(node, pools)| pools.reached_from(node));
            if let Some(pool) = reached.max_by_key(|pool| pool.bytes) {
                usage.add(&pool.name, claim.shape.bytes);
            }
        }
        usage
    }

    fn add(&mut self, pool: &'a Key, bytes: i64) {
        let used = self.by_others.entry(pool).or_default();
        *used = used.saturating_add(bytes);
    }

    /// Forgets what the pod's own claims took.
    pub fn reset(&mut self) {
        self.own.clear();
    }

    /// The bytes of `pool` that are spoken for, the pod's own included.
    pub fn of(&self, pool: &Pool) -> i64 {
        let own = self.own.iter().filter(|(key, _)| **key == pool.name).map(|(_, bytes)| *bytes);
        own.fold(self.of_others(pool), i64::saturating_add)
    }

    fn of_others(&self, pool: &Pool) -> i64 {
        self.by_others.get(&pool.name).copied().unwrap_or(0)
    }

    /// The pool with the least to spare among those of `node` that have room for `bytes`.
    pub fn find(&self, pools: &'a Regions<Capacity>, node: NodeId, bytes: i64) -> Option<&'a Pool> {
        let spare = |pool: &'a Pool| {
            let Capacity { free, largest, .. } = pool.record;
            let largest = largest.or(free).filter(|largest| *largest >= bytes)?;
            // A driver that reports only its largest volume says nothing of the total.
            let total = free.map_or(i64::MAX, |free| free.max(largest));
            let used = if self.summed { self.of(pool) } else { self.of_others(pool) };
            Some(((total - bytes).checked_sub(used).filter(|spare| *spare >= 0)?, pool))
        };
        pools
            .reached_from(node)
            .filter_map(spare)
            .min_by_key(|(spare, _)| *spare)
            .map(|(_, pool)| pool)
    }

    /// Notes that one of the pod's claims takes `bytes` of `pool`.
    pub fn take(&mut self, pool: &'a Pool, bytes: i64) {
        self.own.push((&pool.name, bytes));
    }
}
