//! A Ceph device shows up among HwameiStor's disks, and a rule keeps it from being claimed.

use anyhow::{Result, ensure};
use moorage_e2e::eventually;
use moorage_e2e::hwameistor::{CRDS, disk, local_pv, rule};
use serde_json::json;

use crate::demo::{Demo, heading};

pub async fn run(demo: &Demo) -> Result<()> {
    heading("Ceph's /dev/rbd0 shows up as a free local disk");
    demo.sandbox.apply_crds(CRDS).await?;
    let objects = [
        local_pv("scratch", "node-2", "/dev/sdb1"),
        disk("node-1-rbd0", "node-1", "/dev/rbd0", 20),
        disk("node-1-sdb", "node-1", "/dev/sdb", 2048),
        disk("node-2-sdb", "node-2", "/dev/sdb", 64),
    ];
    demo.sandbox.create_all(objects).await?;
    println!("A rule by size would also catch a disk that is in use, so preview it first.");
    show_once(demo, "moorage disks preview --min-capacity 100Gi", "holds local volume").await?;

    heading("A rule for /dev/rbd* reserves it");
    demo.sandbox.create(&rule("ceph", json!({"devicePath": "/dev/rbd*"}))).await?;
    show_once(demo, "moorage disks", "yes").await
}

/// Shows `line` once its output has `words`.
async fn show_once(demo: &Demo, line: &str, words: &str) -> Result<()> {
    eventually(&format!("`{line}` says {words:?}"), || async {
        let output = demo.run(line).await?;
        ensure!(output.contains(words), "{output}");
        Ok(())
    })
    .await?;
    demo.show(line).await
}
