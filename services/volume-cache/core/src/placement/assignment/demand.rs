//! What a pod takes of a node, without the names that make no difference.
//!
//! The filter says the same of two pods with equal demands on any node that passes the gates of both.
//! So a zone's thousands of pods cost a few passes over the nodes, and not one each.

use foldhash::{HashMap, HashSet};
use moorage_model::selector::Selector;
use moorage_model::{Key, Name};

use crate::index::Slot;
use crate::objects::source::Source;
use crate::objects::{AccessModes, Claim, PersistentVolume, Pod, PodVolume};
use crate::placement::candidate::Candidate;
use crate::placement::filter::is_single_node;
use crate::placement::state::SchedulingState;

/// A pod's needs, in the order of its spec.
pub type Demand<'a> = Vec<VolumeDemand<'a>>;

/// What one volume of a pod needs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VolumeDemand<'a> {
    /// The driver of which an existing volume takes a slot.
    pub driver: Option<&'a str>,
    /// Set if the volume is yet to be found or made.
    pub new: Option<NewVolume<'a>>,
    /// Set if it matters which volume this is, because others have it too or it has a node already.
    pub shared: Option<(&'a Name, Sharing)>,
}

/// What a waiting claim asks for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NewVolume<'a> {
    pub class: &'a Name,
    pub bytes: i64,
    shape: (u8, bool, &'a Name, Option<&'a Selector>),
}

/// Where the pods that share a volume may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Sharing {
    Anywhere,
    OneNode,
    /// They may exclude each other.
    Exclusive,
}

impl VolumeDemand<'_> {
    /// It is a slot and no more, so that one node's answer has no bearing on another's.
    pub fn is_plain(&self) -> bool {
        self.new.is_none() && self.shared.is_none()
    }
}

/// Works out the demands of some pods.
pub struct Demands<'a> {
    state: SchedulingState<'a>,
    /// How many of the pods have each volume.
    users: HashMap<&'a Name, usize>,
}

/// One of a pod's volumes.
struct Entry<'a> {
    /// The volume's name, or its claim's key while there is no volume.
    id: &'a Name,
    source: Option<&'a Source>,
    claim: Option<(&'a Key, &'a Claim, Option<&'a PersistentVolume>)>,
}

impl<'a> Demands<'a> {
    pub fn new(state: SchedulingState<'a>, pods: &'a [Candidate]) -> Self {
        let mut users = HashMap::default();
        for entry in pods.iter().flat_map(|it| entries(state, &it.pod)) {
            *users.entry(entry.id).or_default() += 1;
        }
        Self { state, users }
    }

    pub fn of(&self, pod: &'a Pod) -> Demand<'a> {
        let disks = pod.disks.iter().map(|disk| VolumeDemand {
            shared: Some((&disk.name, Sharing::Exclusive)),
            ..VolumeDemand::default()
        });
        let volumes = entries(self.state, pod).map(|entry| self.need(&entry));
        volumes.flatten().chain(disks).collect()
    }

    fn need(&self, &Entry { id, source, claim }: &Entry<'a>) -> Option<VolumeDemand<'a>> {
        let (cache, store) = (self.state.cache, self.state.store);
        let slot = source.and_then(Slot::of_source);
        let waiting = claim.filter(|_| source.is_none());
        let sharing = match claim {
            Some((_, claim, _)) if claim.shape.modes.contains(AccessModes::READ_WRITE_ONCE_POD) => {
                Sharing::Exclusive
            }
            Some((_, claim, volume))
                if volume.is_none() || is_single_node(&cache.graph, claim, volume) =>
            {
                Sharing::OneNode
            }
            _ if slot.is_none() => return None,
            _ => Sharing::Anywhere,
        };
        let shared = self.users.get(id).is_some_and(|users| *users > 1)
            || cache.volumes().get(id).is_some_and(|volume| !volume.nodes.is_empty())
            || slot.is_some_and(|slot| !slot.is_always_counted())
            || claim.is_some_and(|(key, ..)| store.using(key).next().is_some())
            || waiting.is_some_and(|(key, claim, _)| {
                claim.selected_node.is_some() || cache.graph.volumes_naming(key).next().is_some()
            });
        let need = VolumeDemand {
            driver: slot.map(|slot| slot.driver),
            new: waiting.map(|(_, Claim { class, shape, selector, .. }, _)| NewVolume {
                class,
                bytes: shape.bytes,
                shape: (shape.modes.bits(), shape.block, &shape.attributes, selector.as_ref()),
            }),
            shared: shared.then_some((id, sharing)),
        };
        (need != VolumeDemand::default()).then_some(need)
    }
}

/// The volumes of `pod`, each once.
fn entries<'a>(state: SchedulingState<'a>, pod: &'a Pod) -> impl Iterator<Item = Entry<'a>> {
    let (graph, mut seen) = (&state.cache.graph, HashSet::default());
    let entry = move |volume: &'a PodVolume| match volume {
        PodVolume::Inline(source) => {
            Some(Entry { id: &source.volume, source: Some(source), claim: None })
        }
        PodVolume::Claim(key) | PodVolume::Ephemeral(key) => {
            let claim = graph.claim(key)?;
            let volume = claim.bound_to().and_then(|name| graph.persistent_volume(name));
            let source = volume.map(|volume| &volume.source);
            let id = source.map_or(key, |source| &source.volume);
            Some(Entry { id, source, claim: Some((key, claim, volume)) })
        }
    };
    pod.volumes.iter().filter_map(entry).filter(move |entry| seen.insert(entry.id))
}
