//! For each kind of record: what it links, and which views it bears on.

use moorage_model::name::split_key;
use moorage_model::{Key, Name};

use super::relate::Relate;
use super::store::Graph;
use super::touched::Touched;
use crate::links::Edit;
use crate::objects::declaration::Declaration;
use crate::objects::{
    Attachment, Capacity, Claim, Class, CsiDriver, CsiNode, DaemonSet, FalseProof, Job, Kind, Node,
    PersistentVolume, Phase, Pod, PodVolume, Quota, ReplicaSet, SnapshotContent, StatefulSet,
    VolumeSnapshot,
};

impl Graph {
    fn count_storage(&mut self, edit: Edit, key: &Key) {
        let namespace = Name::new(split_key(key).0);
        let count = self.storage_by_namespace.entry(namespace.clone()).or_default();
        *count = if edit == Edit::Link { *count + 1 } else { *count - 1 };
        if *count == 0 {
            self.storage_by_namespace.remove(&namespace);
        }
    }

    /// The volume that a claim which names `persistent_volume` leads to. Where only attachments
    /// lead on from there, it has them reviewed instead.
    fn behind(&mut self, persistent_volume: &Name) -> Option<Name> {
        if !self.has_views {
            return None;
        }
        let record = self.records.persistent_volumes.get(persistent_volume);
        if record.is_none() {
            self.identities.review(self.attachments_by_persistent_volume.of(persistent_volume));
        }
        Some(record?.source.volume.clone())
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
        self.workload.iter().for_each(|it| graph.pods_by_controller.edit(edit, &it.name, key));
        if !self.volumes.is_empty() {
            graph.count_storage(edit, key);
        }
        if self.status.as_ref().is_some_and(|status| status.driver.is_some()) {
            graph.driver_pods.edit(edit, &Name::EMPTY, key);
            graph.touch(Touched::DRIVER_PODS);
        }
        self.disks.iter().for_each(|disk| graph.touch(&disk.name));
        if let Some(node) = self.active_on() {
            graph.pods_by_node.edit(edit, node, key);
            self.disks.iter().for_each(|disk| graph.pods_by_disk.edit(edit, &disk.name, key));
            if !self.volumes.is_empty() {
                graph.outdated.nodes.insert(node.clone());
            }
        }
        if let Some(node) = self.node.as_ref().filter(|_| self.finished && self.deletion.is_some())
        {
            graph.leaving_pods_by_node.edit(edit, node, key);
            graph.touch(node);
        }
        for volume in &self.volumes {
            match volume {
                PodVolume::Claim(claim) | PodVolume::Ephemeral(claim) => {
                    graph.pods_by_claim.edit(edit, claim, key);
                    if self.status.is_some() {
                        graph.unsettled_pods_by_claim.edit(edit, claim, key);
                    }
                    if self.node.is_none() && !self.finished {
                        graph.unscheduled_pods_by_claim.edit(edit, claim, key);
                    }
                    graph.touch_users(claim);
                    let record = graph.has_views.then(|| graph.records.claims.get(claim)).flatten();
                    graph.outdated.nodes.extend(record.and_then(Claim::provisioning_for).cloned());
                    let named = record.and_then(|claim| claim.persistent_volume.clone());
                    if let Some(volume) = named.and_then(|it| graph.behind(&it)) {
                        graph.outdate_on(&volume, self.active_on());
                    }
                }
                PodVolume::Inline(source) => {
                    graph.pods_by_inline_volume.edit(edit, &source.volume, key);
                    graph.outdated.volume(&source.volume);
                }
            }
        }
    }
}

impl Relate for Claim {
    fn relate(&self, edit: Edit, key: &Key, graph: &mut Graph) {
        if let Some(persistent_volume) = &self.persistent_volume {
            graph.claims_by_persistent_volume.edit(edit, persistent_volume, key);
            if let Some(volume) = graph.behind(persistent_volume) {
                graph.outdated.volume(&volume);
            }
        }
        if let Some(node) = self.provisioning_for() {
            graph.claims_by_selected_node.edit(edit, node, key);
            graph.outdated.nodes.insert(node.clone());
            graph.touch(&self.class);
        }
        if let Some((kind, source)) = self.status.as_ref().and_then(|status| status.source.as_ref())
            && **kind == *Kind::Claim.spelling().1
        {
            graph.clones_by_claim.edit(edit, source, key);
            graph.touch(source);
        }
        self.workload.iter().for_each(|it| graph.claims_by_controller.edit(edit, &it.name, key));
        graph.count_storage(edit, key);
        graph.outdate_users(key);
    }
}

impl Relate for PersistentVolume {
    fn relate(&self, edit: Edit, key: &Key, graph: &mut Graph) {
        let volume = &self.source.volume;
        graph.persistent_volumes_by_volume.edit(edit, volume, key);
        graph.outdated.volume(volume);
        graph.identities.note_persistent_volume(edit, key, volume);
        if let Some(claim) = &self.claim {
            graph.persistent_volumes_by_claim.edit(edit, &claim.key, key);
            graph.touch(&claim.key);
        }
        if self.is_free() || self.phase == Phase::Released {
            graph.spare_volumes_by_class.edit(edit, &self.class, key);
            graph.touch(&self.class);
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
        // By the time of the review, nothing says which node the old record named.
        if let Some(volume) = graph.identities.volume_of.get(key).cloned() {
            graph.outdate_on(&volume, Some(&self.node));
        }
        graph.outdated.nodes.insert(self.node.clone());
    }
}

impl Relate for Node {
    fn relate(&self, edit: Edit, key: &Key, graph: &mut Graph) {
        for volume in self.listed_volumes() {
            graph.nodes_by_listed_volume.edit(edit, volume, key);
            graph.outdate_on(volume, Some(key));
        }
        graph.identities.review(graph.attachments_by_node.of(key));
        graph.outdated.nodes.insert(key.clone());
        graph.nodes_by_zone.edit(edit, &self.zone, key);
        if self.unready {
            graph.unready_nodes_by_zone.edit(edit, &self.zone, key);
        }
    }

    /// Most updates of a node change only its lists of volumes.
    fn compare(old: Option<&Self>, new: Option<&Self>, graph: &mut Graph) {
        let rest = |node: &Self| Self { attached: [].into(), in_use: [].into(), ..node.clone() };
        if graph.has_views && old.map(rest) != new.map(rest) {
            graph.touch(Touched::LAYOUT);
        }
    }
}

impl Relate for CsiNode {
    fn relate(&self, edit: Edit, key: &Key, graph: &mut Graph) {
        graph.outdated.nodes.insert(key.clone());
        self.drivers.iter().for_each(|it| graph.nodes_by_driver.edit(edit, &it.driver, key));
    }

    /// A new limit changes only that node's slots.
    fn compare(old: Option<&Self>, new: Option<&Self>, graph: &mut Graph) {
        let drivers = |node: &Self| {
            (node.migrated.clone(), Vec::from_iter(node.drivers.iter().map(|it| it.driver.clone())))
        };
        if graph.has_views && old.map(drivers) != new.map(drivers) {
            graph.touch(Touched::LAYOUT);
        }
    }
}

impl Relate for CsiDriver {
    fn relate(&self, _: Edit, key: &Key, graph: &mut Graph) {
        graph.outdated.drivers.insert(key.clone());
        graph.touch(Touched::LAYOUT);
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
        graph.touch(Touched::LAYOUT);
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
        graph.touch(&self.class);
    }
}

impl Relate for Declaration {
    fn relate(&self, edit: Edit, key: &Key, graph: &mut Graph) {
        graph.declarations_by_volume.edit(edit, &self.volume, key);
        graph.outdated.volume(&self.volume);
    }
}

impl Relate for Quota {
    fn relate(&self, edit: Edit, key: &Key, graph: &mut Graph) {
        let namespace = Name::new(split_key(key).0);
        graph.quotas_by_namespace.edit(edit, &namespace, key);
        graph.touch(&namespace);
    }
}

impl Relate for VolumeSnapshot {
    fn relate(&self, edit: Edit, key: &Key, graph: &mut Graph) {
        if let Some(claim) = self.claim.as_ref().filter(|_| !self.ready) {
            graph.snapshots_by_claim.edit(edit, claim, key);
            graph.touch(claim);
        }
    }
}

impl Relate for FalseProof {
    fn relate(&self, edit: Edit, key: &Key, graph: &mut Graph) {
        graph.false_proofs_by_node.edit(edit, &self.node, key);
        graph.outdated.nodes.insert(self.node.clone());
        graph.touch_object(Kind::Node, &self.node);
    }
}

impl Relate for SnapshotContent {}
impl Relate for StatefulSet {}
impl Relate for ReplicaSet {}
impl Relate for DaemonSet {}
impl Relate for Job {}
