//! Why volumes are stuck, at any stage of their life.
//!
//! ```text
//! ClusterState ─► ClusterReader ─► rules ─► Found ─► FindingIndex ─► lists, explain, Series
//!                                                          └─► History ─► EventDeduplicator
//! ```
//!
//! Rules look at the cache at one instant and return findings. Work that Kubernetes is in the
//! middle of is INFO until it has taken longer than it ordinarily does, so a rollout raises nothing
//! and can still be explained. A rule that infers something from an object's absence runs only if
//! the object's kind was looked at. An Event counts only while the object's state agrees with it.

mod audit;
mod candidates;
mod chain;
mod checks;
mod confine;
mod events;
mod explain;
mod explain_pods;
mod facts;
mod finding;
mod fit_outline;
mod gaps;
mod history;
mod ignore;
mod index;
mod labels;
mod owners;
mod parents;
mod pod_set;
mod queries;
mod reader;
mod reason;
mod released;
mod releases;
mod replica;
mod rules;
mod selection;
mod series;
#[doc(hidden)]
pub mod spelling;
mod stale;
mod state;
mod tally;
mod verdict;
mod vicinity;
pub(crate) mod wording;

#[cfg(test)]
mod tests;

pub use moorage_proto::volumecache::v1::{Finding, FindingReason, Severity, Subject, SubjectKind};

pub use self::chain::Chain;
#[doc(hidden)]
pub use self::confine::{Confine, Confinement};
#[doc(hidden)]
pub use self::events::{EventDeduplicator, FindingEvent};
#[doc(hidden)]
pub use self::finding::Found;
pub use self::finding::{involves, rank, subject};
#[doc(hidden)]
pub use self::gaps::Extent;
pub use self::gaps::Gaps;
#[doc(hidden)]
pub use self::history::{History, HistoryRecord, Transition, Visibility};
#[doc(hidden)]
pub use self::index::{FindingChange, FindingIndex};
#[doc(hidden)]
pub use self::pod_set::PodQuery;
pub use self::released::Survey;
pub use self::releases::Releases;
#[doc(hidden)]
pub use self::replica::verdict_rank;
#[doc(hidden)]
pub use self::selection::{Entry, Selection};
#[doc(hidden)]
pub use self::series::Series;
#[doc(hidden)]
pub use self::stale::mark_stale;
pub use self::state::ClusterState;
#[doc(hidden)]
pub use self::vicinity::{Read, Remainder, Vicinity};
