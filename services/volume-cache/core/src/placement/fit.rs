//! The questions that a scheduler asks, answered from one [`SchedulingState`].

use moorage_model::Name;

use super::candidate::Candidate;
use super::cause::Cause;
use super::claims::{self, PodClaim};
use super::filter::PodFilter;
use super::reservation::record::ClaimPlan;
use super::state::SchedulingState;
use super::victims::Victims;
use crate::index::NodeSet;

/// Where one pod fits. Each node that was tried is either feasible or in one refusal.
#[derive(Debug, Default)]
pub struct Fit<'a> {
    /// The nodes that can take it, once any victims are gone.
    pub feasible: Vec<&'a str>,
    /// The nodes that cannot, by cause.
    pub refusals: Vec<Refusal<'a>>,
    /// The feasible nodes that need victims to go, and how many.
    pub evictions: Vec<(&'a str, usize)>,
}

/// Nodes that cannot take a pod, for one cause.
#[derive(Debug)]
pub struct Refusal<'a> {
    /// Why not. Evicting pods is no cure unless [`Cause::eviction_may_help`] says so, and if it
    /// does, there is no other cause that eviction cannot cure.
    pub cause: Cause,
    /// The nodes.
    pub nodes: Vec<&'a str>,
}

impl<'a> Fit<'a> {
    fn refuse(&mut self, cause: &Cause, nodes: impl IntoIterator<Item = &'a str>) {
        match self.refusals.iter_mut().find(|refusal| refusal.cause == *cause) {
            Some(refusal) => refusal.nodes.extend(nodes),
            None => {
                let nodes: Vec<_> = nodes.into_iter().collect();
                if !nodes.is_empty() {
                    self.refusals.push(Refusal { cause: cause.clone(), nodes });
                }
            }
        }
    }
}

impl<'a> SchedulingState<'a> {
    /// The claims of `pod`, each once, in the order of its spec.
    pub fn claims(self, pod: &'a Candidate) -> Vec<PodClaim<'a>> {
        let mut claims = Vec::<PodClaim>::new();
        for claim in claims::listed(&self.cache.graph, pod) {
            if claims.iter().all(|earlier| earlier.key != claim.key) {
                claims.push(claim);
            }
        }
        claims
    }

    /// Which of `nodes`, or of all nodes, can take the volumes of `pod`.
    pub fn filter(
        self,
        pod: &'a Candidate,
        nodes: Option<&'a [String]>,
        victims: &Victims,
    ) -> Fit<'a> {
        let topology = &self.index().topology;
        let name = |node| topology.text(node);
        let (mut left, unknown) = self.select(nodes);
        let mut fit = Fit::default();
        fit.refuse(&Cause::NodeUnknown, unknown);
        let mut filter = match PodFilter::new(self, pod) {
            Ok(filter) => filter,
            Err(cause) => {
                fit.refuse(&cause, left.ones().map(name));
                return fit;
            }
        };
        for gate in filter.gates() {
            fit.refuse(&gate.cause, left.difference(&gate.allowed).map(name));
            left.intersect_with(&gate.allowed);
        }
        for node in left.ones() {
            match filter.judge(node, victims) {
                Ok(evictions) => {
                    fit.feasible.push(name(node));
                    if evictions > 0 {
                        fit.evictions.push((name(node), evictions));
                    }
                }
                Err(cause) => fit.refuse(&cause, [name(node)]),
            }
        }
        fit
    }

    /// Takes out of the refusals of `fit` the nodes that `pod` would have if nothing were reserved.
    pub(crate) fn take_reserved(
        self,
        pod: &'a Candidate,
        fit: &mut Fit<'a>,
        victims: &Victims,
    ) -> Vec<Refusal<'a>> {
        let is_lasting = |cause: &Cause| {
            matches!(
                cause,
                Cause::NodeAffinity { .. } | Cause::Zone { .. } | Cause::DriverNotInstalled { .. }
            )
        };
        if self.store.all().len() == 0 || fit.refusals.iter().all(|it| is_lasting(&it.cause)) {
            return Vec::new();
        }
        let Ok(mut filter) = PodFilter::new(Self::new(self.cache, self.rules), pod) else {
            return Vec::new();
        };
        let mut reserved = Fit::default();
        for Refusal { cause, nodes } in fit.refusals.iter_mut().filter(|it| !is_lasting(&it.cause))
        {
            let would_fit = |name: &mut &str| {
                self.index().topology.id(name).is_some_and(|node| {
                    filter.gates().iter().all(|gate| gate.allowed.contains(node))
                        && filter.judge(node, victims).is_ok()
                })
            };
            reserved.refuse(cause, nodes.extract_if(.., would_fit));
        }
        fit.refusals.retain(|refusal| !refusal.nodes.is_empty());
        reserved.refusals
    }

    /// How each claim of `pod` would get its volume on `node`, or why the pod does not fit there.
    pub fn plan(self, pod: &'a Candidate, node: &Name) -> Result<Vec<ClaimPlan>, Cause> {
        let node = self.index().topology.id(node).ok_or(Cause::NodeUnknown)?;
        let mut filter = PodFilter::new(self, pod)?;
        if let Some(gate) = filter.gates().iter().find(|gate| !gate.allowed.contains(node)) {
            return Err(gate.cause.clone());
        }
        filter.judge(node, &Victims::default())?;
        Ok(self.plans(pod, &filter))
    }

    /// How each claim of `pod` gets its volume on the node that last passed its `filter`.
    pub(super) fn plans(self, pod: &'a Candidate, filter: &PodFilter<'_>) -> Vec<ClaimPlan> {
        let claims = self.claims(pod).into_iter();
        claims.filter_map(|claim| filter.plan(claim.key, claim.record?)).collect()
    }

    /// The nodes among `names`, or all nodes, and each name that is no node's.
    pub(super) fn select(self, names: Option<&'a [String]>) -> (NodeSet, Vec<&'a str>) {
        let topology = &self.index().topology;
        let Some(names) = names else { return (topology.all(), Vec::new()) };
        let (mut nodes, mut unknown) = (topology.none(), Vec::new());
        for name in names {
            match topology.id(name) {
                Some(node) => nodes.insert(node),
                None => unknown.push(name.as_str()),
            }
        }
        unknown.sort_unstable();
        unknown.dedup();
        (nodes, unknown)
    }
}
