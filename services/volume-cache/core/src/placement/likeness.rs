//! Which pods the filter cannot tell apart.
//!
//! Thousands of pods may wait for the same sort of volume, each with a claim of its own. Whatever
//! the filter reads of a pod, of its claims or of their volumes must be in a [`Likeness`], or lead to
//! [`DemandKey::Particular`].

use moorage_model::selector::Selector;
use moorage_model::{Key, Name};

use super::candidate::Candidate;
use super::claims::{self, ClaimState, PodClaim};
use crate::cache::{Cache, Facet};
use crate::graph::Marks;
use crate::index::Place;
use crate::objects::source::Attacher;
use crate::objects::{Claim, Shape};
use crate::rules::Rules;

/// Under the strict rules, with nothing reserved, pods of one likeness fit on the same nodes, and
/// the others fall into the same groups. Only the names in the causes differ.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Likeness(Vec<DemandKey>);

#[derive(Debug, PartialEq, Eq, Hash)]
enum DemandKey {
    /// Any volume of this sort.
    Waiting { class: Name, shape: Shape, selector: Option<Selector> },
    /// A volume in this place that is on no node.
    Bound { affinity: Place, zones: Place, driver: Name, attacher: Attacher },
    /// This very claim, and whether the pod has it as an ephemeral volume.
    Particular(Key, bool),
    /// A claim that keeps the pod off every node.
    Unusable,
}

impl Likeness {
    /// That of a pod which has no node, unless it is like no other.
    pub fn of(cache: &Cache, pod: &Candidate) -> Option<Self> {
        let claims: Vec<_> = claims::listed(&cache.graph, pod).collect();
        let is_repeat = |at: usize| claims[..at].iter().any(|it| it.key == claims[at].key);
        if claims.len() < pod.pod.volumes.len() || (0..claims.len()).any(is_repeat) {
            return None;
        }
        claims.into_iter().map(|claim| DemandKey::of(cache, claim)).collect::<Option<_>>().map(Self)
    }
}

impl DemandKey {
    fn of(cache: &Cache, PodClaim { key, ephemeral, record, state }: PodClaim) -> Option<Self> {
        // A declaration may name the pod, which is never in its own way.
        if cache.volumes().under(Facet::Claim, key).any(|it| it.nodes.has(Marks::DECLARED)) {
            return None;
        }
        let general = match (state, record) {
            (ClaimState::Bound, Some(claim)) => Self::bound(cache, claim),
            (ClaimState::WaitingForNode, Some(claim)) => Self::waiting(cache, key, claim),
            _ => return Some(Self::Unusable),
        };
        let is_alone = cache.graph.pods_by_claim.count(key) == 1;
        Some(
            general
                .filter(|_| is_alone)
                .unwrap_or_else(|| Self::Particular(key.clone(), ephemeral)),
        )
    }

    fn waiting(cache: &Cache, key: &Key, claim: &Claim) -> Option<Self> {
        let is_open =
            claim.selected_node.is_none() && cache.graph.volumes_naming(key).next().is_none();
        is_open.then(|| Self::Waiting {
            class: claim.class.clone(),
            shape: claim.shape.clone(),
            selector: claim.selector.clone(),
        })
    }

    fn bound(cache: &Cache, claim: &Claim) -> Option<Self> {
        let name = claim.bound_to()?;
        let record = cache.graph.persistent_volume(name)?;
        let view = cache.volumes().get(&record.source.volume)?;
        let is_plain = view.nodes.is_empty()
            && view.backings.len() == 1
            && cache.graph.claims_by_persistent_volume.count(name) == 1
            && record.source.migration.is_none();
        is_plain.then(|| Self::Bound {
            affinity: Place::of_affinity(record, Rules::Strict),
            zones: Place::of_zones(record),
            driver: view.driver.clone(),
            attacher: record.source.attacher,
        })
    }
}
