//! What the findings are made from.

use jiff::Timestamp;

use super::gaps::Gaps;
use super::releases::Releases;
use crate::cache::Cache;

/// A cluster at one instant.
#[derive(Clone, Copy)]
pub struct ClusterState<'a> {
    /// What is known of it.
    pub cache: &'a Cache,
    /// What was not looked at.
    pub gaps: &'a Gaps,
    /// When pods were seen to let volumes go.
    pub releases: &'a Releases,
    /// The instant.
    pub now: Timestamp,
}
