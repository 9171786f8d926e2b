//! Displaced pods share what the other nodes have left.

use super::*;

#[test]
fn a_local_volume_and_a_zone_with_no_other_node_strand_their_pods() {
    let mut world = World::new(&[("old", "east", 9), ("a", "west", 9)]);
    world.pod("db", "old", "east", 1).pod("disk", "old", "", 1).pin("disk.0", HOST, "old");
    let plan = world.pod("web", "old", "", 1).drain();
    assert_eq!(world.fates(), "db Stranded VolumeTopology, disk Stranded LocalVolume, web Moves");
    assert_eq!(plan.summary, "Draining node old would strand 2 of 3 pods with volumes.");
    assert_eq!(
        plan.pods[0].message,
        "Volume db.0 of claim ns/db.0 is in zone east, which has no other node."
    );
    assert_eq!(plan.pods[1].message, "Volume disk.0 of claim ns/disk.0 is local to old.");
    assert_eq!(
        (&*plan.stranded_pods.join(" "), &*plan.pods[2].example_node),
        ("ns/db ns/disk", "a")
    );
    assert!(
        !plan.pods[0].contested && plan.not_judged.starts_with("CPU and memory are not judged")
    );
}

#[test]
fn twenty_pods_do_not_each_fit_the_same_five_slots() {
    let mut world = World::new(&[("old", "east", 25), ("a", "east", 3), ("b", "east", 4)]);
    world.pod("here", "b", "", 2);
    for index in 0..20 {
        world.pod(&format!("db-{index}"), "old", "east", 1);
    }
    let plan = world.drain();
    assert_eq!((counts(&plan), plan.search_cut_short), ([15, 5, 0], false));
    assert!(plan.pods[..15].iter().all(|pod| pod.contested && pod.refusals[0].node_count == 2));
    assert!(plan.pods[0].message.contains("On a and b, the node has too few free attach slots"));
    assert!(plan.notes[0].contains("order"), "{:?}", plan.notes);
}

#[test]
fn pods_that_just_fill_the_slots_are_clear_if_no_order_can_waste_one() {
    for (volumes, limits, expected) in [
        ([1, 1, 1], [1, 2], [0, 0, 3]),
        ([2, 2, 2], [2, 5], [0, 0, 3]),
        ([1, 1, 2], [2, 2], [0, 1, 2]),
    ] {
        let mut world =
            World::new(&[("old", "east", 9), ("a", "east", limits[0]), ("b", "east", limits[1])]);
        for (index, volumes) in volumes.into_iter().enumerate() {
            world.pod(&format!("db-{index}"), "old", "east", volumes);
        }
        assert_eq!(counts(&world.drain()), expected, "{volumes:?} in {limits:?}");
    }
}

#[test]
fn pods_are_moved_aside_along_a_chain_too_long_to_search() {
    let names: Vec<_> = (0..300).map(|index| format!("n{index:03}")).collect();
    let mut nodes = vec![("old", "east", 999)];
    nodes.extend(names.iter().map(|name| (&**name, "east", 1)));
    let mut world = World::new(&nodes);
    // Each takes the first of its two nodes, and the last pod can have only the first three.
    let choices = names.windows(2).map(|pair| vec![&*pair[0], &*pair[1]]);
    for (index, hosts) in choices.chain([vec![&*names[0], &*names[1], &*names[2]]]).enumerate() {
        let (pod, affinity) = (format!("db-{index:03}"), required(one_of(HOST, &hosts)));
        world.pod(&pod, "old", "", 1).spec(&pod, json!({"affinity": {"nodeAffinity": affinity}}));
    }
    assert_eq!(world.drain().stranded_count, 0);
}

#[test]
fn a_packing_that_no_greedy_order_finds_is_found() {
    let mut world = World::new(&[("old", "east", 99), ("a", "east", 12), ("b", "east", 12)]);
    for (index, volumes) in [6, 5, 4, 3, 3, 3].into_iter().enumerate() {
        world.pod(&format!("db-{index}"), "old", "", volumes);
    }
    let plan = world.drain();
    assert_eq!((plan.stranded_count, plan.verdict()), (0, PlanVerdict::Uncertain));
}

#[test]
fn a_search_that_is_cut_short_says_so() {
    let mut world = World::new(&[("old", "east", 999), ("a", "east", 101), ("b", "east", 101)]);
    for index in 0..210 {
        world.pod(&format!("db-{index}"), "old", "", 1 + index % 2);
    }
    let plan = world.drain();
    assert!(plan.search_cut_short && plan.notes.iter().any(|it| it.contains("strands fewer")));
    assert_eq!(plan.stranded_count, 57, "all 105 small pods fit, and 48 large ones");
}

#[test]
fn ephemeral_volumes_are_made_anew_from_free_volumes_and_capacity() {
    let mut world = two_nodes();
    for pod in ["job-0", "job-1"] {
        world.user(pod, "old", &[]).ephemeral(pod, "local", 5);
    }
    assert_eq!(world.fates(), "job-0 Stranded NoStorage, job-1 Stranded NoStorage");
    world.add([parts::free("one", "a", 5), parts::free("small", "a", 4)]);
    assert_eq!(world.fates(), "job-1 Stranded NoStorage, job-0 Uncertain SchedulingOrder");
    assert_eq!(world.add([parts::free("two", "a", 9)]).fates(), "job-0 Moves, job-1 Moves");

    for (gibibytes, expected) in [(9, [1, 1, 0]), (10, [0, 0, 2])] {
        let mut world = two_nodes();
        world.add([parts::metered_driver(), parts::pool("a", gibibytes)]);
        for pod in ["job-0", "job-1"] {
            world.user(pod, "old", &[]).ephemeral(pod, "made", 5);
        }
        assert_eq!(counts(&world.drain()), expected, "{gibibytes}Gi");
    }
}

#[test]
fn pods_that_share_a_read_write_once_claim_need_one_slot_and_one_node() {
    let mut world = World::new(&[("old", "east", 9), ("a", "east", 1)]);
    world.pod("db", "old", "", 1).user("backup", "old", &["db.0"]);
    assert_eq!(world.fates(), "backup Moves, db Moves");
    world.add(parts::node("b", 1));
    assert_eq!(world.fates(), "backup Uncertain SchedulingOrder, db Uncertain SchedulingOrder");
    world.owner("backup", "DaemonSet");
    assert_eq!(world.fates(), "db Stranded VolumeInUse, backup NotMoved");
    assert_eq!(counts(&world.plan(Disruption::Loss)), [0, 0, 1]);
}

#[test]
fn a_volume_that_a_full_node_has_already_needs_no_slot_there() {
    let mut world = World::new(&[("old", "east", 9), ("a", "east", 1)]);
    world.pod("web-0", "a", "", 1).user("web-1", "old", &["web-0.0"]).pod("db", "old", "", 1);
    world.patch("PersistentVolume", "web-0.0", json!({"spec": {"accessModes": ["ReadWriteMany"]}}));
    assert_eq!(world.fates(), "db Stranded AttachLimit, web-1 Moves");
}
