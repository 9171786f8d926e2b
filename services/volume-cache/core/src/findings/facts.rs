//! How an object and its volumes stand, whether or not anything is wrong.

use moorage_proto::volumecache::v1::SubjectKind;

use super::state::ClusterState;
use super::wording::listed_of;
use crate::cache::Facet;
use crate::graph::{AttachState, Volume};
use crate::objects::{Kind, Phase, Pod, PodVolume};

impl ClusterState<'_> {
    /// A sentence each; none if nothing is known of the object.
    pub fn facts(self, kind: SubjectKind, key: &str) -> Vec<String> {
        match kind {
            SubjectKind::Pod => {
                self.cache.graph.pod(key).map(|pod| self.facts_of_pod(key, pod)).unwrap_or_default()
            }
            SubjectKind::Claim => {
                self.of_claim(key).into_iter().chain(self.around_claim(key)).collect()
            }
            SubjectKind::Node => self.of_node(key),
            _ => {
                let volumes = self.cache.volumes().under(Facet::PersistentVolume, key);
                volumes
                    .map(|volume| {
                        format!("PersistentVolume {key} is {}.", self.whereabouts(volume))
                    })
                    .chain(self.kept(key))
                    .collect()
            }
        }
    }

    pub(super) fn facts_of_pod(self, key: &str, pod: &Pod) -> Vec<String> {
        let state = match &pod.node {
            Some(node) if pod.deletion.is_some() => format!("is terminating on node {node}"),
            _ if pod.finished => "has finished, and holds no volume".into(),
            Some(node) if pod.volumes.is_empty() => format!("is on node {node}, and has no claim"),
            Some(node) => format!("is on node {node}"),
            None => "has no node yet".into(),
        };
        let volumes = pod.volumes.iter().filter_map(|volume| match volume {
            PodVolume::Claim(claim) | PodVolume::Ephemeral(claim) => self.of_claim(claim),
            PodVolume::Inline(source) => {
                let volume = self.cache.volumes().get(&source.volume)?;
                Some(format!("Volume {} is {}.", volume.name, self.whereabouts(volume)))
            }
        });
        std::iter::once(format!("Pod {key} {state}.")).chain(volumes).collect()
    }

    fn of_claim(self, key: &str) -> Option<String> {
        let claim = self.cache.graph.claim(key)?;
        let waits = self.cache.graph.class(&claim.class).is_some_and(|class| class.waits_for_pod);
        Some(
            match (self.cache.volumes().under(Facet::Claim, key).next(), &claim.persistent_volume) {
                (Some(volume), Some(name)) => format!(
                    "Claim {key} has PersistentVolume {name}, which is {}.",
                    self.whereabouts(volume)
                ),
                (None, Some(name)) => format!("Claim {key} names PersistentVolume {name}."),
                _ if waits && claim.selected_node.is_none() => {
                    format!("Claim {key} gets its volume once a pod that uses it is placed.")
                }
                _ => format!("Claim {key} has no volume yet."),
            },
        )
    }

    /// Its pods, and the volumes that earlier claims of its name have left.
    fn around_claim(self, key: &str) -> Vec<String> {
        let graph = &self.cache.graph;
        let pods = listed_of(
            graph.pods_by_claim.count(key),
            graph.pods_by_claim.of(key).map(|it| it.as_str()),
        );
        let pods = (!pods.is_empty() && graph.claim(key).is_some())
            .then(|| format!("Pod {pods} names it."));
        let earlier = graph.volumes_naming(key).filter(|_| graph.claim(key).is_some());
        pods.into_iter().chain(earlier.filter_map(|(name, _)| self.kept(name))).collect()
    }

    fn kept(self, name: &str) -> Option<String> {
        let volume = self.cache.graph.persistent_volume(name)?;
        let claim = volume
            .claim
            .as_ref()
            .filter(|_| volume.phase == Phase::Released && !volume.deletes_data)?;
        Some(format!(
            "PersistentVolume {name} is Released, and its policy retains the data of the earlier claim {}.",
            claim.key
        ))
    }

    fn of_node(self, name: &str) -> Vec<String> {
        let Some(node) = self.cache.nodes().get(name) else { return Vec::new() };
        let state = match self.cache.graph.node(name) {
            Some(node) if node.ready => "is Ready",
            Some(_) => "is not Ready",
            None if self.gaps.covers(&[Kind::Node]) => "does not exist",
            None => "was not looked at",
        };
        let slots = node.slots.iter().map(|slots| match slots.allowed() {
            Some(allowed) => {
                format!("{} uses {} of its {allowed} attach slots.", slots.driver, slots.used)
            }
            None => {
                format!("{} uses {} attach slots, with no known limit.", slots.driver, slots.used)
            }
        });
        std::iter::once(format!("Node {name} {state}, and has {} volume(s).", node.volumes))
            .chain(slots)
            .collect()
    }

    fn whereabouts(self, volume: &Volume) -> String {
        if volume.nodes.is_empty() {
            return "on no node".into();
        }
        let places = volume.nodes.iter().map(|on| {
            let state = match on.state {
                _ if !on.observed => "declared on",
                AttachState::Pending => "wanted on",
                AttachState::Attaching => "attaching to",
                AttachState::Attached => "attached to",
                AttachState::Detaching => "detaching from",
                AttachState::Failing => "failing on",
                AttachState::NoAttachNeeded => "used on",
                AttachState::Unknown => "listed on",
            };
            format!("{state} node {}", on.node)
        });
        listed_of(volume.nodes.len(), places)
    }
}
