//! The demo with `--real-nodes`, run as a user runs it.

use anyhow::{Context, Result, ensure};
use moorage_e2e::{RealCluster, Sandbox, binary};
use rustix::process::{Pid, Signal, kill_process};

use crate::containment::{nothing_is_left, traces};

const DEMO: &str = env!("CARGO_BIN_EXE_sandbox");

#[tokio::test(flavor = "multi_thread")]
async fn the_demo_needs_root_runs_to_its_end_and_kill_9_leaves_nothing() -> Result<()> {
    let _turn = RealCluster::turn().await?;
    // The demo starts a control plane of its own. This one only lends its folder and its tools.
    let host = Sandbox::start().await?;
    host.api_server().kill().await?;
    let binary = binary::locate().await?;
    let command = |program| {
        let command = host.command(program).env("MOORAGE_SANDBOX_BINARY", &binary);
        let cache = ["HOME", "XDG_CACHE_HOME"].map(|name| (name, std::env::var_os(name)));
        let command = command.env("MOORAGE_SANDBOX_TOOLS", host.tools().folder());
        cache.into_iter().fold(command, |it, (name, value)| it.env(name, value.unwrap_or_default()))
    };

    let refusal = command("unshare").args(["--user", DEMO, "--real-nodes"]).run().await?;
    ensure!(!refusal.status.success() && refusal.stderr.contains("need root"), "{refusal:?}");

    // Not in the host's folder, which goes whatever the demo does.
    let temporary = tempfile::tempdir()?;
    let mut demo =
        command(DEMO).arg("--real-nodes").env("TMPDIR", temporary.path()).lines().await?;
    for step in [
        "are real",
        "Attached",
        "went from 25 to 24",
        "NodeFailed",
        "NodeRecovered",
        "had a VolumeAttachment on another node",
        "back in service",
        "Press Ctrl-C",
    ] {
        demo.until(step).await?;
    }
    let folders = std::fs::read_dir(temporary.path())?.flatten().map(|entry| entry.path());
    let mut folders = folders.filter(|path| path.join("disks").exists());
    let folder = folders.next().context("the nodes have no folder")?;
    ensure!(
        traces(&folder)?.iter().any(|trace| trace.ends_with("backing_file")),
        "no disk is in use"
    );

    let pid = demo.pid().and_then(|pid| Pid::from_raw(pid.cast_signed()));
    kill_process(pid.context("it has ended")?, Signal::KILL)?;
    nothing_is_left(&folder).await
}
