//! The rules' only way to the cluster and to the time.
//!
//! It notes each name that a rule reads, and the first instant at which the passing of time could
//! change the rule's answer. The index checks a subject again exactly when one of those is touched.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use moorage_model::{Key, Name};

use super::finding::Cause;
use super::gaps::Gaps;
use super::state::ClusterState;
use crate::cache::{Cache, Facet, NodeView};
use crate::graph::{Graph, Touched, Volume, records};
use crate::index::Place;
use crate::objects::{
    Claim, Class, CsiDriver, CsiNode, Event, Kind, Node, PersistentVolume, Pod, Quota,
    SnapshotContent, Topic, VolumeSnapshot,
};

/// How long an attach, a mount, a move or a binding may take before it is worth a look.
pub const GRACE_PERIOD: SignedDuration = SignedDuration::from_mins(2);
/// How long objects that are made together may be seen one without the other, and how long an
/// error may be a first try's.
pub const SHORT_GRACE_PERIOD: SignedDuration = SignedDuration::from_secs(30);

/// Whether a node can run pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeState {
    /// Ready, or nothing says otherwise.
    Up,
    /// Not Ready, since this time.
    Down(Option<Timestamp>),
    Gone,
}

/// The nodes that can reach a volume.
#[derive(Debug, Default)]
pub struct Reach {
    /// In order of name.
    pub nodes: Vec<Name>,
    pub any_up: bool,
    /// When the last of them that is not Ready became so.
    pub down_since: Option<Timestamp>,
    /// When the newest of them joined.
    pub newest: Option<Timestamp>,
}

/// What has been read. It lasts no longer than the cache is held still.
#[derive(Default)]
pub struct Reads {
    names: RefCell<Vec<Name>>,
    deadline: Cell<Option<Timestamp>>,
    /// A zone's thousands of volumes have one answer.
    reaches: RefCell<HashMap<Place, Rc<Reach>>>,
}

impl Reads {
    /// The names and the deadline since the last call.
    pub fn take(&self) -> (Box<[Name]>, Option<Timestamp>) {
        let mut names = self.names.take();
        names.sort_unstable();
        names.dedup();
        (names.into(), self.deadline.take())
    }
}

#[derive(Clone, Copy)]
pub struct ClusterReader<'a> {
    state: ClusterState<'a>,
    reads: &'a Reads,
    pub gaps: &'a Gaps,
}

macro_rules! by_name {
    ($($name:ident: $field:ident -> $record:ty),*) => {$(
        pub fn $name(self, key: &str) -> Option<&'a $record> {
            self.graph(key).records.$field.get(key)
        }
    )*};
}

impl<'a> ClusterReader<'a> {
    pub fn new(state: ClusterState<'a>, reads: &'a Reads) -> Self {
        Self { state, reads, gaps: state.gaps }
    }

    /// The cache, to read what changes only when `name` is touched.
    pub fn cache(self, name: &str) -> &'a Cache {
        self.reads.names.borrow_mut().push(Name::new(name));
        self.state.cache
    }

    /// The same for the graph.
    pub fn graph(self, name: &str) -> &'a Graph {
        &self.cache(name).graph
    }

    by_name!(
        pod: pods -> Pod,
        claim: claims -> Claim,
        persistent_volume: persistent_volumes -> PersistentVolume,
        node: nodes -> Node,
        csi_node: csi_nodes -> CsiNode,
        csi_driver: csi_drivers -> CsiDriver,
        class: classes -> Class,
        snapshot: snapshots -> VolumeSnapshot,
        snapshot_content: snapshot_contents -> SnapshotContent
    );

    /// The pods that name `claim`, in any state.
    pub fn pods_naming(self, claim: &str) -> impl Iterator<Item = (&'a Key, &'a Pod)> + use<'a> {
        self.graph(claim).pods_naming(claim)
    }

    pub fn quotas(self, namespace: &str) -> impl Iterator<Item = (&'a Key, &'a Quota)> + use<'a> {
        let graph = self.graph(namespace);
        records(&graph.records.quotas, graph.quotas_by_namespace.of(namespace))
    }

    pub fn volume(self, name: &str) -> Option<&'a Volume> {
        self.cache(name).volumes().get(name).map(Arc::as_ref)
    }

    /// The volume that `claim` has.
    pub fn volume_of(self, claim: &str) -> Option<&'a Volume> {
        let name = self.claim(claim)?.persistent_volume.as_ref()?;
        let volume = self.volume(&self.persistent_volume(name)?.source.volume)?;
        volume.claims().any(|own| *own.key == *claim).then_some(volume)
    }

    pub fn node_view(self, name: &str) -> Option<&'a NodeView> {
        self.cache(name).nodes().get(name).map(Arc::as_ref)
    }

    pub fn volumes_on(self, node: &str) -> impl Iterator<Item = &'a Volume> + use<'a> {
        let volumes = self.cache(node).volumes().under(Facet::Node, node);
        volumes.filter_map(move |volume| self.volume(&volume.name))
    }

    /// The latest Event of `topic` about an object. One without a UID may be about an earlier object
    /// of the same name, so it counts only if it is not older than `since`.
    pub fn event(
        self,
        (kind, key, uid): (Kind, &str, &str),
        since: Option<Timestamp>,
        topic: Topic,
    ) -> Option<&'a Event> {
        let events = self.graph(key).events_about(key).map(|(_, event)| event);
        let own = events.filter(|it| {
            let same = if it.uid.is_empty() || uid.is_empty() {
                it.last >= since
            } else {
                *it.uid == *uid
            };
            same && it.topic == topic && *it.kind == *kind.spelling().1
        });
        own.max_by_key(|event| event.last)
    }

    pub fn pod_event(self, key: &str, pod: &Pod, topic: Topic) -> Option<&'a Event> {
        self.event((Kind::Pod, key, &pod.uid), pod.since, topic)
    }

    pub fn claim_event(self, key: &str, claim: &Claim, topic: Topic) -> Option<&'a Event> {
        self.event((Kind::Claim, key, &claim.uid), claim.created, topic)
    }

    pub fn node_state(self, node: &str) -> NodeState {
        match self.node(node) {
            Some(node) if node.unready => NodeState::Down(node.ready_changed),
            None if self.gaps.covers(&[Kind::Node]) => NodeState::Gone,
            _ => NodeState::Up,
        }
    }

    /// How many of the nodes of `zone` are not Ready, and how many it has.
    pub fn zone(self, zone: &str) -> (usize, usize) {
        let graph = self.graph(Touched::LAYOUT);
        (graph.unready_nodes_by_zone.count(zone), graph.nodes_by_zone.count(zone))
    }

    /// What to put trouble on a lost node down to: its zone, if most of that is down too.
    pub fn outage(self, node: &Name) -> Cause {
        let zone = self.node(node).map(|node| &node.zone).filter(|zone| {
            let (down, all) = self.zone(zone);
            !zone.is_empty() && down > 1 && down * 2 > all
        });
        zone.map_or_else(|| Cause::Node(node.clone()), |zone| Cause::Zone(zone.clone()))
    }

    pub fn reach(self, volume: &PersistentVolume) -> Rc<Reach> {
        let cache = self.cache(Touched::LAYOUT);
        let find = |place: &Place| {
            let (topology, mut reach) = (&cache.placement().topology, Reach::default());
            for name in place.nodes(topology).ones().map(|id| topology.name(id)) {
                let Some(node) = cache.graph.node(name) else { continue };
                reach.nodes.push(name.clone());
                reach.any_up |= !node.unready;
                reach.down_since =
                    reach.down_since.max(node.ready_changed.filter(|_| node.unready));
                reach.newest = reach.newest.max(node.created);
            }
            reach.nodes.sort_unstable();
            Rc::new(reach)
        };
        self.reads
            .reaches
            .borrow_mut()
            .entry(Place::of_bound(volume))
            .or_insert_with_key(find)
            .clone()
    }

    /// When the last pod on `node` let `volume` go, if that was seen.
    pub fn released(self, volume: &str, node: Option<&str>) -> Option<Timestamp> {
        self.cache(volume);
        let releases = self.state.releases;
        node.map_or_else(|| releases.last(volume), |node| releases.at(volume, node))
    }

    /// When `claim` was seen to ask for a change, if that was seen.
    pub fn change_asked(self, claim: &str) -> Option<Timestamp> {
        self.cache(claim);
        self.state.releases.change_asked(claim)
    }

    /// Whether `since` is known and less than `span` ago.
    pub fn within(self, since: Option<Timestamp>, span: SignedDuration) -> bool {
        let end = since.map(|since| since.saturating_add(span).unwrap_or(since));
        let end = end.filter(|end| self.state.now < *end);
        self.reads.deadline.set(self.reads.deadline.get().into_iter().chain(end).min());
        end.is_some()
    }
}
