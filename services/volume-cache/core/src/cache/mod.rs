//! The views that callers read, kept in step with the [`Graph`] and indexed.
//!
//! Changes go into the graph; [`Cache::settle`] then rebuilds the views that they bear on and
//! reports those that came out different. Views are immutable and shared, so a snapshot is a list
//! of pointers.

#[cfg(test)]
mod any_order;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use moorage_model::Name;

use crate::graph::{Graph, Input, Touched, Volume};
use crate::index::Index;
pub use crate::links::{ALL, Span};
use crate::views::affected_by;
pub use crate::views::{Change, Facet, Filter, NodeView, Presence, Slots, Table, View};

/// What one [`Cache::settle`] changed.
#[derive(Debug, Default)]
pub struct Changes {
    /// The volumes that differ.
    pub volumes: Vec<Change<Volume>>,
    /// The nodes that differ.
    pub nodes: Vec<Change<NodeView>>,
    /// What the findings must look at again.
    #[doc(hidden)]
    pub touched: Touched,
}

/// The attach/detach state of one cluster.
#[derive(Debug, Default)]
pub struct Cache {
    /// The records. After changing them, settle before reading a view.
    pub graph: Graph,
    volumes: Table<Volume>,
    nodes: Table<NodeView>,
    placement: Index,
}

impl Cache {
    /// A cache for placement alone, of some of another's records and views, and a copy of its index.
    /// It must never be settled.
    pub(crate) fn partial(graph: Graph, views: Vec<Volume>, placement: Index) -> Self {
        let mut volumes = Table::default();
        for view in views {
            volumes.store(&view.name.clone(), Some(view));
        }
        Self { graph, volumes, nodes: Table::default(), placement }
    }

    /// Brings the views up to date.
    pub fn settle(&mut self) -> Changes {
        let first = !self.graph.has_views;
        let mut outdated = self.graph.take_outdated();
        for driver in std::mem::take(&mut outdated.drivers) {
            self.volumes.under(Facet::Driver, &driver).for_each(|it| outdated.volume(&it.name));
        }

        let mut changes =
            Changes { touched: std::mem::take(&mut self.graph.touched), ..Changes::default() };
        if !first {
            changes.touched.volumes.clone_from(&outdated.volumes);
        }
        // Built in order, views lie in memory as lists and audits read them.
        let mut names = Vec::from_iter(std::mem::take(&mut outdated.volumes));
        names.sort_unstable();
        for name in names {
            let view = match (self.volumes.get(&name), outdated.only_on.get(&name)) {
                (Some(old), Some(nodes)) => self.graph.revised(old, nodes),
                _ => self.graph.volume(&name, &[]),
            };
            let Some(change) = self.volumes.store(&name, view) else { continue };
            outdated.nodes.extend(affected_by(&change).into_iter().cloned());
            if !first {
                touch(&mut changes.touched, &name, &change);
            }
            changes.volumes.push(change);
        }
        for name in &outdated.nodes {
            let view = NodeView::build(name, &self.graph, self.volumes.under(Facet::Node, name));
            changes.nodes.extend(self.nodes.store(name, view));
        }
        self.placement.update(&outdated, &self.graph, &self.volumes, &self.nodes);
        if !first {
            changes.touched.nodes = outdated.nodes;
        }
        // Additions go first, so that a volume whose name changes is never under neither.
        changes.volumes.sort_by_key(|change| change.old.is_some());
        changes
    }

    /// The volume of this name. Knowing the name also finds it when it is listed under a stand-in.
    pub fn volume(&self, name: &str) -> Option<Arc<Volume>> {
        let strays: Vec<_> = self.graph.unidentified_attachments_of(name).collect();
        if strays.is_empty() {
            self.volumes.get(name).cloned()
        } else {
            self.graph.volume(&Name::new(name), &strays).map(Arc::new)
        }
    }

    /// Every volume.
    pub fn volumes(&self) -> &Table<Volume> {
        &self.volumes
    }

    /// Every node.
    pub fn nodes(&self) -> &Table<NodeView> {
        &self.nodes
    }

    /// What placement looks up.
    pub(crate) fn placement(&self) -> &Index {
        &self.placement
    }
}

/// Notes which parts of the view of `volume` have changed.
fn touch(touched: &mut Touched, volume: &Name, change: &Change<Volume>) {
    let [old, new] = [&change.old, &change.new].map(Option::as_deref);
    if !old.zip(new).is_some_and(|(old, new)| old.is_like(new)) {
        touched.inputs.insert(Input::named(volume));
    }
    for difference in Volume::nodes_of(old).differences(Volume::nodes_of(new)) {
        touched.inputs.extend([Input::named(difference.node), Input::users_of(volume)]);
        touched.volumes_on_nodes.insert((volume.clone(), difference.node.clone()));
    }
}
