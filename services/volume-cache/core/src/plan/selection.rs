//! The nodes that a plan is about.

use moorage_model::selector::Selector;
use moorage_model::text::quoted;

use crate::findings::{ClusterState, wording};
use crate::index::NodeSet;
use crate::objects::Kind;

/// Which nodes to suppose gone.
#[derive(Debug)]
pub enum Nodes<'a> {
    /// Those of these names.
    Named(&'a [String]),
    /// Those that match a selector, which was written as this text.
    Matching(Selector, &'a str),
}

/// Why there is no plan. An empty one would read as an all-clear.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    /// The names, in words.
    #[error("there is no node {0}")]
    NoSuchNode(String),
    /// The selector, in quotes.
    #[error("no node matches the selector {0}")]
    NoMatch(String),
    /// A kind without which nothing can be said.
    #[error("no {0} was seen, so nothing can be judged")]
    Unseen(&'static str),
}

impl Nodes<'_> {
    pub(super) fn select(&self, state: ClusterState<'_>) -> Result<NodeSet, PlanError> {
        if let Some(kind) =
            [Kind::Node, Kind::Pod].into_iter().find(|it| !state.gaps.covers(&[*it]))
        {
            return Err(PlanError::Unseen(kind.spelling().1));
        }
        let topology = &state.cache.placement().topology;
        match self {
            Self::Named(names) => {
                let unknown: Vec<_> = names.iter().filter(|it| topology.id(it).is_none()).collect();
                if !unknown.is_empty() {
                    let names = unknown.into_iter().map(|name| quoted(name));
                    return Err(PlanError::NoSuchNode(wording::listed(names)));
                }
                Ok(names.iter().filter_map(|name| topology.id(name)).collect())
            }
            Self::Matching(selector, text) => Some(topology.matching(selector))
                .filter(|nodes| !nodes.is_clear())
                .ok_or_else(|| PlanError::NoMatch(quoted(text))),
        }
    }
}
