//! The real kube-scheduler as a judge.
//!
//! It runs with only the four volume filters, behind one that keeps a pod to its seed's nodes. An
//! extender notes the nodes that pass and refuses them all, so nothing is bound or assumed and no
//! pod's verdict depends on another's.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use axum::Json;
use axum::routing::post;
use moorage_e2e::objects::{self, items, text};
use moorage_e2e::{Sandbox, eventually};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::verdict::{Cause, Verdict};

/// A node is reported by the first of these that refuses it.
const FILTERS: [&str; 5] =
    ["NodeAffinity", "VolumeRestrictions", "NodeVolumeLimits", "VolumeBinding", "VolumeZone"];
pub const OTHER_SEED: &str = "node(s) didn't match Pod's node affinity/selector";

/// The nodes that reached the extender, by pod.
type Passed = Arc<Mutex<HashMap<String, BTreeSet<String>>>>;

/// Starts a scheduler, and returns its verdict on each of `pods` (`namespace/name`).
pub async fn judge(sandbox: &Sandbox, pods: &[String]) -> Result<HashMap<String, Verdict>> {
    let passed = Passed::default();
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let scheduler = sandbox.start_scheduler(configuration(&listener.local_addr()?.to_string()))?;
    let serving = axum::serve(listener, witness(passed.clone())).into_future();
    let _witness = AbortOnDropHandle::new(tokio::spawn(serving));

    let mut verdicts = HashMap::new();
    for pod in pods {
        // The condition is written after the extender has answered.
        let what = format!("kube-scheduler has judged {pod}");
        let condition = eventually(&what, || async {
            let pod = sandbox.get("Pod", pod).await?;
            items(&pod["status"]["conditions"]).first().cloned().context("it has no condition")
        });
        let condition = condition.await.with_context(|| scheduler.log_tail())?;
        ensure!(condition["reason"] == "Unschedulable", "{pod} has no verdict: {condition}");
        let message = text(&condition["message"]).to_owned();
        let feasible = passed.lock().remove(pod).unwrap_or_default();
        let causes = causes(&message).with_context(|| format!("{pod}: {message}"))?;
        verdicts.insert(pod.clone(), Verdict { feasible, causes, words: message });
    }
    scheduler.kill().await?;
    Ok(verdicts)
}

fn configuration(extender: &str) -> Value {
    let plugins = ["PrioritySort", "DefaultBinder"].iter().chain(&FILTERS);
    let enabled: Vec<_> = plugins.map(|name| json!({"name": name})).collect();
    json!({
        "clientConnection": {"qps": 1000, "burst": 1000},
        "percentageOfNodesToScore": 100,
        "profiles": [{"plugins": {"multiPoint": {"disabled": [{"name": "*"}], "enabled": enabled}}}],
        "extenders": [{
            "urlPrefix": format!("http://{extender}"),
            "filterVerb": "filter",
            "nodeCacheCapable": true,
            "httpTimeout": "90s",
        }],
    })
}

fn witness(passed: Passed) -> axum::Router {
    let filter = move |Json(args): Json<Value>| async move {
        let nodes = items(&args["NodeNames"]).iter().map(|node| text(node).to_owned());
        passed.lock().insert(objects::key(&args["Pod"]), nodes.collect());
        Json(json!({"NodeNames": []}))
    };
    axum::Router::new().route("/filter", post(filter))
}

/// Reads `0/9 nodes are available: 2 node(s) had no available disk, 1 node(s) ...`.
fn causes(message: &str) -> Result<BTreeMap<Cause, usize>> {
    let summary = message.split_once("nodes are available:").map_or("", |(_, summary)| summary);
    let mut causes = BTreeMap::new();
    for entry in summary.trim().trim_end_matches('.').split(", ") {
        if entry.is_empty() || entry.contains(OTHER_SEED) {
            continue;
        }
        let Some((_, cause)) = PHRASES.iter().find(|(phrase, _)| entry.contains(phrase)) else {
            bail!("unknown reason {entry:?}");
        };
        // A refusal of the pod as a whole has no count.
        let count = entry.split(' ').next().and_then(|count| count.parse().ok());
        *causes.entry(*cause).or_default() += count.unwrap_or(0);
    }
    Ok(causes)
}

/// The first phrase that an entry contains gives its cause.
const PHRASES: [(&str, Cause); 18] = [
    ("had no available disk", Cause::DiskConflict),
    ("ReadWriteOncePod access mode already in-use", Cause::ReadWriteOncePod),
    ("exceed max volume count", Cause::AttachLimit),
    ("didn't match PersistentVolume's node affinity", Cause::NodeAffinity),
    // As older kube-schedulers word them.
    ("had volume node affinity conflict", Cause::NodeAffinity),
    ("same name and ReadWriteOncePod access mode", Cause::ReadWriteOncePod),
    ("didn't find available persistent volumes", Cause::NoVolume),
    ("did not have enough free storage", Cause::Capacity),
    ("had no available volume zone", Cause::Zone),
    ("unbound immediate", Cause::ClaimUnbound),
    ("bound to non-existent persistentvolume", Cause::ClaimLost),
    ("is being deleted", Cause::ClaimTerminating),
    ("pod is not owner", Cause::ClaimNotOwned),
    ("waiting for ephemeral volume controller", Cause::ClaimMissing),
    ("persistentvolumeclaim \"", Cause::ClaimMissing),
    ("persistentvolume \"", Cause::VolumeMissing),
    ("bound to non-existent pv(s)", Cause::VolumeMissing),
    ("storageclass.storage.k8s.io \"", Cause::ClaimUnbound),
];
