//! Reading the records, by name and along the links.

use moorage_model::{Key, Name};

use super::store::Graph;
use crate::objects::source::{self, Attacher, Source};
use crate::objects::{
    Attachment, Capacity, Claim, Class, CsiDriver, CsiNode, Kind, Node, PersistentVolume, Pod,
    RecordTable, Workload,
};

pub(crate) fn records<'a, R>(
    table: &'a RecordTable<R>,
    keys: impl Iterator<Item = &'a Key>,
) -> impl Iterator<Item = (&'a Key, &'a R)> {
    keys.filter_map(|key| table.get_key_value(key))
}

impl Graph {
    /// The pod of this key, if it has a volume.
    pub fn pod(&self, key: &str) -> Option<&Pod> {
        self.records.pods.get(key)
    }

    /// The key of the pod with this UID, if it has a volume.
    pub fn key_of_pod(&self, uid: &str) -> Option<&Key> {
        self.pods_by_uid.of(uid).next().filter(|_| !uid.is_empty())
    }

    /// The claim of this key.
    pub fn claim(&self, key: &str) -> Option<&Claim> {
        self.records.claims.get(key)
    }

    /// The cache's own copy of a claim's key.
    pub fn claim_key(&self, key: &str) -> Option<&Key> {
        self.records.claims.get_key_value(key).map(|(key, _)| key)
    }

    /// The PersistentVolume of this name.
    pub fn persistent_volume(&self, name: &str) -> Option<&PersistentVolume> {
        self.records.persistent_volumes.get(name)
    }

    /// The Node of this name.
    pub fn node(&self, name: &str) -> Option<&Node> {
        self.records.nodes.get(name)
    }

    /// The CSINode of this name.
    pub fn csi_node(&self, name: &str) -> Option<&CsiNode> {
        self.records.csi_nodes.get(name)
    }

    /// The CSIDriver of this name.
    pub fn csi_driver(&self, name: &str) -> Option<&CsiDriver> {
        self.records.csi_drivers.get(name)
    }

    /// The StorageClass of this name.
    pub fn class(&self, name: &str) -> Option<&Class> {
        self.records.classes.get(name)
    }

    /// The CSIStorageCapacity of this key.
    pub fn capacity(&self, key: &str) -> Option<&Capacity> {
        self.records.capacities.get(key)
    }

    /// Every pod that has a volume.
    pub fn pods(&self) -> impl Iterator<Item = (&Key, &Pod)> {
        self.records.pods.iter()
    }

    /// Every claim.
    pub fn claims(&self) -> impl Iterator<Item = (&Key, &Claim)> {
        self.records.claims.iter()
    }

    /// Every PersistentVolume.
    pub fn persistent_volumes(&self) -> impl Iterator<Item = (&Name, &PersistentVolume)> {
        self.records.persistent_volumes.iter()
    }

    /// Every Node.
    pub fn nodes(&self) -> impl Iterator<Item = (&Name, &Node)> {
        self.records.nodes.iter()
    }

    /// The workload of this kind and key.
    pub(crate) fn workload(&self, kind: Kind, key: &str) -> Option<&Workload> {
        let records = &self.records;
        match kind {
            Kind::StatefulSet => records.stateful_sets.get(key).map(|it| &it.workload),
            Kind::ReplicaSet => records.replica_sets.get(key).map(|it| &it.0),
            Kind::DaemonSet => records.daemon_sets.get(key).map(|it| &it.0),
            Kind::Job => records.jobs.get(key).map(|it| &it.0),
            _ => None,
        }
    }

    /// Every workload.
    pub(crate) fn workloads(&self) -> impl Iterator<Item = (Kind, &Key, &Workload)> {
        let all = &self.records;
        (all.stateful_sets.iter().map(|(key, it)| (Kind::StatefulSet, key, &it.workload)))
            .chain(all.replica_sets.iter().map(|(key, it)| (Kind::ReplicaSet, key, &it.0)))
            .chain(all.daemon_sets.iter().map(|(key, it)| (Kind::DaemonSet, key, &it.0)))
            .chain(all.jobs.iter().map(|(key, it)| (Kind::Job, key, &it.0)))
    }

    /// Every CSIDriver.
    pub fn csi_drivers(&self) -> impl Iterator<Item = &CsiDriver> {
        self.records.csi_drivers.values()
    }

    /// The pods that are active on `node`.
    pub fn pods_on<'a>(&'a self, node: &str) -> impl Iterator<Item = (&'a Key, &'a Pod)> + use<'a> {
        records(&self.records.pods, self.pods_by_node.of(node))
    }

    /// The pods that name `claim`, in any state.
    pub fn pods_naming<'a>(
        &'a self,
        claim: &str,
    ) -> impl Iterator<Item = (&'a Key, &'a Pod)> + use<'a> {
        records(&self.records.pods, self.pods_by_claim.of(claim))
    }

    /// The pods whose controller has this name, of any kind and in any namespace.
    pub(crate) fn pods_controlled_by<'a>(
        &'a self,
        name: &str,
    ) -> impl Iterator<Item = (&'a Key, &'a Pod)> + use<'a> {
        records(&self.records.pods, self.pods_by_controller.of(name))
    }

    /// The same for claims.
    pub(crate) fn claims_controlled_by<'a>(
        &'a self,
        name: &str,
    ) -> impl Iterator<Item = (&'a Key, &'a Claim)> + use<'a> {
        records(&self.records.claims, self.claims_by_controller.of(name))
    }

    /// The active pods that have `disk` inline.
    pub fn pods_with_disk<'a>(
        &'a self,
        disk: &str,
    ) -> impl Iterator<Item = (&'a Key, &'a Pod)> + use<'a> {
        records(&self.records.pods, self.pods_by_disk.of(disk))
    }

    /// The VolumeAttachments on `node`.
    pub fn attachments_on<'a>(
        &'a self,
        node: &str,
    ) -> impl Iterator<Item = (&'a Name, &'a Attachment)> + use<'a> {
        records(&self.records.attachments, self.attachments_by_node.of(node))
    }

    /// The PersistentVolumes whose `claimRef` names `claim`, with whatever UID.
    pub fn volumes_naming<'a>(
        &'a self,
        claim: &str,
    ) -> impl Iterator<Item = (&'a Name, &'a PersistentVolume)> + use<'a> {
        records(&self.records.persistent_volumes, self.persistent_volumes_by_claim.of(claim))
    }

    /// The claims whose volumes are being made for `node`.
    pub fn provisioning_for<'a>(
        &'a self,
        node: &str,
    ) -> impl Iterator<Item = (&'a Key, &'a Claim)> + use<'a> {
        records(&self.records.claims, self.claims_by_selected_node.of(node))
    }

    /// Every claim whose volume is being made for some node.
    pub fn provisioning(&self) -> impl Iterator<Item = (&Key, &Claim)> {
        self.claims_by_selected_node.sources().flat_map(|node| self.provisioning_for(node))
    }

    /// Whether `namespace` has a claim, or a pod with volumes.
    pub fn has_storage_in(&self, namespace: &str) -> bool {
        self.storage_by_namespace.contains_key(namespace)
    }

    /// Whether the volumes of `source` are attached to a node before they are mounted.
    pub(crate) fn attaches(&self, source: &Source) -> bool {
        let driver = source::csi_driver(&source.volume).and_then(|name| self.csi_driver(name));
        source.attacher != Attacher::Nobody && driver.is_none_or(|driver| driver.attach_required)
    }

    /// Whether any node has a CSINode.
    pub fn has_csi_nodes(&self) -> bool {
        !self.records.csi_nodes.is_empty()
    }
}
