//! What a pod asks of its node apart from volumes, and the taints that keep pods off a node.
//!
//! Only hard constraints are kept: a preference never leaves a pod without a node.

use internment::ArcIntern;
use moorage_model::selector::{Requirement, Selector, Test};
use moorage_model::{Name, wire};

/// The annotation by which a kubelet marks the copy of a static pod.
const MIRROR: &str = "kubernetes.io/config.mirror";

/// A pod's constraints. The replicas of a workload share one copy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scheduling {
    /// Its `nodeSelector` and its required node affinity, all of which a node must match.
    pub selectors: Box<[Selector]>,
    /// Its tolerations.
    pub tolerations: Box<[Toleration]>,
    /// The terms of its required pod anti-affinity.
    pub anti_affinity: Box<[AffinityTerm]>,
    /// Its topology spread constraints that say `DoNotSchedule`.
    pub spread: Box<[Spread]>,
    /// It has a required pod affinity.
    pub has_pod_affinity: bool,
    /// It mounts a path of its node.
    pub has_host_path: bool,
    /// It has an `emptyDir`.
    pub has_empty_dir: bool,
    /// It stands for a static pod.
    pub mirror: bool,
}

/// A taint that keeps new pods off a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Taint {
    /// Its key.
    pub key: Name,
    /// Its value.
    pub value: Name,
    /// `NoSchedule` or `NoExecute`.
    pub effect: Name,
}

/// A pod's toleration. A part that is `None` matches anything.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Toleration {
    key: Option<Name>,
    value: Option<Name>,
    effect: Option<Name>,
}

/// The pods with which a pod will not share a topology domain.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct AffinityTerm {
    /// The node label whose values are the domains.
    pub topology_key: Name,
    /// The pods' labels.
    pub pods: Selector,
    /// Their namespaces, by name.
    pub namespaces: Box<[Name]>,
    /// Further namespaces, by label.
    pub namespace_selector: Option<Selector>,
}

/// A limit on how unevenly some pods of the pod's namespace lie over topology domains.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    /// The node label whose values are the domains.
    pub topology_key: Name,
    /// The pods' labels.
    pub pods: Selector,
    /// How many more a domain may have than the emptiest.
    pub max_skew: i32,
    /// With fewer domains than this, the emptiest counts as having none.
    pub min_domains: i32,
    /// Only nodes that match the pod's selectors count.
    pub honors_affinity: bool,
    /// Only nodes whose taints the pod tolerates count.
    pub honors_taints: bool,
}

impl Scheduling {
    pub(crate) fn of(pod: &wire::Pod, spec: &wire::PodSpecDetail) -> ArcIntern<Self> {
        let wire::Affinity { node_affinity, pod_affinity, pod_anti_affinity } = &spec.affinity;
        let by_label = (!spec.node_selector.is_empty()).then(|| {
            let match_labels = spec.node_selector.clone();
            Selector::of_labels(&wire::LabelSelector { match_labels, ..Default::default() })
        });
        let by_affinity = &node_affinity.required_during_scheduling_ignored_during_execution;
        let repelled = &pod_anti_affinity.required_during_scheduling_ignored_during_execution;
        let spread = spec.topology_spread_constraints.iter();
        let sources = || spec.volumes.iter().map(|volume| &volume.inline);
        ArcIntern::new(Self {
            selectors: by_label
                .into_iter()
                .chain(by_affinity.iter().map(Selector::of_nodes))
                .collect(),
            tolerations: pod.spec.tolerations.iter().filter_map(Toleration::new).collect(),
            anti_affinity: repelled.iter().filter_map(|it| AffinityTerm::new(pod, it)).collect(),
            spread: spread.filter_map(|it| Spread::new(pod, it)).collect(),
            has_pod_affinity: !pod_affinity
                .required_during_scheduling_ignored_during_execution
                .is_empty(),
            has_host_path: sources().any(|source| source.host_path.is_some()),
            has_empty_dir: sources().any(|source| source.empty_dir.is_some()),
            mirror: pod.metadata.annotations.contains_key(MIRROR),
        })
    }

    /// Whether the pod may go on a node that has `taint`.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let matches = |own: &Option<Name>, other| own.as_ref().is_none_or(|own| own == other);
        self.tolerations.iter().any(|Toleration { key, value, effect }| {
            matches(key, &taint.key)
                && matches(value, &taint.value)
                && matches(effect, &taint.effect)
        })
    }
}

impl Taint {
    /// The taint, unless it is only a preference.
    pub(super) fn new(taint: &wire::Taint) -> Option<Self> {
        (taint.effect != "PreferNoSchedule").then(|| Self {
            key: Name::new(&taint.key),
            value: Name::new(&taint.value),
            effect: Name::new(&taint.effect),
        })
    }

    /// The taint `key:NoSchedule`.
    pub fn no_schedule(key: &str) -> Self {
        Self { key: Name::new(key), value: Name::EMPTY, effect: Name::new("NoSchedule") }
    }
}

impl Toleration {
    /// One with an operator that is not known here tolerates nothing.
    fn new(toleration: &wire::Toleration) -> Option<Self> {
        let value = match &*toleration.operator {
            "Exists" => None,
            "" | "Equal" => Some(Name::new(&toleration.value)),
            _ => return None,
        };
        let (key, effect) = (Name::non_empty(&toleration.key), Name::non_empty(&toleration.effect));
        Some(Self { key, value, effect })
    }
}

impl AffinityTerm {
    /// A term without a selector matches no pod. The API server has put `matchLabelKeys` into it.
    fn new(pod: &wire::Pod, term: &wire::AffinityTerm) -> Option<Self> {
        let own = term.namespaces.is_empty() && term.namespace_selector.is_none();
        let namespaces = term.namespaces.iter().chain(own.then_some(&pod.metadata.namespace));
        Some(Self {
            topology_key: Name::new(&term.topology_key),
            pods: Selector::of_labels(term.label_selector.as_ref()?),
            namespaces: namespaces.map(|it| Name::new(it)).collect(),
            namespace_selector: term.namespace_selector.as_ref().map(Selector::of_labels),
        })
    }
}

impl Spread {
    fn new(pod: &wire::Pod, spread: &wire::SpreadConstraint) -> Option<Self> {
        if spread.when_unsatisfiable != "DoNotSchedule" {
            return None;
        }
        let same = spread.match_label_keys.iter().filter_map(|key| {
            let value = Name::new(pod.metadata.labels.get(key)?);
            Some(Requirement { key: Name::new(key), test: Test::In([value].into()) })
        });
        let term = spread.label_selector.as_ref().and_then(|selector| {
            let mut term = Selector::of_labels(selector).terms().first()?.clone();
            term.labels.extend(same);
            // kube-scheduler counts no pod for an empty selector.
            Some(term).filter(|term| !term.labels.is_empty())
        });
        Some(Self {
            topology_key: Name::new(&spread.topology_key),
            pods: term.into_iter().collect(),
            max_skew: spread.max_skew,
            min_domains: spread.min_domains.unwrap_or(1),
            honors_affinity: spread.node_affinity_policy != "Ignore",
            honors_taints: spread.node_taints_policy == "Honor",
        })
    }
}
