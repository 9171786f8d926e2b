//! Why volumes are stuck.
//!
//! Rules look at the cache at one instant and return findings. Work that Kubernetes is in the
//! middle of is INFO until it has taken longer than it ordinarily does, so a rollout raises nothing and
//! can still be explained. A rule that infers something from an object's absence runs only if the
//! object's kind was looked at.

mod attaching;
mod audit;
mod chain;
mod claims;
mod declarations;
mod facts;
mod failed_node;
mod finding;
mod fit;
mod gaps;
mod multi_attach;
mod orphans;
mod pinned;
mod placed;
mod reclaim;
mod releases;
mod slots;
mod state;
mod volume_on_node;

#[cfg(test)]
mod tests;

pub use moorage_proto::volumecache::v1::{Finding, FindingReason, Severity, Subject, SubjectKind};

pub use self::audit::{Audit, collect};
pub use self::chain::Chain;
pub use self::finding::{involves, rank, subject};
pub use self::gaps::Gaps;
pub use self::releases::Releases;
pub use self::state::ClusterState;
