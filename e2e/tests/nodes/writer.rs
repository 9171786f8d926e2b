//! A database in miniature: a StatefulSet whose pod appends numbered records to its volume.
//!
//! A record is `NUMBER NODE`. Once it is synced, the pod acknowledges it in a file of its node's,
//! which can be read while the node is cut off, or off.

use anyhow::{Result, ensure};
use moorage_e2e::objects::{self, With};
use moorage_e2e::{Driver, Node, RealCluster, Workload, eventually};
use serde_json::json;

const SCRIPT: &str = r#"trap 'exit 0' TERM
touch /data/records; sync /data
number=$(wc -l </data/records)
while :; do
    number=$((number + 1))
    echo "$number $NODE" >>/data/records
    sync /data/records
    echo "$number $NODE" >>/acknowledged/records
    sleep 0.1
done"#;

/// Starts the StatefulSet `db`, and waits until its pod has acknowledged a record.
pub async fn start(cluster: &RealCluster) -> Result<Workload> {
    let mut set = objects::stateful_set("db", 1, Driver::CLASS);
    let pod = &mut set["spec"]["template"]["spec"];
    let folder = json!({"path": "/var/lib/acknowledged", "type": "DirectoryOrCreate"});
    pod["volumes"] = json!([{"name": "acknowledged", "hostPath": folder}]);
    pod["containers"][0] = pod["containers"][0].take().with(json!({
        "command": ["sh", "-ec", SCRIPT],
        "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "volumeMounts": [
            {"name": "data", "mountPath": "/data"},
            {"name": "acknowledged", "mountPath": "/acknowledged"},
        ],
    }));
    cluster.create(&set).await?;
    let workload = Workload::find(cluster, "db-0").await?;
    writes_on(cluster.node(&workload.node)?).await?;
    Ok(workload)
}

/// The records that were acknowledged on a node.
pub fn acknowledged(node: &Node) -> Vec<String> {
    let records = std::fs::read_to_string(node.var_lib().join("acknowledged/records"));
    records.unwrap_or_default().lines().map(str::to_owned).collect()
}

/// Waits until a node acknowledges more records.
pub async fn writes_on(node: &Node) -> Result<()> {
    let before = acknowledged(node).len();
    eventually(&format!("{} acknowledges records", node.name()), || async {
        ensure!(acknowledged(node).len() > before + 2, "it has stopped at about {before}");
        Ok(())
    })
    .await
}

/// Checks that the volume has every acknowledged record, in order, and that `writers` took turns.
pub async fn nothing_was_lost(cluster: &RealCluster, writers: &[&str]) -> Result<()> {
    let promised: Vec<_> = cluster.nodes().iter().flat_map(acknowledged).collect();
    let stored = cluster.kubectl(&["exec", "db-0", "--", "cat", "/data/records"]).stdout().await?;
    let stored: Vec<_> = stored.lines().collect();
    let lost: Vec<_> =
        promised.iter().filter(|record| !stored.contains(&record.as_str())).collect();
    ensure!(lost.is_empty(), "these were acknowledged, and are gone: {lost:?}");

    let mut turns = Vec::new();
    for (record, expected) in stored.iter().zip(1..) {
        let (number, node) = record.split_once(' ').unwrap_or_default();
        ensure!(number.parse() == Ok(expected), "record {expected} is {record:?}");
        turns.push(node);
    }
    turns.dedup();
    ensure!(turns == writers, "the writers were {turns:?}");
    let shared = cluster.volumes_with_two_writers();
    ensure!(shared.is_empty(), "two nodes had {shared:?} at once");
    Ok(())
}
