//! The one matcher of labels.
//!
//! A fleet's 50,000 volumes have only a handful of distinct affinities, so each distinct value is
//! stored once and freed with its last user. Two are equal exactly if they are the same pointer.

use std::collections::BTreeMap;

use internment::ArcIntern;

use crate::{Name, wire};

/// The label that gives a node's or a volume's zone.
pub const ZONE: &str = "topology.kubernetes.io/zone";
/// The label that gives its region.
pub const REGION: &str = "topology.kubernetes.io/region";
/// What [`ZONE`] used to be.
pub const BETA_ZONE: &str = "failure-domain.beta.kubernetes.io/zone";
/// What [`REGION`] used to be.
pub const BETA_REGION: &str = "failure-domain.beta.kubernetes.io/region";
/// Separates the alternatives in a volume's zone or region label.
pub const ZONE_SEPARATOR: &str = "__";

/// An object's labels.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(ArcIntern<Box<[(Name, Name)]>>);

impl Labels {
    /// The shared copy of `labels`.
    pub fn new(labels: &BTreeMap<String, String>) -> Self {
        labels.iter().map(|(key, value)| (Name::new(key), Name::new(value))).collect()
    }

    /// The value of the label `key`.
    pub fn get(&self, key: &str) -> Option<&Name> {
        self.0.iter().find(|(own, _)| own.as_str() == key).map(|(_, value)| value)
    }

    /// Each key with its value.
    pub fn iter(&self) -> impl Iterator<Item = &(Name, Name)> {
        self.0.iter()
    }
}

impl FromIterator<(Name, Name)> for Labels {
    fn from_iter<I: IntoIterator<Item = (Name, Name)>>(labels: I) -> Self {
        Self(ArcIntern::new(labels.into_iter().collect()))
    }
}

/// What is asked of one label.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Test {
    /// It has one of these values.
    In(Box<[Name]>),
    /// It is absent, or has none of these values.
    NotIn(Box<[Name]>),
    /// It is present.
    Exists,
    /// It is absent.
    DoesNotExist,
    /// It is a number above this.
    Above(i64),
    /// It is a number below this.
    Below(i64),
    /// The requirement is malformed, so nothing meets it.
    Malformed,
}

impl Test {
    fn new(operator: &str, values: &[String]) -> Self {
        let names = || values.iter().map(|value| Name::new(value)).collect();
        match (operator, values) {
            ("In", [_, ..]) => Self::In(names()),
            ("NotIn", [_, ..]) => Self::NotIn(names()),
            ("Exists", []) => Self::Exists,
            ("DoesNotExist", []) => Self::DoesNotExist,
            ("Gt", [text]) => bound(text).map_or(Self::Malformed, Self::Above),
            ("Lt", [text]) => bound(text).map_or(Self::Malformed, Self::Below),
            _ => Self::Malformed,
        }
    }

    /// Whether a label with this value, or an absent one, passes.
    pub fn passes(&self, value: Option<&Name>) -> bool {
        self.accepts(value.map(Name::as_str))
    }

    fn accepts(&self, value: Option<&str>) -> bool {
        let among = |values: &[Name]| values.iter().any(|one| Some(one.as_str()) == value);
        let number = || value?.parse::<i64>().ok();
        match self {
            Self::In(values) => among(values),
            Self::NotIn(values) => !among(values),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::Above(bound) => number().is_some_and(|number| number > *bound),
            Self::Below(bound) => number().is_some_and(|number| number < *bound),
            Self::Malformed => false,
        }
    }
}

/// A bound must be a valid label value, which has no sign. The label that is compared may have one.
fn bound(text: &str) -> Option<i64> {
    text.parse().ok().filter(|_| !text.starts_with(['+', '-']))
}

/// A test of the label, or the field, `key`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Requirement {
    /// What is tested.
    pub key: Name,
    /// The test.
    pub test: Test,
}

impl Requirement {
    fn new(rule: &wire::Requirement) -> Self {
        Self { key: Name::new(&rule.key), test: Test::new(&rule.operator, &rule.values) }
    }

    fn one_of(key: &str, values: &[String]) -> Self {
        Self { key: Name::new(key), test: Test::new("In", values) }
    }
}

/// Requirements that must all be met. With none, everything matches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Term {
    /// Those on labels.
    pub labels: Vec<Requirement>,
    /// Those on a node's fields, of which there is only `metadata.name`.
    pub fields: Vec<Requirement>,
}

/// Terms of which one must match. With none, nothing does.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Selector(ArcIntern<Box<[Term]>>);

impl Selector {
    /// A label selector, which matches everything if it is empty.
    pub fn of_labels(selector: &wire::LabelSelector) -> Self {
        let exact = selector.match_labels.iter();
        let exact = exact.map(|(key, value)| Requirement::one_of(key, std::slice::from_ref(value)));
        let labels = exact.chain(selector.match_expressions.iter().map(Requirement::new)).collect();
        Self::from_iter([Term { labels, fields: Vec::new() }])
    }

    /// A node affinity, in which an empty term matches nothing.
    pub fn of_nodes(selector: &wire::NodeSelector) -> Self {
        let terms = selector.node_selector_terms.iter().map(|term| Term {
            labels: term.match_expressions.iter().map(Requirement::new).collect(),
            fields: term.match_fields.iter().map(Requirement::new).collect(),
        });
        terms.filter(|term| *term != Term::default()).collect()
    }

    /// A class's `allowedTopologies`, in which an empty term matches nothing.
    pub fn of_topologies(terms: &[wire::TopologyTerm]) -> Self {
        let terms = terms.iter().map(|term| {
            let rules = term.match_label_expressions.iter();
            let labels = rules.map(|rule| Requirement::one_of(&rule.key, &rule.values)).collect();
            Term { labels, fields: Vec::new() }
        });
        terms.filter(|term| *term != Term::default()).collect()
    }

    /// Its terms.
    pub fn terms(&self) -> &[Term] {
        &self.0
    }

    /// Whether an object with these labels matches. Requirements on fields are not looked at.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.matches_by(|key| labels.get(key).map(Name::as_str))
    }

    /// The same, given the way to an object's labels.
    pub fn matches_by<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        let met = |rule: &Requirement| rule.test.accepts(label(&rule.key));
        self.terms().iter().any(|term| term.labels.iter().all(met))
    }
}

impl FromIterator<Term> for Selector {
    fn from_iter<I: IntoIterator<Item = Term>>(terms: I) -> Self {
        Self(ArcIntern::new(terms.into_iter().collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_with_a_sign_is_compared_as_a_number_as_in_kubernetes() {
        let below = Test::new("Lt", &["1".into()]);
        assert!(below.passes(Some(&"-3".into())) && !below.passes(Some(&"+3".into())));
    }

    #[test]
    fn a_malformed_requirement_passes_nothing() {
        let cases: [(&str, &[&str]); 6] = [
            ("NotIn", &[]),
            ("Exists", &["7"]),
            ("Gt", &["-1"]),
            ("Gt", &["1", "2"]),
            ("Lt", &["nine"]),
            ("Near", &["7"]),
        ];
        for (operator, values) in cases {
            let values: Vec<_> = values.iter().map(ToString::to_string).collect();
            let test = Test::new(operator, &values);
            assert!(!test.passes(Some(&"7".into())) && !test.passes(None), "{operator} {values:?}");
        }
    }
}
