//! The nodes from which a bound volume can be used.

use moorage_model::Name;

use crate::index::{NodeSet, Place};
use crate::objects::PersistentVolume;
use crate::placement::cause::Cause;
use crate::placement::claims::Bound;
use crate::placement::state::SchedulingState;
use crate::rules::Rules;

/// The only nodes that are free of one cause.
pub struct Gate {
    pub cause: Cause,
    pub allowed: NodeSet,
}

pub(super) fn of_bound(state: SchedulingState<'_>, bound: &Bound<'_>) -> Vec<Gate> {
    let (claim, volume) = (|| bound.key.clone(), || bound.name.clone());
    let index = state.index();
    let mut gates = vec![Gate {
        cause: Cause::NodeAffinity { claim: claim(), volume: volume() },
        allowed: by_affinity(state, bound.volume),
    }];
    if let Some(migration) = bound.volume.source.migration.filter(|it| !it.translatable) {
        let mut allowed = index.topology.all();
        allowed.difference_with(&index.occupancy.migrated(migration.plugin));
        gates.push(Gate { cause: Cause::VolumeInvalid { volume: volume() }, allowed });
    }
    // kube-scheduler overlooks the zone labels of an ephemeral volume.
    if state.rules == Rules::Strict || !bound.ephemeral {
        let allowed = Place::of_zones(bound.volume).nodes(&index.topology);
        gates.push(Gate { cause: Cause::Zone { claim: claim(), volume: volume() }, allowed });
    }
    gates
}

/// Whether `node` can use a volume that has just been bound for it.
pub fn reaches(state: SchedulingState<'_>, node: &Name, volume: &PersistentVolume) -> bool {
    let topology = &state.index().topology;
    topology.id(node).is_some_and(|node| {
        by_affinity(state, volume).contains(node)
            && (state.rules == Rules::Upstream
                || Place::of_zones(volume).nodes(topology).contains(node))
    })
}

/// A node that hands an in-tree volume to its CSI driver is matched by that driver's zone label.
fn by_affinity(state: SchedulingState<'_>, volume: &PersistentVolume) -> NodeSet {
    let index = state.index();
    let place = Place::of_affinity(volume, state.rules);
    let mut nodes = place.nodes(&index.topology);
    if let Some(migration) = volume.source.migration
        && let Some(label) = migration.plugin.zone_label()
    {
        let migrated = index.occupancy.migrated(migration.plugin);
        let mut translated = place.translated(&volume.labels, label).nodes(&index.topology);
        translated.intersect_with(&migrated);
        nodes.difference_with(&migrated);
        nodes.union_with(&translated);
    }
    nodes
}
