//! Placement's answers as the API's messages.

use std::time::Instant;

use foldhash::HashSet;
use jiff::Timestamp;
use moorage_model::{Name, name};
use moorage_proto::meta::v1::ObjectReference;
use moorage_proto::time;
use moorage_proto::volumecache::v1 as api;

use crate::graph::Graph;
use crate::placement::assignment::summarize;
use crate::placement::{
    Candidate, Cause, ClaimPlan, ClaimState, Fit, Gang, Method, PodClaim, Rank, Refusal,
    Reservation, Rules, SchedulingState, Stage, Victims,
};

/// How many of a gang's unplaced pods have every refusal listed.
const MOST_EXPLAINED: usize = 100;

fn reference(key: &str, uid: &str) -> Option<ObjectReference> {
    let (namespace, name) = name::split_key(key);
    Some(ObjectReference { namespace: namespace.into(), name: name.into(), uid: uid.into() })
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| (*name).to_owned()).collect()
}

fn text(name: Option<&Name>) -> String {
    name.map(ToString::to_string).unwrap_or_default()
}

fn refusal(Refusal { cause, nodes }: &Refusal, omit_nodes: bool) -> api::Refusal {
    api::Refusal {
        reason: api::RefusalReason::from(cause).into(),
        message: cause.to_string(),
        eviction_may_help: cause.eviction_may_help(),
        nodes: if omit_nodes { Vec::new() } else { owned(nodes) },
        node_count: nodes.len() as i32,
        claim: text(cause.claim()),
        reserved: false,
    }
}

/// Where `pod` fits among `nodes`, with the refusals that only reservations cause marked.
pub fn verdict<'a>(
    state: SchedulingState<'a>,
    pod: &'a Candidate,
    nodes: Option<&'a [String]>,
    victims: &Victims,
    omit_refused_nodes: bool,
) -> api::PodFit {
    let mut fit = state.filter(pod, nodes, victims);
    let reserved = state.take_reserved(pod, &mut fit, victims);
    let mut verdict = pod_fit(pod, &fit, omit_refused_nodes);
    verdict.refusals.extend(reserved.iter().map(|it| api::Refusal {
        message: format!("{}, because of a reservation for another pod", it.cause),
        reserved: true,
        ..refusal(it, omit_refused_nodes)
    }));
    verdict
}

/// The message for where `pod` fits.
pub fn pod_fit(pod: &Candidate, fit: &Fit<'_>, omit_refused_nodes: bool) -> api::PodFit {
    let eviction = |&(node, count): &(&str, usize)| api::Eviction {
        node: node.into(),
        victim_count: count as i32,
    };
    api::PodFit {
        pod: reference(&pod.key, &pod.pod.uid),
        feasible_nodes: owned(&fit.feasible),
        refusals: fit.refusals.iter().map(|it| refusal(it, omit_refused_nodes)).collect(),
        evictions: fit.evictions.iter().map(eviction).collect(),
    }
}

/// Those of `nodes`, or of all nodes, that take no pods, in order of name.
pub fn unavailable_nodes(graph: &Graph, nodes: Option<&[String]>) -> Vec<api::UnavailableNode> {
    let asked: Option<HashSet<_>> = nodes.map(|nodes| nodes.iter().map(String::as_str).collect());
    let tried = graph
        .nodes()
        .filter(|(name, _)| asked.as_ref().is_none_or(|it| it.contains(name.as_str())));
    let states = tried.map(|(name, node)| api::UnavailableNode {
        node: name.to_string(),
        not_ready: node.unready,
        cordoned: node.cordoned,
        fenced: node.out_of_service.is_some(),
    });
    let mut closed: Vec<_> = states.filter(|it| it.not_ready || it.cordoned || it.fenced).collect();
    closed.sort_unstable_by(|one, other| one.node.cmp(&other.node));
    closed
}

pub fn pod_scores(pod: &Candidate, ranks: &[Rank<'_>]) -> api::PodScores {
    let ranks = ranks.iter().map(|rank| api::Rank { score: rank.score, nodes: owned(&rank.nodes) });
    api::PodScores { pod: reference(&pod.key, &pod.pod.uid), ranks: ranks.collect() }
}

/// The reply to a request for a gang of `pods`.
pub fn gang_reply(gang: Gang, pods: usize) -> api::ReserveGangResponse {
    let mut reply = api::ReserveGangResponse::default();
    match gang {
        Gang::Reserved(all) => reply.reservations = all.iter().map(Into::into).collect(),
        Gang::Short(shortage) => {
            (reply.search_cut_short, reply.reserved) = (!shortage.is_best, shortage.reserved);
            for (index, (pod, refusals)) in shortage.unplaced.into_iter().enumerate() {
                let (reason, message) = summarize(&refusals);
                reply.unplaced.push(api::UnplacedPod {
                    pod: reference(&pod.key, &pod.pod.uid),
                    reason: reason.into(),
                    message,
                    refusals: if index < MOST_EXPLAINED { refusals } else { Vec::new() },
                });
            }
        }
    }
    api::ReserveGangResponse { fit_count: (pods - reply.unplaced.len()) as i32, ..reply }
}

impl From<Rules> for api::PlacementRules {
    fn from(rules: Rules) -> Self {
        match rules {
            Rules::Strict => Self::Strict,
            Rules::Upstream => Self::Upstream,
        }
    }
}

impl From<&Cause> for api::RefusalReason {
    fn from(cause: &Cause) -> Self {
        match cause {
            Cause::NodeUnknown => Self::NodeUnknown,
            Cause::ClaimMissing { .. } | Cause::EphemeralClaimMissing { .. } => Self::ClaimMissing,
            Cause::ClaimTerminating { .. } => Self::ClaimTerminating,
            Cause::ClaimLost { .. } => Self::ClaimLost,
            Cause::ClaimNotOwned { .. } => Self::ClaimNotOwned,
            Cause::ClaimUnbound { .. } | Cause::ClassMissing { .. } => Self::ClaimUnbound,
            Cause::VolumeMissing { .. } => Self::VolumeMissing,
            Cause::VolumeInvalid { .. } => Self::VolumeInvalid,
            Cause::NodeAffinity { .. } => Self::VolumeNodeAffinity,
            Cause::Zone { .. } => Self::VolumeZone,
            Cause::OtherNodeSelected { .. } => Self::OtherNodeSelected,
            Cause::NoVolume { .. } => Self::NoVolumeAvailable,
            Cause::ClassTopology { .. } => Self::ClassTopology,
            Cause::Capacity { .. } => Self::NotEnoughCapacity,
            Cause::DriverNotInstalled { .. } => Self::DriverNotInstalled,
            Cause::DiskConflict { .. } => Self::DiskConflict,
            Cause::ReadWriteOncePod { .. } => Self::ReadWriteOncePodInUse,
            Cause::ReadWriteOnce { .. } => Self::ReadWriteOnceInUse,
            Cause::AttachLimit { .. } => Self::AttachLimit,
        }
    }
}

impl From<PodClaim<'_>> for api::PodClaim {
    fn from(PodClaim { key, ephemeral, record, state }: PodClaim<'_>) -> Self {
        let state = match state {
            ClaimState::Bound => api::PodClaimState::Bound,
            ClaimState::WaitingForNode => api::PodClaimState::WaitingForNode,
            ClaimState::Unbound => api::PodClaimState::Unbound,
            ClaimState::Missing => api::PodClaimState::Missing,
            ClaimState::Terminating => api::PodClaimState::Terminating,
            ClaimState::Lost => api::PodClaimState::Lost,
            ClaimState::NotOwned => api::PodClaimState::NotOwned,
        };
        Self {
            claim: reference(key, record.map_or("", |claim| &claim.uid)),
            state: state.into(),
            ephemeral,
            storage_class: text(record.map(|claim| &claim.class)),
            requested_bytes: record.map_or(0, |claim| claim.shape.bytes),
            persistent_volume: text(record.and_then(|claim| claim.persistent_volume.as_ref())),
            selected_node: text(record.and_then(|claim| claim.provisioning_for())),
        }
    }
}

impl From<&ClaimPlan> for api::ClaimBinding {
    fn from(plan: &ClaimPlan) -> Self {
        let method = match plan.method {
            Method::AlreadyBound => api::BindingMethod::AlreadyBound,
            Method::Static(_) => api::BindingMethod::Static,
            Method::Provision(_) => api::BindingMethod::Provision,
        };
        Self {
            claim: reference(&plan.claim.key, &plan.claim.uid),
            method: method.into(),
            persistent_volume: text(plan.bound.as_ref().or(plan.volume(None))),
            bound: plan.bound.is_some(),
        }
    }
}

impl From<&Reservation> for api::Reservation {
    fn from(reservation: &Reservation) -> Self {
        let Reservation { token, pod, node, claims, stage, expires, .. } = reservation;
        let state = match stage {
            Stage::Held => api::ReservationState::Held,
            Stage::Binding => api::ReservationState::Binding,
            Stage::Bound => api::ReservationState::Bound,
        };
        let expires = Timestamp::now() + expires.saturating_duration_since(Instant::now());
        Self {
            token: token.to_string(),
            pod: reference(&pod.key, &pod.pod.uid),
            node: node.to_string(),
            state: state.into(),
            expire_time: (*stage != Stage::Binding).then(|| time::timestamp(expires)),
            claims: claims.iter().map(Into::into).collect(),
            all_bound: claims.iter().all(|plan| plan.bound.is_some()),
        }
    }
}
