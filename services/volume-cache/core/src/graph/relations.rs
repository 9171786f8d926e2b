//! For each kind of record: what it links, and which views it bears on.

use foldhash::HashMap;
use moorage_model::hash_table::make_room;
use moorage_model::{Key, Name};

use super::store::Graph;
use crate::links::Edit;
use crate::objects::declaration::Declaration;
use crate::objects::{
    Attachment, Capacity, Claim, Class, CsiDriver, CsiNode, Kind, Node, Object, PersistentVolume,
    Pod, PodVolume, Records, each_kind,
};

trait Relate: PartialEq {
    /// Makes or breaks the record's links, and marks the views that it bears on as outdated.
    fn relate(&self, edit: Edit, key: &Key, graph: &mut Graph);
}

macro_rules! dispatch {
    ($($record:ident $field:ident $($spelling:literal)* $scope:ident $need:ident $gap:literal;)*) => {
        impl Graph {
            /// Adds or replaces an object.
            pub fn apply(&mut self, key: Key, object: Object) {
                match object {
                    $(Object::$record(new) => self.replace(|all| &mut all.$field, key, Some(new)),)*
                }
            }

            /// Removes an object, if it is there.
            pub fn delete(&mut self, kind: Kind, key: Key) {
                match kind {
                    $(Kind::$record => self.replace(|all| &mut all.$field, key, None),)*
                }
            }
        }
    };
}
each_kind!(dispatch);

impl Graph {
    fn replace<R: Relate>(
        &mut self,
        table: fn(&mut Records) -> &mut HashMap<Key, R>,
        key: Key,
        new: Option<R>,
    ) {
        if table(&mut self.records).get(&key) == new.as_ref() {
            return;
        }
        if let Some(old) = table(&mut self.records).remove(&key) {
            old.relate(Edit::Unlink, &key, self);
        }
        if let Some(new) = new {
            new.relate(Edit::Link, &key, self);
            make_room(table(&mut self.records)).insert(key, new);
        }
    }

    /// Outdates what a claim that names `persistent_volume` leads to.
    fn outdate_behind(&mut self, persistent_volume: &Name) {
        if !self.has_views {
            return;
        }
        match self.records.persistent_volumes.get(persistent_volume) {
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
        let pods = self.pods_by_claim.of(claim).filter_map(|pod| self.records.pods.get(pod));
        let selected = self.records.claims.get(claim).and_then(Claim::provisioning_for);
        self.outdated.nodes.extend(pods.filter_map(Pod::active_on).chain(selected).cloned());
    }
}

impl Relate for Pod {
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
                    let record = graph.has_views.then(|| graph.records.claims.get(claim)).flatten();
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

impl Relate for Claim {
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

impl Relate for PersistentVolume {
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
        let attachments = attachments.filter_map(|name| graph.records.attachments.get(name));
        graph.outdated.nodes.extend(attachments.map(|attachment| attachment.node.clone()));
    }
}

impl Relate for Attachment {
    fn relate(&self, edit: Edit, key: &Key, graph: &mut Graph) {
        if let Some(persistent_volume) = self.persistent_volume() {
            graph.attachments_by_persistent_volume.edit(edit, persistent_volume, key);
        }
        graph.attachments_by_node.edit(edit, &self.node, key);
        graph.identities.review([key]);
        graph.outdated.nodes.insert(self.node.clone());
    }
}

impl Relate for Node {
    fn relate(&self, edit: Edit, key: &Key, graph: &mut Graph) {
        for volume in self.listed_volumes() {
            graph.nodes_by_listed_volume.edit(edit, volume, key);
            graph.outdated.volumes.insert(volume.clone());
        }
        graph.identities.review(graph.attachments_by_node.of(key));
        graph.outdated.nodes.insert(key.clone());
    }
}

impl Relate for CsiNode {
    fn relate(&self, _: Edit, key: &Key, graph: &mut Graph) {
        graph.outdated.nodes.insert(key.clone());
    }
}

impl Relate for CsiDriver {
    fn relate(&self, _: Edit, key: &Key, graph: &mut Graph) {
        graph.outdated.drivers.insert(key.clone());
        if self.has_live_limits {
            let corrected = graph.records.csi_nodes.iter().filter(|(_, node)| {
                node.drivers.iter().any(|on| on.driver == *key && on.live.is_some())
            });
            graph.outdated.nodes.extend(corrected.map(|(name, _)| name.clone()));
        }
    }
}

impl Relate for Class {
    /// Classes change too rarely to be worth a link from every claim.
    fn relate(&self, _: Edit, key: &Key, graph: &mut Graph) {
        let lacks_volume = |claim: &Claim| {
            claim
                .persistent_volume
                .as_ref()
                .is_none_or(|name| graph.persistent_volume(name).is_none())
        };
        let claims = graph
            .records
            .claims
            .iter()
            .filter(|(_, claim)| claim.class == *key && lacks_volume(claim));
        for claim in claims.map(|(claim, _)| claim.clone()).collect::<Vec<_>>() {
            graph.outdate_users(&claim);
        }
    }
}

impl Relate for Capacity {
    fn relate(&self, _: Edit, key: &Key, graph: &mut Graph) {
        graph.outdated.capacities.insert(key.clone());
    }
}

impl Relate for Declaration {
    fn relate(&self, edit: Edit, key: &Key, graph: &mut Graph) {
        graph.declarations_by_volume.edit(edit, &self.volume, key);
        graph.outdated.volumes.insert(self.volume.clone());
    }
}
