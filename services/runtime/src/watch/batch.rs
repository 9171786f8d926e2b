//! What a watch hands to its consumer.

use moorage_model::object::Change;

/// Changes that arrived together.
#[derive(Debug)]
pub struct Batch<T> {
    /// The changes, in order.
    pub changes: Vec<Change<T>>,
    /// With these applied, the consumer has seen a whole list.
    pub listed: bool,
}

/// A place in a batch at which the consumer has the kind as it was at one version.
#[doc(hidden)]
#[derive(Debug)]
pub struct Checkpoint {
    /// How many of the batch's changes lead there.
    pub changes: usize,
    /// The resourceVersion, or 0 if that is no number.
    pub version: u64,
}

impl Checkpoint {
    pub(super) fn after<T>(changes: &[Change<T>], version: &str) -> Self {
        Self { changes: changes.len(), version: version.parse().unwrap_or(0) }
    }
}
