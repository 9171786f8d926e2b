//! What the rules look at, and how long they let things take.

use jiff::{SignedDuration, Timestamp};

use super::gaps::Gaps;
use super::releases::Releases;
use crate::cache::Cache;
use crate::objects::Kind;

/// How long an attach, a detach, a move or a binding may take before it is worth a look.
pub const GRACE_PERIOD: SignedDuration = SignedDuration::from_mins(2);
/// How long objects that are made together may be seen one without the other.
pub const SHORT_GRACE_PERIOD: SignedDuration = SignedDuration::from_secs(30);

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

/// How a node stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeState {
    /// Ready, or nothing says otherwise.
    Up,
    /// Not Ready, since this time.
    Down(Option<Timestamp>),
    Gone,
}

impl ClusterState<'_> {
    pub(super) fn node_state(self, node: &str) -> NodeState {
        match self.cache.graph.node(node) {
            Some(node) if node.unready => NodeState::Down(node.ready_changed),
            None if self.gaps.covers(&[Kind::Node]) => NodeState::Gone,
            _ => NodeState::Up,
        }
    }

    /// Whether `since` is known and less than `span` ago.
    pub(super) fn within(self, since: Option<Timestamp>, span: SignedDuration) -> bool {
        since.is_some_and(|since| self.now.duration_since(since) < span)
    }

    /// ` for 12m`, or nothing if `since` is not known.
    pub(super) fn lasting(self, since: Option<Timestamp>) -> String {
        since.map_or_else(String::new, |since| {
            format!(" for {}", moorage_model::text::span(self.now.duration_since(since)))
        })
    }
}
