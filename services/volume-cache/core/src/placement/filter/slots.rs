//! Whether a node has the attach slots for a pod's volumes.

use foldhash::HashMap;
use moorage_model::{Key, Name};

use crate::index::{DriverSlots, NodeId, Slot, SlotUse};
use crate::objects::source::Source;
use crate::placement::candidate::Candidate;
use crate::placement::cause::Cause;
use crate::placement::reservation::record::{ClaimPlan, Method, Reservation};
use crate::placement::state::SchedulingState;
use crate::placement::victims::{Order, Victims};
use crate::rules::Rules;

/// The pod's volumes of one driver, each once.
struct Need<'a> {
    driver: &'a str,
    /// The driver's name, if nodes that do not list it are to be refused.
    required: Option<&'a Name>,
    ids: Vec<&'a Name>,
    /// How many of `ids` are the same on every node.
    fixed: usize,
}

/// How one driver's slots on one node would stand.
struct Tally {
    limit: i32,
    used: i32,
    new: i32,
}

impl Tally {
    fn free(&self) -> i32 {
        self.limit - self.used - self.new
    }
}

pub struct Slots<'a> {
    state: SchedulingState<'a>,
    pod: &'a Candidate,
    needs: Vec<Need<'a>>,
    /// Volumes that the pod has already, and that do not count on every node.
    occasional: Vec<Slot<'a>>,
}

impl<'a> Slots<'a> {
    pub fn new(state: SchedulingState<'a>, pod: &'a Candidate, sources: &[&'a Source]) -> Self {
        let (constant, occasional): (Vec<_>, _) = sources
            .iter()
            .filter_map(|source| Slot::of_source(source))
            .partition(|slot| state.rules == Rules::Strict || slot.is_always_counted());
        let mut slots = Self { state, pod, needs: Vec::new(), occasional };
        constant.into_iter().for_each(|slot| slots.add(slot));
        slots.needs.iter_mut().for_each(|need| need.fixed = need.ids.len());
        slots
    }

    /// Sets the slots that the waiting claims need on `node`.
    pub fn need(&mut self, node: NodeId, slots: impl Iterator<Item = Slot<'a>>) {
        self.needs.iter_mut().for_each(|need| need.ids.truncate(need.fixed));
        let node = self.state.index().topology.text(node);
        for slot in slots.chain(self.occasional.clone()) {
            if self.counts(&slot, node) {
                self.add(slot);
            }
        }
    }

    fn add(&mut self, Slot { id, driver, .. }: Slot<'a>) {
        match self.needs.iter_mut().find(|need| need.driver == driver) {
            Some(need) if need.ids.contains(&id) => {}
            Some(need) => need.ids.push(id),
            None => {
                // A driver that no node lists may not be a CSI driver, or may not register.
                let strict = self.state.rules == Rules::Strict;
                let listed = self.state.index().occupancy.installed(driver).filter(|_| strict);
                let record = self.state.cache.graph.records.csi_drivers.get_key_value(driver);
                let required =
                    listed.or(record.filter(|(_, it)| it.required_on_node).map(|(name, _)| name));
                self.needs.push(Need { driver, required, ids: vec![id], fixed: 0 });
            }
        }
    }

    fn drivers(&self, node: NodeId) -> impl Iterator<Item = (&Need<'a>, Option<&'a DriverSlots>)> {
        let occupancy = &self.state.index().occupancy;
        let needs = self.needs.iter().filter(|need| !need.ids.is_empty());
        needs.map(move |need| (need, occupancy.counts(node, need.driver)))
    }

    /// Refuses a node that does not list a driver yet: its limit is unknown, not absent.
    pub fn check_drivers(&self, node: NodeId) -> Result<(), Cause> {
        match self
            .drivers(node)
            .find_map(|(need, counts)| need.required.filter(|_| counts.is_none()))
        {
            Some(driver) => Err(Cause::DriverNotInstalled { driver: driver.clone() }),
            None => Ok(()),
        }
    }

    /// How many victims must go for `node` to have the slots.
    pub fn evictions(&self, node: NodeId, victims: &Victims) -> Result<usize, Cause> {
        let mut evictions = 0;
        for (need, counts) in self.drivers(node) {
            let Some(counts) = counts.filter(|counts| !self.is_roomy(node, need, counts)) else {
                continue;
            };
            let Some(tally) = self.tally(node, need, counts) else { continue };
            // A node that is over its limit still takes a pod that adds nothing to it.
            if tally.new > 0 && tally.free() < 0 {
                let name = self.state.index().topology.name(node);
                let freed = self.freed(name, need, victims.for_node(name));
                let enough = freed.get(tally.free().unsigned_abs() as usize - 1);
                let count =
                    enough.ok_or_else(|| Cause::AttachLimit { driver: counts.driver.clone() })?;
                evictions = evictions.max(*count);
            }
        }
        Ok(evictions)
    }

    /// The fewest slots that any of the pod's drivers would have left on `node`.
    pub fn fewest_free(&self, node: NodeId) -> Option<i32> {
        self.drivers(node)
            .filter_map(|(need, counts)| Some(self.tally(node, need, counts?)?.free()))
            .min()
    }

    /// Whether there is room even if no volume shares a slot, which spares most nodes a tally.
    fn is_roomy(&self, node: NodeId, need: &Need<'a>, counts: &DriverSlots) -> bool {
        let (limit, used) = match self.state.rules {
            Rules::Upstream => (counts.published, counts.counted),
            Rules::Strict => (counts.allowed, counts.held + counts.promised),
        };
        limit.is_none_or(|limit| {
            let reserved = self.state.store.on_node(self.state.index().topology.text(node));
            let most = need.ids.len() + reserved.map(|it| it.pod.pod.volumes.len()).sum::<usize>();
            used + most as i32 <= limit
        })
    }

    /// `None` if there is no limit.
    fn tally(&self, node: NodeId, need: &Need<'a>, counts: &DriverSlots) -> Option<Tally> {
        let slot_use = |id: &Name| self.state.index().occupancy.slot_use(node, id);
        let (limit, used, in_used, reusable) = match self.state.rules {
            // The pod's own volume counts twice where it is attached and no pod wants it.
            Rules::Upstream => (
                counts.published?,
                counts.counted,
                SlotUse::WANTED | SlotUse::ATTACHED,
                SlotUse::WANTED,
            ),
            // Pods that were each promised a slot must not all wait for one another.
            Rules::Strict
                if counts.promised > 0
                    && need.ids.iter().any(|id| slot_use(id).contains(SlotUse::PROMISED)) =>
            {
                (counts.allowed?, counts.held, SlotUse::HELD, SlotUse::HELD)
            }
            Rules::Strict => (
                counts.allowed?,
                counts.held + counts.promised,
                SlotUse::HELD | SlotUse::PROMISED,
                SlotUse::HELD,
            ),
        };
        let name = self.state.index().topology.name(node);
        let mut reserved: Vec<_> = self.reserved(name, need.driver).map(|(_, id)| id).collect();
        reserved.sort();
        reserved.dedup();
        let uncounted = reserved.iter().filter(|id| !slot_use(id).intersects(in_used)).count();
        let new = need
            .ids
            .iter()
            .filter(|id| !slot_use(id).intersects(reusable) && !reserved.contains(id));
        Some(Tally { limit, used: used + uncounted as i32, new: new.count() as i32 })
    }

    fn counts(&self, slot: &Slot<'_>, node: &str) -> bool {
        self.state.rules == Rules::Strict || slot.is_counted_upstream(&self.state.cache.graph, node)
    }

    /// Each other pod that is reserved on `node`, with each of its slots of `driver`.
    fn reserved(&self, node: &str, driver: &str) -> impl Iterator<Item = (&'a Key, &'a Name)> {
        let others = self.state.store.on_node(node).filter(|it| !it.is_for(self.pod));
        others.flat_map(move |reservation| {
            let slots = self
                .slots_of(reservation)
                .filter(move |slot| slot.driver == driver && self.counts(slot, node));
            slots.map(|slot| (&reservation.pod.key, slot.id))
        })
    }

    /// A claim that is still unbound takes the slot of the volume that is held for it.
    fn slots_of(&self, reservation: &'a Reservation) -> impl Iterator<Item = Slot<'a>> + use<'a> {
        let graph = &self.state.cache.graph;
        let matched = |plan: &'a ClaimPlan| match &plan.method {
            Method::Static(volume) if graph.claim(&plan.claim.key)?.persistent_volume.is_none() => {
                Some((&plan.claim.key, graph.persistent_volume(volume)?))
            }
            _ => None,
        };
        let matched = move || reservation.claims.iter().filter_map(matched);
        Slot::of_pod(graph, &reservation.pod.pod)
            .filter(move |slot| matched().all(|(claim, _)| claim != slot.id))
            .chain(matched().filter_map(|(_, volume)| Slot::of_source(&volume.source)))
    }

    /// For each slot that evicting `victims` would free, how many of them must go, fewest first.
    fn freed(&self, node: &Name, need: &Need<'a>, victims: &Order) -> Vec<usize> {
        if !victims.touches(node) {
            return Vec::new();
        }
        let cache = self.state.cache;
        let running = cache.graph.pods_on(node).flat_map(|(key, pod)| {
            let slots = Slot::of_pod(&cache.graph, pod)
                .filter(|slot| slot.driver == need.driver && self.counts(slot, node));
            slots.map(move |slot| (key, slot.id))
        });
        let mut users = HashMap::<&Name, Vec<&Key>>::default();
        for (pod, id) in running.chain(self.reserved(node, need.driver)) {
            users.entry(id).or_default().push(pod);
        }
        let declared = |id: &str| {
            let on = cache.volumes().get(id).and_then(|volume| volume.on(node));
            self.state.rules == Rules::Strict && on.is_some_and(|on| on.declared.is_some())
        };
        users.retain(|id, _| !need.ids.contains(id) && !declared(id));
        let mut counts: Vec<_> =
            users.into_values().filter_map(|pods| victims.count_for(pods)).collect();
        counts.sort_unstable();
        counts
    }
}
