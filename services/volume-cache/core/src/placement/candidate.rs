//! The pod that a question is about.

use moorage_model::{Key, Name, name, wire};

use crate::cache::Cache;
use crate::objects::{Pod, Scheduling};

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

    /// The same with its selectors, tolerations and rules between pods, which only a gang is held to.
    #[doc(hidden)]
    pub fn with_constraints(pod: &wire::Pod, detail: &wire::PodDetail) -> Self {
        let mut candidate = Self::new(pod);
        candidate.pod.scheduling = Scheduling::of(pod, &detail.spec);
        candidate
    }

    /// The cache's pod of this key. The cache has only pods with volumes.
    pub fn cached(cache: &Cache, key: &str) -> Option<Self> {
        cache.graph.pod(key).map(|pod| Self { key: Key::new(key), pod: pod.clone() })
    }

    /// Whether it is the pod with this key and UID. Where a UID is unknown, the key decides.
    pub(super) fn is(&self, key: &Key, uid: &str) -> bool {
        self.key == *key && (uid.is_empty() || self.pod.uid.is_empty() || *self.pod.uid == *uid)
    }

    /// The node that it has. The cache does not keep a pod without volumes, so that one is believed.
    pub(super) fn assigned<'a>(&'a self, cache: &'a Cache) -> Option<&'a Name> {
        self.observed(cache).or(self.pod.volumes.is_empty().then_some(&self.pod))?.node.as_ref()
    }

    /// The cache's record of it.
    pub(super) fn observed<'a>(&self, cache: &'a Cache) -> Option<&'a Pod> {
        cache.graph.pod(&self.key).filter(|pod| self.is(&self.key, &pod.uid))
    }
}
