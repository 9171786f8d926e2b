//! A pod's claims, and how far each has come.

use moorage_model::{Key, Name};

use super::candidate::Candidate;
use super::cause::Cause;
use crate::graph::Graph;
use crate::objects::{Claim, Class, PersistentVolume, Phase, PodVolume};

/// How far a claim has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimState {
    /// It has its volume.
    Bound,
    /// It gets a volume once the pod's node is chosen.
    WaitingForNode,
    /// It waits for Kubernetes to bind it.
    Unbound,
    /// It does not exist.
    Missing,
    /// It is being deleted.
    Terminating,
    /// Its volume is gone.
    Lost,
    /// It has the name of an ephemeral volume, and another owner.
    NotOwned,
}

/// One of a pod's claims.
#[derive(Clone, Copy, Debug)]
pub struct PodClaim<'a> {
    /// Its namespace and name.
    pub key: &'a Key,
    /// It is that of a generic ephemeral volume.
    pub ephemeral: bool,
    /// Its record, unless it is missing.
    pub record: Option<&'a Claim>,
    /// How far it has come.
    pub state: ClaimState,
}

/// A claim that has its volume.
pub(super) struct Bound<'a> {
    pub key: &'a Key,
    pub claim: &'a Claim,
    pub ephemeral: bool,
    pub name: &'a Name,
    pub volume: &'a PersistentVolume,
}

/// A claim that gets its volume on the chosen node.
pub(super) struct Waiting<'a> {
    pub key: &'a Key,
    pub claim: &'a Claim,
    pub class: &'a Class,
}

/// The claims of a pod that may fit somewhere, as often as its spec lists them.
#[derive(Default)]
pub(super) struct Claims<'a> {
    pub bound: Vec<Bound<'a>>,
    pub waiting: Vec<Waiting<'a>>,
}

/// The claims of `candidate`, as often as its spec lists them.
pub(super) fn listed<'a>(
    graph: &'a Graph,
    candidate: &'a Candidate,
) -> impl Iterator<Item = PodClaim<'a>> {
    candidate.pod.volumes.iter().filter_map(move |volume| {
        let key = volume.claim()?;
        let ephemeral = matches!(volume, PodVolume::Ephemeral(_));
        let record = graph.claim(key);
        let waits = |claim: &Claim| graph.class(&claim.class).is_some_and(|it| it.waits_for_pod);
        let state = match record {
            None => ClaimState::Missing,
            Some(claim) if claim.phase == Phase::Lost => ClaimState::Lost,
            Some(claim) if claim.deletion.is_some() => ClaimState::Terminating,
            Some(claim) if ephemeral && claim.owner.as_ref() != Some(&candidate.pod.uid) => {
                ClaimState::NotOwned
            }
            Some(claim) if claim.bound_to().is_some() => ClaimState::Bound,
            Some(claim) if claim.persistent_volume.is_none() && waits(claim) => {
                ClaimState::WaitingForNode
            }
            Some(_) => ClaimState::Unbound,
        };
        Some(PodClaim { key, ephemeral, record, state })
    })
}

impl<'a> Claims<'a> {
    /// The claims of `candidate`, or why one of them keeps it off every node.
    pub fn of(graph: &'a Graph, candidate: &'a Candidate) -> Result<Self, Cause> {
        let mut claims = Self::default();
        for PodClaim { key, ephemeral, record, state } in listed(graph, candidate) {
            let Some(claim) = record else {
                return Err(match ephemeral {
                    true => Cause::EphemeralClaimMissing { claim: key.clone() },
                    false => Cause::ClaimMissing { claim: key.clone() },
                });
            };
            match (state, &claim.persistent_volume, graph.class(&claim.class)) {
                (ClaimState::Bound, Some(name), _) => {
                    let volume = graph.persistent_volume(name).ok_or_else(|| {
                        Cause::VolumeMissing { claim: key.clone(), volume: name.clone() }
                    })?;
                    claims.bound.push(Bound { key, claim, ephemeral, name, volume });
                }
                (ClaimState::WaitingForNode, _, Some(class)) => {
                    claims.waiting.push(Waiting { key, claim, class });
                }
                (ClaimState::Lost, ..) => return Err(Cause::ClaimLost { claim: key.clone() }),
                (ClaimState::Terminating, ..) => {
                    return Err(Cause::ClaimTerminating { claim: key.clone() });
                }
                (ClaimState::NotOwned, ..) => {
                    return Err(Cause::ClaimNotOwned { claim: key.clone() });
                }
                (_, None, None) if !claim.class.is_empty() => {
                    return Err(Cause::ClassMissing {
                        claim: key.clone(),
                        class: claim.class.clone(),
                    });
                }
                _ => return Err(Cause::ClaimUnbound { claim: key.clone() }),
            }
        }
        Ok(claims)
    }
}

/// Whether `volume` is of the class, size and mode that `claim` asks for. That is all that is asked
/// of a volume whose `claimRef` names the claim.
pub(super) fn could_serve(volume: &PersistentVolume, claim: &Claim) -> bool {
    let (has, asks) = (&volume.shape, &claim.shape);
    has.bytes >= asks.bytes
        && has.block == asks.block
        && has.attributes == asks.attributes
        && volume.class == claim.class
        && volume.deletion.is_none()
}

/// Whether a free `volume` is one that `claim` may take.
pub(super) fn suits(volume: &PersistentVolume, claim: &Claim) -> bool {
    could_serve(volume, claim)
        && volume.shape.modes.contains(claim.shape.modes)
        && claim.selector.as_ref().is_none_or(|selector| selector.matches(&volume.labels))
}
