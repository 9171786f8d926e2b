//! The nodes, by id and by label, so that a selector is evaluated on all of them at once.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use foldhash::HashMap;
use moorage_model::Name;
use moorage_model::selector::{Labels, Requirement, Selector, Term, Test};
use slab::Slab;
use smallvec::SmallVec;

/// A node's place in every set and table of nodes.
pub type NodeId = usize;

/// A set of [`NodeId`]s.
pub type NodeSet = FixedBitSet;

/// The nodes that have one label.
#[derive(Clone, Debug, Default)]
struct Labelled {
    nodes: NodeSet,
    /// Lists and not sets, as a label such as the host name has a value for each node.
    by_value: HashMap<Name, SmallVec<[NodeId; 2]>>,
}

/// Every Node.
#[derive(Clone, Debug, Default)]
pub struct Topology {
    nodes: Slab<(Name, Labels)>,
    /// Copies of the names, by id. A filter reads them all, and the shared ones lie far apart.
    texts: Vec<Arc<str>>,
    ids: HashMap<Arc<str>, NodeId>,
    all: NodeSet,
    by_key: HashMap<Name, Labelled>,
}

impl Topology {
    /// Gives the node `name` these labels, or with none removes it. Returns whether that changed it.
    pub(super) fn set(&mut self, name: &Name, labels: Option<&Labels>) -> bool {
        let known = self.id(name);
        if known.map(|id| &self.nodes[id].1) == labels {
            return false;
        }
        if let Some(id) = known {
            self.remove(id);
        }
        if let Some(labels) = labels {
            self.insert(name, labels);
        }
        true
    }

    fn insert(&mut self, name: &Name, labels: &Labels) {
        let id = self.nodes.insert((name.clone(), labels.clone()));
        let text = Arc::<str>::from(name.as_str());
        self.texts.resize_with(self.texts.len().max(id + 1), Arc::default);
        self.texts[id] = text.clone();
        self.ids.insert(text, id);
        self.all.grow_and_insert(id);
        for (key, value) in labels.iter() {
            let labelled = self.by_key.entry(key.clone()).or_default();
            labelled.nodes.grow_and_insert(id);
            labelled.by_value.entry(value.clone()).or_default().push(id);
        }
    }

    fn remove(&mut self, id: NodeId) {
        let (name, labels) = self.nodes.remove(id);
        self.ids.remove(name.as_str());
        self.all.remove(id);
        for (key, value) in labels.iter() {
            let Some(labelled) = self.by_key.get_mut(key) else { continue };
            labelled.nodes.remove(id);
            if let Some(nodes) = labelled.by_value.get_mut(value) {
                nodes.retain(|node| *node != id);
                if nodes.is_empty() {
                    labelled.by_value.remove(value);
                }
            }
            if labelled.by_value.is_empty() {
                self.by_key.remove(key);
            }
        }
    }

    /// The id of the node `name`.
    pub fn id(&self, name: &str) -> Option<NodeId> {
        self.ids.get(name).copied()
    }

    /// The name of the node `id`.
    pub fn name(&self, id: NodeId) -> &Name {
        &self.nodes[id].0
    }

    /// The same as text, which is quicker to read.
    pub fn text(&self, id: NodeId) -> &str {
        &self.texts[id]
    }

    /// Every node.
    pub fn all(&self) -> NodeSet {
        self.all.clone()
    }

    /// No node, with room for any.
    pub fn none(&self) -> NodeSet {
        NodeSet::with_capacity(self.all.len())
    }

    /// Those of `names` that are nodes.
    pub fn named<'a>(&self, names: impl IntoIterator<Item = &'a Name>) -> NodeSet {
        let mut nodes = self.none();
        nodes.extend(names.into_iter().filter_map(|name| self.id(name)));
        nodes
    }

    /// The nodes that have the label `key`.
    pub fn with_key(&self, key: &str) -> NodeSet {
        self.by_key.get(key).map_or_else(|| self.none(), |labelled| labelled.nodes.clone())
    }

    /// The nodes whose label `key` has one of `values`.
    pub fn with_value<'a>(&self, key: &str, values: impl IntoIterator<Item = &'a str>) -> NodeSet {
        let mut nodes = self.none();
        if let Some(Labelled { by_value, .. }) = self.by_key.get(key) {
            nodes.extend(
                values.into_iter().filter_map(|value| by_value.get(value)).flatten().copied(),
            );
        }
        nodes
    }

    /// The nodes of each value of the label `key`.
    pub fn domains(&self, key: &str) -> impl Iterator<Item = &[NodeId]> {
        self.by_key.get(key).into_iter().flat_map(|it| it.by_value.values()).map(|nodes| &**nodes)
    }

    /// The nodes that match `selector`.
    pub fn matching(&self, selector: &Selector) -> NodeSet {
        let mut nodes = self.none();
        for term in selector.terms() {
            nodes.union_with(&self.matching_term(term));
        }
        nodes
    }

    fn matching_term(&self, term: &Term) -> NodeSet {
        let mut nodes = self.all();
        for Requirement { key, test } in &term.labels {
            let with = |values: &[Name]| self.with_value(key, values.iter().map(Name::as_str));
            match test {
                Test::In(values) => nodes.intersect_with(&with(values)),
                Test::NotIn(values) => nodes.difference_with(&with(values)),
                Test::Exists => nodes.intersect_with(&self.with_key(key)),
                Test::DoesNotExist => nodes.difference_with(&self.with_key(key)),
                Test::Above(_) | Test::Below(_) | Test::Malformed => {
                    let values = self.by_key.get(key).into_iter().flat_map(|it| it.by_value.keys());
                    let passing = values.filter(|value| test.passes(Some(value)));
                    nodes.intersect_with(&self.with_value(key, passing.map(Name::as_str)));
                }
            }
        }
        for Requirement { key, test } in &term.fields {
            match (key.as_str(), test) {
                ("metadata.name", Test::In(names)) => nodes.intersect_with(&self.named(names)),
                ("metadata.name", Test::NotIn(names)) => nodes.difference_with(&self.named(names)),
                _ => nodes.clear(),
            }
        }
        nodes
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.ids.is_empty() && self.by_key.is_empty()
    }
}
