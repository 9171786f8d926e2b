//! A pod's fate in words.

use moorage_model::Key;
use moorage_proto::meta::v1::ObjectReference;
use moorage_proto::volumecache::v1::{self as api, Disruption, PlanReason, PodOutcome};

use super::displaced::{AfterEviction, Displaced};
use super::fate::{Doubt, Fate, Judged};
use crate::cache::Cache;
use crate::findings::wording::listed;
use crate::index::{NodeSet, Place};
use crate::objects::{PersistentVolume, PodVolume, Taint};
use crate::placement::assignment::{CORDON, Refusals, Risk, summarize};

const MOST_CLAIMS: usize = 20;
const EXAMPLES: usize = 3;

/// What a pod's entry is written from.
pub struct Writer<'a> {
    pub cache: &'a Cache,
    pub disruption: Disruption,
    /// The nodes that do not go.
    pub remaining: &'a NodeSet,
    pub refusals: Refusals<'a>,
}

impl Fate {
    pub fn outcome(&self) -> PodOutcome {
        match self {
            Self::NoController | Self::LeftOut { .. } => PodOutcome::Stranded,
            Self::Uncertain(_) => PodOutcome::Uncertain,
            Self::Moves => PodOutcome::Moves,
            Self::NotMoved => PodOutcome::NotMoved,
        }
    }
}

impl<'a> Writer<'a> {
    pub fn entry(&mut self, Judged { displaced, fate, node, .. }: &Judged<'_>) -> api::PodPlan {
        let Displaced { key, pod, .. } = displaced;
        let (namespace, name) = moorage_model::name::split_key(key);
        let mut entry = api::PodPlan {
            pod: Some(ObjectReference {
                namespace: namespace.into(),
                name: name.into(),
                uid: pod.uid.to_string(),
            }),
            node: displaced.node.to_string(),
            workload: pod.workload.iter().map(|it| format!("{}/{}", it.kind, it.name)).collect(),
            outcome: fate.outcome().into(),
            example_node: node.map(ToString::to_string).unwrap_or_default(),
            notes: self.notes(displaced, fate),
            needs_fencing: node.is_some() && displaced.needs_fencing(&self.cache.graph),
            claims: pod.claims().take(MOST_CLAIMS).map(ToString::to_string).collect(),
            ..Default::default()
        };
        let (reason, message) = match fate {
            Fate::NoController => (PlanReason::NoController, self.uncontrolled(displaced)),
            Fate::LeftOut { pod, contested } => {
                (entry.refusals, entry.contested) = (self.refusals.describe(*pod), *contested);
                self.pinned(displaced).unwrap_or_else(|| {
                    let (reason, mut message) = summarize(&entry.refusals);
                    if *contested {
                        message += " It competes with other displaced pods, and the scheduler's order decides which are left out.";
                    }
                    (reason, message)
                })
            }
            Fate::Uncertain(doubt) => doubted(doubt),
            Fate::Moves => (PlanReason::Unspecified, String::new()),
            Fate::NotMoved => (PlanReason::Unspecified, self.unmoved(displaced).into()),
        };
        api::PodPlan { reason: reason.into(), message, ..entry }
    }

    /// The claims of a pod that keep their volumes, each with its PersistentVolume's name and record.
    fn bound<'b>(
        &'b self,
        pod: &'b Displaced,
    ) -> impl Iterator<Item = (&'b Key, &'b Key, &'b PersistentVolume)> {
        let graph = &self.cache.graph;
        pod.pod.claims().filter_map(|key| {
            let name = graph.claim(key)?.bound_to()?;
            Some((key, name, graph.persistent_volume(name)?))
        })
    }

    /// Says which volume of a pod no remaining node can reach, if there is one.
    fn pinned(&self, pod: &Displaced) -> Option<(PlanReason, String)> {
        let topology = &self.cache.placement().topology;
        self.bound(pod).find_map(|(claim, name, record)| {
            let (place, location) = (Place::of_bound(record), record.location());
            if place == Place::default() || !place.nodes(topology).is_disjoint(self.remaining) {
                return None;
            }
            let (hosts, zones) = (location.hosts(), location.zones());
            let (reason, place) = if !hosts.is_empty() || record.local.is_some() {
                (PlanReason::LocalVolume, format!("is local to {}", listed(location.places())))
            } else if !zones.is_empty() {
                (
                    PlanReason::VolumeTopology,
                    format!("is in zone {}, which has no other node", listed(zones)),
                )
            } else {
                (
                    PlanReason::VolumeTopology,
                    "has a node affinity that no other node matches".into(),
                )
            };
            Some((reason, format!("Volume {name} of claim {claim} {place}.")))
        })
    }

    fn uncontrolled(&self, pod: &Displaced) -> String {
        let mut message = String::from("It has no controller, so nothing makes it again.");
        if self.disruption == Disruption::Drain {
            message += " kubectl drain deletes it only with --force.";
        }
        message.extend(self.pinned(pod).map(|(_, sentence)| format!(" {sentence}")));
        message
    }

    fn unmoved(&self, pod: &Displaced) -> &'static str {
        match (pod.after_eviction, self.disruption) {
            (AfterEviction::Ending, _) => {
                "It is being deleted, and no pod waits to take its place."
            }
            (_, Disruption::Drain) => "It belongs to its node, and a drain leaves it there.",
            _ => "It belongs to its node, and ends with it.",
        }
    }

    pub fn notes(&self, displaced: &Displaced, fate: &Fate) -> Vec<String> {
        let (pod, mut notes) = (&displaced.pod, Vec::new());
        if displaced.after_eviction != AfterEviction::Replaced {
            return notes;
        }
        if self.disruption == Disruption::Drain
            && pod.scheduling.tolerates(&Taint::no_schedule(CORDON))
        {
            notes.push(
                "It tolerates the cordon, so the scheduler may put it back on a drained node."
                    .into(),
            );
        }
        if matches!(fate, Fate::LeftOut { .. }) {
            return notes;
        }
        let is_path = |record: &PersistentVolume| {
            record.source.volume.starts_with("kubernetes.io/host-path/")
        };
        for (claim, name, _) in self
            .bound(displaced)
            .filter(|(.., it)| is_path(it) && it.affinity.is_none())
            .take(EXAMPLES)
        {
            notes.push(format!(
                "Volume {name} of claim {claim} is a hostPath with no node affinity, so on another node it starts without its data."
            ));
        }
        if pod.scheduling.has_host_path {
            notes.push("What it has in a hostPath stays on the node.".into());
        }
        let deleted = displaced
            .renewed
            .iter()
            .filter(|key| pod.volumes.contains(&PodVolume::Claim((*key).clone())));
        for claim in deleted.take(EXAMPLES) {
            notes.push(format!(
                "Claim {claim} is being deleted, so the next pod gets a new, empty volume."
            ));
        }
        notes
    }
}

fn doubted(doubt: &Doubt) -> (PlanReason, String) {
    use PlanReason::{EarlierReplica, NotJudged, SchedulingOrder};
    let order = |how: &str| {
        (
            SchedulingOrder,
            format!("It fits, but that may depend on the order that the scheduler takes: {how}."),
        )
    };
    match doubt {
        Doubt::Unseen(kinds) => {
            let kinds: Vec<_> = kinds.iter().map(|kind| kind.spelling().1).collect();
            (NotJudged, format!("It was not judged in full: no {} was seen for it.", kinds.join(" or ")))
        }
        Doubt::PodAffinity => (NotJudged, "Its volumes fit, but its required pod affinity is not judged.".into()),
        Doubt::OtherPods => (
            NotJudged,
            "Its volumes fit, but its anti-affinity or topology spread is about other workloads or namespaces, and is not judged in full.".into(),
        ),
        Doubt::Immediate(claim) => (
            NotJudged,
            format!("Claim {claim} is made anew, and bound before a node is chosen. Where its volume will be is not judged."),
        ),
        Doubt::Order(Risk::Room) => order("other displaced pods may take the attach slots or the storage first"),
        Doubt::Order(Risk::Neighbours) => {
            order("other displaced pods may take the places that its anti-affinity or topology spread allows")
        }
        Doubt::Order(Risk::Shared(volume)) => (
            SchedulingOrder,
            format!("It shares {volume} with another displaced pod. Only one node can have it, and the scheduler may part them."),
        ),
        Doubt::EarlierReplica(pod) => (
            EarlierReplica,
            format!("It fits, but its StatefulSet does not make it again while {pod} is not Ready, unless its podManagementPolicy is Parallel."),
        ),
    }
}
