//! A healthy cluster, ways to spoil it, and ways to ask about it.

use jiff::{SignedDuration, Timestamp};
use moorage_proto::volumecache::v1::{ExplainResponse, Verdict};
use serde_json::{Value, json};

use crate::cache::Cache;
use crate::findings::*;
use crate::samples::*;

pub const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

pub fn ago(seconds: i64) -> String {
    (NOW - SignedDuration::from_secs(seconds)).to_string()
}

pub fn aged(object: Value, seconds: i64) -> Value {
    with(object, json!({"metadata": {"creationTimestamp": ago(seconds)}}))
}

/// Its deletion was due `seconds` ago.
pub fn deleted(object: Value, seconds: i64) -> Value {
    with(object, json!({"metadata": {"deletionTimestamp": ago(seconds)}}))
}

pub fn listing(object: Value) -> Value {
    with(
        object,
        json!({"status": {"volumesAttached": [{"name": csi("h")}], "volumesInUse": [csi("h")]}}),
    )
}

pub fn down(name: &str) -> Value {
    let ready = json!({"type": "Ready", "status": "Unknown", "lastTransitionTime": ago(900)});
    with(node(name), json!({"status": {"conditions": [ready]}}))
}

pub fn pv() -> Value {
    with(
        persistent_volume("pv", "h", "data"),
        json!({"spec": {"accessModes": ["ReadWriteOnce"]}, "status": {"phase": "Bound"}}),
    )
}

pub fn pinned_to(key: &str, value: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    with(pv(), json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}}))
}

pub fn data() -> Value {
    let bound = json!({"metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}, "spec": {"accessModes": ["ReadWriteOnce"]}, "status": {"phase": "Bound"}});
    aged(with(claim("data", "pv"), bound), 9000)
}

pub fn db() -> Value {
    aged(with(pod("db", "a", "data"), json!({"status": {"phase": "Running"}})), 9000)
}

pub fn va() -> Value {
    aged(attachment("pv", "h", "a"), 9000)
}

/// A pod that has wanted the volume on `node` for `seconds`.
pub fn next(node: &str, seconds: i64) -> Value {
    aged(pod("next", node, "data"), seconds)
}

/// Pod `db` runs on `a` with its volume, and `b` is idle. Then `changed` are applied, and `gone` deleted.
pub fn cluster(changed: &[Value], gone: &[Value]) -> Cache {
    let healthy = [
        listing(node("a")),
        node("b"),
        csi_node("a", 25),
        csi_node("b", 25),
        csi_driver(true),
        pv(),
        data(),
        db(),
        va(),
    ];
    let never = |object: &Value| gone.iter().any(|gone| identify(gone) == identify(object));
    Cache::of(healthy.into_iter().chain(changed.iter().cloned()).filter(|object| !never(object)))
}

pub fn found_with(cache: &Cache, gaps: &Gaps, releases: &Releases) -> Vec<Finding> {
    let state = ClusterState { cache, gaps, releases, now: NOW };
    let index = FindingIndex::of(state);
    let mut found: Vec<_> =
        index.everything().map(|found| found.at(NOW)).filter(|it| it.totals.is_none()).collect();
    found.sort_by_key(rank);
    for finding in &found {
        assert!(!finding.command.is_empty() && finding.outlook != 0, "{finding:?}");
    }
    found
}

/// Checks the reasons and severities found, and that the first finding says each of `words`.
#[track_caller]
pub fn expect(
    changed: &[Value],
    gone: &[Value],
    expected: &[(FindingReason, Severity)],
    words: &[&str],
) {
    let found = found_with(&cluster(changed, gone), &Gaps::default(), &Releases::default());
    let kinds: Vec<_> =
        found.iter().map(|finding| (finding.reason(), finding.severity())).collect();
    assert_eq!(kinds, expected, "{found:#?}");
    for word in words {
        let Finding { message, outlook_message, next_step, command, .. } = &found[0];
        assert!(
            [message, outlook_message, next_step, command].iter().any(|text| text.contains(word)),
            "no {word:?} in {found:#?}"
        );
    }
}

/// A Warning about `object`, which has come since `first` seconds ago and last came `last` ago.
pub fn warning(object: &Value, reason: &str, message: &str, (first, last): (i64, i64)) -> Value {
    let metadata = &object["metadata"];
    json!({
        "kind": "Event",
        "metadata": {"namespace": "ns", "name": format!("{}.{reason}.{last}", metadata["name"])},
        "involvedObject": with(metadata.clone(), json!({"kind": object["kind"]})),
        "type": "Warning", "reason": reason, "message": message,
        "firstTimestamp": ago(first), "lastTimestamp": ago(last),
    })
}

pub fn normal(object: &Value, reason: &str, message: &str, seconds: i64) -> Value {
    with(warning(object, reason, message, (seconds, seconds)), json!({"type": "Normal"}))
}

/// `pod` with one container in `state`, which mounts its volume at `/data`.
pub fn with_container(pod: Value, state: Value) -> Value {
    let container =
        json!({"name": "main", "volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    let status = with(json!({"name": "main"}), state);
    with(
        pod,
        json!({"spec": {"containers": [container]}, "status": {"containerStatuses": [status]}}),
    )
}

/// Pod `db`, which came to `a` that long ago and has not started.
pub fn creating(seconds: i64) -> Value {
    let pod = with(aged(db(), seconds), json!({"status": {"phase": "Pending"}}));
    with_container(pod, json!({"state": {"waiting": {"reason": "ContainerCreating"}}}))
}

/// Pod `db`, whose container keeps dying with these words.
pub fn crashing(words: &str) -> Value {
    let ended = json!({"exitCode": 1, "reason": "Error", "message": words, "finishedAt": ago(60)});
    with_container(
        db(),
        json!({"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": ended}}),
    )
}

/// `pod`, which the scheduler refuses with these words.
pub fn refused(pod: Value, words: &str) -> Value {
    let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": words});
    with(pod, json!({"status": {"conditions": [condition]}}))
}

/// The CSINode of `node`, on which the driver reports `condition`.
pub fn with_storage_health(node: &str, condition: Value) -> Value {
    let report = json!({"name": DRIVER, "healthConditions": [condition]});
    with(csi_node(node, 25), json!({"status": {"storageHealth": [report]}}))
}

pub fn ignoring(object: Value, reasons: &str) -> Value {
    with(object, json!({"metadata": {"annotations": {"moorage.io/ignore": reasons}}}))
}

pub fn zoned(node: Value, zone: &str) -> Value {
    with(node, json!({"metadata": {"labels": {"topology.kubernetes.io/zone": zone}}}))
}

pub fn class(provisioner: &str, mode: &str) -> Value {
    json!({"kind": "StorageClass", "metadata": {"name": "fast"}, "provisioner": provisioner, "volumeBindingMode": mode})
}

/// The unbound claim `new`, of class `fast`.
pub fn fresh(seconds: i64) -> Value {
    aged(with(claim("new", ""), json!({"spec": {"storageClassName": "fast"}})), seconds)
}

pub fn explain(
    cache: &Cache,
    gaps: &Gaps,
    kind: SubjectKind,
    key: &str,
) -> Option<ExplainResponse> {
    let state = ClusterState { cache, gaps, releases: &Releases::default(), now: NOW };
    FindingIndex::of(state).explain(state, kind, key)
}

/// Checks that nothing is found, and what is said of pod `db` instead.
#[track_caller]
pub fn expect_verdict(changed: &[Value], verdict: Verdict, words: &str) {
    expect(changed, &[], &[], &[]);
    let answer =
        explain(&cluster(changed, &[]), &Gaps::default(), SubjectKind::Pod, "ns/db").unwrap();
    assert!(
        answer.verdict() == verdict && answer.verdict_reasons.concat().contains(words),
        "{answer:#?}"
    );
}
