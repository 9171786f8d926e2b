//! A volume that only lost nodes can reach.

use std::sync::Arc;

use jiff::SignedDuration;
use moorage_model::Name;
use moorage_proto::volumecache::v1::{FindingReason, SubjectKind};

use super::subjects::keys;
use super::volume_on_node::{called, claimants, draft};
use crate::findings::finding::{Cause, Found, critical_if, info_while};
use crate::findings::queries::Reach;
use crate::findings::reader::{ClusterReader, NodeState};
use crate::findings::wording::{kubectl, lasting, listed};
use crate::graph::{Backing, Marks, Volume};
use crate::objects::{Kind, PersistentVolume, Topic};

pub const REPAIR_NODE: &str = "Bring the node back with its disk, or restore the data into a new claim. Deleting the claim gives the data up.";
pub const REPAIR_ZONE: &str = "Repair the nodes there, or add one.";

/// How long it may take to add a node, and how long once an autoscaler has said that it does.
const NEW_NODE: SignedDuration = SignedDuration::from_mins(5);
pub const SCALE_UP: SignedDuration = SignedDuration::from_mins(15);

/// Whether only some nodes can reach the volume.
pub fn is_tied(record: &PersistentVolume) -> bool {
    record.affinity.is_some() || !record.location().zones().is_empty()
}

/// A volume that is needed, and that no node which is up can reach.
pub struct Pinned<'a> {
    cluster: ClusterReader<'a>,
    volume: &'a Volume,
    backing: &'a Backing,
    record: &'a PersistentVolume,
    reach: Arc<Reach>,
}

impl<'a> Pinned<'a> {
    /// `near` is a node that the caller has read, and that may have the volume.
    pub fn of(cluster: ClusterReader<'a>, volume: &'a Volume, near: Option<&Name>) -> Option<Self> {
        let backing = volume.backings.iter().find(|backing| !backing.claims.is_empty())?;
        let record = cluster.persistent_volume(&backing.name).filter(|it| is_tied(it))?;
        if !cluster.gaps.covers(&[Kind::Node]) {
            return None;
        }
        let reach = cluster.lost_reach(record)?;
        if cluster.is_on_live_node(volume, Marks::OBSERVED, near) {
            return None;
        }
        // A zone may be scaled to nothing while nobody needs its volumes. A node's own disk is lost.
        let is_up = |node: &Name| cluster.node_state(node) == NodeState::Up;
        let lost_disk = backing.local.as_ref().is_some_and(|local| !local.hosts.iter().any(is_up));
        let is_needed = lost_disk || claimants(cluster, volume).any(|(_, pod)| !pod.finished);
        is_needed.then_some(Self { cluster, volume, backing, record, reach })
    }

    /// The nodes that have its data, unless it is in a zone or the like.
    fn hosts(&self) -> Option<Vec<&str>> {
        let (location, nodes) = (self.record.location(), &self.reach.nodes);
        let is_on_hosts = self.record.local.is_some()
            || !location.hosts().is_empty()
            || nodes.len() == 1 && location.zones().is_empty();
        is_on_hosts.then(|| match nodes.is_empty() {
            true => location.places(),
            false => nodes.iter().map(Name::as_str).collect(),
        })
    }

    /// What to put it down to.
    pub fn cause(&self) -> Option<Cause> {
        let cluster = self.cluster;
        if let Some(hosts) = self.hosts() {
            return hosts.first().map(|node| cluster.outage(&Name::new(node)));
        }
        let own = cluster.nodes_of(self.volume).iter().map(|on| &on.node);
        let mut nodes = own.chain(self.reach.nodes.first()).filter_map(|node| cluster.node(node));
        let named = || self.record.location().zones().first().map(|zone| Name::new(zone));
        nodes.find_map(|node| Name::non_empty(&node.zone)).or_else(named).map(Cause::Zone)
    }

    pub fn finding(self) -> Found {
        let Self { cluster, volume, backing, record, ref reach } = self;
        let zones = record.location().zones();
        let pods: Vec<_> = claimants(cluster, volume).filter(|(_, pod)| !pod.finished).collect();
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
                .involving(
                    SubjectKind::Node,
                    cluster.nodes_of(volume).iter().map(|on| on.node.as_str()),
                )
                .caused_by(self.cause())
        };
        let (severity, look) =
            (critical_if(!pods.is_empty()), kubectl("describe", "pv", &backing.name));

        if let Some(names) = self.hosts() {
            let state = match gone {
                true => "no longer exists".into(),
                false => format!("has not been Ready{}", lasting(since)),
            };
            let draft =
                finding(severity, format!("on a lost node, {}, which {state}", listed(&names)))
                    .involving(SubjectKind::Node, names.iter().take(10))
                    .since(since);
            let draft = match gone {
                true => draft.waiting_will_not_help("no other node has the disk"),
                false => draft.waiting_may_help("the node comes back"),
            };
            return draft.next(REPAIR_NODE, look);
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
        let draft = finding(info_while(coming, severity), format!("{place}, {state}"))
            .since(if gone { wanted.filter(|_| unplaced) } else { since });
        let hope = if coming {
            "a node is being added there, as an autoscaler does"
        } else {
            "a node there becomes Ready"
        };
        draft
            .waiting_may_help(hope)
            .next(if coming { "Check that one comes, or add one." } else { REPAIR_ZONE }, look)
    }
}
