//! The records, and the links that lead back from each name to the records that mention it.
//!
//! ```text
//! Pod ─► Claim ─► PersistentVolume ─► volume ◄─ Node.status
//!  │                    ▲              ▲  ▲
//!  │              VolumeAttachment ────┘  └──── VolumeDeclaration
//!  └─────────────── inline ────────────┘
//! ```
//!
//! Each link comes from one record alone and may point at something that has not arrived, or has
//! gone. Joins are made when a view is built, never stored. That is why every order of arrival
//! ends in the same state. A change only notes which views it may have altered.

mod identity;
mod lookup;
mod record;
mod volume;

use foldhash::{HashMap, HashSet};
use moorage_model::hash_table::make_room;
use moorage_model::{Key, Name};

use self::identity::Identities;
use self::record::Record;
pub use self::volume::{AttachState, Backing, OnNode, User, Volume};
use crate::declaration::Declaration;
use crate::links::{Edit, Links};
use crate::objects::{
    Attachment, Capacity, Claim, Class, CsiDriver, CsiNode, Kind, Node, Object, PersistentVolume,
    Pod,
};

/// The views that may no longer match the records.
#[derive(Debug, Default)]
pub struct Outdated {
    /// These volumes.
    pub volumes: HashSet<Name>,
    /// Every volume of these drivers.
    pub drivers: HashSet<Name>,
    /// These nodes.
    pub nodes: HashSet<Name>,
    /// These PersistentVolumes, which are or were free.
    pub free_volumes: HashSet<Name>,
    /// These CSIStorageCapacities.
    pub capacities: HashSet<Key>,
}

/// Everything that the watches have shown.
#[derive(Debug, Default)]
pub struct Graph {
    pods: HashMap<Key, Pod>,
    claims: HashMap<Key, Claim>,
    persistent_volumes: HashMap<Name, PersistentVolume>,
    attachments: HashMap<Name, Attachment>,
    nodes: HashMap<Name, Node>,
    csi_nodes: HashMap<Name, CsiNode>,
    csi_drivers: HashMap<Name, CsiDriver>,
    classes: HashMap<Name, Class>,
    capacities: HashMap<Key, Capacity>,
    declarations: HashMap<Name, Declaration>,

    pods_by_uid: Links,
    pods_by_claim: Links,
    pods_by_inline_volume: Links,
    /// Only pods that are active on a node.
    pods_by_node: Links,
    /// Only pods that are active on a node.
    pods_by_disk: Links,
    claims_by_persistent_volume: Links,
    /// Only claims that have no volume yet.
    claims_by_selected_node: Links,
    persistent_volumes_by_claim: Links,
    persistent_volumes_by_volume: Links,
    attachments_by_persistent_volume: Links,
    attachments_by_node: Links,
    nodes_by_listed_volume: Links,
    declarations_by_volume: Links,

    identities: Identities,
    outdated: Outdated,
    /// Until views are first built, each is outdated by the record that it stands on, and the
    /// search for those that a record bears on from afar can be skipped.
    has_views: bool,
}

impl Graph {
    /// Adds or replaces an object.
    pub fn apply(&mut self, key: Key, object: Object) {
        match object {
            Object::Pod(record) => self.replace(key, Some(record)),
            Object::Claim(record) => self.replace(key, Some(record)),
            Object::PersistentVolume(record) => self.replace(key, Some(record)),
            Object::Attachment(record) => self.replace(key, Some(record)),
            Object::Node(record) => self.replace(key, Some(record)),
            Object::CsiNode(record) => self.replace(key, Some(record)),
            Object::CsiDriver(record) => self.replace(key, Some(record)),
            Object::Class(record) => self.replace(key, Some(record)),
            Object::Capacity(record) => self.replace(key, Some(record)),
            Object::Declaration(record) => self.replace(key, Some(record)),
        }
    }

    /// Removes an object, if it is there.
    pub fn delete(&mut self, kind: Kind, key: Key) {
        match kind {
            Kind::Pod => self.replace::<Pod>(key, None),
            Kind::Claim => self.replace::<Claim>(key, None),
            Kind::PersistentVolume => self.replace::<PersistentVolume>(key, None),
            Kind::Attachment => self.replace::<Attachment>(key, None),
            Kind::Node => self.replace::<Node>(key, None),
            Kind::CsiNode => self.replace::<CsiNode>(key, None),
            Kind::CsiDriver => self.replace::<CsiDriver>(key, None),
            Kind::Class => self.replace::<Class>(key, None),
            Kind::Capacity => self.replace::<Capacity>(key, None),
            Kind::Declaration => self.replace::<Declaration>(key, None),
        }
    }

    fn replace<R: Record>(&mut self, key: Key, new: Option<R>) {
        if R::shelf(self).get(&key) == new.as_ref() {
            return;
        }
        if let Some(old) = R::shelf(self).remove(&key) {
            old.relate(Edit::Unlink, &key, self);
        }
        if let Some(new) = new {
            new.relate(Edit::Link, &key, self);
            make_room(R::shelf(self)).insert(key, new);
        }
    }

    /// The views to rebuild since the last call. Build none before calling this.
    pub fn take_outdated(&mut self) -> Outdated {
        self.identify_attachments();
        self.has_views = true;
        std::mem::take(&mut self.outdated)
    }

    /// What is declared of this volume.
    pub fn declaration(&self, volume: &str) -> Option<&Declaration> {
        self.declarations.get(self.declarations_by_volume.of(volume).next()?)
    }

    /// Every declaration.
    pub fn declarations(&self) -> impl ExactSizeIterator<Item = &Declaration> {
        self.declarations.values()
    }

    /// No record or link is left.
    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        let links = [
            &self.pods_by_uid,
            &self.pods_by_claim,
            &self.pods_by_inline_volume,
            &self.pods_by_node,
            &self.pods_by_disk,
            &self.claims_by_persistent_volume,
            &self.claims_by_selected_node,
            &self.persistent_volumes_by_claim,
            &self.persistent_volumes_by_volume,
            &self.attachments_by_persistent_volume,
            &self.attachments_by_node,
            &self.nodes_by_listed_volume,
            &self.declarations_by_volume,
        ];
        links.iter().all(|links| links.is_empty()) && self.identities.is_empty()
    }
}
