//! The index against a fresh audit, and what the graph keeps of Events.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::fixtures::*;
use crate::cache::ALL;
use crate::findings::audit::Target;
use crate::findings::reader::{ClusterReader, Reads};
use crate::findings::*;
use crate::objects::{Kind, OUT_OF_SERVICE, SELECTED_NODE};
use crate::samples::*;

/// A few objects, each in the states that rules tell apart.
pub fn objects() -> Vec<Value> {
    let zone = "topology.kubernetes.io/zone";
    let deleting = json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}, "status": {"phase": "Released", "lastPhaseTransitionTime": ago(5)}});
    let finalizers = json!({"metadata": {"finalizers": ["kubernetes.io/pvc-protection", "snapshot.storage.kubernetes.io/pvc-as-source-protection"]}});
    let growing = json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}, "status": {"capacity": {"storage": "1Gi"}}});
    let web = |node| aged(pod("web", node, "new"), 10);
    let set = json!({"kind": "StatefulSet", "metadata": {"namespace": "ns", "name": "kv"}, "spec": {"volumeClaimTemplates": [{"metadata": {"name": "d"}}]}});
    let free = json!({"spec": {"claimRef": null, "storageClassName": "fast"}, "status": {"phase": "Available"}});
    let snapshot = |status| json!({"kind": "VolumeSnapshot", "metadata": {"namespace": "ns", "name": "s"}, "spec": {"source": {"persistentVolumeClaimName": "data"}}, "status": status});
    let pool = |size| json!({"kind": "CSIStorageCapacity", "metadata": {"namespace": "ns", "name": "p"}, "storageClassName": "fast", "nodeTopology": {}, "capacity": size});
    let mut all = vec![
        csi_driver(true),
        csi_driver(false),
        with(csi_driver(true), json!({"spec": {"storageCapacity": true}})),
        pool("0"),
        pool("1Ti"),
        class(DRIVER, "Immediate"),
        class(DRIVER, "WaitForFirstConsumer"),
        class("kubernetes.io/no-provisioner", "WaitForFirstConsumer"),
        pv(),
        with(pv(), json!({"spec": {"accessModes": ["ReadWriteMany"]}})),
        pinned_to(zone, "east"),
        with(pinned_to("kubernetes.io/hostname", "a"), json!({"spec": {"csi": null, "local": {}}})),
        with(pv(), deleting),
        with(persistent_volume("spare", "h2", ""), free),
        with(persistent_volume("spare", "h2", "new"), json!({"status": {"phase": "Released"}})),
        data(),
        with(deleted(data(), 5), finalizers),
        with(data(), growing),
        with(fresh(5), json!({"spec": {"resources": {"requests": {"storage": "1Gi"}}}})),
        with(fresh(5), json!({"metadata": {"annotations": {SELECTED_NODE: "b"}}})),
        with(fresh(5), json!({"spec": {"dataSource": {"kind": "VolumeSnapshot", "name": "s"}}})),
        snapshot(json!({"readyToUse": true})),
        snapshot(json!({"error": {"message": "no"}})),
        db(),
        creating(10),
        crashing("No space left on device"),
        deleted(db(), -10),
        with(deleted(db(), 5), json!({"status": {"phase": "Succeeded"}})),
        with(
            crashing("no"),
            json!({"metadata": {"name": "disk-csi-controller"}, "spec": {"volumes": []}}),
        ),
        next("b", 10),
        refused(next("", 10), "0/3 nodes are available: 1 Insufficient cpu, 2 others."),
        web(""),
        web("b"),
        va(),
        deleted(va(), 5),
        with(va(), json!({"status": {"attached": false, "attachError": {"message": "no"}}})),
        aged(attachment("pv", "h", "b"), 5),
        aged(attachment("spare", "h2", "b"), 5),
        warning(&db(), "FailedMount", "no", (5, 5)),
        normal(&db(), "Pulling", "", 3),
        warning(&db(), "VolumeConditionAbnormal", "no", (5, 5)),
        warning(&data(), "VolumeResizeFailed", "no", (5, -60)),
        warning(&fresh(5), "ProvisioningFailed", "no", (5, 5)),
        normal(&next("", 0), "TriggeredScaleUp", "", 5),
        warning(&set, "FailedCreate", "create Pod kv-0 failed: persistentvolumeclaims", (5, 5)),
        set,
        json!({"kind": "ResourceQuota", "metadata": {"namespace": "ns", "name": "q"}, "status": {"hard": {"persistentvolumeclaims": "0"}}}),
    ];
    for (name, zone) in [("a", "east"), ("b", "west"), ("c", "east")] {
        let host = json!({"metadata": {"labels": {"kubernetes.io/hostname": name}}});
        let closed = json!({"spec": {"unschedulable": true, "taints": [{"key": OUT_OF_SERVICE, "timeAdded": ago(1)}]}});
        let states =
            [node(name), listing(node(name)), listing(down(name)), with(node(name), closed)];
        all.extend(states.map(|node| with(zoned(node, zone), host.clone())));
        all.extend([0, 1, 25].map(|limit| csi_node(name, limit)));
        all.push(with_storage_health(name, json!({"status": "StorageUnreachable"})));
    }
    let reasons = "HeldOnFailedNode,AttachError,MountFailed,ClaimUnbound,OrphanedAttachment,Typo";
    all.extend([pv(), data(), db(), va(), fresh(5)].map(|object| ignoring(object, reasons)));
    all
}

#[derive(Clone, Debug)]
enum Step {
    Put(usize),
    Take(usize),
    /// The clock moves, perhaps back.
    Wait(i64),
    /// The kind becomes a gap, or stops being one.
    Gap(Kind),
    /// A round is begun and given up after one step.
    Interrupt,
}

fn steps() -> impl Strategy<Value = Vec<Vec<Step>>> {
    let any = 0..objects().len();
    let step = prop_oneof![
        24 => any.clone().prop_map(Step::Put),
        6 => any.prop_map(Step::Take),
        4 => prop::sample::select(&[-40, 20, 100, 400]).prop_map(Step::Wait),
        1 => prop::sample::select(Kind::TABLE).prop_map(Step::Gap),
        2 => Just(Step::Interrupt),
    ];
    prop::collection::vec(prop::collection::vec(step, 1..3), 1..40)
}

fn by_id(index: &FindingIndex) -> BTreeMap<&str, &Found> {
    index.everything().map(|found| (&*found.finding.id, found)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_index_equals_a_fresh_audit_its_changes_add_up_and_it_empties_with_the_cluster(rounds in steps()) {
        let (objects, mut cache) = (objects(), cluster(&[], &[]));
        let (mut gaps, mut releases, mut now) = (Gaps::default(), Releases::default(), NOW);
        let (mut index, mut watched) = (FindingIndex::default(), BTreeMap::new());
        let everything = (0..objects.len()).map(Step::Take).collect();
        for round in rounds.into_iter().chain([everything]) {
            let mut touched = crate::graph::Touched::default();
            for step in round {
                match step {
                    Step::Put(n) => cache.put(&objects[n]),
                    Step::Take(n) => cache.take(&objects[n]),
                    Step::Wait(seconds) => now += SignedDuration::from_secs(seconds),
                    Step::Gap(kind) => _ = gaps.kinds.remove(&kind) || gaps.kinds.insert(kind),
                    Step::Interrupt => {
                        let state = ClusterState { cache: &cache, gaps: &gaps, releases: &releases, now };
                        index.begin(state, std::mem::take(&mut touched));
                        index.step(state);
                    }
                }
                let changes = cache.settle();
                releases.note_all(&changes, &cache.graph, now);
                touched.merge(changes.touched);
            }
            let state = ClusterState { cache: &cache, gaps: &gaps, releases: &releases, now };
            for FindingChange { old, new } in index.update(state, touched) {
                let id = old.as_ref().or(new.as_ref()).unwrap().finding.id.clone();
                prop_assert_eq!(watched.remove(&id), old);
                watched.extend(new.map(|new| (id, new)));
            }

            let fresh = FindingIndex::of(state);
            prop_assert_eq!(by_id(&index), by_id(&fresh));
            prop_assert!(index.list("ns", ALL).eq(fresh.list("ns", ALL)) && index.totals("") == fresh.totals(""));
            prop_assert_eq!(watched.len(), index.everything().filter(|it| it.finding.totals.is_none()).count());
            for target in Target::all(state).iter().filter(|target| target.is_sound(state)) {
                prop_assert_eq!(target.check(ClusterReader::new(state, &Reads::default())), [], "{:?}", target);
            }
        }
        prop_assert!(index.is_empty(), "{index:#?}");
    }
}

#[test]
fn a_finding_keeps_its_id_as_it_ages_and_its_words_change() {
    let found = |seconds, words| {
        let objects = [creating(seconds), warning(&db(), "FailedMount", words, (seconds, 1))];
        found_with(&cluster(&objects, &[]), &Gaps::default(), &Releases::default()).remove(0)
    };
    let (early, late) = (found(5, "one"), found(600, "another"));
    assert!(early.id == late.id && early.severity < late.severity && early.id.len() == 16);
}

#[test]
fn a_storm_of_events_is_not_kept_and_does_not_push_out_what_matters() {
    let mut cache = cluster(&[creating(600)], &[]);
    for n in (0..2000).rev().chain(0..2000) {
        cache.put(&warning(&db(), "FailedMount", &format!("try {n}"), (500, n)));
    }
    assert_eq!(cache.graph.records.events.len(), 1);
    let mut stray = warning(&db(), "Pulling", "", (1, 1));
    for n in 0..12_000 {
        (stray["metadata"]["name"], stray["involvedObject"]["name"]) =
            (json!(n.to_string()), json!(n.to_string()));
        cache.put(&stray);
    }
    assert!(cache.graph.records.events.len() < 5100);
    cache.settle();
    assert!(
        found_with(&cache, &Gaps::default(), &Releases::default())[0].message.contains("try 0")
    );
}
