//! The nodes of one volume.
//!
//! Most volumes have one, and a few have thousands. A long list is cut into runs, and a new version
//! shares with the old one every run that it does not change. So making it, comparing the two and
//! keeping both cost little more than the change itself.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use moorage_model::Name;

use super::on_node::{AttachState, OnNode};

/// The most nodes in a run. Tests have few nodes, and must meet many runs.
const RUN_LENGTH: usize = if cfg!(test) { 2 } else { 64 };

bitflags::bitflags! {
    /// What a node can be looked for by.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Marks: u8 {
        const OBSERVED = 1;
        const DECLARED = 1 << 1;
        const IN_USE = 1 << 2;
        /// An observed pod wants the volume there.
        const WANTED = 1 << 3;
        /// No pod does, in either layer.
        const IDLE = 1 << 4;
        const PENDING = 1 << 5;
        const HOLDS = 1 << 6;
        const FAILING = 1 << 7;
    }
}

impl Marks {
    pub fn of(on: &OnNode) -> Self {
        let marks = [
            (Self::OBSERVED, on.observed),
            (Self::DECLARED, on.declared.is_some()),
            (Self::IN_USE, on.in_use),
            (Self::WANTED, on.is_wanted()),
            (Self::IDLE, on.pods.is_empty()),
            (Self::PENDING, on.state == AttachState::Pending),
            (Self::HOLDS, on.holds()),
            (Self::FAILING, on.error.is_some()),
        ];
        marks.into_iter().filter(|(_, has)| *has).map(|(mark, _)| mark).collect()
    }
}

/// A volume's nodes, in order of name. It reads like a slice.
#[derive(Default)]
pub struct NodeList {
    /// The node, if there is just one.
    only: Option<Box<OnNode>>,
    several: Option<Box<Several>>,
}

struct Several {
    runs: Box<[Arc<Run>]>,
    len: usize,
    marks: Marks,
    /// A copy, made for a caller that asks for a slice.
    slice: OnceLock<Box<[OnNode]>>,
}

/// It is never empty.
struct Run {
    nodes: Box<[Entry]>,
    marks: Marks,
    pods: usize,
}

/// A node, with what a run adds up.
#[derive(Clone)]
struct Entry {
    on: Arc<OnNode>,
    marks: Marks,
}

/// A node that two lists do not have alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Difference<'a> {
    pub node: &'a Name,
    pub old: Option<&'a OnNode>,
    pub new: Option<&'a OnNode>,
}

impl From<OnNode> for Entry {
    fn from(on: OnNode) -> Self {
        Self { marks: Marks::of(&on), on: Arc::new(on) }
    }
}

impl Run {
    /// Runs of about equal length.
    fn cut(nodes: &[Entry]) -> impl Iterator<Item = Arc<Self>> {
        let length = nodes.len().div_ceil(nodes.len().div_ceil(RUN_LENGTH).max(1));
        nodes.chunks(length.max(1)).map(|nodes| {
            Arc::new(Self {
                marks: nodes.iter().map(|it| it.marks).collect(),
                pods: nodes.iter().map(|it| it.on.pods.len()).sum(),
                nodes: nodes.into(),
            })
        })
    }

    fn first(&self) -> &Name {
        &self.nodes[0].on.node
    }

    fn iter(&self) -> impl Iterator<Item = &OnNode> + Clone {
        self.nodes.iter().map(|it| &*it.on)
    }

    fn position(&self, node: &str) -> Result<usize, usize> {
        self.nodes.binary_search_by(|it| it.on.node.as_str().cmp(node))
    }
}

/// The run that has `node`, or would take it.
fn run_for(runs: &[Arc<Run>], node: &str) -> usize {
    runs.partition_point(|run| run.first().as_str() <= node).saturating_sub(1)
}

impl NodeList {
    fn from_runs(runs: Vec<Arc<Run>>) -> Self {
        let len = runs.iter().map(|run| run.nodes.len()).sum();
        if len < 2 {
            return runs.iter().flat_map(|run| run.iter()).cloned().collect();
        }
        let marks = runs.iter().map(|run| run.marks).collect();
        let several = Several { runs: runs.into(), len, marks, slice: OnceLock::new() };
        Self { only: None, several: Some(several.into()) }
    }

    fn runs(&self) -> &[Arc<Run>] {
        self.several.as_ref().map_or(&[], |several| &several.runs)
    }

    /// How many nodes there are.
    pub fn len(&self) -> usize {
        self.several.as_ref().map_or(self.only.is_some().into(), |several| several.len)
    }

    /// Whether there is none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Each node.
    pub fn iter(&self) -> Nodes<'_> {
        Nodes { only: self.only.as_deref(), run: [].iter(), runs: self.runs().iter() }
    }

    /// The first node.
    pub fn first(&self) -> Option<&OnNode> {
        self.iter().next()
    }

    pub(super) fn on(&self, node: &str) -> Option<&OnNode> {
        match self.runs().get(run_for(self.runs(), node)) {
            Some(run) => Some(&run.nodes[run.position(node).ok()?].on),
            None => self.only.as_deref().filter(|on| *on.node == *node),
        }
    }

    /// Whether some node has any of `marks`.
    pub(crate) fn has(&self, marks: Marks) -> bool {
        let own = self.only.as_deref().map(Marks::of);
        own.or(self.several.as_ref().map(|it| it.marks)).is_some_and(|it| it.intersects(marks))
    }

    /// The nodes that have any of `marks`.
    pub(crate) fn having(&self, marks: Marks) -> impl Iterator<Item = &OnNode> {
        let runs = self.runs().iter().filter(move |run| run.marks.intersects(marks));
        let entries = runs.flat_map(|run| &run.nodes).filter(move |it| it.marks.intersects(marks));
        let only = self.only.as_deref().filter(|_| self.has(marks));
        only.into_iter().chain(entries.map(|it| &*it.on))
    }

    /// How many pods the nodes have between them.
    pub(crate) fn pod_count(&self) -> usize {
        let own = self.only.as_ref().map_or(0, |on| on.pods.len());
        own + self.runs().iter().map(|run| run.pods).sum::<usize>()
    }

    /// This list with `new`, which is in order, in place of what it has for `nodes`.
    pub(super) fn with(&self, nodes: &BTreeSet<Name>, new: impl Iterator<Item = OnNode>) -> Self {
        let only = Vec::from_iter(self.only.as_deref().cloned().map(Entry::from));
        let mut runs: Vec<_> = Run::cut(&only).chain(self.runs().iter().cloned()).collect();
        let mut new = new.peekable();
        for node in nodes {
            let (at, on) = (run_for(&runs, node), new.next_if(|on| on.node == *node));
            let run = runs.get(at);
            let mut entries = run.map_or_else(Vec::new, |run| run.nodes.to_vec());
            let place = match run.map_or(Err(0), |run| run.position(node)) {
                Ok(found) if Some(&*entries[found].on) == on.as_ref() => continue,
                Ok(found) => found..found + 1,
                Err(_) if on.is_none() => continue,
                Err(next) => next..next,
            };
            entries.splice(place, on.map(Entry::from));
            // A run that has become short joins the next, so that their number stays low.
            let next = runs.get(at + 1).filter(|_| entries.len() <= RUN_LENGTH.div_ceil(4));
            entries.extend(next.iter().flat_map(|run| &run.nodes).cloned());
            let end = runs.len().min(at + 1 + usize::from(next.is_some()));
            runs.splice(at..end, Run::cut(&entries));
        }
        Self::from_runs(runs)
    }

    /// The nodes in which `new` differs, in order. Runs that the two share are not read.
    pub(crate) fn differences<'a>(&'a self, new: &'a Self) -> Vec<Difference<'a>> {
        let (mut ours, mut theirs) = (self.runs(), new.runs());
        let [mut old, mut new] = [self, new].map(|it| Vec::from_iter(it.only.as_deref()));
        loop {
            match (ours.first(), theirs.first()) {
                (Some(one), Some(other)) if Arc::ptr_eq(one, other) => {
                    (ours, theirs) = (&ours[1..], &theirs[1..]);
                }
                (Some(one), other) if other.is_none_or(|other| one.first() <= other.first()) => {
                    old.extend(one.iter());
                    ours = &ours[1..];
                }
                (_, Some(other)) => {
                    new.extend(other.iter());
                    theirs = &theirs[1..];
                }
                _ => break,
            }
        }
        let (mut old, mut new) = (old.into_iter().peekable(), new.into_iter().peekable());
        let mut differences = Vec::new();
        loop {
            let next = old.peek().into_iter().chain(new.peek()).map(|on| &on.node);
            let Some(node) =
                next.reduce(|one, other| if one == other { one } else { one.min(other) })
            else {
                return differences;
            };
            let [old, new] = [&mut old, &mut new].map(|it| it.next_if(|on| on.node == *node));
            if !old.zip(new).is_some_and(|(old, new)| std::ptr::eq(old, new) || old == new) {
                differences.push(Difference { node, old, new });
            }
        }
    }
}

/// The nodes must come in order of name.
impl FromIterator<OnNode> for NodeList {
    fn from_iter<I: IntoIterator<Item = OnNode>>(nodes: I) -> Self {
        let mut nodes = nodes.into_iter().peekable();
        let first = nodes.next();
        if nodes.peek().is_none() {
            return Self { only: first.map(Box::new), several: None };
        }
        let entries: Vec<_> = first.into_iter().chain(nodes).map(Entry::from).collect();
        Self::from_runs(Run::cut(&entries).collect())
    }
}

/// This copies a list of several nodes, once. The list's own methods do not.
impl Deref for NodeList {
    type Target = [OnNode];

    fn deref(&self) -> &[OnNode] {
        match &self.several {
            Some(several) => several.slice.get_or_init(|| self.iter().cloned().collect()),
            None => self.only.as_deref().map_or(&[], std::slice::from_ref),
        }
    }
}

impl PartialEq for NodeList {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && self.differences(other).is_empty()
    }
}

impl Eq for NodeList {}

impl fmt::Debug for NodeList {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_list().entries(self).finish()
    }
}

/// The nodes of a [`NodeList`], in order.
#[derive(Clone)]
pub struct Nodes<'a> {
    only: Option<&'a OnNode>,
    run: std::slice::Iter<'a, Entry>,
    runs: std::slice::Iter<'a, Arc<Run>>,
}

impl<'a> Iterator for Nodes<'a> {
    type Item = &'a OnNode;

    fn next(&mut self) -> Option<&'a OnNode> {
        if self.run.len() == 0
            && let Some(run) = self.runs.next()
        {
            self.run = run.nodes.iter();
        }
        self.run.next().map(|it| &*it.on).or_else(|| self.only.take())
    }
}

impl<'a> IntoIterator for &'a NodeList {
    type Item = &'a OnNode;
    type IntoIter = Nodes<'a>;

    fn into_iter(self) -> Nodes<'a> {
        self.iter()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn on(node: &Name, in_use: bool) -> OnNode {
        OnNode {
            node: node.clone(),
            state: AttachState::Attached,
            since: None,
            in_use,
            attachment: None,
            error: None,
            pods: Box::default(),
            observed: true,
            declared: None,
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_list_follows_its_edits_knows_their_differences_and_shares_the_rest(
            edits in prop::collection::vec(prop::collection::btree_map("[a-t]", any::<Option<bool>>(), 0..4), 1..40),
        ) {
            let (mut list, mut model) = (NodeList::default(), BTreeMap::new());
            for edit in edits {
                let edit: BTreeMap<_, _> = edit.iter().map(|(node, it)| (Name::new(node), *it)).collect();
                let new = edit.iter().filter_map(|(node, in_use)| Some(on(node, (*in_use)?)));
                let next = list.with(&edit.keys().cloned().collect(), new);
                let changed = edit.iter().filter(|(node, it)| model.insert((*node).clone(), **it).flatten() != **it);
                let changed: Vec<_> = changed.map(|(node, _)| Difference { node, old: list.on(node), new: next.on(node) }).collect();
                prop_assert_eq!(&list.differences(&next), &changed);

                let expected: Vec<_> = model.iter().filter_map(|(node, it)| Some(on(node, (*it)?))).collect();
                prop_assert_eq!((&next[..], next.len()), (&expected[..], expected.len()));
                prop_assert_eq!(&next, &NodeList::from_iter(expected.clone()));
                prop_assert!(next.having(Marks::IN_USE).eq(expected.iter().filter(|on| on.in_use)));
                prop_assert!(expected.iter().all(|on| next.on(&on.node) == Some(on)));
                let fresh = next.runs().iter().filter(|run| Arc::strong_count(run) == 1);
                prop_assert!(fresh.count() <= 2 * changed.len());
                list = next;
            }
        }
    }
}
