//! Scheduling, mounting, using and unmounting.

use FindingReason::*;
use Severity::{Critical, Info, Warning};
use moorage_proto::volumecache::v1::Verdict;
use serde_json::{Value, json};

use super::fixtures::*;
use crate::findings::*;
use crate::samples::*;

const NO_FSCK: &str = r#"MountVolume.MountDevice failed for volume "pv" : bad superblock"#;

#[test]
fn a_volume_that_confines_a_pod_to_nodes_that_refuse_it_is_named() {
    let (east, west) = (zoned(node("a"), "east"), zoned(node("b"), "west"));
    let zonal = pinned_to("topology.kubernetes.io/zone", "east");
    let with_pod = |pod: Value, a: &Value| [zonal.clone(), a.clone(), west.clone(), pod];
    let (gone, confined) = ([db(), va()], [(ConfinedByVolume, Critical)]);
    let no_cpu = "0/2 nodes are available: 1 Insufficient cpu, 1 node(s) had volume node affinity conflict. preemption: no";
    expect(
        &with_pod(refused(next("", 600), no_cpu), &east),
        &gone,
        &confined,
        &["ns/data", "node a, in zone east", "Insufficient cpu"],
    );
    expect(
        &with_pod(refused(next("", 20), no_cpu), &east),
        &gone,
        &[(ConfinedByVolume, Info)],
        &[],
    );
    let cordoned = with(east.clone(), json!({"spec": {"unschedulable": true}}));
    expect(&with_pod(next("", 600), &cordoned), &gone, &confined, &["cordoned"]);

    let nowhere = refused(
        next("", 600),
        "0/2 nodes are available: 1 Insufficient cpu, 1 node(s) had untolerated taint.",
    );
    expect(&with_pod(nowhere.clone(), &east), &gone, &[(ConfinedByVolume, Info)], &[]);
    expect(&[nowhere, node("a")], &gone, &[], &[]);
    let full =
        refused(next("", 600), "0/2 nodes are available: 2 node(s) exceed max volume count.");
    expect(&[full, node("a")], &gone, &[(OutOfSlots, Critical)], &["max volume count"]);
}

#[test]
fn a_failing_mount_is_quoted_only_while_the_pod_waits_for_it() {
    let failure = |times| warning(&db(), "FailedMount", NO_FSCK, times);
    let timeout =
        warning(&db(), "FailedMount", "Unable to attach or mount volumes: timed out", (400, 1));
    expect(
        &[creating(600), failure((590, 100)), timeout],
        &[],
        &[(MountFailed, Critical)],
        &["claim ns/data", "node a", "bad superblock"],
    );
    expect(&[creating(60), failure((50, 5))], &[], &[(MountFailed, Critical)], &[]);
    expect(&[creating(10), failure((5, 5))], &[], &[(MountFailed, Info)], &[]);
    let raw = warning(&db(), "FailedMapVolume", "MapVolume.SetUpDevice failed", (590, 5));
    expect(&[creating(600), raw], &[], &[(MountFailed, Critical)], &["SetUpDevice"]);

    expect_verdict(&[failure((590, 100))], Verdict::Clear, "");
    let successor = with(creating(5), json!({"metadata": {"uid": "another"}}));
    expect(&[successor, failure((590, 100))], &[], &[(MountPending, Info)], &[]);
    let pulling = normal(&db(), "Pulling", "Pulling image \"large\"", 500);
    expect_verdict(
        &[creating(600), failure((590, 520)), pulling],
        Verdict::OtherCause,
        "Pulling image",
    );

    let lost = json!({"type": "PodReadyToStartContainers", "status": "False", "lastTransitionTime": ago(300)});
    let ended = json!({"state": {"terminated": {"exitCode": 255, "reason": "Unknown"}}});
    let rebooted = with(with_container(db(), ended), json!({"status": {"conditions": [lost]}}));
    expect(
        &[rebooted, normal(&db(), "Pulled", "", 3000), failure((290, 5))],
        &[],
        &[(MountFailed, Critical)],
        &[],
    );
    let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": ago(8000)}]}});
    expect(
        &[with(db(), ready), failure((590, 5))],
        &[],
        &[(MountFailed, Warning)],
        &["no longer mounts"],
    );
}

#[test]
fn the_other_group_of_events_counts_the_same() {
    let event = json!({
        "kind": "Event",
        "metadata": {"namespace": "ns", "name": "e"},
        "regarding": {"kind": "Pod", "namespace": "ns", "name": "db", "uid": "uid-db"},
        "type": "Warning", "reason": "FailedMount", "note": NO_FSCK,
        "eventTime": ago(100), "series": {"lastObservedTime": ago(5)},
    });
    expect(&[creating(100), event], &[], &[(MountFailed, Critical)], &["bad superblock"]);
}

#[test]
fn a_pod_whose_only_volume_is_a_missing_secret_is_found() {
    let volumes = json!([{"name": "tls", "secret": {"secretName": "web-tls"}}]);
    let web = with(
        creating(600),
        json!({"metadata": {"name": "web", "uid": "uid-web"}, "spec": {"volumes": volumes}}),
    );
    let words = r#"MountVolume.SetUp failed for volume "tls" : secret "web-tls" not found"#;
    let failure = warning(&web, "FailedMount", words, (590, 5));
    expect(
        &[web.clone(), failure],
        &[],
        &[(MountFailed, Critical)],
        &["Secret web-tls", words, "get secrets -n ns"],
    );
    expect(&[aged(web.clone(), 9000)], &[], &[(MountPending, Warning)], &["Secret web-tls"]);
    let answer =
        explain(&cluster(&[web], &[]), &Gaps::default(), SubjectKind::Pod, "ns/web").unwrap();
    assert!(
        answer.verdict() == Verdict::CannotTell && answer.verdict_reasons[0].contains("web-tls")
    );
}

#[test]
fn a_pod_that_has_not_started_is_a_finding_without_any_event_unless_something_else_holds_it() {
    expect(
        &[creating(9000)],
        &[],
        &[(MountPending, Critical)],
        &["claim ns/data", "Events expire"],
    );
    expect(&[creating(20)], &[], &[(MountPending, Info)], &[]);
    expect(
        &[creating(600), normal(&db(), "SuccessfulAttachVolume", "", 10)],
        &[],
        &[(MountPending, Info)],
        &[],
    );
    let grouped = with(creating(600), json!({"spec": {"securityContext": {"fsGroup": 1}}}));
    expect(std::slice::from_ref(&grouped), &[], &[(MountPending, Critical)], &["OnRootMismatch"]);
    let progress =
        warning(&db(), "VolumePermissionChangeInProgress", "processed 9 files", (500, 5));
    expect(
        &[grouped, progress],
        &[],
        &[(OwnershipChangeSlow, Critical)],
        &["9 files", "Waiting will help"],
    );
    let conflict = normal(&db(), "SELinuxLabelConflict", "conflicts with pod other", 500);
    expect(
        &[creating(600), conflict],
        &[],
        &[(MountFailed, Critical)],
        &["conflicts with pod other"],
    );

    let waiting = |reason, words| {
        with_container(
            creating(600),
            json!({"state": {"waiting": {"reason": reason, "message": words}}}),
        )
    };
    expect_verdict(
        &[waiting("ImagePullBackOff", "no space left on device")],
        Verdict::OtherCause,
        "ImagePullBackOff",
    );
    expect_verdict(
        &[waiting("CreateContainerConfigError", "secret \"env\" not found")],
        Verdict::OtherCause,
        "env",
    );
    expect_verdict(
        &[creating(600), warning(&db(), "FailedCreatePodSandBox", "no IPs", (590, 5))],
        Verdict::OtherCause,
        "no IPs",
    );
    let bad_path = waiting(
        "CreateContainerConfigError",
        r#"failed to prepare subPath for volumeMount "data""#,
    );
    expect(&[bad_path], &[], &[(MountFailed, Critical)], &["claim ns/data", "subPath"]);
}

#[test]
fn a_container_that_dies_is_put_down_to_a_volume_only_for_a_file_on_it() {
    for (words, state) in [
        ("starting\ncannot open /data/lock: Read-only file system\nbye", "is read-only"),
        (r#"could not write to file "pg_wal/x": No space left on device"#, "is full"),
        ("read /data/a: input/output error", "I/O errors"),
        ("mkdir: cannot create directory '/data/db': Permission denied", "fsGroup"),
    ] {
        expect(&[crashing(words)], &[], &[(FileSystemError, Critical)], &["claim ns/data", state]);
    }
    for words in [
        "open /tmp/pid: read-only file system",
        "write /dataset/a: no space left on device",
        "inotify_add_watch: no space left on device",
        "bind: permission denied",
    ] {
        expect_verdict(&[crashing(words)], Verdict::CannotTell, "only its log");
    }
}

#[test]
fn storage_that_a_node_finds_unhealthy_concerns_the_volumes_of_that_mode_there() {
    let (gone, slow) = ("StorageUnreachable", "StorageDegraded");
    for (node, condition, severity) in [
        ("a", json!({"status": gone}), Some(Critical)),
        ("a", json!({"status": slow, "accessMode": "ReadWriteOnce"}), Some(Warning)),
        ("a", json!({"status": gone, "volumeMode": "Filesystem"}), Some(Critical)),
        ("a", json!({"status": gone, "accessMode": "ReadWriteMany"}), None),
        ("a", json!({"status": gone, "volumeMode": "Block"}), None),
        ("b", json!({"status": gone}), None),
    ] {
        let changed = with_storage_health(node, with(condition, json!({"message": "no path"})));
        match severity {
            Some(it) => expect(&[changed], &[], &[(VolumeUnhealthy, it)], &["ns/data", "no path"]),
            None => expect(&[changed], &[], &[], &[]),
        }
    }
}

#[test]
fn volume_health_is_found_in_events_and_in_statuses_until_it_is_normal() {
    let (unhealthy, abnormal) = ([(VolumeUnhealthy, Warning)], "VolumeConditionAbnormal");
    let event = warning(&data(), abnormal, "replica lost", (900, 60));
    expect(std::slice::from_ref(&event), &[], &unhealthy, &["replica lost"]);
    expect(&[event, normal(&data(), "VolumeConditionNormal", "", 30)], &[], &[], &[]);
    expect(
        &[warning(&db(), abnormal, "stale mount", (900, 60))],
        &[],
        &unhealthy,
        &["stale mount"],
    );
    expect(&[warning(&db(), abnormal, "stale mount", (3000, 2000))], &[], &[], &[]);
    let health = |status| json!({"name": "data", "healthConditions": [{"status": status, "reason": "Gone"}]});
    expect(
        &[with(data(), json!({"status": {"healthStatus": health("Degraded")}}))],
        &[],
        &unhealthy,
        &["Degraded"],
    );
    expect(
        &[with(db(), json!({"status": {"volumeHealth": [health("Inaccessible")]}}))],
        &[],
        &[(VolumeUnhealthy, Critical)],
        &["ns/data"],
    );
    let both = [with(health("Degraded"), json!({"name": "logs"})), health("DataLoss")];
    expect(
        &[with(db(), json!({"status": {"volumeHealth": both}}))],
        &[],
        &[(VolumeUnhealthy, Critical), (VolumeUnhealthy, Warning)],
        &["DataLoss"],
    );
}

#[test]
fn a_pod_that_stays_terminating_is_an_unmount_and_its_attachment_no_orphan() {
    let ended = |due, grace| {
        let pod =
            with_container(deleted(db(), due), json!({"state": {"terminated": {"exitCode": 0}}}));
        with(
            pod,
            json!({"metadata": {"deletionGracePeriodSeconds": grace}, "status": {"phase": "Succeeded"}}),
        )
    };
    let stuck = [(UnmountStuck, Warning)];
    expect(&[ended(600, 30)], &[], &stuck, &["ns/db", "node a", "unmount claim ns/data"]);
    expect(&[ended(-20, 30)], &[], &[(UnmountStuck, Info)], &[]);
    expect(&[deleted(db(), 600)], &[], &stuck, &["have not stopped"]);
    let kept = with(ended(600, 0), json!({"metadata": {"finalizers": ["example.com/keep"]}}));
    let cache = cluster(&[kept, node("a")], &[va()]);
    let answer = explain(&cache, &Gaps::default(), SubjectKind::Pod, "ns/db").unwrap();
    assert!(
        answer.verdict() == Verdict::OtherCause
            && answer.verdict_reasons[0].contains("example.com/keep")
    );
}

#[test]
fn a_crash_loop_stays_critical_while_the_container_is_up_for_a_moment() {
    let again = |seconds| {
        let mut pod = crashing("write /data/a: no space left on device");
        let status = &mut pod["status"]["containerStatuses"][0];
        (status["state"], status["ready"]) =
            (json!({"running": {"startedAt": ago(seconds)}}), json!(true));
        status["lastState"]["terminated"]["finishedAt"] = json!(ago(seconds + 10));
        pod
    };
    expect(&[again(2)], &[], &[(FileSystemError, Critical)], &[]);
    expect(&[again(300)], &[], &[(FileSystemError, Info)], &["runs again"]);
    expect_verdict(&[again(3000)], Verdict::Clear, "");
}

#[test]
fn traps_that_leave_no_error_are_named() {
    let twice = ["one", "two"]
        .map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": "data"}}));
    expect(
        &[with(creating(600), json!({"spec": {"volumes": twice}}))],
        &[],
        &[(MountPending, Critical)],
        &["twice"],
    );
    let unlisted = with(node("a"), json!({"status": {"volumesInUse": [csi("h")]}}));
    expect(
        &[creating(600), unlisted],
        &[],
        &[(MountPending, Critical)],
        &["does not list it as attached"],
    );
    let status = json!({"phase": "Failed", "reason": "Evicted", "message": r#"Usage of EmptyDir volume "tmp" exceeds the limit"#});
    expect(
        &[with(db(), json!({"status": status})), node("a")],
        &[va()],
        &[(FileSystemError, Info)],
        &["sizeLimit"],
    );
}

#[test]
fn the_event_that_says_most_is_the_one_quoted() {
    let failed = [(MountFailed, Critical)];
    let token = r#"MountVolume.SetUp failed for volume "kube-api-access-x" : failed to sync configmap cache"#;
    let (token, real) = (warning(&db(), "FailedMount", token, (5, 5)), |last| {
        warning(&db(), "FailedMount", NO_FSCK, (3000, last))
    });
    expect(
        &[creating(3000), token.clone(), real(100)],
        &[],
        &failed,
        &["bad superblock", "snapshot"],
    );
    expect(&[creating(3000), token, real(2900)], &[], &failed, &["failed to sync"]);
    let refusal = "Unable to attach or mount volumes: unmounted volumes=[data]: volume data has volumeMode Block";
    expect(
        &[creating(600), warning(&db(), "FailedMount", refusal, (590, 5))],
        &[],
        &failed,
        &["volumeMode Block"],
    );

    let state = json!({"state": {"waiting": {"reason": "CreateContainerError", "message": "context deadline exceeded"}}});
    let timing_out = with_container(creating(600), state);
    expect_verdict(std::slice::from_ref(&timing_out), Verdict::CannotTell, "deadline");
    let relabelling = warning(
        &db(),
        "Failed",
        "Error: Currently at stage container volume configuration",
        (590, 5),
    );
    expect(&[timing_out, relabelling], &[], &failed, &["volume configuration"]);

    let conditions = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    let unready = with(with_container(db(), json!({"state": {"running": {}}})), conditions);
    let probe = |path| {
        warning(
            &db(),
            "Unhealthy",
            &format!("probe failed: touch: {path}: Read-only file system"),
            (590, 5),
        )
    };
    expect(
        &[unready.clone(), probe("/data/a")],
        &[],
        &[(FileSystemError, Critical)],
        &["ns/data is read-only"],
    );
    expect_verdict(&[unready, probe("/etc/a")], Verdict::CannotTell, "not Ready");
    expect_verdict(&[probe("/data/a")], Verdict::Clear, "");
}
