//! What can be said of an object that has no findings.
//!
//! An all-clear is a claim too: it is given only when each stage was seen to be in order.

use moorage_model::Name;
use moorage_proto::volumecache::v1::Verdict;

use super::gaps::Extent;
use super::reader::{ClusterReader, NodeState};
use super::rules::mount_progress::{self, Mounts};
use super::rules::schedule;
use super::rules::subjects::awaits_kubelet;
use super::wording::{listed, quote, says};
use crate::graph::{Volume, records};
use crate::objects::{Kind, Phase, Pod, PodStatus, PodVolume};

/// A verdict, and the sentence behind it. The greater of two stands.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Judgement {
    Clear,
    OtherCause(String),
    CannotTell(String),
}
use Judgement::{CannotTell, Clear, OtherCause};

impl Judgement {
    pub fn verdict(&self) -> Verdict {
        match self {
            Clear => Verdict::Clear,
            OtherCause(_) => Verdict::OtherCause,
            CannotTell(_) => Verdict::CannotTell,
        }
    }

    pub fn reason(self) -> Option<String> {
        match self {
            Clear => None,
            OtherCause(reason) | CannotTell(reason) => Some(reason),
        }
    }
}

/// Clear, unless one of `kinds` was not seen.
pub fn if_seen(cluster: ClusterReader, kinds: &[Kind]) -> Judgement {
    let unseen: Vec<_> =
        kinds.iter().filter(|it| !cluster.gaps.covers(&[**it])).map(|it| it.spelling().1).collect();
    match &unseen[..] {
        [] => Clear,
        unseen => CannotTell(format!(
            "Nothing is wrong in what could be seen, but no {} was seen.",
            unseen.join(" and no ")
        )),
    }
}

pub fn of_pod(cluster: ClusterReader, key: &str, pod: &Pod) -> Judgement {
    let node = pod.active_on();
    if let Some(node) = node.filter(|node| cluster.node_state(node) != NodeState::Up) {
        return OtherCause(format!("Its node, {node}, is not Ready or is gone."));
    }
    if let Some(judgement) =
        pod.status.as_deref().and_then(|status| not_running(cluster, key, pod, status))
    {
        return judgement;
    }
    if node.is_none() || pod.volumes.is_empty() {
        return Clear;
    }
    let mut kinds = vec![Kind::Node, Kind::Event];
    if pod.claims().next().is_some() {
        kinds.extend([Kind::Claim, Kind::PersistentVolume]);
    }
    let unseen = if_seen(cluster, &kinds);
    let lacking = pod
        .volumes
        .iter()
        .filter_map(PodVolume::claim)
        .find(|claim| cluster.volume_of(claim).is_none());
    match lacking {
        Some(claim) if unseen == Clear => CannotTell(format!(
            "The pod runs, but claim {claim} or its PersistentVolume was not seen."
        )),
        _ => unseen,
    }
}

fn not_running(
    cluster: ClusterReader,
    key: &str,
    pod: &Pod,
    status: &PodStatus,
) -> Option<Judgement> {
    if let Some(deletion) = &pod.deletion {
        return Some(match listed(deletion.finalizers.iter().map(|name| name.as_str())) {
            finalizers if !finalizers.is_empty() && (!awaits_kubelet(pod) || status.stopped) => {
                OtherCause(format!(
                    "The pod is being deleted, and the finalizer {finalizers} holds it."
                ))
            }
            _ => CannotTell(
                "The pod is being deleted, and its volumes are not unmounted yet.".into(),
            ),
        });
    }
    if pod.node.is_none() && !pod.finished {
        return Some(match schedule::scheduler_words(cluster, key, pod) {
            Some(words)
                if words.to_lowercase().contains("volume")
                    || pod.claims().any(|it| cluster.claim(it).is_none()) =>
            {
                CannotTell(format!("The pod has no node.{}", says("The scheduler", Some(words))))
            }
            Some(words) => {
                OtherCause(format!("The pod has no node.{}", says("The scheduler", Some(words))))
            }
            None => CannotTell("The pod has no node, and no scheduler has said why.".into()),
        });
    }
    match mount_progress::progress(cluster, key, pod) {
        Some(Mounts::Done(Some(event))) => {
            return Some(OtherCause(format!(
                "The pod has not started, and the kubelet's last word is {}: {}.",
                event.reason,
                quote(&event.message)
            )));
        }
        Some(Mounts::Done(None)) => {
            return Some(OtherCause(
                "Its volumes are mounted, and its containers are being created.".into(),
            ));
        }
        Some(_) => {
            let config = status
                .volumes
                .iter()
                .filter_map(|(_, it)| Some(format!(" It needs {}.", it.config()?)));
            let config: String = config.take(10).collect();
            return Some(CannotTell(format!(
                "The pod has not started, and nothing shows that its volumes are mounted.{config}"
            )));
        }
        None => {}
    }
    if let Some(words) = &status.ended_by {
        return Some(OtherCause(format!("The pod was ended with {}.", quote(words))));
    }
    if let Some(problem) = status.problems.iter().find(|it| !it.recovered) {
        let words = says("Its status", Some(&problem.message).filter(|words| !words.is_empty()));
        let what = format!("Container {} is in {}.{words}", problem.container, problem.reason);
        return Some(match !problem.has_other_cause() && !pod.volumes.is_empty() {
            true => CannotTell(
                what + " The volumes are mounted; only its log, or the kubelet's, can show whether one is why.",
            ),
            false => OtherCause(what),
        });
    }
    let unready = !pod.finished && (!status.ready || !pod.running);
    unready.then(|| CannotTell("The volumes are mounted, but the pod is not Ready; only its log can show whether one is why.".into()))
}

/// A volume is in order only as far as each pod that wants it has it.
fn of_users<'a>(
    cluster: ClusterReader,
    pods: impl Iterator<Item = (&'a moorage_model::Key, &'a Pod)>,
) -> Judgement {
    let judgements = pods.map(|(key, pod)| match of_pod(cluster, key, pod) {
        CannotTell(why) if pod.status.is_some() => {
            CannotTell(format!("Pod {key} is not running as it should. {why}"))
        }
        OtherCause(why) if pod.node.is_none() => {
            CannotTell(format!("Pod {key} has not tried it yet. {why}"))
        }
        OtherCause(_) => Clear,
        judgement => judgement,
    });
    judgements.max().unwrap_or(Clear)
}

pub fn of_claim(cluster: ClusterReader, key: &str) -> Judgement {
    if cluster.volume_of(key).is_none() && cluster.gaps.covers(&[Kind::PersistentVolume]) {
        return CannotTell("The claim has no volume yet, so none has been tried.".into());
    }
    // Thousands of pods may share it. Those that simply run all say the same of it.
    let graph = cluster.graph(key);
    let unsettled = records(&graph.records.pods, graph.unsettled_pods_by_claim.of(key));
    let running = graph.pods_naming(key).find(|(_, pod)| {
        let is_up = |node: &Name| cluster.node_state(node) == NodeState::Up;
        pod.status.is_none() && pod.active_on().is_some_and(is_up)
    });
    of_users(cluster, unsettled.chain(running))
        .max(if_seen(cluster, &[Kind::Pod, Kind::PersistentVolume]))
}

pub fn of_persistent_volume(cluster: ClusterReader, name: &str) -> Judgement {
    let record = cluster.persistent_volume(name).filter(|it| it.phase == Phase::Bound);
    match record.and_then(|it| it.claim.as_ref()) {
        Some(claim) if cluster.claim(&claim.key).is_none() => {
            CannotTell(format!("Its claim, {}, was not seen.", claim.key))
        }
        Some(claim) => of_claim(cluster, &claim.key),
        None => Clear,
    }
}

pub fn of_node(cluster: ClusterReader, name: &str) -> Judgement {
    let pods = cluster.graph(name).pods_on(name).filter(|(_, pod)| !pod.volumes.is_empty());
    let is_of_unseen_pod = |volume: &Volume| volume.on(name).is_some_and(|on| on.pods.is_empty());
    let lacks_pods = matches!(cluster.gaps.extent, Extent::Namespace(_))
        || cluster.gaps.dump && cluster.volumes_on(name).any(is_of_unseen_pod);
    let state = match cluster.node_state(name) {
        _ if lacks_pods => CannotTell("It may have pods of namespaces that were not seen.".into()),
        NodeState::Up => Clear,
        _ => OtherCause("The node is not Ready or is gone, and holds no volume.".into()),
    };
    state
        .max(of_users(cluster, pods))
        .max(if_seen(cluster, &[Kind::Pod, Kind::Node, Kind::Attachment]))
}
