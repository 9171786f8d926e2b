//! The findings as state.
//!
//! A round takes what has been touched, and checks again the targets that it bears on: those that
//! changed themselves, those whose last check read a touched name, and those whose grace has run
//! out. It goes in steps, so that the cache can change in between; such changes wait for the next
//! round. After a round on a cache that stood still, the index equals a fresh one.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use moorage_model::Name;
use moorage_model::name::split_key;
use moorage_proto::volumecache::v1::{Severity, SubjectKind};

use super::audit::Target;
use super::checks::{Checked, Checks};
use super::finding::{Cause, Found, rank};
use super::gaps::Gaps;
use super::parents;
use super::queries::QueryCache;
use super::reader::{ClusterReader, Reads};
use super::state::ClusterState;
use super::tally::Tally;
use crate::cache::{Facet, Span};
use crate::graph::{Input, Touched};
use crate::links::{Edit, Links};
use crate::objects::Kind;

/// The work of one step, where a sound target is 1. A change waits for the step under way, and
/// every call waits behind the change.
const STEP: usize = 512;
const CHECK: usize = 8;
/// A pod may be tried on every node.
const POD_CHECK: usize = 64;

/// A finding that opened, changed or cleared.
#[derive(Debug)]
pub struct FindingChange {
    /// Absent if it has opened.
    pub old: Option<Arc<Found>>,
    /// Absent if it has cleared.
    pub new: Option<Arc<Found>>,
}

/// Every finding of one cluster.
#[derive(Debug, Default)]
pub struct FindingIndex {
    /// The gaps and the time of the last round.
    last: Option<(Gaps, Timestamp)>,
    to_check: Vec<Target>,
    checks: Checks,
    queries: QueryCache,

    by_rank: HashMap<Name, Arc<Found>>,
    /// To ranks, as are the rest.
    by_object: Links,
    by_workload: Links,
    /// This and the rest have only the findings that an audit lists.
    /// The empty namespace has them all.
    by_namespace: Links,
    by_parent: Links,
    critical_by_namespace: Links,
    parents: HashMap<String, Arc<Found>>,
    tallies: HashMap<Cause, Tally>,
    outdated_parents: HashSet<Cause>,
    changes: Vec<FindingChange>,
}

fn object_key(kind: SubjectKind, (namespace, name): (&str, &str)) -> String {
    format!("{} {namespace}/{name}", kind as i32)
}

impl FindingIndex {
    /// The findings of a cluster that stands still.
    pub fn of(state: ClusterState) -> Self {
        let mut index = Self::default();
        index.update(state, Touched::default());
        index
    }

    /// A whole round, for a cluster that stands still meanwhile.
    pub fn update(&mut self, state: ClusterState, touched: Touched) -> Vec<FindingChange> {
        self.begin(state, touched);
        while self.step(state) {}
        self.finish(state)
    }

    /// Begins a round. One that was given up is carried on with it.
    pub fn begin(&mut self, state: ClusterState, touched: Touched) {
        let Touched { objects, volumes, volumes_on_nodes, nodes, mut inputs } = touched;
        let last = self.last.take();
        let same_gaps = last.as_ref().is_some_and(|(gaps, _)| gaps == state.gaps);
        let went_back = last.as_ref().is_some_and(|(_, then)| state.now < *then);
        let gaps = last.filter(|_| same_gaps).map_or_else(|| state.gaps.clone(), |(gaps, _)| gaps);
        self.last = Some((gaps, state.now));

        self.queries.end_round();
        let [layout, driver_pods] =
            [Touched::LAYOUT, Touched::DRIVER_PODS].map(|it| inputs.contains(&Input::named(it)));
        if layout {
            let is_read = |input| self.checks.readers_of(input).next().is_some();
            inputs.extend(self.queries.refresh(state.cache, is_read));
        }
        if layout || driver_pods {
            self.outdated_parents.extend(self.tallies.keys().cloned());
        }
        if !same_gaps {
            // Whatever is not among all targets has only its old findings to lose.
            self.to_check = Target::all(state);
            self.to_check.retain(|target| !self.checks.has(target));
            return self.to_check.extend(self.checks.targets().cloned());
        }

        let mut due: HashSet<_> = std::mem::take(&mut self.to_check).into_iter().collect();
        if went_back {
            due.extend(self.checks.targets().cloned());
        }
        let slots = (!nodes.is_empty()).then_some(Touched::SLOTS);
        inputs.extend(nodes.iter().map(Name::as_str).chain(slots).map(Input::named));
        due.extend(inputs.into_iter().flat_map(|input| self.checks.readers_of(input)).cloned());
        due.extend(self.checks.overdue(state.now).cloned());
        for (kind, key) in objects {
            if matches!(kind, Kind::Node | Kind::CsiNode) {
                for volume in state.cache.volumes().under(Facet::Node, &key) {
                    due.insert(Target::Volume(volume.name.clone()));
                    due.insert(Target::VolumeOnNode(volume.name.clone(), key.clone()));
                }
            }
            due.extend(Target::of(kind, key));
        }
        due.extend(volumes.into_iter().flat_map(|name| Target::of_volume(state, name)));
        due.extend(volumes_on_nodes.into_iter().map(|(it, node)| Target::VolumeOnNode(it, node)));
        due.extend(nodes.into_iter().map(|name| Target::Object(Kind::Node, name)));
        self.to_check.extend(due);
    }

    /// Takes a step of the round, and says whether another is left.
    pub fn step(&mut self, state: ClusterState) -> bool {
        let (reads, mut work) = (Reads::default(), 0);
        reads.queries.replace(std::mem::take(&mut self.queries));
        while work < STEP
            && let Some(target) = self.to_check.pop()
        {
            if target.is_sound(state) {
                work += 1;
                self.store(target, None);
                continue;
            }
            work += if matches!(target, Target::Object(Kind::Pod, _)) { POD_CHECK } else { CHECK };
            let found = target.check(ClusterReader::new(state, &reads));
            let (inputs, deadline) = reads.take();
            self.store(
                target,
                Some(Checked {
                    found: found.into_iter().map(Arc::new).collect(),
                    inputs,
                    deadline,
                }),
            );
        }
        self.queries = reads.queries.take();
        !self.to_check.is_empty()
    }

    /// Ends the round, and returns what it has changed.
    pub fn finish(&mut self, state: ClusterState) -> Vec<FindingChange> {
        let reads = Reads::default();
        for cause in std::mem::take(&mut self.outdated_parents) {
            let id = cause.id();
            let (cluster, tally) = (ClusterReader::new(state, &reads), self.tallies.get(&cause));
            match tally.and_then(|it| parents::build(cluster, cause, it, self.children(&id))) {
                Some(parent) => self.parents.insert(id, Arc::new(parent)),
                None => self.parents.remove(&id),
            };
        }
        self.queries.end_round();
        // A whole audit's list is large, and rare.
        self.to_check.shrink_to(STEP);
        std::mem::take(&mut self.changes)
    }

    fn store(&mut self, target: Target, mut new: Option<Checked>) {
        let old = self.checks.take_found(&target);
        let mut gone: HashMap<_, _> = old.iter().map(|it| (&it.finding.id, it)).collect();
        for found in new.iter_mut().flat_map(|new| &mut new.found) {
            match gone.remove(&found.finding.id) {
                Some(old) if old == found => *found = old.clone(),
                old => self.change(old.cloned(), Some(found.clone())),
            }
        }
        gone.into_values().for_each(|old| self.change(Some(old.clone()), None));
        self.checks.put(target, new);
    }

    fn change(&mut self, old: Option<Arc<Found>>, new: Option<Arc<Found>>) {
        old.iter().for_each(|old| self.link(Edit::Unlink, old));
        new.iter().for_each(|new| self.link(Edit::Link, new));
        self.changes.push(FindingChange { old, new });
    }

    fn link(&mut self, edit: Edit, found: &Arc<Found>) {
        let (finding, rank) = (&found.finding, Name::new(&rank(&found.finding)));
        match edit {
            Edit::Link => self.by_rank.insert(rank.clone(), found.clone()),
            Edit::Unlink => self.by_rank.remove(&rank),
        };
        for object in found.objects() {
            let key = object_key(object.kind(), (&object.namespace, &object.name));
            self.by_object.edit(edit, &Name::new(&key), &rank);
        }
        for name in found.workload_names() {
            self.by_workload.edit(edit, &Name::new(name), &rank);
        }
        if !found.is_listed() {
            return;
        }
        let namespaces: BTreeSet<_> =
            found.objects().map(|it| &*it.namespace).chain([""]).collect();
        for namespace in namespaces.into_iter().map(Name::new) {
            self.by_namespace.edit(edit, &namespace, &rank);
            if finding.severity() == Severity::Critical {
                self.critical_by_namespace.edit(edit, &namespace, &rank);
            }
        }
        if let Some(cause) = &found.cause {
            self.by_parent.edit(edit, &Name::new(&finding.parent_id), &rank);
            self.outdated_parents.insert(cause.clone());
            let tally = self.tallies.entry(cause.clone()).or_default();
            tally.edit(edit, found);
            if tally.findings == 0 {
                self.tallies.remove(cause);
            }
        }
    }

    /// The warnings and critical findings of `namespace`, or of all for the empty one, that have
    /// ranks in `span`. Each comes with its rank, the worst first.
    pub fn list<'a>(
        &'a self,
        namespace: &str,
        span: Span,
    ) -> impl Iterator<Item = (&'a str, &'a Arc<Found>)> + use<'a> {
        self.by_namespace.within(namespace, span).map(|rank| (rank.as_str(), &self.by_rank[rank]))
    }

    /// How many of those there are, and how many of them are critical.
    pub fn totals(&self, namespace: &str) -> (usize, usize) {
        (self.by_namespace.count(namespace), self.critical_by_namespace.count(namespace))
    }

    /// The findings that involve an object, the worst first, and how many there are.
    pub(super) fn involving(
        &self,
        kind: SubjectKind,
        key: &str,
    ) -> (impl Iterator<Item = &Found> + use<'_>, usize) {
        let key = object_key(kind, split_key(key));
        (self.by_object.of(&key).map(|rank| &*self.by_rank[rank]), self.by_object.count(&key))
    }

    /// The findings that have `name` among their [`Found::workload_names`].
    pub(super) fn of_workloads_named(&self, name: &str) -> impl Iterator<Item = &Found> + use<'_> {
        self.by_workload.of(name).map(|rank| &*self.by_rank[rank])
    }

    /// The parent of `found`, if it has one.
    pub fn parent(&self, found: &Found) -> Option<&Arc<Found>> {
        self.parents.get(&found.finding.parent_id)
    }

    /// The findings of the parent with this id, the worst first.
    pub(super) fn children(&self, id: &str) -> impl Iterator<Item = &Found> + use<'_> {
        self.by_parent.of(id).map(|rank| &*self.by_rank[rank])
    }

    /// When a grace period next runs out.
    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.checks.next_deadline()
    }

    /// Every finding and then every parent, in no order.
    pub(super) fn everything(&self) -> impl Iterator<Item = &Found> {
        self.by_rank.values().chain(self.parents.values()).map(Arc::as_ref)
    }

    /// Nothing is remembered of any target.
    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        let links =
            [&self.by_object, &self.by_namespace, &self.by_parent, &self.critical_by_namespace];
        self.checks.is_empty()
            && self.by_workload.is_empty()
            && self.tallies.is_empty()
            && self.everything().next().is_none()
            && links.iter().all(|links| links.is_empty())
    }
}
