//! Ignored findings, lists of findings, and their series.

use std::collections::{BTreeMap, BTreeSet};

use moorage_proto::volumecache::v1::{ListFindingsRequest, Verdict};
use serde_json::{Value, json};

use super::fixtures::*;
use super::outage::lost_zone;
use crate::cache::Cache;
use crate::findings::series::Sample;
use crate::findings::*;
use crate::samples::*;

fn index(cache: &Cache) -> FindingIndex {
    let (gaps, releases) = (&Gaps::default(), &Releases::default());
    FindingIndex::of(ClusterState { cache, gaps, releases, now: NOW })
}

fn only(changed: &[Value]) -> Finding {
    let found = found_with(&cluster(changed, &[]), &Gaps::default(), &Releases::default());
    let [finding] = &found[..] else { panic!("{found:#?}") };
    finding.clone()
}

fn having<'a>(samples: &'a [Sample], label: &str, value: &str) -> Vec<BTreeMap<&'a str, &'a str>> {
    let labels = |(labels, _): &'a Sample| labels.iter().map(|(name, it)| (*name, &**it)).collect();
    samples.iter().map(labels).filter(|it: &BTreeMap<_, _>| it[label] == value).collect()
}

fn values(samples: &[Sample]) -> Vec<i64> {
    samples.iter().map(|(_, value)| *value).collect()
}

#[test]
fn the_annotation_counts_on_the_subject_its_pods_and_its_volume_in_any_spelling() {
    for object in [data(), db(), pv(), va()] {
        for words in [
            "HeldOnFailedNode",
            "claim_lost, held_on_failed_node\n",
            "FINDING_REASON_HELD_ON_FAILED_NODE",
        ] {
            let finding = only(&[listing(down("a")), ignoring(object.clone(), words)]);
            assert!(finding.ignored && finding.ignore_error.is_empty(), "{object} {words}");
        }
    }
    let cache = cluster(&[listing(down("a")), ignoring(data(), "HeldOnFailedNode")], &[]);
    let answer = explain(&cache, &Gaps::default(), SubjectKind::Pod, "ns/db").unwrap();
    assert!(answer.verdict() == Verdict::Findings && answer.findings[0].ignored);
    let series = Series::of(&index(&cache), 10);
    assert!(series.info.is_empty() && series.counts.iter().all(|(_, count)| *count == 0));
    assert_eq!(values(&series.ignored), [1]);
}

#[test]
fn an_annotation_that_has_no_effect_hides_nothing_and_says_why() {
    let elsewhere = json!({"metadata": {"namespace": "other"}});
    let shared = [
        with(
            persistent_volume("pv2", "h", "data"),
            json!({"spec": {"claimRef": {"namespace": "other"}}}),
        ),
        with(with(data(), json!({"spec": {"volumeName": "pv2"}})), elsewhere),
    ];
    let accepting = || ignoring(data(), "HeldOnFailedNode");
    for (changed, words) in [
        (vec![ignoring(data(), "HeldOnFailedNod")], r#""HeldOnFailedNod" is not a reason"#),
        (vec![ignoring(db(), "*")], r#"on Pod ns/db has no effect here: "*" is not"#),
        (vec![ignoring(data(), "NodeDown")], "NodeDown is the cause of others' findings too"),
        ([&shared[..], &[accepting()]].concat(), "also involves others"),
        (
            vec![
                ignoring(db(), "HeldOnFailedNode"),
                with(db(), json!({"metadata": {"name": "db2", "uid": "2"}})),
            ],
            "also involves others",
        ),
        (vec![ignoring(data(), "ClaimLost")], ""),
        (vec![ignoring(listing(down("a")), "HeldOnFailedNode,NodeDown")], ""),
    ] {
        let finding = only(&[&[listing(down("a"))], &changed[..]].concat());
        assert!(!finding.ignored && finding.ignore_error.contains(words), "{finding:#?}");
        assert_eq!(finding.ignore_error.is_empty(), words.is_empty());
    }
}

#[test]
fn a_zone_is_one_primary_series_that_neither_the_cap_nor_an_annotation_hides() {
    let mut cache = lost_zone(2, 100);
    let first = with(data(), json!({"metadata": {"name": "v0"}, "spec": {"volumeName": "v0"}}));
    cache.put(&ignoring(first, "PinnedToLostNodes,ZoneDown"));
    cache.put(&aged(pod("web", "", "typo"), 600));
    cache.settle();
    let index = index(&cache);

    let series = Series::of(&index, 10);
    let primary = having(&series.info, "primary", "true");
    let labels = ["reason", "role", "namespace", "object"];
    assert_eq!(
        Vec::from_iter(primary.iter().map(|it| labels.map(|label| it[label]))),
        [["zone_down", "parent", "", "east"], ["claim_missing", "single", "ns", "web"]]
    );
    let children = having(&series.info, "parent", primary[0]["id"]);
    assert!(children.len() == 9 && children[0]["node"].starts_with("ip-10"), "{children:?}");
    assert_eq!((values(&series.omitted), values(&series.ignored)), (vec![0, 0, 0, 190], vec![1]));
    assert_eq!(values(&series.counts).iter().sum::<i64>(), 200);

    let none = Series::of(&index, 0);
    assert_eq!((none.info.len(), values(&none.omitted)), (1, vec![0, 1, 0, 199]));

    let request = ListFindingsRequest { grouped: true, ..Default::default() };
    let list = index.select(&request, NOW);
    assert_eq!((list.count, list.critical, list.ignored, list.entries.len()), (200, 200, 1, 1));
    let [group] = &list.groups[..] else { panic!("{:#?}", list.groups) };
    let parent = group.parent.as_ref().unwrap();
    assert_eq!((group.finding_count, group.examples.len(), parent.ignored), (199, 3, false));
    let request = ListFindingsRequest {
        parent_id: parent.id.clone(),
        include_ignored: true,
        ..Default::default()
    };
    assert_eq!(index.select(&request, NOW).entries.len(), 200);
    let request = ListFindingsRequest { severity: Severity::Warning.into(), ..Default::default() };
    let list = index.select(&request, NOW);
    assert_eq!((list.count, list.ignored, list.other_severity), (0, 0, 200));
}

#[test]
fn one_namespace_cannot_crowd_out_another_or_break_the_scrape() {
    let broken = |namespace: &str, n: i64| {
        let owner = json!([{"kind": "A\"}\n\\", "name": "x".repeat(1000), "controller": true}]);
        let metadata = json!({"metadata": {"namespace": namespace, "ownerReferences": owner}});
        with(aged(pod(&format!("p{n}"), "", "typo"), 9000 - n), metadata)
    };
    let cache = Cache::of((0..50).map(|n| broken("noisy", n)).chain([broken("quiet", 99)]));
    let series = Series::of(&index(&cache), 2);
    let kept = having(&series.info, "role", "single");
    assert_eq!(
        BTreeSet::from_iter(kept.iter().map(|it| it["namespace"])),
        ["noisy", "quiet"].into()
    );
    assert_eq!((kept[0]["workload_kind"], kept[0]["workload"].len()), ("A_}__", 253));
}
