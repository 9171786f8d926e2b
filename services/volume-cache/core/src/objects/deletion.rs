//! A deletion that has been asked for and has not happened yet.

use jiff::{SignedDuration, Timestamp};
use moorage_model::{Name, wire};

/// What an object's metadata says of its deletion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deletion {
    /// When it was asked for.
    pub asked: Timestamp,
    /// When its grace period ends.
    pub due: Timestamp,
    /// The finalizers that hold the object.
    pub finalizers: Box<[Name]>,
}

impl Deletion {
    /// The deletion under way, if any. Boxed, as few objects have one.
    pub fn of(metadata: &wire::ObjectMeta) -> Option<Box<Self>> {
        let due = metadata.deletion_timestamp.get()?;
        let grace = SignedDuration::from_secs(metadata.deletion_grace_period_seconds.unwrap_or(0));
        Some(Box::new(Self {
            asked: due.checked_sub(grace).unwrap_or(due),
            due,
            finalizers: metadata.finalizers.iter().map(|name| Name::new(name)).collect(),
        }))
    }
}
