//! The terms that a volume is found under.

use moorage_model::Name;

use super::table::{Facet, NO_NAME, View};
use crate::graph::Volume;

impl View for Volume {
    fn name(&self) -> &Name {
        &self.name
    }

    fn terms(&self) -> impl Iterator<Item = (Facet, &Name)> {
        let pods = self.nodes.iter().flat_map(|on| &on.pods);
        std::iter::once((Facet::Driver, &self.driver))
            .chain(self.nodes.iter().map(|on| (Facet::Node, &on.node)))
            .chain(self.backings.iter().map(|backing| (Facet::PersistentVolume, &backing.name)))
            .chain(self.claims().map(|claim| (Facet::Claim, &claim.key)))
            .chain(pods.map(|user| (Facet::Pod, &user.pod)))
            .chain(self.is_failing().then_some((Facet::Troubled, &NO_NAME)))
            .chain(self.unused.then_some((Facet::Unused, &NO_NAME)))
    }
}
