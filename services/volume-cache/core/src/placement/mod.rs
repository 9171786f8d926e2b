//! Where a pod's volumes fit, and what is held for pods on their way to a node.
//!
//! ```text
//! Cache ─► index ─┐                    ┌─► filter, score
//!                 ├─► Scene ─► trial ──┤
//!         Ledger ─┘            (a pod) └─► plan ─► Ledger ─► binder ─► Kubernetes
//! ```
//!
//! The index is kept up as the cache settles. A trial first strikes out whole sets of nodes, then
//! visits each remaining node once, at a cost that does not depend on how many volumes there are.
//! Everything but the desk and the binder is synchronous and free of I/O:
//!
//! ```text
//! let fit = Scene::new(&cache, Rules::Strict).filter(&pod, None, &Victims::default());
//! ```

mod cause;
mod claims;
mod index;
mod reservation;
mod scene;
mod score;
mod trial;
mod victims;

pub(crate) mod binder;
pub(crate) mod desk;

#[cfg(test)]
mod tests;

use moorage_model::{Key, name, wire};

pub use self::cause::Cause;
pub use self::claims::{ClaimState, PodClaim};
pub(crate) use self::index::Index;
pub(crate) use self::reservation::Step;
pub use self::reservation::{
    Charge, ClaimPlan, Ledger, Method, Placement, Reservation, ReserveError, Stage, Terms,
};
pub use self::scene::{Fit, Refusal, Scene};
pub use self::score::Rank;
pub use self::victims::Victims;
use crate::cache::Cache;
use crate::objects::Pod;

/// Which rules to judge by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Rules {
    /// kube-scheduler's, with its quirks mended and declared volumes and live limits counted
    #[default]
    Strict,
    /// Exactly kube-scheduler's
    Upstream,
}

/// A pod to place. It need not exist, and need not have volumes.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// Its namespace and name.
    pub key: Key,
    /// Its record.
    pub pod: Pod,
}

impl Candidate {
    /// The candidate that `pod` describes.
    pub fn new(pod: &wire::Pod) -> Self {
        Self { key: name::key(&pod.metadata.namespace, &pod.metadata.name), pod: Pod::of_any(pod) }
    }

    /// The cache's pod of this key. The cache has only pods with volumes.
    pub fn cached(cache: &Cache, key: &str) -> Option<Self> {
        cache.graph.pod(key).map(|pod| Self { key: Key::new(key), pod: pod.clone() })
    }

    /// Whether it is the pod with this key and UID. Where a UID is unknown, the key decides.
    fn is(&self, key: &Key, uid: &str) -> bool {
        self.key == *key && (uid.is_empty() || self.pod.uid.is_empty() || *self.pod.uid == *uid)
    }

    /// The cache's record of it.
    fn observed<'a>(&self, cache: &'a Cache) -> Option<&'a Pod> {
        cache.graph.pod(&self.key).filter(|pod| self.is(&self.key, &pod.uid))
    }
}
