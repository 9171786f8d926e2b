//! Creating, provisioning, changing and releasing claims.

use FindingReason::*;
use Severity::{Critical, Info, Warning};
use serde_json::{Value, json};

use super::fixtures::*;
use crate::findings::*;
use crate::samples::*;

#[test]
fn claims_are_unbound_lost_held_or_missing() {
    let class = |mode| class(DRIVER, mode);
    expect(&[fresh(9000), class("WaitForFirstConsumer")], &[], &[], &[]);
    expect(&[fresh(5), class("Immediate")], &[], &[(ClaimUnbound, Info)], &[]);
    expect(
        &[fresh(600), class("Immediate"), aged(pod("web", "", "new"), 600)],
        &[],
        &[(ClaimUnbound, Critical)],
        &["has not made its volume"],
    );
    let selected = json!({"metadata": {"annotations": {crate::objects::SELECTED_NODE: "c"}}});
    expect(
        &[with(fresh(600), selected), class("WaitForFirstConsumer")],
        &[],
        &[(ClaimUnbound, Warning)],
        &["for node c, which is gone"],
    );
    expect(&[fresh(600)], &[], &[(ClaimUnbound, Warning)], &["StorageClass fast does not exist"]);
    expect(
        &[with(claim("old", "gone"), json!({"status": {"phase": "Lost"}}))],
        &[],
        &[(ClaimLost, Warning)],
        &["PersistentVolume gone"],
    );
    let held = with(
        deleted(data(), 600),
        json!({"metadata": {"finalizers": ["kubernetes.io/pvc-protection"]}}),
    );
    expect(
        &[held],
        &[],
        &[(ClaimHeld, Warning)],
        &["pvc-protection holds it while pod ns/db uses it"],
    );
    expect(&[aged(pod("web", "", "typo"), 600)], &[], &[(ClaimMissing, Critical)], &["ns/typo"]);
}

#[test]
fn a_persistent_volume_that_failed_or_stays_deleted_is_stuck() {
    let stuck = [(PersistentVolumeStuck, Warning)];
    let held = |seconds| with(deleted(pv(), seconds), json!({"metadata": {"finalizers": ["f"]}}));
    expect(&[held(600)], &[], &stuck, &["finalizer f holds it", "claim ns/data"]);
    expect(&[held(5)], &[], &[(PersistentVolumeStuck, Info)], &[]);
    let failed = with(pv(), json!({"status": {"phase": "Failed"}}));
    expect(&[failed, node("a")], &[db(), data(), va()], &stuck, &["could not be reclaimed"]);
}

fn stateful_set(replicas: i32) -> Value {
    let template = json!({"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "20Gi"}}}});
    json!({
        "kind": "StatefulSet",
        "metadata": {"namespace": "ns", "name": "kv", "uid": "uid-kv"},
        "spec": {"replicas": 1, "volumeClaimTemplates": [template]},
        "status": {"replicas": replicas},
    })
}

#[test]
fn a_workload_that_cannot_create_is_found_while_it_is_short_and_has_storage() {
    let failed = [(CreateFailed, Critical)];
    let words = r#"create Claim data-kv-0 for Pod kv-0 in StatefulSet kv failed error: maximum storage usage per PersistentVolumeClaim is 1Gi"#;
    let event = warning(&stateful_set(0), "FailedCreate", words, (600, 5));
    expect(&[stateful_set(0), event.clone()], &[], &failed, &["pod ns/kv-0", "is 1Gi"]);
    expect(&[stateful_set(1), event.clone()], &[], &[], &[]);
    expect(&[stateful_set(0)], &[], &[], &[]);
    let policy =
        warning(&stateful_set(0), "FailedCreate", "violates PodSecurity: runAsNonRoot", (600, 5));
    expect(&[stateful_set(0), policy], &[], &[(CreateFailed, Info)], &["PodSecurity"]);
    for (kind, key) in [(SubjectKind::Pod, "ns/kv-0"), (SubjectKind::Claim, "ns/data-kv-0")] {
        let answer =
            explain(&cluster(&[stateful_set(0), event.clone()], &[]), &Gaps::default(), kind, key)
                .unwrap();
        assert_eq!(answer.findings[0].workload.as_ref().unwrap().name, "kv");
    }

    let quota = |used| {
        let status =
            json!({"hard": {"requests.storage": "30Gi"}, "used": {"requests.storage": used}});
        json!({"kind": "ResourceQuota", "metadata": {"namespace": "ns", "name": "budget"}, "status": status})
    };
    expect(&[stateful_set(0), quota("20Gi")], &[], &failed, &["ns/budget", "20Gi of 30Gi"]);
    expect(&[stateful_set(0), quota("10Gi")], &[], &[], &[]);

    let replica_set = |volumes: Value| {
        let condition = json!({"type": "ReplicaFailure", "status": "True", "message": "exceeded quota", "lastTransitionTime": ago(600)});
        json!({
            "kind": "ReplicaSet",
            "metadata": {"namespace": "ns", "name": "web-1"},
            "spec": {"template": {"spec": {"volumes": volumes}}},
            "status": {"conditions": [condition]},
        })
    };
    expect(&[replica_set(db()["spec"]["volumes"].clone())], &[], &failed, &["exceeded quota"]);
    expect(&[replica_set(json!([]))], &[], &[], &[]);
}

#[test]
fn a_provisioner_that_fails_is_quoted_and_one_that_is_silent_is_looked_for() {
    let (unbound, immediate) = ([(ClaimUnbound, Warning)], class(DRIVER, "Immediate"));
    let failure = warning(&fresh(600), "ProvisioningFailed", "no room", (500, 5));
    expect(&[fresh(600), immediate.clone(), failure.clone()], &[], &unbound, &[r#""no room""#]);
    let again = with(fresh(5), json!({"metadata": {"uid": "another"}}));
    expect(
        &[again, immediate.clone(), failure.clone()],
        &[],
        &[(ClaimUnbound, Info)],
        &["no error was seen"],
    );
    expect(&[warning(&data(), "ProvisioningFailed", "no room", (500, 5))], &[], &[], &[]);
    let taken_back = [
        fresh(600),
        class(DRIVER, "WaitForFirstConsumer"),
        failure,
        aged(pod("web", "", "new"), 600),
    ];
    expect(&taken_back, &[], &[(ClaimUnbound, Critical)], &["no room"]);

    let at_work = warning(
        &fresh(100),
        "ProvisioningFailed",
        "rpc error: code = Aborted desc = cloning",
        (100, 5),
    );
    expect(&[fresh(100), immediate.clone(), at_work.clone()], &[], &[(ClaimUnbound, Info)], &[]);
    expect(&[fresh(600), immediate.clone(), at_work], &[], &unbound, &["cloning"]);

    let in_tree = class("kubernetes.io/aws-ebs", "Immediate");
    expect(&[fresh(600), in_tree], &[], &unbound, &["ebs.csi.aws.com", "No node has that driver"]);
    let controller = with(
        crashing("bad credentials"),
        json!({"metadata": {"name": "disk-csi-controller"}, "spec": {"volumes": []}}),
    );
    expect(
        &[fresh(600), immediate, controller],
        &[],
        &unbound,
        &["ns/disk-csi-controller", "bad credentials", "on 2 nodes"],
    );
}

fn snapshot(status: Value) -> Value {
    json!({
        "kind": "VolumeSnapshot",
        "metadata": {"namespace": "ns", "name": "nightly"},
        "spec": {"source": {"persistentVolumeClaimName": "data"}},
        "status": with(json!({"boundVolumeSnapshotContentName": "content"}), status),
    })
}

#[test]
fn a_source_that_is_missing_not_ready_or_failed_is_named_with_its_own_error() {
    let from = |kind, name| {
        with(fresh(600), json!({"spec": {"dataSource": {"kind": kind, "name": name}}}))
    };
    let content = json!({"kind": "VolumeSnapshotContent", "metadata": {"name": "content"}, "status": {"error": {"message": "disk is gone"}}});
    let restored = from("VolumeSnapshot", "nightly");
    let cases = [
        (vec![restored.clone()], "ns/nightly, which does not exist"),
        (vec![restored.clone(), snapshot(json!({}))], "ns/nightly, which is not ready"),
        (vec![restored.clone(), snapshot(json!({"error": {"message": "too many"}}))], "too many"),
        (vec![restored.clone(), snapshot(json!({})), content], "disk is gone"),
        (vec![restored, snapshot(json!({"readyToUse": true}))], "has not made its volume"),
        (vec![from("PersistentVolumeClaim", "typo")], "claim ns/typo, which does not exist"),
    ];
    for (mut objects, words) in cases {
        objects.push(class(DRIVER, "Immediate"));
        expect(&objects, &[], &[(ClaimUnbound, Warning)], &[words]);
    }
}

#[test]
fn a_volume_that_exists_and_does_not_bind_says_why() {
    let (unbound, local) =
        ([(ClaimUnbound, Warning)], class("kubernetes.io/no-provisioner", "Immediate"));
    let old = |phase, claim| {
        let spec =
            json!({"storageClassName": "fast", "capacity": {"storage": "1Gi"}, "claimRef": claim});
        with(
            persistent_volume("old", "h2", "new"),
            json!({"spec": spec, "status": {"phase": phase}}),
        )
    };
    let released = old("Released", json!({"uid": "earlier"}));
    expect(
        &[fresh(600), local.clone(), released.clone()],
        &[],
        &unbound,
        &["old is Released", "will not help", r#""uid":null"#],
    );
    expect(&[released], &[], &[], &[]);
    let large = with(fresh(600), json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}}));
    expect(&[large, local, old("Available", json!(null))], &[], &unbound, &["old is smaller"]);
}

#[test]
fn a_resize_is_in_order_until_it_fails_is_overdue_or_waits_for_a_pod() {
    let growing = |step: &str, condition: &str, seconds| {
        let condition = json!({"type": condition, "status": "True", "message": "too large", "lastTransitionTime": ago(seconds)});
        let status = json!({"capacity": {"storage": "1Gi"}, "allocatedResourceStatuses": {"storage": step}, "conditions": [condition]});
        with(
            data(),
            json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}, "status": status}),
        )
    };
    let on_node = |seconds| growing("NodeResizePending", "FileSystemResizePending", seconds);
    let failed = [(ResizeFailed, Warning)];
    expect(&[on_node(200)], &[], &[(ResizePending, Info)], &["1Gi to 2Gi", "needs no restart"]);
    expect(&[on_node(900)], &[], &[(ResizePending, Warning)], &["Restart the pod"]);
    expect(
        &[on_node(200), node("a")],
        &[db(), va()],
        &[(ResizePending, Warning)],
        &["waits for a pod"],
    );
    expect(
        &[growing("ControllerResizeInfeasible", "ControllerResizeError", 5)],
        &[],
        &failed,
        &["too large", "will not help"],
    );
    expect(
        &[growing("ControllerResizeInProgress", "ControllerResizeError", 200)],
        &[],
        &failed,
        &["too large"],
    );
    let by_kubelet =
        warning(&db(), "VolumeResizeFailed", r#"failed for volume "pv": busy"#, (100, 5));
    expect(&[on_node(200), by_kubelet.clone()], &[], &failed, &["busy"]);
    let overcome = warning(&data(), "VolumeResizeFailed", "conflict", (300, 250));
    expect(&[on_node(200), overcome.clone()], &[], &[(ResizePending, Info)], &[]);
    expect(&[overcome, by_kubelet], &[], &[], &[]);

    let changing = |status| {
        with(
            data(),
            json!({"status": {"modifyVolumeStatus": {"targetVolumeAttributesClassName": "gold", "status": status}}}),
        )
    };
    let refusal = warning(&data(), "VolumeModifyFailed", "iops too high", (300, 5));
    expect(
        &[changing("Infeasible"), refusal.clone()],
        &[],
        &[(ModifyFailed, Warning)],
        &["gold", "iops too high", "will not help"],
    );
    expect(&[changing("InProgress"), refusal], &[], &[(ModifyFailed, Warning)], &["iops too high"]);
    expect(&[changing("Pending")], &[], &[(ModifyPending, Warning)], &["does not exist"]);
}

#[test]
fn a_release_that_is_held_names_what_holds_it_and_what_is_at_stake() {
    let held =
        |finalizer| with(deleted(data(), 600), json!({"metadata": {"finalizers": [finalizer]}}));
    let deleting = with(pv(), json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}));
    let (warned, stuck) = ([(ClaimHeld, Warning)], [(PersistentVolumeStuck, Warning)]);
    expect(
        &[held("kubernetes.io/pvc-protection"), deleting.clone()],
        &[],
        &warned,
        &["next restart destroys the data", "Retain"],
    );
    let by_snapshot = held("snapshot.storage.kubernetes.io/pvc-as-source-protection");
    expect(
        &[by_snapshot, snapshot(json!({"error": {"message": "no class"}}))],
        &[],
        &warned,
        &["VolumeSnapshot ns/nightly", "no class"],
    );

    let released = |volume: Value, seconds| {
        let status = json!({"phase": "Released", "lastPhaseTransitionTime": ago(seconds)});
        with(volume, json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}, "status": status}))
    };
    let gone = [db(), data(), va()];
    expect(&[released(pv(), 20), node("a")], &gone, &[(PersistentVolumeStuck, Info)], &[]);
    let failure = warning(&pv(), "VolumeFailedDelete", "still mapped", (800, 5));
    expect(&[released(pv(), 900), node("a"), failure], &gone, &stuck, &["still mapped"]);
    let on_lost_node = released(pinned_to("kubernetes.io/hostname", "c"), 900);
    expect(
        &[on_lost_node, node("a")],
        &gone,
        &stuck,
        &["Only c can reach it, and that no longer exists"],
    );
}
