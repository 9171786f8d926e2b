//! The volume that each VolumeAttachment was found to hold, and what is remembered to find it.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use moorage_model::Name;

use crate::links::{Edit, Links};

#[derive(Debug, Default)]
pub(super) struct Identities {
    pub volume_of: HashMap<Name, Name>,
    pub attachments_by_volume: Links,
    /// The attachments that hold a stand-in.
    pub unidentified: BTreeSet<Name>,
    /// By name of PersistentVolume.
    pub departed: HashMap<Name, Departed>,
    pub to_review: HashSet<Name>,
}

/// The volumes that a PersistentVolume's name used to stand for, oldest first.
#[derive(Debug, Default)]
pub(super) struct Departed {
    pub volumes: Vec<Name>,
    /// A sweep has passed since the last departure.
    pub swept: bool,
}

impl Identities {
    /// Has these attachments identified afresh, and their volumes outdated.
    pub fn review<'a>(&mut self, attachments: impl IntoIterator<Item = &'a Name>) {
        self.to_review.extend(attachments.into_iter().cloned());
    }

    pub fn note_persistent_volume(&mut self, edit: Edit, name: &Name, volume: &Name) {
        let mut volumes = self.departed.remove(name).unwrap_or_default().volumes;
        volumes.retain(|departed| departed != volume);
        if edit == Edit::Unlink {
            volumes.push(volume.clone());
        }
        if !volumes.is_empty() {
            self.departed.insert(name.clone(), Departed { volumes, swept: false });
        }
    }

    pub fn attachments_of<'a>(&'a self, volume: &str) -> impl Iterator<Item = &'a Name> + use<'a> {
        self.attachments_by_volume.of(volume)
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.volume_of.is_empty() && self.unidentified.is_empty() && self.departed.is_empty()
    }
}
