//! Why volumes are stuck.
//!
//! Rules look at the cache at one instant and return findings. Work that Kubernetes is in the
//! middle of is INFO until it has taken longer than [`ORDINARY`], so a rollout raises nothing and
//! can still be explained. A rule that infers something from an object's absence runs only if the
//! object's kind was looked at.

mod attaching;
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
mod spot;

#[cfg(test)]
mod tests;

use jiff::{SignedDuration, Timestamp};
pub use moorage_proto::volumecache::v1::{Finding, FindingReason, Severity, Subject, SubjectKind};

pub use self::chain::Chain;
pub use self::finding::{involves, rank, subject};
pub use self::gaps::Gaps;
pub use self::releases::Releases;
use self::spot::Spot;
use crate::cache::{ALL, Cache, Filter};
use crate::graph::Volume;
use crate::objects::Kind;

/// How long an attach, a detach, a move or a binding may take before it is worth a look.
const ORDINARY: SignedDuration = SignedDuration::from_mins(2);
/// How long objects that are made together may be seen one without the other.
const SETTLING: SignedDuration = SignedDuration::from_secs(30);

/// A cluster at one instant.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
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
enum Standing {
    /// Ready, or nothing says otherwise.
    Up,
    /// Not Ready, since this time.
    Down(Option<Timestamp>),
    Gone,
}

impl Scene<'_> {
    /// Every finding but those of [`Self::misfit`], in no order.
    pub fn survey(self) -> Vec<Finding> {
        let mut findings = Vec::new();
        for volume in self.cache.volumes().find(&Filter::default(), ALL) {
            self.survey_volume(volume, &mut findings);
        }
        findings.extend(
            self.cache.graph.claims().filter_map(|(key, claim)| claims::judge(self, key, claim)),
        );
        for node in self.cache.nodes().find(&Filter::default(), ALL) {
            findings.extend(slots::over_limit(self, node));
        }
        findings
    }

    fn survey_volume(self, volume: &Volume, findings: &mut Vec<Finding>) {
        let pinned = pinned::judge(self, volume);
        for on in &volume.nodes {
            let spot = Spot::new(self, volume, on);
            findings.extend(declarations::judge(&spot));
            if !on.observed {
                continue;
            }
            // Where the data cannot leave the node, that it is held there is beside the point.
            let can_move = pinned.is_none() || spot.holds() && !pinned::is_on_hosts(self, volume);
            let held = failed_node::judge(&spot).filter(|_| can_move);
            let other = orphans::dangling(&spot).or_else(|| attaching::failing(&spot));
            if held.is_none() && other.is_none() {
                let slow = multi_attach::judge(&spot).or_else(|| attaching::slow(&spot));
                findings.extend(slow.or_else(|| orphans::unused(&spot)));
            }
            findings.extend(held.into_iter().chain(other));
        }
        findings.extend(pinned);
        findings.extend(volume.backings.iter().filter_map(|backing| reclaim::judge(self, backing)));
    }

    fn standing(self, node: &str) -> Standing {
        match self.cache.graph.node(node) {
            Some(node) if node.unready => Standing::Down(node.ready_changed),
            None if self.gaps.covers(&[Kind::Node]) => Standing::Gone,
            _ => Standing::Up,
        }
    }

    /// Whether `since` is known and less than `span` ago.
    fn within(self, since: Option<Timestamp>, span: SignedDuration) -> bool {
        since.is_some_and(|since| self.now.duration_since(since) < span)
    }

    /// ` for 12m`, or nothing if `since` is not known.
    fn lasting(self, since: Option<Timestamp>) -> String {
        since.map_or_else(String::new, |since| {
            format!(" for {}", moorage_runtime::text::span(self.now.duration_since(since)))
        })
    }
}
