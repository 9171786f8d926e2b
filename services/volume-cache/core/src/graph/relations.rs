//! For each kind of record: where it is kept, what it links, and which views it bears on.

use foldhash::HashMap;
use moorage_model::{Key, Name};

use super::Graph;
use crate::declaration::Declaration;
use crate::links::Edit;
use crate::objects::{
    Attachment, Capacity, Claim, Class, CsiDriver, CsiNode, Node, PersistentVolume, Pod, PodVolume,
};

pub(super) trait Record: PartialEq + Sized {
    fn shelf(graph: &mut Graph) -> &mut HashMap<Key, Self>;

    /// Makes or breaks the record's links, and marks the views that it bears on as outdated.
    fn relate(&self, edit: Edit, key: &Key, graph: &mut Graph);
}

impl Graph {
    /// Outdates what a claim that names `persistent_volume` leads to.
    fn outdate_behind(&mut self, persistent_volume: &Name) {
        if !self.has_views {
            return;
        }
        match self.persistent_volumes.get(persistent_volume) {
            Some(record) => drop(self.outdated.volumes.insert(record.source.volume.clone())),
            None => {
                self.identities.review(self.attachments_by_persistent_volume.of(persistent_volume))
            }
        }
    }

    /// Outdates the nodes where `claim` can take a slot, which it does even without a volume.
    fn outdate_users(&mut self, claim: &Key) {
        if !self.has_views {
            return;
        }
        let pods = self.pods_by_claim.of(claim).filter_map(|pod| self.pods.get(pod));
        let selected = self.claims.get(claim).and_then(Claim::provisioning_for);
        self.outdated.nodes.extend(pods.filter_map(Pod::active_on).chain(selected).cloned());
    }
}

impl Record for Pod {
    fn shelf(graph: &mut Graph) -> &mut HashMap<Key, Self> {
        &mut graph.pods
    }

    fn relate(&self, edit: Edit, key: &Key, graph: &mut Graph) {
        graph.pods_by_uid.edit(edit, &self.uid, key);
        if let Some(node) = self.active_on() {
            graph.pods_by_node.edit(edit, node, key);
            self.disks.iter().for_each(|disk| graph.pods_by_disk.edit(edit, &disk.name, key));
            graph.outdated.nodes.insert(node.clone());
        }
        for volume in &self.volumes {
            match volume {
                PodVolume::Claim(claim) | PodVolume::Ephemeral(claim) => {
                    graph.pods_by_claim.edit(edit, claim, key);
                    let record = graph.has_views.then(|| graph.claims.get(claim)).flatten();
                    graph.outdated.nodes.extend(record.and_then(Claim::provisioning_for).cloned());
                    let named = record.and_then(|claim| claim.persistent_volume.clone());
                    if let Some(persistent_volume) = named {
                        graph.outdate_behind(&persistent_volume);
                    }
                }
                PodVolume::Inline(source) => {
                    graph.pods_by_inline_volume.edit(edit, &source.volume, key);
                    graph.outdated.volumes.insert(source.volume.clone());
                }
            }
        }
    }
}

impl Record for Claim {
    fn shelf(graph: &mut Graph) -> &mut HashMap<Key, Self> {
        &mut graph.claims
    }

    fn relate(&self, edit: Edit, key: &Key, graph: &mut Graph) {
        if let Some(persistent_volume) = &self.persistent_volume {
            graph.claims_by_persistent_volume.edit(edit, persistent_volume, key);
            graph.outdate_behind(persistent_volume);
        }
        if let Some(node) = self.provisioning_for() {
            graph.claims_by_selected_node.edit(edit, node, key);
            graph.outdated.nodes.insert(node.clone());
        }
        graph.outdate_users(key);
    }
}

impl Record for PersistentVolume {
    fn shelf(graph: &mut Graph) -> &mut HashMap<Key, Self> {
        &mut graph.persistent_volumes
    }

    fn relate(&self, edit: Edit, key: &Key, graph: &mut Graph) {
        let volume = &self.source.volume;
        graph.persistent_volumes_by_volume.edit(edit, volume, key);
        graph.outdated.volumes.insert(volume.clone());
        graph.identities.note_persistent_volume(edit, key, volume);
        if let Some(claim) = &self.claim {
            graph.persistent_volumes_by_claim.edit(edit, &claim.key, key);
        }
        if self.is_free() {
            graph.outdated.free_volumes.insert(key.clone());
        }
        if !graph.has_views {
            return;
        }
        graph.identities.review(graph.attachments_by_persistent_volume.of(key));
        for claim in graph.claims_by_persistent_volume.of(key).cloned().collect::<Vec<_>>() {
            graph.outdate_users(&claim);
        }
        let attachments = graph.attachments_by_persistent_volume.of(key);
        let attachments = attachments.filter_map(|name| graph.attachments.get(name));
        graph.outdated.nodes.extend(attachments.map(|attachment| attachment.node.clone()));
    }
}

impl Record for Attachment {
    fn shelf(graph: &mut Graph) -> &mut HashMap<Key, Self> {
        &mut graph.attachments
    }

    fn relate(&self, edit: Edit, key: &Key, graph: &mut Graph) {
        if let Some(persistent_volume) = self.persistent_volume() {
            graph.attachments_by_persistent_volume.edit(edit, persistent_volume, key);
        }
        graph.attachments_by_node.edit(edit, &self.node, key);
        graph.identities.review([key]);
        graph.outdated.nodes.insert(self.node.clone());
    }
}

impl Record for Node {
    fn shelf(graph: &mut Graph) -> &mut HashMap<Key, Self> {
        &mut graph.nodes
    }

    fn relate(&self, edit: Edit, key: &Key, graph: &mut Graph) {
        for volume in self.listed_volumes() {
            graph.nodes_by_listed_volume.edit(edit, volume, key);
            graph.outdated.volumes.insert(volume.clone());
        }
        graph.identities.review(graph.attachments_by_node.of(key));
        graph.outdated.nodes.insert(key.clone());
    }
}

impl Record for CsiNode {
    fn shelf(graph: &mut Graph) -> &mut HashMap<Key, Self> {
        &mut graph.csi_nodes
    }

    fn relate(&self, _: Edit, key: &Key, graph: &mut Graph) {
        graph.outdated.nodes.insert(key.clone());
    }
}

impl Record for CsiDriver {
    fn shelf(graph: &mut Graph) -> &mut HashMap<Key, Self> {
        &mut graph.csi_drivers
    }

    fn relate(&self, _: Edit, key: &Key, graph: &mut Graph) {
        graph.outdated.drivers.insert(key.clone());
        if self.has_live_limits {
            let corrected = graph.csi_nodes.iter().filter(|(_, node)| {
                node.drivers.iter().any(|on| on.driver == *key && on.live.is_some())
            });
            graph.outdated.nodes.extend(corrected.map(|(name, _)| name.clone()));
        }
    }
}

impl Record for Class {
    fn shelf(graph: &mut Graph) -> &mut HashMap<Key, Self> {
        &mut graph.classes
    }

    /// Classes change too rarely to be worth a link from every claim.
    fn relate(&self, _: Edit, key: &Key, graph: &mut Graph) {
        let lacks_volume = |claim: &Claim| {
            claim
                .persistent_volume
                .as_ref()
                .is_none_or(|name| graph.persistent_volume(name).is_none())
        };
        let claims =
            graph.claims.iter().filter(|(_, claim)| claim.class == *key && lacks_volume(claim));
        for claim in claims.map(|(claim, _)| claim.clone()).collect::<Vec<_>>() {
            graph.outdate_users(&claim);
        }
    }
}

impl Record for Capacity {
    fn shelf(graph: &mut Graph) -> &mut HashMap<Key, Self> {
        &mut graph.capacities
    }

    fn relate(&self, _: Edit, key: &Key, graph: &mut Graph) {
        graph.outdated.capacities.insert(key.clone());
    }
}

impl Record for Declaration {
    fn shelf(graph: &mut Graph) -> &mut HashMap<Key, Self> {
        &mut graph.declarations
    }

    fn relate(&self, edit: Edit, key: &Key, graph: &mut Graph) {
        graph.declarations_by_volume.edit(edit, &self.volume, key);
        graph.outdated.volumes.insert(self.volume.clone());
    }
}
