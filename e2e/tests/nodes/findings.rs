//! The rules for mounts, unmounts and resizes, on what a real kubelet reports.
//!
//! Each case is a namespace with a StatefulSet of one pod. All run at once, since the longest grace
//! period is two minutes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use moorage_e2e::objects::{self, With, items, text};
use moorage_e2e::{Call, Driver, Fault, RealCluster, eventually, eventually_within};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tonic::Status;

use crate::observe::{explain, is_running, once};

/// A namespace, the one reason that it may be reported for, and words that the finding must quote.
const STUCK: [(&str, &str, &str); 15] = [
    ("stage-fails", "MOUNT_FAILED", "bad superblock"),
    ("stage-hangs", "MOUNT_PENDING", "db-0"),
    ("publish-fails", "MOUNT_FAILED", "bad option"),
    ("block-fails", "MOUNT_FAILED", "no such device"),
    ("no-secret", "MOUNT_FAILED", "not found"),
    ("no-config-map", "MOUNT_FAILED", "not found"),
    ("bad-sub-path", "MOUNT_FAILED", "subPath"),
    ("no-host-path", "MOUNT_FAILED", "/var/lib/absent"),
    ("disk-full", "FILE_SYSTEM_ERROR", "No space left on device"),
    ("read-only", "FILE_SYSTEM_ERROR", "Read-only file system"),
    ("unpublish-fails", "UNMOUNT_STUCK", "db-0"),
    ("unpublish-hangs", "UNMOUNT_STUCK", "db-0"),
    ("resize-fails", "RESIZE_FAILED", "bad magic number"),
    ("resize-retried", "RESIZE_FAILED", "the array is busy"),
    ("resize-infeasible", "RESIZE_FAILED", "the largest disk"),
];
/// A namespace that must never be reported, and the verdict on its pod in the end.
const IN_ORDER: [(&str, &str); 5] = [
    ("healthy", "CLEAR"),
    ("slow-stage", "CLEAR"),
    ("rollout", "CLEAR"),
    ("resize", "CLEAR"),
    ("no-image", "OTHER_CAUSE"),
];
const ALL_FOUND_TIMEOUT: Duration = Duration::from_secs(360);

#[tokio::test(flavor = "multi_thread")]
async fn failed_mounts_unmounts_and_resizes_are_named_and_ordinary_work_is_not() -> Result<()> {
    let cluster = RealCluster::start(2).await?;
    explain(&cluster, findings(&cluster).await).await
}

async fn findings(cluster: &RealCluster) -> Result<()> {
    cluster.install_crds().await?;
    let cache = cluster.serve("volume-cache", &[]).await?;
    cache.ready().await?;
    let server = cache.address();
    set_faults(cluster.driver());

    // Every audit counts, from before the first pod, so a false alarm that passes is caught too.
    let ever = Mutex::new(BTreeSet::new());
    let audits = eventually_within(ALL_FOUND_TIMEOUT, "each fault is found", || async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let found = audit(cluster, &["--server", &server]).await?;
        ever.lock().extend(found.keys().cloned());
        names_each_fault(&found)
    });
    tokio::try_join!(audits, run_the_cases(cluster))?;
    let mut false_alarms = ever.into_inner();
    false_alarms.retain(|found| !STUCK.iter().any(|case| (case.0, case.1) == (&found.0, &found.1)));
    // After two minutes, kubelet gives up on a call that hangs, and reports that.
    false_alarms.remove(&("stage-hangs".into(), "MOUNT_FAILED".into()));
    ensure!(false_alarms.is_empty(), "these were reported too: {false_alarms:?}");

    // With nothing installed, the answer is the same.
    let alone = || async { names_each_fault(&audit(cluster, &[]).await?) };
    eventually("each fault is found without a server", alone).await?;
    for (namespace, verdict) in IN_ORDER {
        let args = ["why", "pod/db-0", "-n", namespace, "-o", "json", "--server", &server];
        let answer = cluster.moorage(&args).stdout().await?;
        let answer: Value = serde_json::from_str(&answer)?;
        ensure!(text(&answer["verdict"]).ends_with(verdict), "{namespace}: {answer:#}");
    }

    cluster.driver().heal(Call::NodeStage, "stage-hangs/data-db-0");
    cluster.driver().heal(Call::NodeUnpublish, "unpublish-hangs/data-db-0");
    eventually("the findings go with their causes", || async {
        let found = audit(cluster, &["--server", &server]).await?;
        ensure!(!found.keys().any(|(namespace, _)| namespace.ends_with("hangs")), "{found:#?}");
        Ok(())
    })
    .await
}

/// The text of the findings, by namespace and reason.
type Found = BTreeMap<(String, String), String>;

async fn audit(cluster: &RealCluster, source: &[&str]) -> Result<Found> {
    let output = cluster.moorage(&["audit", "-o", "json"]).args(source).run().await?;
    let answer: Value = serde_json::from_str(&output.stdout).context(output.stderr)?;
    let mut found = Found::new();
    for finding in items(&answer["findings"]) {
        let reason = text(&finding["reason"]).trim_start_matches("FINDING_REASON_");
        let key = (text(&finding["subject"]["namespace"]).into(), reason.into());
        *found.entry(key).or_default() += &finding.to_string();
    }
    ensure!(output.status.code() == Some((!found.is_empty()).into()), "{}", output.status);
    Ok(found)
}

fn names_each_fault(found: &Found) -> Result<()> {
    let quotes = |namespace: &str, reason: &str, words: &str| {
        found.get(&(namespace.into(), reason.into())).is_some_and(|text| text.contains(words))
    };
    let mut missing = STUCK.to_vec();
    missing.retain(|(namespace, reason, words)| {
        let timed_out =
            *reason == "MOUNT_PENDING" && quotes(namespace, "MOUNT_FAILED", "DeadlineExceeded");
        !quotes(namespace, reason, words) && !timed_out
    });
    ensure!(missing.is_empty(), "{missing:?} are not among {found:#?}");
    Ok(())
}

fn set_faults(driver: &Driver) {
    let fail = |words| Fault::Fail(Status::internal(words));
    let too_large = Fault::Fail(Status::out_of_range("the largest disk has 32Mi"));
    for (namespace, call, fault) in [
        ("stage-fails", Call::NodeStage, fail("bad superblock")),
        ("stage-hangs", Call::NodeStage, Fault::Hang),
        ("slow-stage", Call::NodeStage, Fault::Slow(Duration::from_secs(20))),
        ("publish-fails", Call::NodePublish, fail("bad option")),
        ("block-fails", Call::NodePublish, fail("no such device")),
        ("unpublish-fails", Call::NodeUnpublish, fail("target is busy")),
        ("unpublish-hangs", Call::NodeUnpublish, Fault::Hang),
        ("resize-fails", Call::NodeExpand, fail("bad magic number")),
        ("resize-retried", Call::ControllerExpand, fail("the array is busy")),
        ("resize-infeasible", Call::ControllerExpand, too_large),
    ] {
        driver.inject(call, &format!("{namespace}/data-db-0"), fault);
    }
}

/// Starts every case, makes the changes that some need, and waits until the ordinary ones are done.
async fn run_the_cases(cluster: &RealCluster) -> Result<()> {
    let namespaces = STUCK.iter().map(|case| case.0).chain(IN_ORDER.map(|case| case.0));
    let read_only = json!({"mountOptions": ["ro"]});
    cluster.create(&objects::storage_class("read-only", Driver::NAME).with(read_only)).await?;
    cluster.create_all(namespaces.clone().map(objects::namespace)).await?;
    for namespace in namespaces {
        once(cluster, "ServiceAccount", &format!("{namespace}/default"), |_| true).await?;
        cluster.create(&stateful_set(namespace)).await?;
    }
    let running = async |namespace: &str| {
        let key = format!("{namespace}/db-0");
        once(cluster, "Pod", &key, is_running).await
    };
    for namespace in ["unpublish-fails", "unpublish-hangs"] {
        running(namespace).await?;
        cluster.delete_gracefully("Pod", &format!("{namespace}/db-0")).await?;
    }
    for namespace in ["resize", "resize-fails", "resize-retried", "resize-infeasible"] {
        running(namespace).await?;
        cluster.resize(&format!("{namespace}/data-db-0"), "64Mi").await?;
    }

    // The new pod must go to the other node, so that the volume moves too.
    let old = running("rollout").await?;
    let other = if old["spec"]["nodeName"] == "n1" { "n2" } else { "n1" };
    let pod = json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": other}}});
    cluster.patch("StatefulSet", "rollout/db", json!({"spec": {"template": pod}})).await?;
    let moved = |pod: &Value| pod["spec"]["nodeName"] == other && is_running(pod);
    once(cluster, "Pod", "rollout/db-0", moved).await?;
    running("slow-stage").await?;

    // kubelet finishes a resize when it next looks at the pod, which can take 90 s.
    eventually_within(ALL_FOUND_TIMEOUT, "the ordinary resize is done", || async {
        let status = &cluster.get("PersistentVolumeClaim", "resize/data-db-0").await?["status"];
        ensure!(status["capacity"]["storage"] == "64Mi", "it has {status}");
        Ok(())
    })
    .await
}

/// The StatefulSet of a case.
fn stateful_set(namespace: &str) -> Value {
    let data = json!({"name": "data", "mountPath": "/data"});
    let mounting = |source: Value, sub_path: &str| {
        let mount = json!({"name": "extra", "mountPath": "/extra", "subPath": sub_path});
        (json!({"volumeMounts": [data, mount]}), vec![source.with(json!({"name": "extra"}))])
    };
    let plain = |container| (container, Vec::new());
    let (container, volumes) = match namespace {
        "no-secret" => mounting(json!({"secret": {"secretName": "absent"}}), ""),
        "no-config-map" => mounting(json!({"configMap": {"name": "absent"}}), ""),
        "bad-sub-path" => {
            mounting(json!({"configMap": {"name": "kube-root-ca.crt"}}), "ca.crt/below")
        }
        "no-host-path" => {
            mounting(json!({"hostPath": {"path": "/var/lib/absent", "type": "Directory"}}), "")
        }
        "block-fails" => plain(json!({
            "volumeMounts": null,
            "volumeDevices": [{"name": "data", "devicePath": "/dev/data"}],
        })),
        "disk-full" => plain(json!({"command": ["dd", "if=/dev/zero", "of=/data/log", "bs=1M"]})),
        "read-only" => plain(json!({"command": ["touch", "/data/log"]})),
        "no-image" => plain(json!({"image": "registry.test/absent:1"})),
        _ => plain(json!({})),
    };

    let class = if namespace == "read-only" { namespace } else { Driver::CLASS };
    let mut set = objects::stateful_set(&format!("{namespace}/db"), 1, class);
    let claim = &mut set["spec"]["volumeClaimTemplates"][0]["spec"];
    claim["resources"]["requests"]["storage"] = json!("16Mi");
    claim["volumeMode"] = json!(if namespace == "block-fails" { "Block" } else { "Filesystem" });
    let pod = &mut set["spec"]["template"]["spec"];
    pod["terminationGracePeriodSeconds"] = json!(1);
    pod["volumes"] = json!(volumes);
    let last_words = json!({"terminationMessagePolicy": "FallbackToLogsOnError"});
    pod["containers"][0] = pod["containers"][0].take().with(container).with(last_words);
    set
}
