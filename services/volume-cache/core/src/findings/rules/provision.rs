//! Claims that are unbound, lost, or deleted and still there.

use moorage_model::Key;
use moorage_proto::volumecache::v1::{Finding, FindingReason, Severity, SubjectKind};

use super::finding::{FindingBuilder, kubectl, listed, subject};
use super::state::{ClusterState, GRACE_PERIOD, NodeState, SHORT_GRACE_PERIOD};
use super::volume_on_node::keys;
use crate::objects::{Claim, Deletion, Kind, Phase, Pod, SELECTED_NODE};

const PROTECTION: &str = "kubernetes.io/pvc-protection";

struct Case<'a> {
    cluster: ClusterState<'a>,
    key: &'a Key,
    claim: &'a Claim,
}

pub fn check(cluster: ClusterState, key: &Key, claim: &Claim) -> Option<Finding> {
    let case = Case { cluster, key, claim };
    match (&claim.deletion, claim.phase) {
        (Some(deletion), _) => Some(case.held(deletion)),
        (None, Phase::Lost) => Some(case.lost()),
        (None, Phase::Bound) => None,
        (None, _) => case.unbound(),
    }
}

impl<'a> Case<'a> {
    fn pods(&self) -> Vec<(&'a Key, &'a Pod)> {
        self.cluster.cache.graph.pods_naming(self.key).collect()
    }

    /// INFO if `ordinary`; else critical if a pod cannot start.
    fn draft(&self, reason: FindingReason, ordinary: bool, message: String) -> FindingBuilder {
        let pods = self.pods();
        let held_up = pods.iter().any(|(_, pod)| pod.is_starting());
        let severity = match (ordinary, held_up) {
            (true, _) => Severity::Info,
            (false, true) => Severity::Critical,
            (false, false) => Severity::Warning,
        };
        FindingBuilder::new(
            reason,
            severity,
            subject(SubjectKind::Claim, self.key),
            format!("Claim {} {message}.", self.key),
        )
        .involving(SubjectKind::PersistentVolume, self.claim.persistent_volume.as_deref())
        .involving(SubjectKind::Pod, keys(&pods))
    }

    fn describe(&self) -> String {
        kubectl("describe", "pvc", self.key)
    }

    fn lost(&self) -> Finding {
        let volume = self.claim.persistent_volume.as_deref().unwrap_or("(unnamed)");
        let step = "If the disk still exists, create the PersistentVolume again under the same name. Do not delete the claim first.";
        self.draft(
            FindingReason::ClaimLost,
            false,
            format!("is Lost: its PersistentVolume {volume} is gone, or bound to another claim"),
        )
        .waiting_will_not_help("Kubernetes does not bind a lost claim to a new volume")
        .next(step, self.describe())
    }

    fn held(&self, deletion: &Deletion) -> Finding {
        // Any scheduled pod keeps the claim, a finished one too.
        let mut users = self.pods();
        users.retain(|(_, pod)| pod.node.is_some());
        let last_due = users.iter().filter_map(|(_, pod)| Some(pod.deletion.as_ref()?.due)).max();
        let ordinary = self.cluster.within(last_due.max(Some(deletion.asked)), GRACE_PERIOD);
        let finalizers = listed(deletion.finalizers.iter().map(|name| name.as_str()));
        let message = format!("is being deleted, and the finalizer {finalizers} holds it");
        let protected = deletion.finalizers.iter().any(|name| **name == *PROTECTION);
        let staying = users.iter().find(|(_, pod)| protected && pod.deletion.is_none());
        let finding = |ordinary, message| {
            self.draft(FindingReason::ClaimHeld, ordinary, message).since(Some(deletion.asked))
        };
        if let Some((pod, _)) = staying {
            let step = "If the data is to go, delete the pod. The claim then goes, and its volume may too.";
            finding(
                self.cluster.within(Some(deletion.asked), SHORT_GRACE_PERIOD),
                format!("{message} while pod {pod} uses it"),
            )
            .waiting_will_not_help("nothing has asked that pod to go")
            .next(step, kubectl("describe", "pod", pod))
        } else if ordinary {
            finding(true, message)
                .waiting_helps("its pods are on their way out", None)
                .next("Check again shortly.", self.describe())
        } else {
            let using = if users.is_empty() {
                String::new()
            } else {
                format!(" while terminating pod {} uses it", listed(keys(&users)))
            };
            finding(false, message + &using)
                .waiting_may_help("the finalizer's owner finishes its work")
                .next(
                    "Find what that owner waits for, rather than remove the finalizer.",
                    self.describe(),
                )
        }
    }

    fn unbound(&self) -> Option<Finding> {
        let (cluster, claim, graph) = (self.cluster, self.claim, &self.cluster.cache.graph);
        if claim.bound_to().is_some() {
            return None;
        }
        let class = graph.class(&claim.class);
        // A claim that waits for its pod has been wanted only since the pod came.
        let wanted = self.pods().iter().filter_map(|(_, pod)| pod.since).min();
        let since =
            claim.created.max(wanted.filter(|_| class.is_some_and(|class| class.waits_for_pod)));
        let finding = |grace, why: String| {
            self.draft(
                FindingReason::ClaimUnbound,
                cluster.within(since, grace),
                format!("is unbound: {why}"),
            )
            .since(since)
        };
        let classes_known = cluster.gaps.covers(&[Kind::Class]);
        Some(match (class, &claim.persistent_volume) {
            (_, Some(volume))
                if graph.persistent_volume(volume).is_some_and(|record| {
                    record.phase == Phase::Bound && record.accepts(self.key, claim)
                }) =>
            {
                return None;
            }
            (_, Some(volume)) => finding(
                GRACE_PERIOD,
                format!("it asks for PersistentVolume {volume}, and has not got it"),
            )
            .waiting_may_help("that volume exists, is free and fits the claim")
            .next("Compare the two.", kubectl("describe", "pv", volume)),
            (None, None) if claim.class.is_empty() => finding(
                GRACE_PERIOD,
                "it has no storage class, and no free PersistentVolume has been bound to it".into(),
            )
            .waiting_may_help("a fitting volume, or a default class, is added")
            .next("Add one, or make the claim again with a class.", self.describe()),
            (None, None) if classes_known => finding(
                SHORT_GRACE_PERIOD,
                format!("its StorageClass {} does not exist", claim.class),
            )
            .waiting_will_not_help("nothing will make its volume")
            .next(
                "Create that class, or make the claim again with one that exists.",
                "kubectl get storageclass".into(),
            ),
            // Without the class, a claim that rightly waits for a pod looks like one that is stuck.
            (None, None) => return None,
            (Some(class), None) if class.waits_for_pod && claim.selected_node.is_none() => {
                let (pod, _) =
                    self.pods().into_iter().find(|(_, pod)| pod.active_on().is_some())?;
                finding(SHORT_GRACE_PERIOD, format!("it waits for a scheduler to choose a node, and pod {pod} was put on one directly"))
                    .waiting_will_not_help("no scheduler sees a pod that has nodeName set")
                    .next("Make the pod again with a node selector in place of nodeName.", self.describe())
            }
            (Some(_), None)
                if let Some(node) = &claim.selected_node
                    && cluster.node_state(node) == NodeState::Gone =>
            {
                let step =
                    "If no volume comes, remove the annotation, so that a node is chosen again.";
                let command = format!("{} {SELECTED_NODE}-", kubectl("annotate", "pvc", self.key));
                finding(
                    GRACE_PERIOD,
                    format!("its volume was to be made for node {node}, which is gone"),
                )
                .waiting_may_help("the provisioner notices, and gives that node up")
                .next(step, command)
            }
            (Some(class), None) if class.provisions() => {
                finding(GRACE_PERIOD, format!("{} has not made its volume yet", class.provisioner))
                    .waiting_may_help("the provisioner is running, and has room")
                    .next("Read its Events.", self.describe())
            }
            (Some(_), None) => finding(
                GRACE_PERIOD,
                format!("no free PersistentVolume of class {} has been bound to it", claim.class),
            )
            .waiting_may_help("a fitting volume is added")
            .next("Add one: the class makes none.", self.describe()),
        })
    }
}
