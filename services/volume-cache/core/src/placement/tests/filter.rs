//! What the recorded cases cannot show: strict rules in the field, what-ifs and scores.

use super::*;

fn strict(cache: &Cache) -> SchedulingState<'_> {
    SchedulingState::new(cache, Rules::Strict)
}

#[test]
fn a_volume_that_still_detaches_keeps_its_slot() {
    let names: Vec<_> = (0..26).map(|index| format!("v{index}")).collect();
    let mut cache = cluster(&[&node("a", 26), &[waiting("data", "made", 1)]]);
    for name in &names {
        update(&mut cache, &bound(name));
        update(&mut cache, &[pod(name, "a", &[name]), samples::attachment(name, name, "a")]);
    }
    let deleted = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
    let detaching = with(samples::attachment("v0", "v0", "a"), deleted);
    cache.take(&pod("v0", "a", &[]));
    update(&mut cache, std::slice::from_ref(&detaching));
    assert_eq!(
        BOTH.map(|rules| feasible(SchedulingState::new(&cache, rules), &["data"])),
        ["", ""]
    );

    cache.take(&detaching);
    cache.settle();
    assert_eq!(
        BOTH.map(|rules| feasible(SchedulingState::new(&cache, rules), &["data"])),
        ["a", "a"]
    );
}

#[test]
fn a_driver_can_ask_that_no_pod_goes_to_a_node_that_lacks_it() {
    let asking = json!({"spec": {"preventPodSchedulingIfMissing": true}});
    let driver = with(samples::csi_driver(true), asking);
    let mut cache = cluster(&[&[samples::node("new"), waiting("data", "made", 1), driver]]);
    let both = |cache: &Cache| BOTH.map(|it| feasible(SchedulingState::new(cache, it), &["data"]));
    assert_eq!(both(&cache), ["", ""]);
    update(&mut cache, &node("old", 5));
    assert_eq!(both(&cache), ["old", "old"]);
}

#[test]
fn a_node_that_does_not_list_the_driver_yet_is_refused_only_while_others_do() {
    let mut cache = cluster(&[&[samples::node("new"), waiting("data", "made", 1)]]);
    assert_eq!(feasible(strict(&cache), &["data"]), "new");
    update(&mut cache, &node("old", 5));
    assert_eq!(
        BOTH.map(|rules| feasible(SchedulingState::new(&cache, rules), &["data"])),
        ["old", "new old"]
    );
    update(&mut cache, &node("new", 5));
    assert_eq!(feasible(strict(&cache), &["data"]), "new old");
}

#[test]
fn only_strict_rules_count_live_limits_and_declared_volumes() {
    let driver = samples::with_period_annotation(samples::csi_driver(true));
    let lowered = samples::with_live_limit(samples::csi_node("a", 2), 1, 2);
    let stamp = json!({"user": "test", "time": "2026-01-01T00:00:00Z"});
    let volume = samples::csi("outside");
    let declaration = json!({
        "apiVersion": "moorage.io/v1",
        "kind": "VolumeDeclaration",
        "metadata": {"name": format!("volume-{}", name::digest(&[&volume]))},
        "spec": {"volume": volume, "declared": stamp, "nodes": {"b": {"declared": stamp}}},
    });
    let others =
        [driver, lowered, declaration, pod("old", "a", &["v"]), waiting("data", "made", 1)];
    let cache = cluster(&[&node("a", 2), &node("b", 1), &node("c", 1), &bound("v"), &others]);
    assert_eq!(
        BOTH.map(|rules| feasible(SchedulingState::new(&cache, rules), &["data"])),
        ["c", "a b c"]
    );
}

#[test]
fn a_read_write_once_volume_closes_other_nodes_only_under_a_live_pod_on_a_ready_node() {
    let holder = pod("old", "a", &["data"]);
    let ready = |status| json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
    let [home, _] = node("a", 5);
    let shared = json!({"spec": {"accessModes": ["ReadWriteOnce", "ReadWriteMany"]}});
    let cases = [
        (holder.clone(), "a"),
        (pod("stuck", "b", &["data"]), "a"),
        (with(holder.clone(), json!({"status": {"phase": "Succeeded"}})), "a b"),
        (
            with(
                holder.clone(),
                json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}),
            ),
            "a b",
        ),
        (with(home.clone(), ready("False")), "a b"),
        (with(home, ready("Unknown")), "a b"),
        (with(bound("data")[1].clone(), shared), "a b"),
    ];
    for (change, nodes) in cases {
        let objects = [holder.clone(), samples::attachment("data", "data", "a"), change.clone()];
        let cache = cluster(&[&node("a", 5), &node("b", 5), &bound("data"), &objects]);
        assert_eq!(feasible(strict(&cache), &["data"]), nodes, "{change}");
        let new = candidate(&pod("new", "", &["data"]));
        assert_eq!(strict(&cache).score(&new, None)[0].nodes, ["a"], "{change}");
    }
}

#[test]
fn strict_rules_give_the_free_volume_to_the_claim_that_capacity_cannot_hold() {
    let volume = with(free("pv", "a", 100), json!({"spec": {"storageClassName": "made"}}));
    let objects = [
        metered_driver(),
        pool("a", 10),
        volume,
        waiting("small", "made", 5),
        waiting("large", "made", 50),
    ];
    let cache = cluster(&[&node("a", 5), &objects]);
    assert_eq!(
        BOTH.map(|rules| feasible(SchedulingState::new(&cache, rules), &["small", "large"])),
        ["a", ""]
    );
}

#[test]
fn strict_rules_count_a_matched_volume_against_its_own_driver() {
    let objects = [free("pv-a", "a", 1), free("pv-b", "b", 1), waiting("data", "local", 1)];
    let cache = cluster(&[&node("a", 0), &node("b", 1), &objects]);
    assert_eq!(
        BOTH.map(|rules| feasible(SchedulingState::new(&cache, rules), &["data"])),
        ["b", "a b"]
    );
}

#[test]
fn what_an_earlier_leader_wrote_holds_volumes_slots_and_capacity() {
    let objects = [
        metered_driver(),
        pool("a", 100),
        pool("b", 100),
        pool("c", 100),
        selected(waiting("takes-the-slot", "made", 1), "a"),
        pod("pending", "", &["takes-the-slot"]),
        selected(waiting("takes-the-room", "made", 60), "b"),
        waiting("data", "made", 60),
        with(kept_for(free("pv", "b", 1), "kept"), json!({"spec": {"storageClassName": "made"}})),
        waiting("kept", "made", 1),
    ];
    let cache = cluster(&[&node("a", 1), &node("b", 5), &node("c", 5), &objects]);
    assert_eq!(feasible(strict(&cache), &["data"]), "c");
    assert_eq!(feasible(strict(&cache), &["takes-the-slot"]), "a");
    assert_eq!(feasible(strict(&cache), &["takes-the-room"]), "b");
    assert_eq!(feasible(strict(&cache), &["kept"]), "b");
}

/// How many of `victims` must go for node `a` to take `claims`.
fn evictions(state: SchedulingState<'_>, claims: &[&str], victims: &[&str]) -> Option<usize> {
    let mut lists = Victims::default();
    lists.set(state, Some("a"), victims);
    let pod = candidate(&pod("new", "", claims));
    let fit = state.filter(&pod, None, &lists);
    assert!(fit.refusals.iter().all(|refusal| refusal.cause.eviction_may_help()), "{fit:?}");
    assert!(!fit.feasible.contains(&"b"), "the list is for node a alone");
    fit.feasible.contains(&"a").then(|| fit.evictions.first().map_or(0, |(_, count)| *count))
}

#[test]
fn a_what_if_names_the_shortest_run_of_victims_that_makes_room() {
    let alone = json!({"spec": {"accessModes": ["ReadWriteOncePod"]}});
    let objects = [
        with(bound("solo")[0].clone(), alone),
        pod("x", "a", &["shared"]),
        pod("y", "a", &["shared"]),
        pod("z", "a", &["solo"]),
        samples::attachment("solo", "solo", "a"),
        waiting("one", "made", 1),
        waiting("two", "made", 1),
    ];
    let cache =
        cluster(&[&node("a", 2), &node("b", 0), &bound("shared"), &bound("solo"), &objects]);
    let cases: [(&[&str], &[&str], _); 9] = [
        (&["one"], &[], None),
        (&["one"], &["ns/x"], None),
        (&["one"], &["ns/x", "ns/z", "ns/y"], Some(2)),
        (&["one"], &["ns/nobody", "uid-y", "ns/y", "uid-x"], Some(4)),
        (&["one", "two"], &["ns/z", "ns/x", "ns/y"], Some(3)),
        (&["shared"], &["ns/z"], Some(0)),
        (&["shared", "one"], &["ns/x", "ns/y"], None),
        (&["solo"], &["ns/x", "ns/y"], None),
        (&["solo"], &["ns/x", "ns/z"], Some(2)),
    ];
    for (claims, victims, needed) in cases {
        for rules in BOTH {
            assert_eq!(
                evictions(SchedulingState::new(&cache, rules), claims, victims),
                needed,
                "{claims:?} {victims:?}"
            );
        }
    }
}

#[test]
fn a_full_node_that_is_also_out_of_reach_is_not_worth_an_eviction() {
    let objects =
        [bound_to(waiting("data", "local", 1), "pv"), kept_for(free("pv", "b", 1), "data")];
    let cache = cluster(&[&node("a", 0), &node("b", 0), &objects]);
    let pod = candidate(&pod("new", "", &["data"]));
    for rules in BOTH {
        let fit = SchedulingState::new(&cache, rules).filter(&pod, None, &Victims::default());
        let helps: Vec<_> =
            fit.refusals.iter().map(|it| (it.nodes[0], it.cause.eviction_may_help())).collect();
        assert_eq!(helps, [("a", false), ("b", true)]);
    }
}

#[test]
fn score_prefers_an_attachment_then_a_tight_fit_then_free_slots() {
    let nodes =
        [node("attached", 2), node("loose", 12), node("roomy", 12), node("tight", 7)].concat();
    let objects = [
        samples::attachment("old", "old", "attached"),
        waiting("data", "local", 10),
        free("a", "attached", 1000),
        free("l", "loose", 50),
        free("r", "roomy", 10),
        free("t", "tight", 10),
        free("unused", "tight", 99),
    ];
    let cache = cluster(&[&nodes, &bound("old"), &objects]);
    let pod = candidate(&pod("new", "", &["old", "data"]));
    let ranks: Vec<_> =
        strict(&cache).score(&pod, None).iter().map(|it| (it.score, it.nodes.concat())).collect();
    let expected = [(60, "attached"), (40, "roomy"), (32, "tight"), (20, "loose")];
    assert_eq!(ranks, expected.map(|(score, node)| (score, node.to_owned())));
}
