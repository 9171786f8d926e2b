//! What the views say of small clusters.

use serde_json::{Value, json};

use super::*;
use crate::graph::AttachState;
use crate::samples::*;

/// Pod `ns/db` on node `a` with claim `ns/data`, bound to `pv`, whose handle is `h`.
fn chain() -> Vec<Value> {
    vec![
        node("a"),
        csi_node("a", 25),
        persistent_volume("pv", "h", "data"),
        claim("data", "pv"),
        pod("db", "a", "data"),
    ]
}

fn chain_and(more: impl IntoIterator<Item = Value>) -> Cache {
    Cache::of(chain().into_iter().chain(more))
}

fn used(cache: &Cache) -> i32 {
    cache.nodes().get("a").unwrap().slots.iter().map(|slots| slots.used).sum()
}

fn names(cache: &Cache, facet: Facet, term: &str) -> Vec<String> {
    cache.volumes().under(facet, term).map(|volume| volume.name.to_string()).collect()
}

fn listing() -> Value {
    with(
        node("a"),
        json!({"status": {"volumesAttached": [{"name": csi("h")}], "volumesInUse": [csi("h")]}}),
    )
}

#[test]
fn the_state_follows_the_attachment_and_the_driver() {
    let attachment = |patch| with(attachment("pv", "h", "a"), patch);
    let deleted = json!({"deletionTimestamp": "2026-01-01T00:00:00Z"});
    let error = json!({"message": "no"});
    let cases = [
        (csi_driver(true), AttachState::Pending),
        (csi_driver(false), AttachState::NoAttachNeeded),
        (listing(), AttachState::Unknown),
        (attachment(json!({"status": {"attached": false}})), AttachState::Attaching),
        (attachment(json!({})), AttachState::Attached),
        (attachment(json!({"status": {"attachError": error}})), AttachState::Attached),
        (
            attachment(json!({"status": {"attached": false, "attachError": error}})),
            AttachState::Failing,
        ),
        (
            attachment(json!({"metadata": deleted, "status": {"attachError": error}})),
            AttachState::Detaching,
        ),
        (
            attachment(json!({"metadata": deleted, "status": {"detachError": error}})),
            AttachState::Failing,
        ),
    ];
    for (object, state) in cases {
        let cache = chain_and([object.clone()]);
        assert_eq!(cache.volume(&csi("h")).unwrap().on("a").unwrap().state, state, "{object}");
        assert_eq!(
            cache.volumes().count(Facet::Troubled, ""),
            usize::from(state == AttachState::Failing)
        );
        assert_eq!(used(&cache), 1);
    }
}

#[test]
fn finished_and_unscheduled_pods_hold_nothing() {
    for patch in [
        json!({"status": {"phase": "Succeeded"}}),
        json!({"status": {"phase": "Failed"}}),
        json!({"spec": {"nodeName": ""}}),
    ] {
        let cache = chain_and([with(pod("db", "a", "data"), patch)]);
        assert!(cache.volume(&csi("h")).unwrap().nodes.is_empty());
        assert_eq!(used(&cache), 0);
    }
}

#[test]
fn two_pods_and_two_persistent_volumes_with_one_handle_take_one_slot() {
    let cache = chain_and([
        persistent_volume("twin", "h", "other"),
        claim("other", "twin"),
        pod("web", "a", "other"),
    ]);
    assert_eq!(cache.volume(&csi("h")).unwrap().on("a").unwrap().pods.len(), 2);
    assert_eq!(used(&cache), 1);
}

#[test]
fn a_claim_does_not_get_a_volume_that_is_bound_to_another() {
    let earlier = with(
        persistent_volume("pv", "h", "data"),
        json!({"spec": {"claimRef": {"uid": "earlier"}}}),
    );
    for volume in [earlier, persistent_volume("pv", "h", "other")] {
        assert!(names(&chain_and([volume]), Facet::Pod, "ns/db").is_empty());
    }
}

#[test]
fn an_ephemeral_claim_counts_only_for_the_pod_that_owns_it() {
    for (owner, volumes) in [("uid-db", 1), ("uid-someone-else", 0)] {
        let owners = json!([{"uid": owner, "controller": true}]);
        let cache = Cache::of([
            persistent_volume("pv", "h", "db-tmp"),
            with(claim("db-tmp", "pv"), json!({"metadata": {"ownerReferences": owners}})),
            with(
                pod("db", "a", ""),
                json!({"spec": {"volumes": [{"name": "tmp", "ephemeral": {}}]}}),
            ),
        ]);
        assert_eq!(names(&cache, Facet::Pod, "ns/db").len(), volumes);
    }
}

#[test]
fn an_inline_csi_volume_needs_no_attach_and_no_slot() {
    let volumes = json!([{"name": "tmp", "csi": {"driver": DRIVER}}]);
    let cache = chain_and([with(pod("db", "a", ""), json!({"spec": {"volumes": volumes}}))]);
    let volume = cache.volumes().under(Facet::Node, "a").next().unwrap();
    assert_eq!((volume.nodes[0].state, used(&cache)), (AttachState::NoAttachNeeded, 0));
}

#[test]
fn an_attachment_keeps_its_volume_name_claim_and_slot_when_the_persistent_volume_goes() {
    let mut cache = chain_and([attachment("pv", "h", "a")]);
    cache.take(&persistent_volume("pv", "h", "data"));
    for _ in 0..3 {
        cache.graph.sweep_departed();
    }
    cache.put(&with(
        node("a"),
        json!({"metadata": {"labels": {"topology.kubernetes.io/zone": "z"}}}),
    ));
    cache.settle();
    for (facet, term) in
        [(Facet::Node, "a"), (Facet::PersistentVolume, "pv"), (Facet::Pod, "ns/db")]
    {
        assert_eq!(names(&cache, facet, term), [csi("h")]);
    }
    assert!(cache.volume(&csi("h")).unwrap().backings[0].missing);
    assert_eq!(used(&cache), 1);
}

#[test]
fn an_attachment_whose_persistent_volume_was_never_seen_is_named_from_the_node_or_by_a_stand_in() {
    let listed = Cache::of([listing(), attachment("pv", "h", "a")]);
    assert_eq!((names(&listed, Facet::Node, "a"), used(&listed)), (vec![csi("h")], 1));

    let unlisted = Cache::of([node("a"), attachment("pv", "h", "a")]);
    let stand_in = format!("moorage.io/unidentified/{DRIVER}^pv");
    assert_eq!((names(&unlisted, Facet::Driver, DRIVER), used(&unlisted)), (vec![stand_in], 1));
    assert_eq!(unlisted.volume(&csi("h")).unwrap().on("a").unwrap().state, AttachState::Attached);
    assert_eq!(unlisted.volume(&csi("other")), None);
}

#[test]
fn a_replaced_persistent_volume_does_not_inherit_the_old_attachment() {
    let mut cache = chain_and([attachment("pv", "h", "a")]);
    cache.put(&persistent_volume("pv", "new", "data"));
    cache.settle();
    let state = |handle| cache.volume(&csi(handle)).unwrap().on("a").unwrap().state;
    assert_eq!(
        (state("h"), state("new"), used(&cache)),
        (AttachState::Attached, AttachState::Pending, 2)
    );
}

#[test]
fn a_deleted_node_stays_listed_as_missing_while_it_has_volumes() {
    let mut cache = chain_and([]);
    cache.take(&node("a"));
    cache.settle();
    assert_eq!(
        cache.nodes().under(Facet::Troubled, "").next().unwrap().presence,
        Presence::Missing
    );
    cache.take(&pod("db", "a", "data"));
    cache.settle();
    assert_eq!(cache.nodes().total(), 0);
}

#[test]
fn an_update_that_alters_no_view_is_no_change() {
    let mut cache = chain_and([]);
    cache.put(&with(pod("db", "a", "data"), json!({"status": {"phase": "Running"}})));
    cache.put(&csi_driver(true));
    let changes = cache.settle();
    assert!(changes.volumes.is_empty() && changes.nodes.is_empty());
}

#[test]
fn a_live_limit_counts_only_while_it_is_kept_up_and_its_count_stands() {
    let annotated = with_period_annotation(csi_driver(true));
    let gate_on =
        with(annotated.clone(), json!({"spec": {"nodeAllocatableUpdatePeriodSeconds": 10}}));
    let steps = [
        (with_live_limit(csi_node("a", 25), 24, 25), Some(25)),
        (annotated.clone(), Some(24)),
        (gate_on, Some(25)),
        (annotated, Some(24)),
        (with_live_limit(csi_node("a", 25), 0, 25), None),
        (with_live_limit(csi_node("a", 20), 24, 25), Some(20)),
    ];
    let mut cache = chain_and([]);
    for (object, allowed) in steps {
        cache.put(&object);
        cache.settle();
        assert_eq!(cache.nodes().get("a").unwrap().slots[0].allowed(), allowed, "{object}");
    }
}

#[test]
fn a_volume_is_unused_only_if_nothing_has_it_or_waits_for_it() {
    let phase = |phase| with(pod("db", "a", "data"), json!({"status": {"phase": phase}}));
    for (more, unused) in [
        (vec![], false),
        (vec![pod("db", "", "data")], false),
        (vec![phase("Succeeded")], true),
        (vec![phase("Failed"), attachment("pv", "h", "a")], true),
        (vec![phase("Failed"), listing()], false),
    ] {
        let cache = chain_and(more.clone());
        assert_eq!(names(&cache, Facet::Unused, "").len(), usize::from(unused), "{more:?}");
    }
}

#[test]
fn idle_time_is_given_only_where_kubernetes_records_it() {
    const TIME: &str = "2026-01-02T03:04:05Z";
    let volume = |phase| {
        let status = json!({"phase": phase, "lastPhaseTransitionTime": TIME});
        with(persistent_volume("pv", "h", "data"), json!({"status": status}))
    };
    let condition = json!({"type": "Unused", "status": "True", "lastTransitionTime": TIME});
    let noted = with(claim("data", "pv"), json!({"status": {"conditions": [condition]}}));
    for (objects, expected) in [
        (vec![volume("Released")], (true, true)),
        (vec![volume("Bound"), claim("data", "pv")], (true, false)),
        (vec![volume("Bound"), noted.clone()], (true, true)),
        (vec![volume("Bound"), noted, pod("db", "a", "data")], (false, false)),
        (vec![volume("Bound")], (false, false)),
    ] {
        let view = Cache::of(objects.clone()).volume(&csi("h")).unwrap();
        assert_eq!((view.unused, view.idle_since == TIME.parse().ok()), expected, "{objects:?}");
    }
}
