//! `-n` and `-A` on lists, which cover every namespace unless one is named.

use std::collections::HashSet;

use moorage_proto::meta::v1::EventType;
use moorage_proto::volumecache::v1 as api;

#[derive(Debug, clap::Args)]
pub struct NamespaceArgs {
    /// Only what involves a claim or a pod of this namespace [default: all]
    #[arg(short, long, env = "MOORAGE_NAMESPACE")]
    namespace: Option<String>,

    /// Every namespace, whatever --namespace says
    #[arg(short = 'A', long, env = "MOORAGE_ALL_NAMESPACES")]
    all_namespaces: bool,
}

impl NamespaceArgs {
    /// The one namespace that is asked for.
    pub fn only(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|name| !self.all_namespaces && !name.is_empty())
    }

    /// Whether `-A` was given.
    pub fn is_all(&self) -> bool {
        self.all_namespaces
    }
}

/// The volumes of one namespace, or of all.
pub struct Scope<'a> {
    namespace: Option<&'a str>,
    /// The volumes that a watch has shown, and not yet withdrawn.
    shown: HashSet<String>,
}

impl<'a> Scope<'a> {
    pub fn new(namespace: Option<&'a str>) -> Self {
        Self { namespace, shown: HashSet::new() }
    }

    pub fn holds(&self, volume: &api::Volume) -> bool {
        let Some(namespace) = self.namespace else { return true };
        let backings = volume.persistent_volumes.iter();
        let mut claims = backings.flat_map(|it| it.claims.iter().chain(&it.claim_ref));
        let mut pods = volume.nodes.iter().flat_map(|node| &node.pods);
        claims.any(|claim| claim.namespace == namespace)
            || pods.any(|pod| pod.pod.split_once('/').is_some_and(|(own, _)| own == namespace))
    }

    /// `event` as the namespace sees it: a volume that enters is added, and one that leaves deleted.
    pub fn narrow(
        &mut self,
        mut event: api::WatchVolumesResponse,
    ) -> Option<api::WatchVolumesResponse> {
        let (Some(volume), Some(_)) = (&event.volume, self.namespace) else { return Some(event) };
        if event.r#type() == EventType::Deleted || !self.holds(volume) {
            self.shown.take(&volume.name)?;
            event.set_type(EventType::Deleted);
        } else if self.shown.insert(volume.name.clone()) {
            event.set_type(EventType::Added);
        }
        Some(event)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_that_enters_the_namespace_is_added_and_one_that_leaves_is_deleted() {
        use EventType::{Added, Deleted, Modified};
        let mut scope = Scope::new(Some("shop"));
        for (kind, pod, expected) in [
            (Added, "shopping/db", None),
            (Modified, "shop/db", Some(Added)),
            (Modified, "shop/web", Some(Modified)),
            (Modified, "shop", Some(Deleted)),
            (Deleted, "shop", None),
            (Added, "shop/db", Some(Added)),
            (Deleted, "shop/db", Some(Deleted)),
        ] {
            let pods = vec![api::VolumePod { pod: pod.into(), ..Default::default() }];
            let nodes = vec![api::VolumeNode { pods, ..Default::default() }];
            let volume = Some(api::Volume { nodes, ..Default::default() });
            let event = api::WatchVolumesResponse { r#type: kind.into(), volume, stale: None };
            assert_eq!(scope.narrow(event).map(|event| event.r#type()), expected, "{kind:?} {pod}");
        }
    }
}
