//! What controls a pod or a claim, and what controls that in turn.

use moorage_model::name::{key, split_key};
use moorage_proto::volumecache::v1 as api;

use super::reader::ClusterReader;
use crate::objects::{Kind, Owner};

/// Owners may name each other in a circle.
const DEEPEST: usize = 4;

/// `first`, and then each controller of the one before, as far as they are known.
pub fn owners<'a>(
    cluster: ClusterReader<'a>,
    namespace: &'a str,
    first: Option<&'a Owner>,
) -> impl Iterator<Item = &'a Owner> {
    let next = move |owner: &&'a Owner| {
        let (kind, key) = (Kind::named(None, &owner.kind)?, key(namespace, &owner.name));
        cluster.graph(&key).workload(kind, &key)?.owner.as_ref()
    };
    std::iter::successors(first, next).take(DEEPEST)
}

/// The workload and its owner, for the object `key` that `first` controls. People know a
/// Deployment's ReplicaSet as the Deployment.
pub fn workload_and_owner(
    cluster: ClusterReader,
    key: &str,
    first: Option<&Owner>,
) -> (Option<api::Workload>, Option<api::Workload>) {
    let namespace = split_key(key).0;
    let all: Vec<_> = owners(cluster, namespace, first).collect();
    let all = match &all[..] {
        [_, second, ..] if second.is_deployment() => &all[1..],
        all => all,
    };
    let named = |owner: &&Owner| api::Workload {
        kind: owner.kind.to_string(),
        namespace: namespace.into(),
        name: owner.name.to_string(),
    };
    (all.first().map(named), all.iter().skip(1).next_back().map(named))
}
