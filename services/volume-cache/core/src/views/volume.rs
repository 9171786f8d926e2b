//! The terms that a volume is found under.

use moorage_model::Name;

use super::table::{Facet, NO_NAME, View};
use crate::graph::{Marks, OnNode, Volume};

fn own_terms(volume: &Volume) -> impl Iterator<Item = (Facet, &Name)> {
    std::iter::once((Facet::Driver, &volume.driver))
        .chain(volume.backings.iter().map(|backing| (Facet::PersistentVolume, &backing.name)))
        .chain(volume.claims().map(|claim| (Facet::Claim, &claim.key)))
        .chain(volume.is_failing().then_some((Facet::Troubled, &NO_NAME)))
        .chain(volume.unused.then_some((Facet::Unused, &NO_NAME)))
}

fn terms_on(on: &OnNode) -> impl Iterator<Item = (Facet, &Name)> {
    let pods = on.pods.iter().map(|user| (Facet::Pod, &user.pod));
    std::iter::once((Facet::Node, &on.node)).chain(pods)
}

impl View for Volume {
    fn name(&self) -> &Name {
        &self.name
    }

    fn terms(&self) -> impl Iterator<Item = (Facet, &Name)> {
        own_terms(self).chain(self.nodes.iter().flat_map(terms_on))
    }

    fn has(&self, facet: Facet, name: &Name) -> bool {
        match facet {
            Facet::Node => self.on(name).is_some(),
            Facet::Pod => self.nodes.iter().any(|on| on.user(name).is_some()),
            _ => own_terms(self).any(|term| term == (facet, name)),
        }
    }

    fn terms_beside<'a>(
        &'a self,
        other: Option<&'a Self>,
    ) -> impl Iterator<Item = (Facet, &'a Name)> {
        // Only a declaration can put one pod on two nodes, where its term outlasts either.
        let comparable =
            other.filter(|it| ![self, it].iter().any(|it| it.nodes.has(Marks::DECLARED)));
        let differences = comparable.into_iter().flat_map(|it| self.nodes.differences(&it.nodes));
        let all = comparable.is_none().then(|| self.nodes.iter()).into_iter().flatten();
        own_terms(self).chain(differences.filter_map(|it| it.old).chain(all).flat_map(terms_on))
    }
}
