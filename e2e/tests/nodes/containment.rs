//! The nodes themselves: their faults are real, and the machine is left as it was.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use moorage_e2e::objects::{self, With};
use moorage_e2e::{Driver, RealCluster, eventually};
use serde_json::json;
use walkdir::WalkDir;

use crate::observe::{is_running, once};
use crate::writer;

/// What kubelet and kube-proxy would change, if they could.
const SETTINGS: [&str; 8] = [
    "kernel/hostname",
    "kernel/keys/root_maxkeys",
    "kernel/panic",
    "kernel/panic_on_oops",
    "net/ipv4/conf/all/route_localnet",
    "net/ipv4/ip_forward",
    "net/netfilter/nf_conntrack_max",
    "vm/overcommit_memory",
];

/// The processes, cgroups, mounts, loop devices and files of the nodes with this folder.
pub fn traces(folder: &Path) -> Result<Vec<String>> {
    let name = folder.file_name().context("no name")?.display().to_string();
    let mut found = Vec::new();
    for (root, file) in
        [("/proc", "cgroup"), ("/proc", "mountinfo"), ("/sys/block", "loop/backing_file")]
    {
        let paths = fs::read_dir(root)?.flatten().map(|entry| entry.path().join(file));
        let ours = paths.filter(|path| fs::read_to_string(path).is_ok_and(|it| it.contains(&name)));
        found.extend(ours.map(|path| path.display().to_string()));
    }
    let cgroups = WalkDir::new("/sys/fs/cgroup").into_iter().flatten();
    let cgroups = cgroups.filter(|entry| entry.file_name() == name.as_str());
    found.extend(cgroups.map(|entry| entry.path().display().to_string()));
    found.extend(folder.exists().then_some(name));
    Ok(found)
}

/// Waits until there are no [`traces`]. The kernel frees a loop device a moment after its last user.
pub async fn nothing_is_left(folder: &Path) -> Result<()> {
    eventually("nothing is left of the nodes", || async {
        let traces = traces(folder)?;
        ensure!(traces.is_empty(), "there is {traces:?}");
        Ok(())
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cut_off_node_writes_on_a_power_cut_loses_data_and_the_machine_is_left_alone()
-> Result<()> {
    let settings = || SETTINGS.map(|name| fs::read_to_string(format!("/proc/sys/{name}")).ok());
    let before = settings();
    let cluster = RealCluster::start(2).await?;
    let folder = cluster.nodes_folder().to_owned();

    let block = json!({"spec": {"volumeMode": "Block"}});
    let mut raw = objects::pending_pod("raw", &["raw"]);
    raw["spec"]["containers"][0]["volumeDevices"] =
        json!([{"name": "volume-0", "devicePath": "/dev/raw"}]);
    cluster.create_all([objects::claim("raw", Driver::CLASS).with(block), raw]).await?;
    let workload = writer::start(&cluster).await?;
    once(&cluster, "Pod", "raw", is_running).await?;
    let node = cluster.node(&workload.node)?;

    // Of two files, only the one that was synced outlives a power cut.
    let exec =
        async |script| cluster.kubectl(&["exec", "db-0", "--", "sh", "-ec", script]).stdout().await;
    exec("cd /data; echo kept >synced; sync synced .; echo lost >unsynced").await?;
    node.power_off().await?;
    node.boot().await?;
    writer::writes_on(node).await?;
    let left =
        eventually("the pod answers", || exec("cat /data/synced /data/unsynced || true")).await?;
    assert_eq!(left, "kept\n");
    writer::nothing_was_lost(&cluster, &[node.name()]).await?;

    // A false proof, by hand, gives the volume two writers, and the tests would notice.
    node.disconnect().await?;
    workload.unreachable().await?;
    writer::writes_on(node).await?;
    let taint = "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute";
    cluster.kubectl(&["taint", "node", node.name(), taint]).stdout().await?;
    cluster.delete("Pod", "db-0").await?;
    eventually("the volume has two writers", || async {
        ensure!(cluster.volumes_with_two_writers().len() == 1, "it has one");
        Ok(())
    })
    .await?;
    node.reconnect().await?;
    once(&cluster, "Node", node.name(), |it| objects::condition(it, "Ready") == Some("True"))
        .await?;

    let processes = cluster.processes();
    let router = processes.iter().find(|it| it.name() == "router-init").context("no router")?;
    let routes = fs::read_to_string(format!("/proc/{}/net/route", router.pid()))?;
    assert!(routes.lines().skip(1).all(|route| route.starts_with("br0\t")), "{routes}");
    assert!(!routes.contains("br0\t00000000"), "there is a default route:\n{routes}");
    assert!(!fs::read_to_string("/proc/self/mountinfo")?.contains(&*folder.to_string_lossy()));
    assert_eq!(settings(), before);
    let in_use = traces(&folder)?.join(" ");
    for kind in ["/cgroup ", "/mountinfo", "/backing_file", "/sys/fs/cgroup/"] {
        assert!(in_use.contains(kind), "the search finds no {kind}: {in_use}");
    }
    drop(cluster);
    nothing_is_left(&folder).await
}
