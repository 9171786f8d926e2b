//! The questions that a scheduler asks, answered from one cache, one ledger and one set of rules.

use std::sync::LazyLock;

use moorage_model::Name;

use super::claims::{self, PodClaim};
use super::index::{Index, NodeSet};
use super::trial::Trial;
use super::{Candidate, Cause, ClaimPlan, Ledger, Rules, Victims};
use crate::cache::Cache;

/// A cluster as placement sees it.
#[derive(Clone, Copy, Debug)]
pub struct Scene<'a> {
    pub(super) cache: &'a Cache,
    pub(super) ledger: &'a Ledger,
    pub(super) rules: Rules,
}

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

impl<'a> Scene<'a> {
    /// The scene of a settled cache in which nothing is reserved.
    pub fn new(cache: &'a Cache, rules: Rules) -> Self {
        static NOTHING: LazyLock<Ledger> = LazyLock::new(Ledger::default);
        Self { cache, ledger: &NOTHING, rules }
    }

    /// The same with what `ledger` holds. A pod's own reservation never counts against it.
    pub fn with(self, ledger: &'a Ledger) -> Self {
        Self { ledger, ..self }
    }

    pub(super) fn index(self) -> &'a Index {
        self.cache.placement()
    }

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
        let name = |node| topology.name(node).as_str();
        let (mut left, unknown) = self.select(nodes);
        let mut fit = Fit::default();
        fit.refuse(&Cause::NodeUnknown, unknown);
        let mut trial = match Trial::new(self, pod) {
            Ok(trial) => trial,
            Err(cause) => {
                fit.refuse(&cause, left.ones().map(name));
                return fit;
            }
        };
        for gate in trial.gates() {
            fit.refuse(&gate.cause, left.difference(&gate.allowed).map(name));
            left.intersect_with(&gate.allowed);
        }
        for node in left.ones() {
            match trial.judge(node, victims) {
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

    /// How each claim of `pod` would get its volume on `node`, or why the pod does not fit there.
    pub fn plan(self, pod: &'a Candidate, node: &Name) -> Result<Vec<ClaimPlan>, Cause> {
        let node = self.index().topology.id(node).ok_or(Cause::NodeUnknown)?;
        let mut trial = Trial::new(self, pod)?;
        if let Some(gate) = trial.gates().iter().find(|gate| !gate.allowed.contains(node)) {
            return Err(gate.cause.clone());
        }
        trial.judge(node, &Victims::default())?;
        let plans =
            self.claims(pod).into_iter().filter_map(|claim| trial.plan(claim.key, claim.record?));
        Ok(plans.collect())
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
