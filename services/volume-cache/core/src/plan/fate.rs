//! What becomes of each displaced pod.

use foldhash::HashMap;
use moorage_model::{Key, Name};

use super::displaced::{AfterEviction, Displaced, ordinal};
use super::input::Facts;
use crate::graph::Graph;
use crate::objects::{Kind, Pod};
use crate::placement::Candidate;
use crate::placement::assignment::{Assignment, Problem, Risk, is_judged};

/// What becomes of a pod.
#[derive(Debug)]
pub enum Fate {
    /// Nothing makes it again.
    NoController,
    /// No node takes it. It is this pod of the assignment.
    LeftOut {
        pod: usize,
        contested: bool,
    },
    Uncertain(Doubt),
    Moves,
    NotMoved,
}

/// Why a pod may not come back.
#[derive(Debug)]
pub enum Doubt {
    Unseen(Vec<Kind>),
    PodAffinity,
    /// It has a rule about pods that may have no volumes, or that are in namespaces chosen by label.
    OtherPods,
    /// This claim is made anew, and bound before a node is chosen.
    Immediate(Key),
    Order(Risk),
    /// Its StatefulSet may wait for this pod.
    EarlierReplica(Key),
}

/// A displaced pod with what becomes of it.
pub struct Judged<'a> {
    pub displaced: &'a Displaced,
    pub fate: Fate,
    /// A node that could take it.
    pub node: Option<&'a Name>,
    pub unseen: Vec<Kind>,
}

/// A renewed claim of `displaced` that has no class, or one that binds at once.
fn immediate<'a>(displaced: &'a Displaced, graph: &Graph, facts: &Facts) -> Option<&'a Key> {
    let at_once = |class: &Name| class.is_empty() || facts.immediate.contains(class);
    displaced.renewed.iter().find(|key| graph.claim(key).is_some_and(|it| at_once(&it.class)))
}

/// The pods that are made in place of the displaced ones, each with the index of the one it replaces.
pub fn replacements(facts: &Facts, graph: &Graph) -> (Vec<usize>, Vec<Candidate>) {
    let replacement = |displaced: &Displaced| {
        let mut pod = Pod { node: None, deletion: None, ..displaced.pod.clone() };
        let unseen = displaced.unseen(graph, &facts.gaps);
        // What cannot be followed is left out, so that the rest may still show the pod to be stranded.
        let unknown = |key: &Key| match graph.claim(key) {
            None => unseen.contains(&Kind::Claim),
            Some(claim) if displaced.renewed.contains(key) && claim.class.is_empty() => true,
            Some(claim) => {
                unseen.contains(&Kind::PersistentVolume)
                    || unseen.contains(&Kind::Class) && claim.persistent_volume.is_none()
            }
        };
        pod.volumes =
            pod.volumes.into_iter().filter(|it| !it.claim().is_some_and(unknown)).collect();
        Candidate { key: displaced.key.clone(), pod }
    };
    let replaced = facts
        .displaced
        .iter()
        .enumerate()
        .filter(|(_, it)| it.after_eviction == AfterEviction::Replaced);
    replaced.map(|(index, displaced)| (index, replacement(displaced))).unzip()
}

/// The fate of each displaced pod. `replaced` says which of them the pods of `problem` stand for.
pub fn judge<'a>(
    facts: &'a Facts,
    graph: &Graph,
    replaced: &[usize],
    problem: &Problem<'_>,
    assignment: &'a Assignment<'_>,
) -> Vec<Judged<'a>> {
    let unmoved = |displaced: &'a Displaced| {
        let fate = if displaced.after_eviction == AfterEviction::Gone {
            Fate::NoController
        } else {
            Fate::NotMoved
        };
        Judged { displaced, fate, node: None, unseen: Vec::new() }
    };
    let mut all: Vec<_> = facts.displaced.iter().map(unmoved).collect();
    for (pod, (index, risk)) in replaced.iter().zip(problem.risks()).enumerate() {
        let (displaced, node) = (&facts.displaced[*index], assignment.node(pod));
        let unseen = displaced.unseen(graph, &facts.gaps);
        let doubt = (!unseen.is_empty())
            .then(|| Doubt::Unseen(unseen.clone()))
            .or_else(|| unjudged(&displaced.pod))
            .or_else(|| immediate(displaced, graph, facts).cloned().map(Doubt::Immediate))
            .or(risk.map(Doubt::Order));
        let fate = match node {
            None => Fate::LeftOut { pod, contested: problem.is_contested(pod, assignment) },
            Some(_) => doubt.map_or(Fate::Moves, Fate::Uncertain),
        };
        all[*index] = Judged { displaced, fate, node, unseen };
    }
    hold_back_later_replicas(facts, &mut all);
    all
}

/// A rule that selects the pod itself is about its replicas, which have volumes as it does, and so are
/// known. The cache need not have any other pod.
fn unjudged(pod: &Pod) -> Option<Doubt> {
    let scheduling = &pod.scheduling;
    let seen =
        scheduling.anti_affinity.iter().all(|it| is_judged(it) && it.pods.matches(&pod.labels))
            && scheduling
                .spread
                .iter()
                .all(|it| it.pods.terms().is_empty() || it.pods.matches(&pod.labels));
    match scheduling.has_pod_affinity {
        true => Some(Doubt::PodAffinity),
        false => (!seen).then_some(Doubt::OtherPods),
    }
}

/// Under `OrderedReady`, a StatefulSet makes no pod while an earlier one is not Ready.
fn hold_back_later_replicas(facts: &Facts, all: &mut [Judged<'_>]) {
    fn set(pod: &str) -> &str {
        pod.rsplit_once('-').map_or(pod, |(set, _)| set)
    }
    let number = |it: &Displaced| ordinal(&it.key, &it.pod);
    let troubled =
        all.iter().filter(|it| matches!(it.fate, Fate::LeftOut { .. } | Fate::Uncertain(_)));
    let troubled = troubled.filter_map(|it| Some((number(it.displaced)?, &it.displaced.key)));
    let mut earliest = HashMap::<&str, (u32, &Key)>::default();
    for pod in troubled.chain(facts.unready.iter().map(|(key, ordinal)| (*ordinal, key))) {
        earliest.entry(set(pod.1)).and_modify(|it| *it = pod.min(*it)).or_insert(pod);
    }
    for judged in all.iter_mut().filter(|it| matches!(it.fate, Fate::Moves)) {
        if let Some((earlier, pod)) = earliest.get(set(&judged.displaced.key))
            && number(judged.displaced).is_some_and(|own| own > *earlier)
        {
            judged.fate = Fate::Uncertain(Doubt::EarlierReplica((*pod).clone()));
        }
    }
}
