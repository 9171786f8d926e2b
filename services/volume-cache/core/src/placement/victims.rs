//! Pods to suppose evicted, for preemption what-ifs.

use foldhash::{HashMap, HashSet};
use moorage_model::{Key, Name};

use super::state::SchedulingState;

/// Pods in the order that they would go.
#[derive(Debug, Default)]
pub(super) struct Order {
    /// How many must go for each to be gone: 1 for the first.
    counts: HashMap<Key, usize>,
    nodes: HashSet<Name>,
}

impl Order {
    /// How many victims must go for all of `pods` to be gone, if they are all victims.
    pub fn count_for<'a>(&self, pods: impl IntoIterator<Item = &'a Key>) -> Option<usize> {
        pods.into_iter().try_fold(0, |most, pod| Some(most.max(*self.counts.get(pod)?)))
    }

    /// Whether any of the victims is on `node`.
    pub fn touches(&self, node: &str) -> bool {
        self.nodes.contains(node)
    }
}

/// The pods that could be evicted for the sake of each node. The default is none.
#[derive(Debug, Default)]
pub struct Victims {
    by_node: HashMap<Name, Order>,
    elsewhere: Order,
}

impl Victims {
    /// Sets the victims for `node`, or with none for every node that has no list of its own. Each is
    /// a key or a UID. One that is not known keeps its place in the order and frees nothing.
    pub fn set(
        &mut self,
        state: SchedulingState<'_>,
        node: Option<&str>,
        pods: &[impl AsRef<str>],
    ) {
        let graph = &state.cache.graph;
        let mut order = Order::default();
        for (index, name) in pods.iter().map(AsRef::as_ref).enumerate() {
            let key = graph.key_of_pod(name).map_or(name, Key::as_str);
            let running = || Some((Key::new(key), graph.pod(key)?.active_on()?));
            let reserved =
                || state.store.of_pod(name).next().map(|it| (it.pod.key.clone(), &it.node));
            if let Some((key, node)) = running().or_else(reserved) {
                order.counts.entry(key).or_insert(index + 1);
                order.nodes.insert(node.clone());
            }
        }
        match node {
            Some(node) => drop(self.by_node.insert(Name::new(node), order)),
            None => self.elsewhere = order,
        }
    }

    pub(super) fn for_node(&self, node: &str) -> &Order {
        self.by_node.get(node).unwrap_or(&self.elsewhere)
    }
}
