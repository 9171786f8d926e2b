//! A volume that only lost nodes can reach.

use jiff::SignedDuration;
use moorage_model::Name;
use moorage_proto::volumecache::v1::{FindingReason, SubjectKind};

use super::subjects::keys;
use super::volume_on_node::{called, claimants, draft};
use crate::findings::finding::{Cause, Found, critical_if, info_while};
use crate::findings::reader::{ClusterReader, NodeState};
use crate::findings::wording::{kubectl, lasting, listed};
use crate::graph::Volume;
use crate::objects::{Kind, Topic};

pub const REPAIR_NODE: &str = "Bring the node back with its disk, or restore the data into a new claim. Deleting the claim gives the data up.";
pub const REPAIR_ZONE: &str = "Repair the nodes there, or add one.";

/// How long it may take to add a node, and how long once an autoscaler has said that it does.
const NEW_NODE: SignedDuration = SignedDuration::from_mins(5);
pub const SCALE_UP: SignedDuration = SignedDuration::from_mins(15);

pub fn check(cluster: ClusterReader, volume: &Volume) -> Option<Found> {
    let is_up = |node: &Name| cluster.node_state(node) == NodeState::Up;
    if !cluster.gaps.covers(&[Kind::Node])
        || volume.nodes.iter().any(|on| on.observed && is_up(&on.node))
    {
        return None;
    }
    let backing = volume.backings.iter().find(|backing| !backing.claims.is_empty())?;
    let record = cluster.persistent_volume(&backing.name)?;
    let (hosts, zones) = (record.location().hosts(), record.location().zones());
    let pods: Vec<_> = claimants(cluster, volume).filter(|(_, pod)| !pod.finished).collect();
    // A zone may be scaled to nothing while nobody needs its volumes. A node's own disk is lost.
    let lost_disk = backing.local.as_ref().is_some_and(|local| !local.hosts.iter().any(is_up));
    if record.affinity.is_none() && zones.is_empty() || pods.is_empty() && !lost_disk {
        return None;
    }
    let reach = Some(cluster.reach(record)).filter(|reach| !reach.any_up)?;
    let (gone, since) = (reach.nodes.is_empty(), reach.down_since);
    let needed = match &pods[..] {
        [] => String::new(),
        pods => format!(" Pod {} needs it.", listed(keys(pods))),
    };
    let finding = |severity, place: String| {
        let message =
            format!("The data of {} is {place}; failover cannot help.{needed}", called(volume));
        draft(volume, FindingReason::PinnedToLostNodes, severity, message)
            .involving(SubjectKind::Pod, keys(&pods))
            .involving(SubjectKind::Node, volume.nodes.iter().map(|on| on.node.as_str()))
    };
    let (severity, look) =
        (critical_if(!pods.is_empty()), kubectl("describe", "pv", &backing.name));

    if record.local.is_some() || !hosts.is_empty() || reach.nodes.len() == 1 && zones.is_empty() {
        let names = if gone {
            record.location().places()
        } else {
            reach.nodes.iter().map(Name::as_str).collect()
        };
        let state = match gone {
            true => "no longer exists".into(),
            false => format!("has not been Ready{}", lasting(since)),
        };
        let draft = finding(severity, format!("on a lost node, {}, which {state}", listed(&names)))
            .involving(SubjectKind::Node, names.iter().take(10))
            .caused_by(names.first().map(|node| cluster.outage(&Name::new(node))))
            .since(since);
        let draft = match gone {
            true => draft.waiting_will_not_help("no other node has the disk"),
            false => draft.waiting_may_help("the node comes back"),
        };
        return Some(draft.next(REPAIR_NODE, look));
    }

    let wanted = pods.iter().filter_map(|(_, pod)| pod.since).min();
    let scaling = pods
        .iter()
        .filter_map(|(key, pod)| cluster.pod_event(key, pod, Topic::ScaleUp))
        .map(|it| it.first)
        .min();
    let unplaced = pods.iter().all(|(_, pod)| pod.node.is_none());
    let coming = unplaced
        && (cluster.within(if gone { wanted } else { reach.newest }, NEW_NODE)
            || cluster.within(scaling.flatten(), SCALE_UP));
    let place = match &zones[..] {
        [] => format!("pinned by its node affinity to {}", listed(record.location().places())),
        zones => format!("in a lost zone, {}", listed(zones)),
    };
    let state = match gone {
        true if scaling.is_some() => {
            "which has no nodes, though an autoscaler has said that it adds one".into()
        }
        true => "which has no nodes".into(),
        false => format!("where no node has been Ready{}", lasting(since)),
    };
    let own = volume.nodes.iter().map(|on| &on.node).chain(reach.nodes.first());
    let zone =
        own.filter_map(|node| cluster.node(node)).find_map(|node| Name::non_empty(&node.zone));
    let draft = finding(info_while(coming, severity), format!("{place}, {state}"))
        .caused_by(zone.or_else(|| zones.first().map(|zone| Name::new(zone))).map(Cause::Zone))
        .since(if gone { wanted.filter(|_| unplaced) } else { since });
    let hope = if coming {
        "a node is being added there, as an autoscaler does"
    } else {
        "a node there becomes Ready"
    };
    Some(
        draft
            .waiting_may_help(hope)
            .next(if coming { "Check that one comes, or add one." } else { REPAIR_ZONE }, look),
    )
}
