//! A volume that only lost nodes can reach.

use moorage_model::selector::{BETA_ZONE, Test, ZONE, ZONE_SEPARATOR};
use moorage_model::{Key, Name};
use moorage_proto::volumecache::v1::{Finding, FindingReason, Severity, SubjectKind};

use super::finding::{kubectl, listed};
use super::state::{ClusterState, NodeState};
use super::volume_on_node::{called, claimants, draft, keys};
use crate::graph::Volume;
use crate::objects::{Kind, Node, PersistentVolume, Pod};

/// The label and the field that name one node.
const HOSTS: [&str; 2] = ["kubernetes.io/hostname", "metadata.name"];

pub fn check(cluster: ClusterState, volume: &Volume) -> Option<Finding> {
    let graph = &cluster.cache.graph;
    let is_up = |node: &Name| cluster.node_state(node) == NodeState::Up;
    if !cluster.gaps.covers(&[Kind::Node])
        || volume.nodes.iter().any(|on| on.observed && is_up(&on.node))
    {
        return None;
    }
    let backing = volume.backings.iter().find(|backing| !backing.claims.is_empty())?;
    let record = graph
        .persistent_volume(&backing.name)
        .filter(|record| record.affinity.is_some() || zones(record).is_some())?;
    let pods: Vec<(&Key, &Pod)> =
        claimants(cluster, volume).filter(|(_, pod)| !pod.finished).collect();
    // A zone may be scaled to nothing while nobody needs its volumes. A node's own disk is lost.
    let lost_disk = backing.local.as_ref().is_some_and(|local| !local.hosts.iter().any(is_up));
    if pods.is_empty() && !lost_disk {
        return None;
    }
    let mut down = Vec::new();
    for (name, node) in graph.nodes().filter(|(name, node)| reaches(record, name, node)) {
        if !node.unready {
            return None;
        }
        down.push((name.as_str(), node.ready_changed));
    }
    down.sort_unstable();

    let hosts = values(record, &HOSTS);
    let on_one_node = record.local.is_some()
        || !hosts.is_empty()
        || down.len() == 1
            && values(record, &[ZONE, BETA_ZONE]).is_empty()
            && zones(record).is_none();
    let names: Vec<&str> =
        if down.is_empty() { hosts } else { down.iter().map(|(name, _)| *name).collect() };
    let since = down.iter().filter_map(|(_, since)| *since).max();
    let (place, state) = match (on_one_node, down.is_empty()) {
        (true, true) => {
            (format!("on a lost node, {}", listed(&names)), "which no longer exists".into())
        }
        (true, false) => (
            format!("on a lost node, {}", listed(&names)),
            format!("which has not been Ready{}", cluster.lasting(since)),
        ),
        (false, true) => (zone_words(record), "which has no nodes".into()),
        (false, false) => {
            (zone_words(record), format!("where no node has been Ready{}", cluster.lasting(since)))
        }
    };
    let needed = if pods.is_empty() {
        String::new()
    } else {
        format!(" Pod {} needs it.", listed(keys(&pods)))
    };
    let message = format!(
        "The data of {} is {place}, {state}; failover cannot help.{needed}",
        called(volume)
    );
    let severity = if pods.is_empty() { Severity::Warning } else { Severity::Critical };
    let draft = draft(volume, FindingReason::PinnedToLostNodes, severity, message)
        .involving(SubjectKind::Pod, keys(&pods))
        .involving(SubjectKind::Node, names.iter().take(100))
        .since(since);
    let look = kubectl("describe", "pv", &backing.name);
    Some(match (on_one_node, down.is_empty()) {
        (true, gone) => {
            let draft = if gone {
                draft.waiting_will_not_help("no other node has the disk")
            } else {
                draft.waiting_may_help("the node comes back")
            };
            draft.next("Bring the node back with its disk, or restore the data into a new claim. Deleting the claim gives the data up.", look)
        }
        (false, _) => draft
            .waiting_may_help("a node there becomes Ready")
            .next("Add or repair a node that meets the volume's affinity.", look),
    })
}

/// Whether the volume is tied to certain machines, which no new node can stand in for.
pub fn is_on_hosts(cluster: ClusterState, volume: &Volume) -> bool {
    let mut records =
        volume.backings.iter().filter_map(|it| cluster.cache.graph.persistent_volume(&it.name));
    records.any(|record| record.local.is_some() || !values(record, &HOSTS).is_empty())
}

/// The zones in the volume's own label.
fn zones(record: &PersistentVolume) -> Option<&Name> {
    record.labels.get(ZONE).or_else(|| record.labels.get(BETA_ZONE))
}

/// Whether `node` can get at the volume.
pub fn reaches(record: &PersistentVolume, name: &Name, node: &Node) -> bool {
    let in_zone = node.zone.is_empty()
        || zones(record)
            .is_none_or(|zones| zones.split(ZONE_SEPARATOR).any(|zone| zone == &*node.zone));
    // CSI migration rewrites the old zone label in an affinity to the current one.
    let label = |key: &str| {
        node.labels.get(key).or_else(|| node.labels.get(ZONE).filter(|_| key == BETA_ZONE))
    };
    in_zone
        && record.affinity.as_ref().is_none_or(|affinity| {
            affinity.terms().iter().any(|term| {
                term.labels.iter().all(|rule| rule.test.passes(label(&rule.key)))
                    && term.fields.iter().all(|rule| rule.test.passes(Some(name)))
            })
        })
}

/// The values that the affinity asks of any of the labels or fields `keys`.
fn values<'a>(record: &'a PersistentVolume, keys: &[&str]) -> Vec<&'a str> {
    let terms = record.affinity.iter().flat_map(|affinity| affinity.terms());
    let rules = terms.flat_map(|term| term.labels.iter().chain(&term.fields));
    let asked = rules.filter_map(|rule| match &rule.test {
        Test::In(values) if keys.contains(&&*rule.key) => Some(values),
        _ => None,
    });
    asked.flatten().map(Name::as_str).collect()
}

fn zone_words(record: &PersistentVolume) -> String {
    let mut names = values(record, &[ZONE, BETA_ZONE]);
    if names.is_empty() {
        names.extend(zones(record).into_iter().flat_map(|zones| zones.split(ZONE_SEPARATOR)));
    }
    if names.is_empty() {
        "pinned by its node affinity to a place".into()
    } else {
        format!("in a lost zone, {}", listed(names))
    }
}
