//! The rules between pods: required anti-affinity and topology spread.
//!
//! Both limit how many of certain pods a topology domain may have before a pod joins them. Each such
//! set of pods is a [`DomainCounts`], which is counted by domain as pods are given nodes.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use internment::ArcIntern;
use moorage_model::name::split_key;
use moorage_model::selector::{Labels, Selector, Test};
use moorage_model::{Key, Name};

use super::constraints::Constraints;
use super::obstacle::Obstacle;
use crate::index::{NodeId, NodeSet, Topology};
use crate::objects::{AffinityTerm, Pod, Scheduling, Spread};
use crate::placement::candidate::Candidate;

/// The one label of a namespace that is known without reading it.
const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// What the rules between pods see of a pod.
#[derive(Debug)]
pub struct Neighbour {
    key: Key,
    /// Unset for a pod that is to be given one.
    node: Option<NodeId>,
    labels: Labels,
    scheduling: ArcIntern<Scheduling>,
}

impl Neighbour {
    pub fn new(key: &Key, pod: &Pod, node: Option<NodeId>) -> Self {
        let (labels, scheduling) = (pod.labels.clone(), pod.scheduling.clone());
        Self { key: key.clone(), node, labels, scheduling }
    }

    fn namespace(&self) -> &str {
        split_key(&self.key).0
    }
}

/// Whether the namespaces of `term` can be told from their names.
pub fn is_judged(term: &AffinityTerm) -> bool {
    let terms = term.namespace_selector.iter().flat_map(Selector::terms);
    terms.flat_map(|term| &term.labels).all(|rule| *rule.key == *NAMESPACE_NAME)
}

/// The domains of one topology key.
pub struct Domains {
    pub key: Name,
    /// By node, a number that is the same for all nodes of a domain and is one of theirs.
    of_node: Vec<Option<NodeId>>,
}

impl Domains {
    fn new(key: &Name, topology: &Topology) -> Self {
        let mut of_node = vec![None; topology.none().len()];
        for nodes in topology.domains(key) {
            nodes.iter().for_each(|node| of_node[*node] = nodes.first().copied());
        }
        Self { key: key.clone(), of_node }
    }

    pub fn of(&self, node: NodeId) -> Option<NodeId> {
        self.of_node[node]
    }

    /// The domains that any of `nodes` is in.
    pub fn covering(&self, nodes: &NodeSet) -> NodeSet {
        let mut domains = NodeSet::with_capacity(self.of_node.len());
        domains.extend(nodes.ones().filter_map(|node| self.of(node)));
        domains
    }
}

/// The nodes that count for a spread constraint.
struct Eligible {
    nodes: NodeSet,
    domains: usize,
}

/// Some pods, counted by domain.
#[derive(Clone)]
pub struct DomainCounts {
    pub domains: Rc<Domains>,
    /// Those of the pods that are to be given a node.
    pub movers: Rc<[usize]>,
    /// Only domains that have any.
    counts: HashMap<NodeId, i32>,
    /// Set for a spread constraint.
    eligible: Option<Rc<Eligible>>,
    /// How many the emptiest eligible domain has.
    fewest: i32,
}

impl DomainCounts {
    fn add(&mut self, nodes: impl IntoIterator<Item = NodeId>, pods: i32) {
        let counts =
            |node: &NodeId| self.eligible.as_ref().is_none_or(|it| it.nodes.contains(*node));
        for domain in nodes.into_iter().filter(counts).filter_map(|node| self.domains.of(node)) {
            let count = self.counts.remove(&domain).unwrap_or(0) + pods;
            self.counts.extend((count > 0).then_some((domain, count)));
        }
        let none_empty = self.eligible.as_ref().is_some_and(|it| it.domains == self.counts.len());
        self.fewest =
            none_empty.then(|| self.counts.values().min().copied()).flatten().unwrap_or(0);
    }
}

/// One pod's limit on one counter.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Rule {
    counter: usize,
    /// How many more than the emptiest domain the pod's may have had. None for an anti-affinity.
    slack: Option<i32>,
    /// There are too few domains, so the emptiest is taken to have none.
    from_zero: bool,
}

#[derive(Clone, Default, PartialEq, Eq)]
struct Mover {
    rules: Vec<Rule>,
    counted_in: Vec<usize>,
}

/// The rules that bind the pods which are to be given a node, and the counts that they test.
#[derive(Clone)]
pub struct Neighbours {
    counters: Vec<DomainCounts>,
    movers: Vec<Mover>,
}

impl Neighbours {
    /// `residents` are the pods that have a node and keep it.
    pub fn new(
        movers: &[Candidate],
        residents: &[Neighbour],
        topology: &Topology,
        constraints: &Constraints<'_>,
    ) -> Self {
        let own: Vec<_> = movers.iter().map(|it| Neighbour::new(&it.key, &it.pod, None)).collect();
        let pods: Vec<_> = own.iter().chain(residents).collect();
        let mut builder = Builder {
            directory: Directory::new(&pods),
            topology,
            domains: HashMap::default(),
            built: Self { counters: Vec::new(), movers: vec![Mover::default(); movers.len()] },
        };
        builder.add_anti_affinities();
        builder.add_spreads(constraints);
        builder.built
    }

    /// The rule that keeps `pod`, which has no node, off `node`.
    pub fn obstacle(&self, pod: usize, node: NodeId) -> Option<Obstacle> {
        self.broken(pod, node).map(|rule| {
            let key = self.counters[rule.counter].domains.key.clone();
            if rule.slack.is_some() { Obstacle::Spread(key) } else { Obstacle::AntiAffinity(key) }
        })
    }

    pub fn allow(&self, pod: usize, node: NodeId) -> bool {
        self.broken(pod, node).is_none()
    }

    fn broken(&self, pod: usize, node: NodeId) -> Option<&Rule> {
        self.movers[pod].rules.iter().find(|rule| {
            let DomainCounts { domains, counts, fewest, .. } = &self.counters[rule.counter];
            let count = domains.of(node).map(|domain| counts.get(&domain).copied().unwrap_or(0));
            match rule.slack {
                None => count.is_some_and(|count| count > 0),
                Some(slack) => {
                    let fewest = if rule.from_zero { 0 } else { *fewest };
                    count.is_none_or(|count| count - fewest > slack)
                }
            }
        })
    }

    /// Counts `pod` on `node` (1), or stops counting it there (-1).
    pub fn count(&mut self, pod: usize, node: NodeId, change: i32) {
        for counter in &self.movers[pod].counted_in {
            self.counters[*counter].add([node], change);
        }
    }

    /// The sets of pods that can keep `pod` off a node.
    pub fn limiting(&self, pod: usize) -> impl Iterator<Item = &DomainCounts> {
        self.movers[pod].rules.iter().map(|rule| &self.counters[rule.counter])
    }

    /// A number for each counter that limits or counts `pod`.
    pub fn involving(&self, pod: usize) -> impl Iterator<Item = usize> {
        let Mover { rules, counted_in } = &self.movers[pod];
        rules.iter().map(|rule| rule.counter).chain(counted_in.iter().copied())
    }

    /// Whether a spread constraint limits or counts `pod`. Unlike all other rules, such a one can
    /// open a node as more pods are placed.
    pub fn is_spread(&self, pod: usize) -> bool {
        self.involving(pod).any(|counter| self.counters[counter].eligible.is_some())
    }

    pub fn are_alike(&self, one: usize, other: usize) -> bool {
        self.movers[one] == self.movers[other]
    }
}

/// Finds pods by namespace and label. The movers come first.
struct Directory<'a> {
    pods: &'a [&'a Neighbour],
    by_namespace: HashMap<&'a str, Vec<usize>>,
    by_label: HashMap<(&'a Name, &'a Name), Vec<usize>>,
}

impl<'a> Directory<'a> {
    fn new(pods: &'a [&'a Neighbour]) -> Self {
        let selectors = pods.iter().flat_map(|pod| {
            let Scheduling { anti_affinity, spread, .. } = &*pod.scheduling;
            anti_affinity.iter().map(|it| &it.pods).chain(spread.iter().map(|it| &it.pods))
        });
        let rules = selectors.flat_map(Selector::terms).flat_map(|term| &term.labels);
        let asked: HashSet<_> = rules.map(|rule| &rule.key).collect();
        let mut directory =
            Self { pods, by_namespace: HashMap::default(), by_label: HashMap::default() };
        for (index, pod) in pods.iter().enumerate().filter(|_| !asked.is_empty()) {
            directory.by_namespace.entry(pod.namespace()).or_default().push(index);
            for (key, value) in pod.labels.iter().filter(|(key, _)| asked.contains(key)) {
                directory.by_label.entry((key, value)).or_default().push(index);
            }
        }
        directory
    }

    /// The pods that match, in order. Only the shortest list that must hold them all is read.
    fn find(
        &self,
        selector: &'a Selector,
        named: &[&str],
        others: Option<&Selector>,
    ) -> Vec<usize> {
        let rules = selector.terms().iter().flat_map(|term| &term.labels);
        let by_label = rules.filter_map(|rule| match &rule.test {
            Test::In(values) => {
                Some(values.iter().filter_map(|it| self.by_label.get(&(&rule.key, it))).collect())
            }
            _ => None,
        });
        let by_namespace = (others.is_none() && !self.by_namespace.is_empty())
            .then(|| named.iter().filter_map(|it| self.by_namespace.get(*it)).collect());
        let shortest = by_label
            .chain(by_namespace)
            .min_by_key(|lists: &Vec<&Vec<usize>>| lists.iter().map(|it| it.len()).sum::<usize>());
        let mut found: Vec<_> = match shortest {
            Some(lists) => lists.into_iter().flatten().copied().collect(),
            None => (0..self.pods.len()).collect(),
        };
        found.retain(|index| {
            let namespace = self.pods[*index].namespace();
            let label = |key: &str| (key == NAMESPACE_NAME).then_some(namespace);
            (named.contains(&namespace) || others.is_some_and(|it| it.matches_by(label)))
                && selector.matches(&self.pods[*index].labels)
        });
        found.sort_unstable();
        found.dedup();
        found
    }
}

struct Builder<'a> {
    directory: Directory<'a>,
    topology: &'a Topology,
    domains: HashMap<&'a Name, Rc<Domains>>,
    built: Neighbours,
}

impl<'a> Builder<'a> {
    fn domains(&mut self, key: &'a Name) -> Rc<Domains> {
        self.domains.entry(key).or_insert_with(|| Domains::new(key, self.topology).into()).clone()
    }

    fn movers_among<'p>(&self, pods: &'p [usize]) -> &'p [usize] {
        &pods[..pods.partition_point(|pod| *pod < self.built.movers.len())]
    }

    fn add_counter(
        &mut self,
        key: &'a Name,
        pods: &[usize],
        eligible: Option<Rc<Eligible>>,
    ) -> usize {
        let (id, movers) = (self.built.counters.len(), self.movers_among(pods));
        movers.iter().for_each(|pod| self.built.movers[*pod].counted_in.push(id));
        let (domains, counts) = (self.domains(key), HashMap::default());
        let mut counter =
            DomainCounts { domains, movers: movers.into(), counts, eligible, fewest: 0 };
        counter.add(pods.iter().filter_map(|pod| self.directory.pods[*pod].node), 1);
        self.built.counters.push(counter);
        id
    }

    /// A term works both ways: it keeps its pod from those that it selects, and them from its pod.
    fn add_anti_affinities(&mut self) {
        let mut holders = HashMap::<&AffinityTerm, Vec<usize>>::default();
        for (index, pod) in self.directory.pods.iter().enumerate() {
            for term in &pod.scheduling.anti_affinity {
                holders.entry(term).or_default().push(index);
            }
        }
        let mut holders = Vec::from_iter(holders);
        holders.sort_by(|one, other| {
            (&one.1, &one.0.topology_key).cmp(&(&other.1, &other.0.topology_key))
        });
        for (term, mut holders) in holders {
            holders.dedup();
            let named: Vec<_> = term.namespaces.iter().map(Name::as_str).collect();
            let others = term.namespace_selector.as_ref().filter(|_| is_judged(term));
            let selected = self.directory.find(&term.pods, &named, others);
            let sides = [(&holders, &selected), (&selected, &holders)];
            for (limited, counted) in &sides[..if holders == selected { 1 } else { 2 }] {
                let limited = self.movers_among(limited);
                if !limited.is_empty() {
                    let counter = self.add_counter(&term.topology_key, counted, None);
                    let rule = Rule { counter, slack: None, from_zero: false };
                    limited.iter().for_each(|pod| self.built.movers[*pod].rules.push(rule));
                }
            }
        }
    }

    /// Unless a constraint honours taints, a zone counts even when all its nodes are cordoned or down.
    fn add_spreads(&mut self, constraints: &Constraints<'_>) {
        let mut eligibles = HashMap::<(NodeSet, &Name), Rc<Eligible>>::default();
        let mut counters = HashMap::<(&str, &Spread, *const Eligible), usize>::default();
        let pods = self.directory.pods;
        for (index, pod) in pods[..self.built.movers.len()].iter().enumerate() {
            let scheduling = &*pod.scheduling;
            for spread in &scheduling.spread {
                let key = &spread.topology_key;
                let mut nodes = match spread.honors_affinity {
                    true => constraints.selected(scheduling),
                    false => self.topology.all(),
                };
                for other in &scheduling.spread {
                    nodes.intersect_with(&self.topology.with_key(&other.topology_key));
                }
                for (_, tainted) in
                    constraints.untolerated(scheduling).filter(|_| spread.honors_taints)
                {
                    nodes.difference_with(tainted);
                }
                let domains = self.domains(key);
                let eligible = eligibles.entry((nodes, key)).or_insert_with_key(|(nodes, _)| {
                    let domains = domains.covering(nodes).count_ones(..);
                    Eligible { nodes: nodes.clone(), domains }.into()
                });
                let counter = counters.entry((pod.namespace(), spread, Rc::as_ptr(eligible)));
                let counter = *counter.or_insert_with(|| {
                    let counted = self.directory.find(&spread.pods, &[pod.namespace()], None);
                    self.add_counter(key, &counted, Some(eligible.clone()))
                });
                self.built.movers[index].rules.push(Rule {
                    counter,
                    slack: Some(
                        spread.max_skew.saturating_sub(spread.pods.matches(&pod.labels).into()),
                    ),
                    from_zero: (eligible.domains as i64) < spread.min_domains.into(),
                });
            }
        }
    }
}
