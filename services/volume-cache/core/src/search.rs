//! Finding workloads, pods, claims, PersistentVolumes and nodes by a part of their name.

use std::collections::BTreeSet;

use moorage_model::name::split_key;

use crate::cache::{ALL, Cache, Filter};
use crate::findings::Subject;
use crate::findings::spelling::{names_kind, subject_of};
use crate::objects::{Kind, Owner};

/// An object's kind as Kubernetes spells it, its namespace and its name.
type Named<'a> = (&'a str, &'a str, &'a str);

/// Everything that can be found, some of it many times.
fn objects<'a>(cache: &'a Cache, every: &'a Filter) -> impl Iterator<Item = Named<'a>> {
    fn named(kind: Kind, key: &str) -> Named<'_> {
        let (namespace, name) = split_key(key);
        (kind.spelling().1, namespace, name)
    }
    fn owner<'a>(key: &'a str, owner: &'a Option<Owner>) -> Option<Named<'a>> {
        owner.as_ref().map(|it| (&*it.kind, split_key(key).0, &*it.name))
    }
    let graph = &cache.graph;
    let pods = graph.pods().flat_map(|(key, pod)| {
        let workload = owner(key, &pod.workload).filter(|_| !pod.volumes.is_empty());
        [Some(named(Kind::Pod, key)), workload]
    });
    let claims = (graph.claims())
        .flat_map(|(key, claim)| [Some(named(Kind::Claim, key)), owner(key, &claim.workload)]);
    let workloads =
        graph.workloads().filter(|(.., it)| it.uses_storage).flat_map(|(kind, key, it)| {
            let is_known_by_owner = it.owner.as_ref().is_some_and(Owner::is_deployment);
            [(!is_known_by_owner).then(|| named(kind, key)), owner(key, &it.owner)]
        });
    (cache.nodes().find(every, ALL).map(|node| named(Kind::Node, &node.name)))
        .chain(graph.persistent_volumes().map(|(name, _)| named(Kind::PersistentVolume, name)))
        .chain(pods.chain(claims).chain(workloads).flatten())
}

/// How well `namespace/name` matches `text`, if it holds it: 0 whole, 1 at a start, 2 elsewhere.
fn distance(namespace: &str, name: &str, text: &str) -> Option<u8> {
    let (holds, starts, whole) = match text.split_once('/') {
        Some((before, after)) => (
            !namespace.is_empty() && namespace.ends_with(before) && name.starts_with(after),
            namespace == before,
            namespace == before && name == after,
        ),
        None => (
            name.contains(text) || namespace.contains(text),
            name.starts_with(text) || namespace.starts_with(text),
            name == text,
        ),
    };
    holds.then_some(u8::from(!whole) + u8::from(!starts))
}

/// The best `most` of the objects whose `namespace/name` holds `text`, and how many there are.
/// `text` may begin with `KIND/`. Unless `within` is empty, only that namespace is searched.
pub fn search(cache: &Cache, text: &str, within: &str, most: usize) -> (Vec<Subject>, usize) {
    let (text, every) = (text.trim().to_lowercase(), Filter::default());
    let (mut found, mut workloads) = (Vec::new(), BTreeSet::new());
    for (kind, namespace, name) in
        objects(cache, &every).filter(|it| within.is_empty() || it.1 == within)
    {
        // What looks like a kind may be a namespace too.
        let with_kind = text.split_once('/').and_then(|(word, rest)| {
            distance(namespace, name, rest).filter(|_| names_kind(word, kind))
        });
        let Some(distance) = with_kind.or_else(|| distance(namespace, name, &text)) else {
            continue;
        };
        let is_unique = ["Pod", "PersistentVolumeClaim", "PersistentVolume"].contains(&kind);
        if is_unique || workloads.insert((kind, namespace, name)) {
            let length = name.len() + namespace.len() + usize::from(!namespace.is_empty());
            found.push((distance, length, namespace, name, kind));
        }
    }
    let total = found.len();
    if total > most {
        found.select_nth_unstable(most);
        found.truncate(most);
    }
    found.sort_unstable();
    let subjects =
        found.into_iter().map(|(.., namespace, name, kind)| subject_of(kind, namespace, name));
    (subjects.collect(), total)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::findings::spelling::kind_of;
    use crate::samples::*;

    #[test]
    fn a_whole_name_comes_before_a_start_and_that_before_a_part() {
        let cache = Cache::of([
            node("a-db"),
            node("web"),
            pod("db-0", "web", "db"),
            claim("db", "pv-of-db"),
            persistent_volume("pv-of-db", "h", "db"),
        ]);
        let names = |text, most| {
            let (found, total) = search(&cache, text, "", most);
            (found.into_iter().map(|it| it.name).collect::<Vec<_>>().join(" "), total)
        };
        assert_eq!(names("DB", 9), ("db db-0 a-db pv-of-db".into(), 4));
        assert_eq!(names("db", 2), ("db db-0".into(), 4));
        assert_eq!(names("/db-", 9), ("db-0".into(), 1));
        assert_eq!(names("dc", 9), (String::new(), 0));
    }

    #[test]
    fn workloads_are_found_once_and_a_kind_or_a_namespace_narrows() {
        let of = |kind, name| {
            let owner = json!({"kind": kind, "name": "db", "controller": true});
            with(pod(name, "db", "db"), json!({"metadata": {"ownerReferences": [owner]}}))
        };
        let pods = [of("StatefulSet", "x-0"), of("StatefulSet", "x-1"), of("Cluster", "y")];
        let cache = Cache::of(pods.into_iter().chain([node("db"), claim("db", "")]));
        for (text, within, expected) in [
            ("db", "", "Node Cluster PersistentVolumeClaim StatefulSet"),
            ("db", "ns", "Cluster PersistentVolumeClaim StatefulSet"),
            ("db", "other", ""),
            ("pvc/ns/db", "", "PersistentVolumeClaim"),
            ("sts/d", "", "StatefulSet"),
            ("clusters.postgresql.cnpg.io/ns/db", "", "Cluster"),
            ("node/db", "", "Node"),
            ("pod/ns/db", "", ""),
        ] {
            let (found, total) = search(&cache, text, within, 9);
            let kinds: Vec<_> = found.iter().map(kind_of).collect();
            assert_eq!((&*kinds.join(" "), total), (expected, kinds.len()), "{text}");
        }
    }
}
