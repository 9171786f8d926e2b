//! The rules' only way to the cluster and to the time.
//!
//! It notes each name that a rule reads, and the first instant at which the passing of time could
//! change the rule's answer. The index checks a subject again exactly when one of those is touched.
//!
//! A volume's view has all of its nodes, but reading the view does not note them. A rule takes the
//! entry of a node that it has read, or asks for [`ClusterReader::nodes_of`].

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use moorage_model::{Key, Name};

use super::finding::Cause;
use super::fit_outline::FitOutline;
use super::gaps::Gaps;
use super::queries::{Answer, QueryCache, Reach, outage_input};
use super::state::ClusterState;
use crate::cache::{Cache, Facet, NodeView};
use crate::graph::{Graph, Input, Marks, NodeList, Touched, Volume, records};
use crate::index::Place;
use crate::objects::{
    Claim, Class, CsiDriver, CsiNode, Event, Kind, Node, PersistentVolume, Pod, Quota,
    SnapshotContent, Topic, VolumeSnapshot,
};
use crate::placement::{Candidate, Cause as Refused, Likeness};

/// How long an attach, a mount, a move or a binding may take before it is worth a look.
pub const GRACE_PERIOD: SignedDuration = SignedDuration::from_mins(2);
/// How long objects that are made together may be seen one without the other, and how long an
/// error may be a first try's.
pub const SHORT_GRACE_PERIOD: SignedDuration = SignedDuration::from_secs(30);
/// How many nodes of a volume are noted one by one.
const FEW_NODES: usize = 8;

/// Whether a node can run pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeState {
    /// Ready, or nothing says otherwise.
    Up,
    /// Not Ready, since this time.
    Down(Option<Timestamp>),
    Gone,
}

/// What has been read.
#[derive(Default)]
pub struct Reads {
    inputs: RefCell<Vec<Input>>,
    deadline: Cell<Option<Timestamp>>,
    pub queries: RefCell<QueryCache>,
}

impl Reads {
    /// The inputs, in order, and the deadline since the last call.
    pub fn take(&self) -> (Box<[Input]>, Option<Timestamp>) {
        let mut inputs = self.inputs.borrow_mut();
        inputs.sort_unstable();
        inputs.dedup();
        (inputs.drain(..).collect(), self.deadline.take())
    }

    fn note(&self, input: Input) {
        self.inputs.borrow_mut().push(input);
    }

    fn note_deadline(&self, deadline: Option<Timestamp>) {
        self.deadline.set(self.deadline.get().into_iter().chain(deadline).min());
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
        self.reads.note(Input::named(name));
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
        self.reads.note(Input::users_of(claim));
        self.state.cache.graph.pods_naming(claim)
    }

    /// All the nodes of `volume`.
    pub fn nodes_of(self, volume: &Volume) -> &NodeList {
        self.reads.note(Input::users_of(&volume.name));
        &volume.nodes
    }

    /// Whether `volume` has any of `marks` on a node that is up. `near` is tried first. A yes rests
    /// on one node alone, whatever happens on the others.
    pub fn is_on_live_node(self, volume: &Volume, marks: Marks, near: Option<&Name>) -> bool {
        let near =
            near.and_then(|node| volume.on(node)).filter(|on| Marks::of(on).intersects(marks));
        let mut nodes = near.into_iter().chain(volume.nodes.having(marks)).map(|on| &on.node);
        if let Some(node) =
            nodes.find(|node| self.state_of(self.state.cache.graph.node(node)) == NodeState::Up)
        {
            self.node(node);
            return true;
        }
        match self.nodes_of(volume) {
            nodes if nodes.len() > FEW_NODES => _ = self.cache(Touched::LAYOUT),
            nodes => nodes.iter().for_each(|on| _ = self.node(&on.node)),
        }
        false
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
        self.state_of(self.node(node))
    }

    fn state_of(self, node: Option<&Node>) -> NodeState {
        match node {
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
            self.reads.note(outage_input(zone));
            self.reads.queries.borrow_mut().is_down(self.state.cache, zone)
        });
        zone.map_or_else(|| Cause::Node(node.clone()), |zone| Cause::Zone(zone.clone()))
    }

    pub fn reach(self, volume: &PersistentVolume) -> Arc<Reach> {
        let place = Place::of_bound(volume);
        self.reads.note(Reach::input(&place));
        self.reads.queries.borrow_mut().reach(self.state.cache, &place)
    }

    /// The same, if none of those nodes is up.
    pub fn lost_reach(self, volume: &PersistentVolume) -> Option<Arc<Reach>> {
        let place = Place::of_bound(volume);
        let reach = self.reads.queries.borrow_mut().reach(self.state.cache, &place);
        self.reads.note(if reach.any_up {
            Reach::any_up_input(&place)
        } else {
            Reach::input(&place)
        });
        (!reach.any_up).then_some(reach)
    }

    /// Where `pod` fits, and why each group of nodes refuses it. The caller notes what that rests on.
    pub fn fit(self, pod: &Candidate) -> Option<(Arc<FitOutline>, Vec<Refused>)> {
        let (cache, fits) = (self.state.cache, &mut self.reads.queries.borrow_mut().fits);
        let with_causes =
            |outline: &Arc<FitOutline>| Some((outline.clone(), outline.causes(cache, pod)?));
        let likeness = Likeness::of(cache, pod);
        likeness.as_ref().and_then(|it| with_causes(fits.get(it)?)).or_else(|| {
            let outline = Arc::new(FitOutline::of(cache, pod));
            fits.extend(likeness.map(|it| (it, outline.clone())));
            with_causes(&outline)
        })
    }

    /// Whether `claim` is unusable, which `rule` is asked once for all the pods that share it.
    pub fn is_unusable(self, claim: &Key, rule: impl FnOnce() -> bool) -> bool {
        let Reads { inputs, deadline, queries } = self.reads;
        if let Some(known) = queries.borrow().unusable_claims.get(claim) {
            inputs.borrow_mut().extend(&known.inputs);
            self.reads.note_deadline(known.deadline);
            return known.holds;
        }
        let (start, earlier) = (inputs.borrow().len(), deadline.take());
        let holds = rule();
        if self.state.cache.graph.pods_by_claim.count(claim) > 1 {
            let answer =
                Answer { holds, inputs: inputs.borrow()[start..].into(), deadline: deadline.get() };
            queries.borrow_mut().unusable_claims.insert(claim.clone(), answer);
        }
        self.reads.note_deadline(earlier);
        holds
    }

    /// When the last pod on `node`, or on any node, let `volume` go, if that was seen.
    pub fn released(self, volume: &str, node: Option<&str>) -> Option<Timestamp> {
        self.reads.note(node.map_or_else(|| Input::users_of(volume), Input::named));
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
        self.reads.note_deadline(end);
        end.is_some()
    }
}
