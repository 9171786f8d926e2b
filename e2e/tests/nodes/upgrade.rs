//! `helm upgrade` from release 0.1.0's chart, while calls go on.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use moorage_e2e::objects::{self, With, text};
use moorage_e2e::{Node, RealCluster, eventually};
use serde_json::{Value, json};
use tokio::time::{MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;

use crate::observe::explain;
use crate::release::{CHART, Release, helm};

const RELEASED_CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../released/0.1.0/chart.tgz");
/// Names that release's own binary. Without it, the old chart runs today's.
const RELEASED_BINARY: &str = "MOORAGE_SANDBOX_RELEASED_BINARY";

const ADD_VOLUME: &str = "volumecache.v1.AttachDetachCacheService/AddVolume";
const VOLUME_EXISTS: &str = "volumecache.v1.AttachDetachCacheService/VolumeExists";
const LIST_FAILURES: &str = "nodehealth.v1.NodeHealthService/ListNodeFailures";
/// Calls that any replica answers, and calls that only a leader does.
const READS: [&str; 4] = [
    "volumecache.v1.VolumeService/ListVolumes",
    "diskaction.v1.DiskActionService/ListDisks",
    "csiupdater.v1.AttachLimitService/ListAttachLimits",
    LIST_FAILURES,
];

#[tokio::test(flavor = "multi_thread")]
async fn an_upgrade_from_the_first_release_fails_no_call_and_keeps_what_was_stored() -> Result<()> {
    let cluster = RealCluster::start(2).await?;
    explain(&cluster, upgrade(&cluster).await).await
}

async fn upgrade(cluster: &RealCluster) -> Result<()> {
    let old_binary = match std::env::var_os(RELEASED_BINARY) {
        Some(path) => Path::new(&path).to_owned(),
        None => moorage_e2e::binary::locate().await?,
    };
    tokio::try_join!(cluster.load_image(), cluster.load_image_of(&old_binary, "old"))?;
    let values = json!({"nodeHealth": {"failureThreshold": "1s"}});
    let old_values = values.clone().with(json!({"image": {"tag": "old"}}));
    let release = Release::install(cluster, RELEASED_CHART, &old_values).await?;

    // It is not a Linux node, so that no agent waits to run on it.
    let windows = json!({"metadata": {"labels": {"kubernetes.io/os": "windows"}}});
    let dead = objects::node_with_ready("dead", "Unknown", Timestamp::now()).with(windows);
    cluster.create(&dead).await?;
    release.available().await?;
    let (caller, lun) = (cluster.node("n1")?, json!({"volume": "lun"}));
    release.call(caller, ADD_VOLUME, &lun).await?;
    let before = eventually("the failure is recorded", || stored(cluster)).await?;
    let failures = release.call(caller, LIST_FAILURES, &json!({})).await?;
    let old_pods: Vec<_> = release.pods().await?.iter().map(objects::key).collect();

    let done = CancellationToken::new();
    let rollout = async {
        let _done = done.drop_guard_ref();
        helm(cluster, "upgrade", CHART, &values).await?;
        release.available().await
    };
    let (rollout, answers) = tokio::join!(rollout, steady_calls(&release, caller, &done));
    rollout?;
    let failed: Vec<_> = answers.iter().filter_map(|answer| answer.as_ref().err()).collect();
    ensure!(failed.is_empty(), "of {} calls, these failed: {failed:#?}", answers.len());
    ensure!(answers.len() >= 25, "only {} calls were made", answers.len());
    println!("{} calls were made during the upgrade", answers.len());

    assert!(release.pods().await?.iter().all(|pod| !old_pods.contains(&objects::key(pod))));
    release.never_restarted().await?;
    let after = stored(cluster).await?;
    for (name, kept) in &before {
        assert_eq!(after.get(name), Some(kept), "{name}");
    }
    assert_eq!(release.call(caller, VOLUME_EXISTS, &lun).await?["exists"], true);
    let now = release.call(caller, LIST_FAILURES, &json!({})).await?;
    assert!(failures["failures"][0]["name"].is_string(), "{failures}");
    assert_eq!(now["failures"][0]["name"], failures["failures"][0]["name"]);
    Ok(())
}

/// Reads from each service, and writes, in turn. No call is repeated.
async fn steady_calls(
    release: &Release<'_>,
    from: &Node,
    done: &CancellationToken,
) -> Vec<Result<Value>> {
    let mut pace = interval(Duration::from_millis(200));
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut answers = Vec::new();
    for method in READS.into_iter().chain([ADD_VOLUME]).cycle().take_while(|_| !done.is_cancelled())
    {
        let volume = (method == ADD_VOLUME).then(|| format!("lun-{}", answers.len()));
        let answer = release.call(from, method, &json!({}).with(json!({"volume": volume}))).await;
        answers.push(answer.map_err(|error| anyhow::anyhow!("{}: {error:#}", Timestamp::now())));
        pace.tick().await;
    }
    answers
}

/// The identity and contents of each record and certificate.
async fn stored(cluster: &RealCluster) -> Result<BTreeMap<String, Value>> {
    let mut all = BTreeMap::new();
    for (kind, contents) in
        [("VolumeDeclaration", "spec"), ("NodeFailure", "spec"), ("Secret", "data")]
    {
        let mut found = cluster.list(kind).await?;
        found.retain(|object| !text(&object["type"]).starts_with("helm.sh/"));
        ensure!(!found.is_empty(), "there is no {kind}");
        all.extend(found.iter().map(|object| {
            let name = format!("{kind} {}", objects::key(object));
            (name, json!([object["metadata"]["uid"], object[contents]]))
        }));
    }
    Ok(all)
}
