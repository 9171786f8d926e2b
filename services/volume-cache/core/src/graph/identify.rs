//! Which volume each VolumeAttachment holds.
//!
//! A VolumeAttachment names only a PersistentVolume, which can be deleted or replaced under it.
//! Its own name, though, is a hash of the volume's handle, so a guess can be checked. The guesses
//! are the PersistentVolume, earlier ones of that name, and what the Node's status lists. If none
//! checks out, the PersistentVolume's word is taken, and without one the volume gets a stand-in name.

use moorage_model::Name;
use moorage_model::hash_table::make_room;

use super::store::Graph;
use crate::links::Edit;
use crate::objects::{Attachment, Node, Subject, source};

impl Graph {
    pub(super) fn identify_attachments(&mut self) {
        for name in std::mem::take(&mut self.identities.to_review) {
            let record = self.records.attachments.get(&name);
            let (new, node) = record.map(|it| (self.identify(&name, it), it.node.clone())).unzip();
            let identities = &mut self.identities;
            let old = identities.volume_of.remove(&name);
            if let Some(old) = &old {
                identities.attachments_by_volume.edit(Edit::Unlink, old, &name);
                identities.unidentified.remove(&name);
            }
            if let Some(new) = &new {
                identities.attachments_by_volume.edit(Edit::Link, new, &name);
                if source::is_stand_in(new) {
                    identities.unidentified.insert(name.clone());
                }
                make_room(&mut identities.volume_of).insert(name, new.clone());
            }
            old.iter().chain(&new).for_each(|volume| self.outdate_on(volume, node.as_ref()));
        }
    }

    fn identify(&self, name: &Name, attachment: &Attachment) -> Name {
        let persistent_volume = match &attachment.subject {
            Subject::Inline(volume) => return volume.clone(),
            Subject::PersistentVolume(name) => name,
        };
        let current = self
            .records
            .persistent_volumes
            .get(persistent_volume)
            .map(|record| &record.source.volume);
        let departed = self.identities.departed.get(persistent_volume);
        let mut named =
            current.into_iter().chain(departed.into_iter().flat_map(|d| d.volumes.iter().rev()));
        let listed =
            self.records.nodes.get(&attachment.node).into_iter().flat_map(Node::listed_volumes);

        let proven = named.clone().chain(listed).find(|volume| hashes_to(volume, attachment, name));
        let volume = proven.or_else(|| named.next()).cloned();
        volume.unwrap_or_else(|| source::stand_in(&attachment.driver, persistent_volume))
    }

    /// The attachments under a stand-in whose names prove that they hold `volume`.
    pub fn unidentified_attachments_of<'a>(
        &'a self,
        volume: &'a str,
    ) -> impl Iterator<Item = &'a Name> {
        self.identities.unidentified.iter().filter(move |name| {
            self.records
                .attachments
                .get(*name)
                .is_some_and(|attachment| hashes_to(volume, attachment, name))
        })
    }

    /// Forgets the PersistentVolumes that were gone at the last sweep too, unless an attachment
    /// names them. Sweep rarely: an attachment's watch may be far behind the volume's.
    pub fn sweep_departed(&mut self) {
        self.identities.departed.retain(|name, departed| {
            !std::mem::replace(&mut departed.swept, true)
                || self.attachments_by_persistent_volume.count(name) > 0
        });
    }
}

fn hashes_to(volume: &str, attachment: &Attachment, name: &str) -> bool {
    source::attachment_name(volume, &attachment.node).is_some_and(|expected| expected == name)
}
