//! Pods that stay Terminating on a node that is Ready.

use moorage_model::Key;
use moorage_proto::volumecache::v1::{FindingReason, SubjectKind};

use super::drivers;
use super::subjects::{about_pod, awaits_kubelet, driver_behind, keys, storage_of};
use super::volume_on_node::VolumeOnNode;
use crate::findings::finding::{Found, critical_if, info_while};
use crate::findings::reader::{ClusterReader, GRACE_PERIOD, NodeState};
use crate::findings::wording::{kubectl, lasting, listed, says};
use crate::graph::AttachState;
use crate::objects::{Pod, Topic};

pub fn check(cluster: ClusterReader, key: &Key, pod: &Pod) -> Option<Found> {
    let (deletion, node, status) =
        (pod.deletion.as_ref()?, pod.node.as_ref()?, pod.status.as_ref()?);
    if pod.volumes.is_empty() || !awaits_kubelet(pod) || cluster.node_state(node) != NodeState::Up {
        return None;
    }
    let volumes: Vec<_> = pod.claims().filter_map(|claim| cluster.volume_of(claim)).collect();
    let uses =
        || volumes.iter().filter_map(|it| Some(VolumeOnNode::new(cluster, it, it.on(node)?)));
    // Only of a volume that is attached does the kubelet say whether it has it mounted.
    let unmounted = volumes.len() == pod.volumes.len()
        && volumes.iter().all(|it| {
            it.takes_slot
                && it
                    .on(node)
                    .is_none_or(|on| !on.in_use && on.state != AttachState::NoAttachNeeded)
        });
    let ordinary = cluster.within(Some(deletion.due), GRACE_PERIOD);
    if status.stopped && unmounted && !deletion.finalizers.is_empty() || ordinary && !status.stopped
    {
        return None;
    }

    let (storage, age) = (storage_of(pod), lasting(Some(deletion.asked)));
    let driver = pod.volumes.iter().find_map(|volume| driver_behind(cluster, volume));
    let mut message = match status.stopped {
        true => format!(
            "Pod {key} has been Terminating on node {node}{age}. Its containers have stopped, so the kubelet has yet to unmount {storage}."
        ),
        false => format!(
            "{storage} is held by terminating pod {key} on node {node}, whose containers have not stopped in their grace period."
        ),
    };
    message += &says("The kubelet", cluster.pod_event(key, pod, Topic::Stop).map(|it| &it.message));
    if let Some(driver) = driver {
        if cluster
            .csi_node(node)
            .is_some_and(|it| it.drivers.iter().all(|it| *it.driver != *driver))
        {
            message += &format!(" Driver {driver} is not registered there.");
        }
        message += &drivers::node_plugin(cluster, driver, node);
    }
    if !deletion.finalizers.is_empty() {
        message += &format!(
            " The pod also has the finalizer {}.",
            listed(deletion.finalizers.iter().map(|it| it.as_str()))
        );
    }
    let waiters: Vec<_> = uses().flat_map(|here| here.waiters()).collect();
    let severity = info_while(ordinary, critical_if(pod.is_stateful() || !waiters.is_empty()));
    let draft = about_pod(key, pod, FindingReason::UnmountStuck, severity, message)
        .involving(SubjectKind::Claim, pod.claims().map(Key::as_str))
        .involving(SubjectKind::Pod, keys(&waiters))
        .since(Some(deletion.asked));
    let look = kubectl("describe", "pod", key);
    Some(match (status.stopped, ordinary) {
        (true, true) => draft.waiting_helps("an unmount usually takes seconds").next("Check again shortly.", look),
        (true, false) => draft.blaming(driver).waiting_may_help("the storage or its driver answers again").next(
            "Read the kubelet's log on that node. Bring the storage server or the driver's plugin back, or unmount by hand there. Force-deleting the pod leaves the mount.",
            look,
        ),
        (false, _) => draft
            .waiting_may_help("the kubelet can stop it: a process that waits on storage cannot be killed")
            .next("Find what keeps the pod. Do not force-delete it: it may still be writing.", look),
    })
}
