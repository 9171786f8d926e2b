//! Which pods a drain evicts, and which of those are made again.

use super::*;

fn deleted() -> Value {
    json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}})
}

#[test]
fn only_pods_that_are_made_again_take_room() {
    let mut world = World::new(&[("old", "east", 9), ("a", "east", 1)]);
    for pod in ["agent", "bare", "db", "done", "ending", "static"] {
        world.pod(pod, "old", "", 1);
    }
    let mirror =
        json!({"ownerReferences": null, "annotations": {"kubernetes.io/config.mirror": "1"}});
    world
        .owner("agent", "DaemonSet")
        .patch("Pod", "bare", json!({"metadata": {"ownerReferences": null}}))
        .patch("Pod", "done", json!({"status": {"phase": "Succeeded"}}))
        .patch("Pod", "ending", deleted())
        .patch("Pod", "static", json!({"metadata": mirror}));
    let expected =
        "bare Stranded NoController, db Moves, agent NotMoved, ending NotMoved, static NotMoved";
    assert_eq!(world.fates(), expected);
}

#[test]
fn a_terminating_pod_is_judged_if_its_replacement_is_still_to_be_placed() {
    let mut world = two_nodes();
    world.pod("db-0", "old", "", 1).pin("db-0.0", HOST, "old").patch("Pod", "db-0", deleted());
    assert_eq!(world.clone().owner("db-0", "StatefulSet").fates(), "db-0 Stranded LocalVolume");
    assert_eq!(world.user("db-1", "", &["db-0.0"]).fates(), "db-0 Stranded LocalVolume");
}

#[test]
fn a_stateful_sets_deleted_claim_is_made_anew_and_another_strands_its_pod() {
    let mut world = two_nodes();
    world
        .add(parts::bound("data-db-0"))
        .pin("data-db-0", HOST, "old")
        .add([parts::free("spare", "a", 1)]);
    world.user("db-0", "old", &["data-db-0"]).patch(
        "PersistentVolumeClaim",
        "data-db-0",
        deleted(),
    );
    assert_eq!(world.drain().stranded_count, 1);
    let plan = world.owner("db-0", "StatefulSet").drain();
    assert_eq!(plan.pods[0].outcome(), PodOutcome::Moves);
    assert!(plan.pods[0].notes[0].contains("a new, empty volume"));
}

#[test]
fn a_stateful_set_may_wait_for_an_earlier_replica() {
    let mut world = two_nodes();
    for pod in ["db-0", "db-1", "db-2"] {
        world.pod(pod, "old", "", 1).owner(pod, "StatefulSet");
    }
    world.pin("db-1.0", HOST, "old");
    assert_eq!(
        world.fates(),
        "db-1 Stranded LocalVolume, db-2 Uncertain EarlierReplica, db-0 Moves"
    );
    world.patch("Pod", "db-1", json!({"spec": {"nodeName": ""}, "status": {"phase": "Pending"}}));
    assert_eq!(world.fates(), "db-2 Uncertain EarlierReplica, db-0 Moves");
}

#[test]
fn a_loss_and_the_drain_of_a_dead_node_need_fencing_first() {
    let mut world = two_nodes();
    world.pod("db", "old", "", 1).pod("web", "old", "", 1);
    world.patch("PersistentVolume", "web.0", json!({"spec": {"accessModes": ["ReadWriteMany"]}}));
    let fenced = |plan: PlanResponse| {
        assert_eq!(
            plan.summary.contains("1 pod can move only after fencing"),
            plan.pods[0].needs_fencing
        );
        Vec::from_iter(plan.pods.iter().map(|pod| pod.needs_fencing))
    };
    assert_eq!(fenced(world.drain()), [false, false]);
    assert_eq!(fenced(world.plan(Disruption::Loss)), [true, false]);
    world.patch(
        "Node",
        "old",
        json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}),
    );
    assert_eq!(fenced(world.drain()), [true, false]);
    let taint = json!({"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"});
    assert_eq!(
        fenced(world.patch("Node", "old", json!({"spec": {"taints": [taint]}})).drain()),
        [false, false]
    );
}

#[test]
fn data_that_stays_behind_is_named() {
    let mut world = two_nodes();
    let volumes = json!([
        {"name": "data", "persistentVolumeClaim": {"claimName": "db.0"}},
        {"name": "logs", "hostPath": {}},
        {"name": "tmp", "emptyDir": {}},
    ]);
    world.pod("db", "old", "", 1).spec("db", json!({"volumes": volumes}));
    let plan = world
        .patch("PersistentVolume", "db.0", json!({"spec": {"csi": null, "hostPath": {}}}))
        .drain();
    assert!(plan.pods[0].notes[0].ends_with("on another node it starts without its data."));
    assert_eq!(plan.pods[0].notes[1], "What it has in a hostPath stays on the node.");
    assert_eq!(plan.notes, ["1 pod would lose what is in an emptyDir or an ephemeral volume."]);
}

#[test]
fn an_ephemeral_volume_that_binds_at_once_may_be_made_anywhere() {
    let mut world = two_nodes();
    world.user("job", "old", &[]).ephemeral("job", "made", 1);
    assert_eq!(world.fates(), "job Moves");
    world.patch("StorageClass", "made", json!({"volumeBindingMode": "Immediate"}));
    assert_eq!(world.fates(), "job Uncertain NotJudged");
}
