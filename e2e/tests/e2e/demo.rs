//! The README's demo, run as a user runs it.

use anyhow::{Context, Result, ensure};
use moorage_e2e::{Sandbox, binary, http_get};
use rustix::process::{Pid, Signal, kill_process, test_kill_process};

#[tokio::test]
async fn the_demo_plays_its_lines_work_when_pasted_and_ctrl_c_leaves_nothing() -> Result<()> {
    // The demo starts a control plane of its own. This one only lends its turn and its tools.
    let host = Sandbox::start().await?;
    host.api_server().kill().await?;
    let mut demo = host
        .command(env!("CARGO_BIN_EXE_sandbox"))
        .env("MOORAGE_SANDBOX_TOOLS", host.tools().folder())
        .env("MOORAGE_SANDBOX_BINARY", binary::locate().await?)
        .lines()
        .await?;
    let mut story = String::new();
    while !story.contains("Press Ctrl-C") {
        let Some(line) = demo.next().await? else {
            anyhow::bail!("the demo ended early:\n{story}\n{}", demo.finish().await?.stderr);
        };
        story += &(line + "\n");
    }
    let mut rest = story.as_str();
    for step in [
        &format!("Kubernetes v{}", host.tools().kubernetes()),
        "MountFailed",
        "bad superblock",
        "Attached",
        "went from 25 to 24",
        "loses power",
        "NodeFailed",
        "persistentvolumeclaim/",
        "comes back",
        "NodeRecovered",
        "persistentvolumeclaim/",
        "holds local volume scratch",
        "ceph",
        "moorage fence",
        "had a VolumeAttachment on another node",
        "back in service",
    ] {
        rest =
            rest.split_once(step).with_context(|| format!("no {step:?} in its place:\n{story}"))?.1;
    }

    let (_, invitation) = story.split_once("Paste these").context("nothing to paste")?;
    let script: Vec<_> = invitation.lines().filter(|line| line.starts_with("  ")).collect();
    let pasted = host.command("/bin/sh").args(["-ec", &script.join("\n")]).stdout().await?;
    ensure!(
        pasted.contains("default/data-postgres-0") && pasted.contains("VolumeService"),
        "{pasted}"
    );

    let (_, page) = story.split_once("The page is at http://").context("no page")?;
    let address = page.split('/').next().unwrap_or_default().parse()?;
    ensure!(http_get(address, "/ui/failures").await?.1.contains("FAILOVER_STEP_FENCED"));

    let pid = |number: i32| Pid::from_raw(number).context("not a process id");
    kill_process(pid(demo.pid().context("it has ended")?.cast_signed())?, Signal::INT)?;
    let output = demo.finish().await?;
    ensure!(output.status.success(), "{output:?}");
    let services: Vec<_> = story.lines().filter_map(|line| line.split_once("  pid ")).collect();
    ensure!(services.len() >= 3, "{story}");
    for (service, number) in services {
        ensure!(test_kill_process(pid(number.parse()?)?).is_err(), "{service} still runs");
    }
    Ok(())
}
