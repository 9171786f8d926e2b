//! A disk, cut down from HwameiStor's LocalDisk.

use jiff::Timestamp;
use moorage_model::Name;

/// One LocalDisk.
#[derive(Clone, Debug, Default)]
pub struct Disk {
    pub identity: Identity,
    pub node: Name,
    pub device_path: Name,
    /// Bytes; 0 if not reported.
    pub capacity: i64,
    /// Other paths of the device, such as those under `/dev/disk/by-id`.
    pub links: Vec<String>,
    /// HwameiStor found partitions or a file system on it.
    pub partitioned: bool,
    pub partitions: Vec<Partition>,
    pub claim_state: Name,
    pub claim: Option<Name>,
    pub owner: Option<Name>,
    pub reserved: bool,
    pub reservation: Option<Reservation>,
}

/// One state of one cluster-scoped object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    pub name: Name,
    pub uid: String,
    pub version: String,
}

/// A partition, or a file system on the whole disk. Either field may be unreported, and so empty.
#[derive(Clone, Debug, Default)]
pub struct Partition {
    pub path: String,
    pub mount_point: String,
}

/// Which rule reserved a disk. It is stored in the same write as the reservation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reservation {
    pub rule: Name,
    pub time: Timestamp,
    /// The rule's UID, until the rule's status and the Events tell of the reservation.
    pub unreported: Option<String>,
}

impl Disk {
    /// The reservation, if it has still to be reported.
    pub fn unreported(&self) -> Option<&Reservation> {
        self.reservation.as_ref().filter(|reservation| reservation.unreported.is_some())
    }

    /// What has the disk in use, in words, if HwameiStor knows of anything.
    pub fn user(&self) -> Option<String> {
        match (&self.claim, &self.owner) {
            (Some(claim), _) => Some(format!("claimed by LocalDiskClaim {claim}")),
            (None, Some(owner)) => Some(format!("claimed by {owner}")),
            (None, None) => (&*self.claim_state == "Bound").then(|| "claimed (Bound)".to_owned()),
        }
    }
}
