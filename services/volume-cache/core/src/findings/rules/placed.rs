//! A pod that has a node, and cannot get its volumes there or let them go.

use moorage_model::{Key, Name};
use moorage_proto::volumecache::v1::{FindingReason, Severity, SubjectKind};

use super::mount_progress::{self, Mounts};
use super::subjects::about_pod;
use super::{drivers, failed_node};
use crate::findings::finding::{Found, info_while};
use crate::findings::reader::{ClusterReader, NodeState};
use crate::findings::wording::{kubectl, lasting, listed, says};
use crate::objects::{AccessModes, Kind, Pod, source};

/// Why a pod cannot have one of its claims.
struct Obstacle {
    cause: String,
    /// What would have to happen for it to pass, if anything can.
    hope: Option<&'static str>,
    step: &'static str,
}

pub fn check(cluster: ClusterReader, key: &Key, pod: &Pod, node: &Name) -> Option<Found> {
    let about = |reason, severity, message| {
        about_pod(key, pod, reason, severity, message)
            .involving(SubjectKind::Claim, pod.claims().map(Key::as_str))
    };
    match cluster.node_state(node) {
        NodeState::Up if pod.mounting().is_some() => {
            let Obstacle { cause, hope, step } =
                pod.claims().find_map(|claim| obstacle(cluster, claim, node))?;
            let failure = match mount_progress::progress(cluster, key, pod)? {
                Mounts::Done(_) => return None,
                Mounts::Failing(event) => Some(event),
                Mounts::Unknown => None,
            };
            let severity = info_while(
                mount_progress::is_early(cluster, pod.since, failure),
                Severity::Critical,
            );
            let words = says("The kubelet", failure.map(|it| &it.message));
            let message = format!("Pod {key} cannot start on node {node}: {cause}{words}");
            let draft = about(FindingReason::NodeUnsuitable, severity, message).since(pod.since);
            let draft = match hope {
                Some(hope) => draft.waiting_may_help(hope),
                None => draft.waiting_will_not_help("a pod never changes its node"),
            };
            Some(draft.next(step, kubectl("describe", "pod", key)))
        }
        // Where its volumes are known, the findings about them say more.
        NodeState::Down(since)
            if !pod.finished && !cluster.gaps.covers(&[Kind::Claim, Kind::PersistentVolume]) =>
        {
            let claims =
                Some(listed(pod.claims().map(Key::as_str))).filter(|claims| !claims.is_empty())?;
            let state = if pod.deletion.is_some() { "terminating " } else { "" };
            let message = format!(
                "Pod {key}, which has claim {claims}, is {state}on node {node}, which has not been Ready{}.",
                lasting(since)
            );
            let draft = about(FindingReason::HeldOnFailedNode, Severity::Critical, message);
            Some(failed_node::fence(
                failed_node::held_by_pods(
                    draft.since(since).caused_by(cluster.outage(node)),
                    pod.deletion.is_some(),
                ),
                cluster,
                node,
            ))
        }
        _ => None,
    }
}

fn obstacle(cluster: ClusterReader, key: &Key, node: &Name) -> Option<Obstacle> {
    let claim = cluster.claim(key)?;
    let name = claim.bound_to()?;
    let Some(volume) = cluster.persistent_volume(name) else {
        return cluster.gaps.covers(&[Kind::PersistentVolume]).then(|| Obstacle {
            cause: format!("claim {key} is bound to PersistentVolume {name}, which does not exist."),
            hope: Some("that volume is created again"),
            step: "If the disk still exists, create the PersistentVolume again under the same name.",
        });
    };
    if cluster.node(node).is_some()
        && volume.affinity.is_some()
        && cluster.reach(volume).nodes.binary_search(node).is_err()
    {
        return Some(Obstacle {
            cause: format!("the node cannot reach PersistentVolume {name} of claim {key}."),
            hope: None,
            step: "Make the pod again, and leave its node to the scheduler.",
        });
    }
    let single = claim.shape.modes.contains(AccessModes::READ_WRITE_ONCE_POD);
    if single && let Some((holder, _)) = cluster.pods_naming(key).find(|(_, other)| other.running) {
        return Some(Obstacle {
            cause: format!("claim {key} is ReadWriteOncePod, and pod {holder} has it."),
            hope: Some("that pod ends"),
            step: "See which of the two pods should have it, and stop the other.",
        });
    }
    let driver = source::csi_driver(&volume.source.volume)?;
    cluster.csi_node(node)?.drivers.iter().all(|it| *it.driver != *driver).then(|| Obstacle {
        cause: format!(
            "driver {driver} of claim {key} is not registered there.{}",
            drivers::node_plugin(cluster, driver, node)
        ),
        hope: Some("the driver's node plugin starts"),
        step: "Check that the driver's DaemonSet runs on that node.",
    })
}
