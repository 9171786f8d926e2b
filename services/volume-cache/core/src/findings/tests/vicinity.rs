//! An answer from a pod's vicinity against that from the whole cluster.

use std::collections::{BTreeMap, BTreeSet};

use moorage_model::Name;
use moorage_proto::volumecache::v1::explain_request::Subject as Asked;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use super::fixtures::*;
use super::index::objects;
use crate::cache::Cache;
use crate::findings::*;
use crate::objects::Kind;
use crate::objects::selector::ZONE;
use crate::samples::*;

fn is_fetched(read: &Read, object: &Value) -> bool {
    let (kind, key) = identify(object);
    match read {
        Read::Object(own, name) => (kind, &key) == (*own, name),
        Read::All(own) | Read::FirstPage(own) => kind == *own,
        Read::PodsOn(node) => kind == Kind::Pod && object["spec"]["nodeName"] == **node,
        Read::NodesIn(zone) => kind == Kind::Node && object["metadata"]["labels"][ZONE] == **zone,
    }
}

/// What a narrow read has, and the reads that it took, unless it gives way to a whole one.
fn narrowly(all: &[Value], gaps: &Gaps, asked: Asked) -> Option<(Cache, BTreeSet<Read>)> {
    use Kind::{Attachment, Capacity, CsiNode, Node, PersistentVolume};
    let (mut done, asked) = (BTreeSet::new(), [asked]);
    loop {
        let fetched = all.iter().filter(|object| {
            !matches!(identify(object).0, Attachment | Capacity | CsiNode | Node | PersistentVolume)
                || done.iter().any(|read| is_fetched(read, object))
        });
        let cache = Cache::of(fetched.cloned());
        let state = ClusterState { cache: &cache, gaps, releases: &Releases::default(), now: NOW };
        let vicinity = Vicinity::of(state, &asked);
        let reads = vicinity.reads(&done)?;
        if reads.is_empty() {
            return (vicinity.remainder() != Remainder::Answer).then_some((cache, done));
        }
        done.extend(reads);
    }
}

fn healthy() -> Vec<Value> {
    let nodes = [listing(node("a")), node("b"), csi_node("a", 25), csi_node("b", 25)];
    nodes.into_iter().chain([csi_driver(true), pv(), data(), db(), va()]).collect()
}

fn narrow_gaps() -> Gaps {
    Gaps { extent: Extent::Vicinity(Name::new("ns")), ..Gaps::default() }
}

#[test]
fn a_pod_on_a_node_needs_no_list_of_a_whole_kind() {
    for (pod, key) in [(db(), "ns/db"), (creating(600), "ns/db"), (next("b", 600), "ns/next")] {
        let all = [healthy(), vec![pod]].concat();
        let (_, reads) = narrowly(&all, &narrow_gaps(), Asked::Pod(key.into())).unwrap();
        assert!(
            reads.iter().all(|it| matches!(it, Read::Object(..) | Read::PodsOn(_))),
            "{reads:?}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_narrow_read_invents_no_finding_and_gives_the_verdict_of_a_whole_one(
        changes in prop::collection::vec((0..objects().len(), prop::bool::weighted(0.85)), 0..12),
    ) {
        let mut all: BTreeMap<_, _> = healthy().into_iter().map(|it| (identify(&it), it)).collect();
        let objects = objects();
        for (n, put) in changes {
            let (id, object) = (identify(&objects[n]), objects[n].clone());
            _ = if put { all.insert(id, object) } else { all.remove(&id) };
        }
        // A local volume is never attached, so no narrow read looks for that.
        if all.values().any(|it| it["spec"]["local"].is_object()) {
            all.retain(|_, it| it["spec"]["source"]["persistentVolumeName"] != "pv");
        }
        let all: Vec<_> = all.into_values().collect();
        let (whole, gaps) = (Cache::of(all.clone()), narrow_gaps());
        for key in ["ns/db", "ns/next", "ns/web", "ns/data", "ns/new"] {
            let (kind, asked) = match key {
                "ns/data" | "ns/new" => (SubjectKind::Claim, Asked::Claim(key.into())),
                _ => (SubjectKind::Pod, Asked::Pod(key.into())),
            };
            let Some((narrow, _)) = narrowly(&all, &gaps, asked) else { continue };
            let gist = |cache, gaps| explain(cache, gaps, kind, key).map(|answer| {
                let found = answer.findings.iter().map(|it| (it.reason(), it.severity(), it.id.clone()));
                (answer.verdict(), BTreeSet::from_iter(found))
            });
            let no_gaps = Gaps::default();
            let (ours, theirs) = (gist(&narrow, &gaps), gist(&whole, &no_gaps));
            // Once one node is seen to hold a pod's volume, no second one is looked for.
            let is_enough = ours.as_ref().zip(theirs.as_ref()).is_some_and(|((_, ours), (_, theirs))| {
                kind == SubjectKind::Pod && !ours.is_empty() && ours.is_subset(theirs)
            });
            prop_assert!(ours == theirs || is_enough, "{key}: {ours:?}, not {theirs:?}");
        }
    }
}
