//! Attaching, detaching and placing.

use FindingReason::*;
use Severity::{Critical, Info, Warning};
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::fixtures::*;
use crate::cache::Cache;
use crate::findings::*;
use crate::samples::*;

#[test]
fn a_healthy_cluster_has_no_findings() {
    expect(&[], &[], &[], &[]);
    expect(&[down("b")], &[], &[], &[]);
    expect(&[node("a")], &[db(), va()], &[], &[]);
    expect(&[csi_node("a", 1)], &[], &[], &[]);
}

#[test]
fn each_step_of_an_ordinary_move_is_only_information() {
    let moving = [(MultiAttachMoving, Info)];
    expect(
        &[deleted(db(), -20), next("b", 10)],
        &[],
        &moving,
        &["is moving from node a", "Waiting will help"],
    );
    expect(&[deleted(db(), -3000), next("b", 600)], &[], &moving, &["pod ns/db is stopping"]);
    expect(&[next("b", 12)], &[db()], &moving, &["unmounting"]);
    expect(&[next("b", 16), deleted(va(), 3)], &[db()], &moving, &["detaching"]);
    expect(&[next("b", 16), node("a")], &[db(), va()], &[(AttachPending, Info)], &[]);
    expect(&[next("", 1)], &[db()], &[(DetachPending, Info)], &[]);
    expect(&[deleted(va(), 3)], &[db()], &[(DetachPending, Info)], &[]);
    expect(&[deleted(va(), 3)], &[db(), node("a")], &[(OrphanedAttachment, Info)], &[]);
}

#[test]
fn a_move_that_does_not_happen_is_stuck() {
    let stuck = [(MultiAttachStuck, Critical)];
    expect(
        &[next("b", 600)],
        &[],
        &stuck,
        &[
            "pod ns/db is using it on node a",
            "ns/next on node b waits",
            "will not help",
            "kubectl describe pod db -n ns",
        ],
    );
    let both = [stuck[0], (UnmountStuck, Critical)];
    expect(&[next("b", 600), deleted(db(), 500)], &[], &both, &["is stuck on node a"]);
    expect(&[next("b", 600), deleted(va(), 500)], &[db()], &stuck, &["it is detaching"]);
    let shared = with(pv(), json!({"spec": {"accessModes": ["ReadWriteMany"]}}));
    expect(
        &[next("b", 600), shared],
        &[],
        &[(AttachPending, Critical)],
        &["kube-controller-manager"],
    );
}

#[test]
fn a_failed_node_holds_its_volume_until_it_is_fenced() {
    let (held, a) = ([(HeldOnFailedNode, Critical)], listing(down("a")));
    let words = [
        "held by terminating pod ns/db on node a, which has not been Ready for 15m",
        "Waiting will not help",
        "moorage fence a --powered-off",
    ];
    expect(&[a.clone(), deleted(db(), 500)], &[], &held, &words);
    expect(
        &[a.clone(), next("b", 5)],
        &[],
        &held,
        &["held by pod ns/db", "only if the node comes back"],
    );
    expect(&[a.clone(), next("b", 5)], &[db()], &held, &["still attached", "6 minutes"]);
    expect(&[], &[node("a")], &held, &["no longer exists"]);
    let taint = json!({"key": "node.kubernetes.io/out-of-service", "timeAdded": ago(5)});
    expect(&[with(a, json!({"spec": {"taints": [taint]}}))], &[], &held, &["Waiting will help"]);
}

#[test]
fn errors_are_quoted_and_sorted_by_what_failed() {
    let failing =
        |error: Value| with(va(), json!({"status": {"attached": false, "attachError": error}}));
    let waiting = aged(pod("db", "a", "data"), 60);
    expect(
        &[failing(json!({"message": "no\ndisk"})), waiting.clone()],
        &[],
        &[(AttachError, Critical)],
        &[r#""no\ndisk""#],
    );
    for full in [
        json!({"message": "full", "errorCode": 8}),
        json!({"message": "rpc error: code = ResourceExhausted desc = full"}),
    ] {
        expect(&[failing(full), waiting.clone()], &[], &[(OutOfSlots, Critical)], &[]);
    }
    let detach = with(deleted(va(), 7200), json!({"status": {"detachError": {"message": "busy"}}}));
    expect(std::slice::from_ref(&detach), &[db()], &[(DetachError, Warning)], &["busy"]);
    expect(
        &[detach],
        &[db(), node("a")],
        &[(OrphanedAttachment, Warning)],
        &["node a is gone", "failing for 2h: \"busy\"", "kubectl describe"],
    );
    expect(
        &[with(va(), json!({"status": {"attached": false}})), waiting],
        &[],
        &[(AttachPending, Critical)],
        &["attacher of"],
    );
}

#[test]
fn an_attachment_is_an_orphan_without_its_node_volume_or_pod() {
    let orphan = [(OrphanedAttachment, Warning)];
    expect(&[], &[db(), node("a")], &orphan, &["its node a is gone"]);
    expect(&[], &[db(), data(), pv()], &orphan, &["its PersistentVolume pv is gone"]);
    expect(&[], &[db()], &orphan, &["no pod on node a uses it"]);
}

#[test]
fn a_running_cache_knows_when_the_pod_went() {
    for (seconds, expected) in [(10, (DetachPending, Info)), (600, (OrphanedAttachment, Warning))] {
        let (mut cache, mut releases) = (cluster(&[], &[]), Releases::default());
        let mut take = |cache: &mut Cache, objects: &[Value]| {
            objects.iter().for_each(|object| cache.take(object));
            for change in cache.settle().volumes {
                releases.note(&change, NOW - SignedDuration::from_secs(seconds));
            }
            found_with(cache, &Gaps::default(), &releases)
        };
        let found = take(&mut cache, &[db()]);
        assert_eq!((found[0].reason(), found[0].severity()), expected);
        assert_eq!(take(&mut cache, &[va(), node("a")]), []);
        assert_eq!(releases.last(&csi("h")), None);
    }
}

#[test]
fn data_on_a_lost_node_or_in_a_lost_zone_is_beyond_failover() {
    let pinned = [(PinnedToLostNodes, Critical)];
    let local = with(
        pinned_to("kubernetes.io/hostname", "a"),
        json!({"spec": {"csi": null, "local": {"path": "/dev/sdb"}}}),
    );
    let words = [
        "is on a lost node, a, which no longer exists; failover cannot help",
        "Pod ns/next needs it",
    ];
    expect(&[local.clone(), next("", 600)], &[db(), va(), node("a")], &pinned, &words);
    expect(
        std::slice::from_ref(&local),
        &[db(), va(), node("a")],
        &[(PinnedToLostNodes, Warning)],
        &[],
    );
    let host = with(down("a"), json!({"metadata": {"labels": {"kubernetes.io/hostname": "a"}}}));
    expect(&[local, host.clone()], &[va()], &pinned, &["has not been Ready for 15m"]);
    expect(&[pinned_to("kubernetes.io/hostname", "a"), listing(host)], &[], &pinned, &[]);

    let zonal = pinned_to("topology.kubernetes.io/zone", "east");
    expect(
        &[zonal.clone(), next("", 600), node("a")],
        &[db(), va()],
        &pinned,
        &["in a lost zone, east, which has no nodes"],
    );
    expect(&[zonal, node("a")], &[db(), va()], &[], &[]);
}

#[test]
fn a_pod_that_fits_nowhere_says_why() {
    let second = |volume: Value| {
        let rename = json!({"metadata": {"name": "pv2"}, "spec": {"csi": {"volumeHandle": "h2"}, "claimRef": {"name": "more"}}});
        let claim =
            with(data(), json!({"metadata": {"name": "more"}, "spec": {"volumeName": "pv2"}}));
        vec![with(volume, rename), claim]
    };
    let full = |seconds| {
        [second(pv()), vec![csi_node("a", 1), down("b"), aged(pod("web", "", "more"), seconds)]]
            .concat()
    };
    expect(
        &full(600),
        &[],
        &[(OutOfSlots, Critical)],
        &["on a, the node has too few free attach slots", "moorage fit web -n ns"],
    );
    expect(&full(60), &[], &[(OutOfSlots, Info)], &[]);
    expect(&[second(pv()), vec![aged(pod("web", "", "more"), 600)]].concat(), &[], &[], &[]);

    let zoned = |name, zone| with(node(name), json!({"metadata": {"labels": {"zone": zone}}}));
    let volumes = ["data", "more"]
        .map(|claim| json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}}));
    let both = with(next("", 600), json!({"spec": {"volumes": volumes}}));
    let torn = [
        second(pinned_to("zone", "west")),
        vec![pinned_to("zone", "east"), zoned("a", "east"), zoned("b", "west"), both],
    ];
    expect(
        &torn.concat(),
        &[db(), va()],
        &[(NoNodeFits, Critical)],
        &["node affinity", "ns/data is in east, and claim ns/more in west", "will not help"],
    );
}

#[test]
fn a_pod_on_a_node_that_cannot_give_it_its_volume_says_why() {
    let (waiting, unsuitable) = (aged(pod("db", "a", "data"), 600), [(NodeUnsuitable, Critical)]);
    let once = with(data(), json!({"spec": {"accessModes": ["ReadWriteOncePod"]}}));
    let bare = with(csi_node("a", 25), json!({"spec": {"drivers": []}}));
    expect(&[aged(pod("web", "a", "typo"), 600)], &[], &[(ClaimMissing, Critical)], &["ns/typo"]);
    expect(
        &[waiting.clone(), node("a")],
        &[pv(), va()],
        &unsuitable,
        &["pv, which does not exist"],
    );
    expect(&[waiting.clone(), pinned_to("zone", "east")], &[], &unsuitable, &["cannot reach"]);
    expect(&[waiting, bare.clone()], &[], &unsuitable, &["is not registered"]);
    expect(&[aged(pod("db", "a", "data"), 60), bare.clone()], &[], &[(NodeUnsuitable, Info)], &[]);
    expect(&[bare], &[], &[], &[]);
    expect(&[next("a", 600), once], &[], &unsuitable, &["pod ns/db has it"]);
}

#[test]
fn a_volume_that_has_left_a_dead_node_is_not_on_it_whatever_its_kubelet_last_said() {
    let dead = with(down("a"), json!({"status": {"volumesInUse": [csi("h")]}}));
    let cache = cluster(&[dead], &[db(), va()]);
    assert_eq!(cache.volumes().get(&csi("h")).unwrap().nodes.len(), 0);
    assert_eq!(found_with(&cache, &Gaps::default(), &Releases::default()), []);
}

#[test]
fn waiting_is_promised_to_help_only_for_a_time() {
    let released = |seconds| {
        with(
            pv(),
            json!({"status": {"phase": "Released", "lastPhaseTransitionTime": ago(seconds)}}),
        )
    };
    let finished = |seconds| {
        let conditions = json!([{"type": "Ready", "lastTransitionTime": ago(seconds)}]);
        with(db(), json!({"status": {"phase": "Succeeded", "conditions": conditions}}))
    };
    for (seconds, expected) in [(10, (DetachPending, Info)), (600, (OrphanedAttachment, Warning))] {
        expect(&[released(seconds)], &[db(), data()], &[expected], &[]);
        expect(&[finished(seconds)], &[], &[expected], &[]);
    }
    for (added, words) in [(json!(null), "only if"), (json!(ago(60)), "will not help")] {
        let taint = json!({"key": "node.kubernetes.io/out-of-service", "timeAdded": added});
        let tainted = with(listing(down("a")), json!({"spec": {"taints": [taint]}}));
        expect(&[tainted], &[], &[(HeldOnFailedNode, Critical)], &[words]);
    }
}

#[test]
fn a_node_over_its_limit_and_a_declaration_on_no_node_are_found() {
    expect(&[csi_node("a", 0)], &[], &[(OverLimit, Warning)], &["1 volumes", "it has 0"]);
    let stamp = json!({"user": "backup", "time": ago(5)});
    let declared = |node: &str| {
        let spec =
            json!({"volume": "abc", "declared": stamp, "nodes": {node: {"declared": stamp}}});
        json!({"apiVersion": "moorage.io/v1", "kind": "VolumeDeclaration", "metadata": {"name": "volume-ba7816bf8f01cfea414140de5dae2223"}, "spec": spec})
    };
    expect(&[declared("b")], &[], &[], &[]);
    expect(
        &[declared("x; reboot")],
        &[],
        &[(OrphanedDeclaration, Warning)],
        &[r#"-d '{"node":"x; reboot","volume":"abc"}'"#, "/DeleteNode"],
    );
}
