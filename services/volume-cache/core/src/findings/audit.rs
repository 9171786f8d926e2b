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

use std::ops::Bound;

use jiff::{SignedDuration, Timestamp};
use moorage_model::Name;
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
/// A change waits for the step under way, and every call waits behind the change.
const VOLUMES_PER_STEP: usize = 128;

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

/// A pass over the cluster, made in steps so that the cache can change between them.
#[derive(Debug, Default)]
pub struct Survey {
    /// Every finding so far, in no order. Those of [`Scene::misfit`] are not among them.
    pub found: Vec<Finding>,
    /// The last volume that was looked at.
    reached: Option<Name>,
}

impl Survey {
    /// Takes the next step, and says whether another is left.
    pub fn advance(&mut self, scene: Scene) -> bool {
        let (reached, any) = (self.reached.take(), Filter::default());
        let rest = (reached.as_deref().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        for volume in scene.cache.volumes().find(&any, rest).take(VOLUMES_PER_STEP) {
            scene.survey_volume(volume, &mut self.found);
            self.reached = Some(volume.name.clone());
        }
        if self.reached.is_none() {
            let (claims, nodes) = (scene.cache.graph.claims(), scene.cache.nodes().find(&any, ALL));
            self.found.extend(claims.filter_map(|(key, claim)| claims::judge(scene, key, claim)));
            self.found.extend(nodes.flat_map(|node| slots::over_limit(scene, node)));
        }
        self.reached.is_some()
    }
}

impl Scene<'_> {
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
            format!(" for {}", moorage_model::text::span(self.now.duration_since(since)))
        })
    }
}
