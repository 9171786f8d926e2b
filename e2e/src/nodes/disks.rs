//! The storage hardware: a sparse file for each volume, which each node sees as a loop device.
//!
//! As on a SAN, nothing stops two nodes from using one disk. It is only noted.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::PathBuf;

use anyhow::Result;
use parking_lot::Mutex;

pub(super) struct Disks {
    folder: PathBuf,
    /// The loop device of each volume and node.
    devices: Mutex<BTreeMap<(String, String), String>>,
    shared: Mutex<BTreeSet<String>>,
}

impl Disks {
    pub(super) fn new(folder: PathBuf) -> Result<Self> {
        std::fs::create_dir(&folder)?;
        Ok(Self { folder, devices: Mutex::default(), shared: Mutex::default() })
    }

    /// The file of a volume, made or grown to hold `bytes`.
    pub(super) fn file(&self, volume: &str, bytes: i64) -> Result<String> {
        let path = self.folder.join(volume.replace('/', "%"));
        let file = File::options().create(true).append(true).open(&path)?;
        file.set_len(file.metadata()?.len().max(bytes.try_into()?))?;
        Ok(path.display().to_string())
    }

    pub(super) fn device(&self, volume: &str, node: &str) -> Option<String> {
        self.devices.lock().get(&(volume.to_owned(), node.to_owned())).cloned()
    }

    /// The volumes that a node has open.
    pub(super) fn open_on(&self, node: &str) -> Vec<String> {
        let devices = self.devices.lock();
        devices.keys().filter(|(_, on)| on == node).map(|(volume, _)| volume.clone()).collect()
    }

    pub(super) fn opened(&self, volume: &str, node: &str, device: &str) {
        let mut devices = self.devices.lock();
        if devices.keys().any(|(open, on)| open == volume && on != node) {
            self.shared.lock().insert(volume.to_owned());
        }
        devices.insert((volume.to_owned(), node.to_owned()), device.to_owned());
    }

    /// Notes that a node has let go of a volume, and returns the device to detach.
    pub(super) fn closed(&self, volume: &str, node: &str) -> Option<String> {
        self.devices.lock().remove(&(volume.to_owned(), node.to_owned()))
    }

    /// The volumes that have ever been open on two nodes at once.
    pub(super) fn shared(&self) -> BTreeSet<String> {
        self.shared.lock().clone()
    }
}
