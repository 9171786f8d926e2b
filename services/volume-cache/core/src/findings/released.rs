//! The audit in two passes, as release 0.1.0 offered it.

use moorage_model::Key;
use moorage_model::name::key;
use moorage_proto::volumecache::v1::{Finding, SubjectKind};

use super::audit::Target;
use super::index::FindingIndex;
use super::reader::{ClusterReader, Reads};
use super::state::ClusterState;
use crate::objects::Kind;

/// A pass over the cluster.
#[derive(Debug, Default)]
pub struct Survey {
    /// Every finding so far, in no order. Those of [`ClusterState::misfit`] are not among them.
    pub found: Vec<Finding>,
}

impl Survey {
    /// Takes the next step, and says whether another is left.
    pub fn advance(&mut self, state: ClusterState) -> bool {
        let index = FindingIndex::of(state);
        let found = index.everything().map(|found| found.at(state.now));
        self.found = found.filter(|it| it.totals.is_none() && !is_misfit(state, it)).collect();
        false
    }
}

fn is_misfit(state: ClusterState, finding: &Finding) -> bool {
    let pod = finding.subject.as_ref().filter(|it| it.kind() == SubjectKind::Pod);
    pod.and_then(|it| state.misfit(&key(&it.namespace, &it.name)))
        .is_some_and(|it| it.id == finding.id)
}

impl ClusterState<'_> {
    /// The pods for [`Self::misfit`] to look at.
    pub fn unplaced(self, _found: &[Finding]) -> Vec<Key> {
        let pods = self.cache.graph.pods().map(|(key, _)| key.clone());
        pods.filter(|key| !Target::Object(Kind::Pod, key.clone()).is_sound(self)).collect()
    }

    /// Why the pod `key` cannot get its volumes, if it cannot.
    pub fn misfit(self, key: &Key) -> Option<Finding> {
        let found = Target::Object(Kind::Pod, key.clone())
            .check(ClusterReader::new(self, &Reads::default()));
        found.first().map(|found| found.at(self.now))
    }
}
