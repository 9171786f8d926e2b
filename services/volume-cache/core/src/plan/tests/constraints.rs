//! What keeps a pod off a node apart from its volumes.

use super::*;

#[test]
fn cordons_taints_and_selectors_close_nodes_and_tolerations_open_them() {
    let taint =
        |effect| json!({"spec": {"taints": [{"key": "db", "value": "a", "effect": effect}]}});
    let tolerating = |toleration| json!({"tolerations": [toleration]});
    let (cordoned, none) = (json!({"spec": {"unschedulable": true}}), json!({}));
    let down = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    let in_zone = |zone| json!({"affinity": {"nodeAffinity": required(one_of(ZONE, &[zone]))}});
    for (node, spec, expected) in [
        (cordoned.clone(), none.clone(), "Stranded NoAvailableNode"),
        (cordoned, tolerating(json!({"operator": "Exists"})), "Moves"),
        (down, tolerating(json!({"operator": "Exists"})), "Stranded NoAvailableNode"),
        (taint("NoSchedule"), none.clone(), "Stranded Taint"),
        (taint("NoExecute"), tolerating(json!({"key": "db", "value": "b"})), "Stranded Taint"),
        (taint("NoExecute"), tolerating(json!({"key": "db", "value": "a"})), "Moves"),
        (
            taint("NoExecute"),
            tolerating(json!({"operator": "Exists", "effect": "NoSchedule"})),
            "Stranded Taint",
        ),
        (taint("PreferNoSchedule"), none.clone(), "Moves"),
        (none.clone(), json!({"nodeSelector": {HOST: "old"}}), "Stranded NodeAffinity"),
        (none.clone(), in_zone("west"), "Stranded NodeAffinity"),
        (none, in_zone("east"), "Moves"),
    ] {
        let mut world = two_nodes();
        world.patch("Node", "a", node.clone()).pod("db", "old", "", 1).spec("db", spec.clone());
        assert_eq!(world.fates(), format!("db {expected}"), "{node} {spec}");
    }
}

#[test]
fn anti_affinity_works_both_ways_and_among_the_displaced() {
    let mut world = two_nodes();
    world.pod("db-0", "a", "", 1).pod("db-1", "old", "", 1);
    assert_eq!(world.clone().repel("db-1", "db", HOST).fates(), "db-1 Stranded PodAntiAffinity");
    assert_eq!(world.repel("db-0", "db", HOST).fates(), "db-1 Stranded PodAntiAffinity");
    assert_eq!(world.add(parts::node("b", 9)).fates(), "db-1 Moves");
    world.pod("db-2", "old", "", 1).repel("db-2", "db", HOST);
    assert_eq!(world.fates(), "db-2 Stranded PodAntiAffinity, db-1 Uncertain SchedulingOrder");
    assert_eq!(world.add(parts::node("c", 9)).fates(), "db-1 Moves, db-2 Moves");
}

#[test]
fn an_anti_affinity_is_about_its_own_namespace_unless_it_names_others() {
    let by_name = json!({"matchLabels": {"kubernetes.io/metadata.name": "other"}});
    for (more, expected) in [
        (json!({}), "Moves"),
        (json!({"namespaces": ["other"]}), "Stranded PodAntiAffinity"),
        (json!({"namespaceSelector": {}}), "Stranded PodAntiAffinity"),
        (json!({"namespaceSelector": by_name}), "Stranded PodAntiAffinity"),
        (json!({"namespaceSelector": {"matchLabels": {"team": "a"}}}), "Uncertain NotJudged"),
    ] {
        let mut world = two_nodes();
        world.pod("db-0", "a", "", 1).patch(
            "Pod",
            "db-0",
            json!({"metadata": {"namespace": "other"}}),
        );
        let term = json!({"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": HOST});
        let affinity = json!({"podAntiAffinity": required(json!([with(term, more.clone())]))});
        world.pod("db-1", "old", "", 1).spec("db-1", json!({"affinity": affinity}));
        assert_eq!(world.fates(), format!("db-1 {expected}"), "{more}");
    }
}

#[test]
fn a_zone_that_is_gone_still_counts_for_a_spread_unless_it_honours_taints() {
    let mut world = World::new(&[("old", "east", 9), ("a", "west", 9)]);
    world.pod("db-0", "a", "", 1).pod("db-1", "old", "", 1);
    for (more, expected) in [
        (json!({}), [1, 0, 0]),
        (json!({"maxSkew": 2}), [0, 0, 1]),
        (json!({"whenUnsatisfiable": "ScheduleAnyway"}), [0, 0, 1]),
        (json!({"nodeTaintsPolicy": "Honor"}), [0, 0, 1]),
        (json!({"nodeTaintsPolicy": "Honor", "minDomains": 2}), [1, 0, 0]),
    ] {
        for disruption in [Disruption::Drain, Disruption::Loss] {
            assert_eq!(
                counts(&world.spread("db-1", more.clone()).plan(disruption)),
                expected,
                "{more}"
            );
        }
    }
}

#[test]
fn replicas_that_each_stay_in_their_zone_are_clear_when_a_whole_pool_goes() {
    let zones = ["east", "west", "north"];
    let names = zones.map(|zone| (format!("old-{zone}"), zone));
    let old = names.iter().map(|(name, zone)| (&**name, *zone, 9));
    let mut world = World::new(&Vec::from_iter(old.chain(zones.map(|zone| (zone, zone, 9)))));
    for (node, zone) in &names {
        let pod = format!("db-{zone}");
        world.pod(&pod, node, zone, 1).repel(&pod, "db", HOST).spread(&pod, json!({}));
    }
    let plan = world.drain();
    assert_eq!((plan.verdict(), plan.moving_count), (PlanVerdict::Clear, 3));
}

#[test]
fn a_rule_that_is_not_judged_is_named_and_is_no_all_clear() {
    let mut world = two_nodes();
    world.pod("db", "old", "", 1);
    assert_eq!(world.clone().repel("db", "web", HOST).fates(), "db Uncertain NotJudged");
    let affinity = json!({"podAffinity": required(json!([{"topologyKey": HOST}]))});
    let plan = world.spec("db", json!({"affinity": affinity})).drain();
    assert_eq!(plan.verdict(), PlanVerdict::Uncertain);
    assert_eq!(
        plan.pods[0].message,
        "Its volumes fit, but its required pod affinity is not judged."
    );
}
