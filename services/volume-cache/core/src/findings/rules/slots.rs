//! Nodes with more volumes than their limit.

use moorage_proto::volumecache::v1::{Finding, FindingReason, Severity, SubjectKind};

use super::finding::{FindingBuilder, quoted, subject};
use super::state::{ClusterState, GRACE_PERIOD};
use super::volume_on_node::{VolumeOnNode, keys};
use crate::cache::{Facet, NodeView};
use crate::graph::AttachState;

pub fn over_limit<'a>(
    cluster: ClusterState<'a>,
    node: &'a NodeView,
) -> impl Iterator<Item = Finding> {
    node.slots.iter().filter_map(move |slots| {
        let allowed = slots.allowed().filter(|allowed| slots.used > *allowed)?;
        let volumes = cluster.cache.volumes().under(Facet::Node, &node.name);
        let uses: Vec<_> = volumes
            .filter(|volume| volume.driver == slots.driver && volume.takes_slot)
            .filter_map(|volume| Some(VolumeOnNode::new(cluster, volume, volume.on(&node.name)?)))
            .collect();
        let leaving = uses.iter().filter(|here| here.on.state == AttachState::Detaching && cluster.within(here.on.since, GRACE_PERIOD));
        let waiting = uses.iter().filter(|here| !matches!(here.on.state, AttachState::Attached | AttachState::NoAttachNeeded));
        let mut held_up: Vec<_> = waiting.flat_map(VolumeOnNode::pods).collect();
        held_up.retain(|(_, pod)| !pod.running);

        let ordinary = leaving.count() >= (slots.used - allowed) as usize;
        let severity = match (ordinary, held_up.is_empty()) {
            (true, _) => Severity::Info,
            (false, true) => Severity::Warning,
            (false, false) => Severity::Critical,
        };
        let message = format!("Node {} is over its attach limit: {} volumes of {} hold a slot or want one, and it has {allowed}.", node.name, slots.used, slots.driver);
        let draft = FindingBuilder::new(FindingReason::OverLimit, severity, subject(SubjectKind::Node, &node.name), message).involving(SubjectKind::Pod, keys(&held_up));
        let draft = if ordinary { draft.waiting_helps("enough volumes are detaching", None) } else { draft.waiting_may_help("volumes leave the node, or its limit rises") };
        Some(draft.next("Move pods off it, starting with those that wait.", format!("moorage volumes --node {}", quoted(&node.name))))
    })
}
