//! Nodes with more volumes than their limit.

use moorage_proto::volumecache::v1::{FindingReason, SubjectKind};

use super::subjects::keys;
use super::volume_on_node::VolumeOnNode;
use crate::cache::Slots;
use crate::findings::finding::{FindingBuilder, Found, critical_if, info_while, subject};
use crate::findings::reader::{ClusterReader, GRACE_PERIOD};
use crate::findings::wording::shell_word;
use crate::graph::AttachState;

pub fn over_limit(cluster: ClusterReader, node: &str) -> Vec<Found> {
    let slots = cluster.node_view(node).into_iter().flat_map(|view| &view.slots);
    slots.filter_map(|slots| check(cluster, node, slots)).collect()
}

fn check(cluster: ClusterReader, node: &str, slots: &Slots) -> Option<Found> {
    let Slots { driver, used, .. } = slots;
    let allowed = slots.allowed().filter(|allowed| used > allowed)?;
    let volumes = cluster.volumes_on(node).filter(|it| it.driver == *driver && it.takes_slot);
    let uses: Vec<_> =
        volumes.filter_map(|it| Some(VolumeOnNode::new(cluster, it, it.on(node)?))).collect();
    let leaving = uses.iter().filter(|it| {
        it.on.state == AttachState::Detaching && cluster.within(it.on.since, GRACE_PERIOD)
    });
    let waiting = uses
        .iter()
        .filter(|it| !matches!(it.on.state, AttachState::Attached | AttachState::NoAttachNeeded));
    let held_up: Vec<_> =
        waiting.flat_map(VolumeOnNode::pods).filter(|(_, pod)| !pod.running).collect();

    let ordinary = leaving.count() >= (used - allowed) as usize;
    let severity = info_while(ordinary, critical_if(!held_up.is_empty()));
    let message = format!(
        "Node {node} is over its attach limit: {used} volumes of {driver} hold a slot or want one, and it has {allowed}."
    );
    let draft = FindingBuilder::new(
        FindingReason::OverLimit,
        severity,
        subject(SubjectKind::Node, node),
        message,
    )
    .instance(driver)
    .involving(SubjectKind::Pod, keys(&held_up));
    let draft = match ordinary {
        true => draft.waiting_helps("enough volumes are detaching"),
        false => draft.waiting_may_help("volumes leave the node, or its limit rises"),
    };
    Some(draft.next(
        "Move pods off it, starting with those that wait.",
        format!("moorage volumes --node {}", shell_word(node)),
    ))
}
