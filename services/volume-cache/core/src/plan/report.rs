//! A plan as the API's message: exact counts, and lists that are cut to fit.

use std::collections::BTreeSet;

use moorage_proto::meta::v1::Staleness;
use moorage_proto::time::timestamp;
use moorage_proto::volumecache::v1::{self as api, Disruption, PlanVerdict, PodOutcome};
use prost::Message;

use super::displaced::AfterEviction;
use super::fate::{self, Fate, Judged};
use super::input::{Facts, PlanInput};
use super::wording::Writer;
use crate::findings::wording::{counted, listed};
use crate::graph::Graph;
use crate::objects::Kind;
use crate::placement::assignment::{Problem, Refusals};
use crate::placement::{Rules, SchedulingState};

const MAX_SEARCH_STEPS: usize = 10_000_000;
const MOST_NODES: usize = 500;
/// With the nodes' names and the sentences, these keep a reply under gRPC's 4 MiB.
const MOST_NAME_BYTES: usize = 2 << 20;
const MOST_ENTRY_BYTES: usize = 3 << 19;

const NOT_JUDGED: &str = "CPU and memory are not judged. Nor are host ports, devices, \
    PodDisruptionBudgets, nodes that an autoscaler would add, or pods without persistent volumes.";

/// How much a reply lists.
#[derive(Clone, Copy, Debug)]
pub struct Listing {
    /// The most pods to describe.
    pub pods: usize,
    /// Also name every stranded and uncertain pod.
    pub names: bool,
}

impl PlanInput {
    /// Makes the plan. `stale` is how the cache stood when the input was taken.
    pub fn plan(self, listing: Listing, stale: Option<Staleness>) -> api::PlanResponse {
        let (cache, mut facts) = self.into_cache();
        facts.displaced.sort_unstable_by(|one, other| one.key.cmp(&other.key));
        let (graph, topology) = (&cache.graph, &cache.placement().topology);
        let mut remaining = topology.all();
        remaining.difference_with(&facts.leaving);

        // Only the strict rules say whether a pod will start, and not just whether it is scheduled.
        let state = SchedulingState::new(&cache, Rules::Strict);
        let (replaced, pods) = fate::replacements(&facts, graph);
        let problem = Problem::new(state, &pods, remaining.clone(), &facts.residents);
        let assignment = problem.assign(MAX_SEARCH_STEPS);
        let mut judged = fate::judge(&facts, graph, &replaced, &problem, &assignment);

        let refusals = Refusals::new(&assignment);
        let mut writer =
            Writer { cache: &cache, disruption: facts.disruption, remaining: &remaining, refusals };
        judged.sort_by_cached_key(|it| {
            let plain =
                matches!(it.fate, Fate::Moves) && writer.notes(it.displaced, &it.fate).is_empty();
            (it.fate.outcome(), plain)
        });
        let with = |outcome| judged.iter().filter(move |it| it.fate.outcome() == outcome);
        let mut room = if listing.names { MOST_NAME_BYTES } else { 0 };
        let mut names = |outcome| {
            let names = with(outcome).map(|it| it.displaced.key.to_string());
            names.take_while(|name| fits(&mut room, name.len())).collect()
        };
        let (stranded_pods, uncertain_pods) =
            (names(PodOutcome::Stranded), names(PodOutcome::Uncertain));
        let mut room = MOST_ENTRY_BYTES;
        let entries = judged.iter().take(listing.pods).map(|it| writer.entry(it));
        let mut nodes: Vec<_> = facts.leaving.ones().map(|node| topology.name(node)).collect();
        nodes.sort_unstable();
        let mut gaps = facts.gaps.clone();
        gaps.kinds.retain(|kind| !kind.is_optional());
        gaps.not_served.clear();

        let mut reply = api::PlanResponse {
            disruption: facts.disruption.into(),
            node_count: nodes.len() as i32,
            nodes: nodes.into_iter().take(MOST_NODES).map(ToString::to_string).collect(),
            pods: entries.take_while(|entry| fits(&mut room, entry.encoded_len())).collect(),
            pod_count: judged.len() as i32,
            stranded_count: with(PodOutcome::Stranded).count() as i32,
            uncertain_count: with(PodOutcome::Uncertain).count() as i32,
            moving_count: with(PodOutcome::Moves).count() as i32,
            stranded_pods,
            uncertain_pods,
            search_cut_short: !assignment.is_best,
            notes: notes(&facts, &judged, assignment.is_best),
            not_judged: NOT_JUDGED.into(),
            doubts: doubts(&facts, &judged, stale.is_some()),
            gaps: gaps.describe(),
            time: Some(timestamp(facts.time)),
            stale,
            ..Default::default()
        };
        reply.set_verdict(verdict(&reply));
        reply.summary = summary(&reply) + &fencing(graph, &judged);
        reply
    }
}

/// Takes an item of `bytes`, and the few that frame it, from `room`.
fn fits(room: &mut usize, bytes: usize) -> bool {
    *room = room.saturating_sub(bytes + 4);
    *room > 0
}

fn verdict(reply: &api::PlanResponse) -> PlanVerdict {
    match reply {
        _ if reply.stranded_count > 0 => PlanVerdict::Stranded,
        _ if !reply.doubts.is_empty() => PlanVerdict::CannotTell,
        _ if reply.uncertain_count > 0 => PlanVerdict::Uncertain,
        _ => PlanVerdict::Clear,
    }
}

fn summary(reply: &api::PlanResponse) -> String {
    let verb = if reply.disruption() == Disruption::Loss { "losing" } else { "draining" };
    let nodes = match reply.node_count as usize {
        count @ 4.. => counted(count, "node"),
        1 => format!("node {}", listed(&reply.nodes)),
        _ => format!("nodes {}", listed(&reply.nodes)),
    };
    let act = format!("{}{} {nodes}", verb[..1].to_uppercase(), &verb[1..]);
    let pods = format!("{} with volumes", counted(reply.pod_count as usize, "pod"));
    let (stranded, uncertain) = (reply.stranded_count, reply.uncertain_count);
    match reply.verdict() {
        PlanVerdict::Stranded if uncertain > 0 => {
            format!("{act} would strand {stranded} of {pods}, and may strand {uncertain} more.")
        }
        PlanVerdict::Stranded => format!("{act} would strand {stranded} of {pods}."),
        PlanVerdict::Uncertain => format!("{act} may strand {uncertain} of {pods}."),
        PlanVerdict::Clear if reply.moving_count == 0 => {
            format!("{act} would move no pod with volumes.")
        }
        PlanVerdict::Clear => {
            let moving = counted(reply.moving_count as usize, "pod");
            format!("{act} would strand no pod: the volumes of {moving} fit on other nodes.")
        }
        _ => format!("Cannot tell whether {verb} {nodes} would strand pods."),
    }
}

fn fencing(graph: &Graph, judged: &[Judged<'_>]) -> String {
    match judged.iter().filter(|it| it.node.is_some() && it.displaced.needs_fencing(graph)).count()
    {
        0 => String::new(),
        count => format!(
            " {} can move only after fencing (`moorage fence NODE --powered-off`).",
            counted(count, "pod")
        ),
    }
}

fn notes(facts: &Facts, judged: &[Judged<'_>], is_best: bool) -> Vec<String> {
    let count = |test: fn(&Judged<'_>) -> bool| judged.iter().filter(|it| test(it)).count();
    let contested = count(|it| matches!(it.fate, Fate::LeftOut { contested: true, .. }));
    let scratch = count(|it| {
        it.displaced.after_eviction == AfterEviction::Replaced
            && (it.displaced.pod.scheduling.has_empty_dir || !it.displaced.renewed.is_empty())
    });
    let notes = [
        (contested > 0).then(|| {
            format!(
                "There is too little room for all the displaced pods together. The scheduler's order \
                decides which are left out: {contested} in this plan, and it may be others, or more."
            )
        }),
        (!is_best).then(|| "Not every assignment was tried, so one that strands fewer pods may exist.".into()),
        (scratch > 0).then(|| {
            format!("{} would lose what is in an emptyDir or an ephemeral volume.", counted(scratch, "pod"))
        }),
        (facts.declared > 0).then(|| {
            format!("Clients have declared {} there. Their users are not judged.", counted(facts.declared, "volume"))
        }),
    ];
    notes.into_iter().flatten().collect()
}

fn doubts(facts: &Facts, judged: &[Judged<'_>], stale: bool) -> Vec<String> {
    let unseen: BTreeSet<Kind> = judged.iter().flat_map(|it| &it.unseen).copied().collect();
    let unseen = unseen.into_iter().map(|kind| {
        let pods = counted(judged.iter().filter(|it| it.unseen.contains(&kind)).count(), "pod");
        format!("No {} was seen for {pods}.", kind.spelling().1)
    });
    let left_out = (!facts.left_out.is_empty()).then(|| {
        let namespaces = listed(facts.left_out.iter().map(|it| it.as_str()));
        let noun = if facts.left_out.len() == 1 { "namespace" } else { "namespaces" };
        format!("The dump has no pod of {noun} {namespaces}, whose volumes may be in use on these nodes.")
    });
    let stale = stale.then(|| "The view is stale: pods and nodes may have changed since.".into());
    stale.into_iter().chain(unseen).chain(left_out).collect()
}
