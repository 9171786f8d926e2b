//! Nodes with more volumes than their limit.

use super::finding::{Draft, quoted, subject};
use super::spot::{Spot, keys};
use super::{Finding, FindingReason, ORDINARY, Scene, Severity, SubjectKind};
use crate::cache::{Facet, NodeView};
use crate::graph::AttachState;

pub fn over_limit<'a>(scene: Scene<'a>, node: &'a NodeView) -> impl Iterator<Item = Finding> {
    node.slots.iter().filter_map(move |slots| {
        let allowed = slots.allowed().filter(|allowed| slots.used > *allowed)?;
        let volumes = scene.cache.volumes().under(Facet::Node, &node.name);
        let spots: Vec<_> = volumes
            .filter(|volume| volume.driver == slots.driver && volume.takes_slot)
            .filter_map(|volume| Some(Spot::new(scene, volume, volume.on(&node.name)?)))
            .collect();
        let leaving = spots.iter().filter(|spot| spot.on.state == AttachState::Detaching && scene.within(spot.on.since, ORDINARY));
        let waiting = spots.iter().filter(|spot| !matches!(spot.on.state, AttachState::Attached | AttachState::NoAttachNeeded));
        let mut held_up: Vec<_> = waiting.flat_map(Spot::pods).collect();
        held_up.retain(|(_, pod)| !pod.running);

        let ordinary = leaving.count() >= (slots.used - allowed) as usize;
        let severity = match (ordinary, held_up.is_empty()) {
            (true, _) => Severity::Info,
            (false, true) => Severity::Warning,
            (false, false) => Severity::Critical,
        };
        let message = format!("Node {} is over its attach limit: {} volumes of {} hold a slot or want one, and it has {allowed}.", node.name, slots.used, slots.driver);
        let draft = Draft::new(FindingReason::OverLimit, severity, subject(SubjectKind::Node, &node.name), message).involving(SubjectKind::Pod, keys(&held_up));
        let draft = if ordinary { draft.waiting_helps("enough volumes are detaching", None) } else { draft.waiting_may_help("volumes leave the node, or its limit rises") };
        Some(draft.next("Move pods off it, starting with those that wait.", format!("moorage volumes --node {}", quoted(&node.name))))
    })
}
