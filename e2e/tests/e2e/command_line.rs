//! The habits that people expect of a command.

use anyhow::{Context, Result, ensure};
use moorage_e2e::{Sandbox, With, binary, objects};
use serde_json::json;

use crate::volume_cache::attached;

#[tokio::test]
async fn it_works_as_a_kubectl_plugin_with_kubectls_flags_and_in_a_shell() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.create_all([objects::node("a"), objects::namespace("other")]).await?;
    sandbox.create_all([attached("db", "a"), attached("web", "a")].concat()).await?;
    let moorage = binary::locate().await?;
    let path = moorage.parent().context("it is in no folder")?;
    let plugin = async |args: &[&str]| {
        sandbox.kubectl(&["moorage"]).args(args).env("PATH", path).stdout().await
    };

    let why = plugin(&["why", "pod", "db", "-n", "default"]).await?;
    ensure!(why.contains("attached to node a"), "{why}");
    let help = plugin(&["why", "--help"]).await?;
    ensure!(help.contains("Usage: kubectl moorage why"), "{help}");
    assert_eq!(plugin(&["--version"]).await?, format!("moorage {}\n", env!("CARGO_PKG_VERSION")));
    for (flags, rows) in [
        (&[][..], 2),
        (&["-n", "default"], 2),
        (&["-n", "other"], 0),
        (&["-n", "other", "-A"], 2),
        (&["--claim", "data-db"], 1),
        (&["--pod", "db"], 1),
        (&["--node", "a", "--failing"], 0),
    ] {
        let table = plugin(&[&["volumes"], flags].concat()).await?;
        assert_eq!(table.lines().skip(1).count(), rows, "{flags:?}: {table}");
    }

    for (command, words) in [
        (&["volumes", "--pod", "db", "-A"][..], "give --pod NAMESPACE/NAME"),
        (&["volumes", "--claim", "data-db", "-A"], "give --claim NAMESPACE/NAME"),
        (&["volumes", "--pod", "absent"], r#"there is no Pod "default/absent""#),
        (&["volumes", "--pod", "db", "-n", "other"], r#"there is no Pod "other/db""#),
        (&["volumes", "--claim", "typo"], "there is no PersistentVolumeClaim"),
        (&["volumes", "--pv", "typo"], "there is no PersistentVolume"),
        (&["volumes", "--node", "typo"], "there is no node"),
        (&["volumes", "--driver", "typo"], "has a driver"),
        (&["volumes", "typo"], "there is no volume"),
        (&["volumes", "-n", "typo"], "there is no namespace"),
        (&["audit", "-n", "typo"], "there is no namespace"),
        (&["nodes", "typo"], "there is no node"),
        (&["audit", "--context", "absent"], "kubectl config get-contexts"),
    ] {
        let output = sandbox.moorage(command).run().await?;
        ensure!(output.stdout.is_empty() && output.stderr.contains(words), "{output:?}");
        assert_eq!(output.status.code(), Some(2), "{command:?}");
    }
    assert_eq!(plugin(&["-n", "other", "-o", "name", "nodes"]).await?, "node/a\n");
    let rows = plugin(&["-n", "default", "volumes", "--no-headers"]).await?;
    ensure!(rows.lines().count() == 2 && !rows.contains("VOLUME"), "{rows}");

    let leftover = sandbox.free_address()?.to_string();
    for command in [&["audit"][..], &["disks", "rules"], &["fence", "a", "--powered-off"]] {
        let elsewhere =
            sandbox.moorage(command).arg("--context=other").env("MOORAGE_SERVER", &leftover);
        let refused = elsewhere.run().await?;
        ensure!(refused.stderr.contains("MOORAGE_SERVER is set"), "{refused:?}");
    }

    let bash = async |script: &str| {
        sandbox.command("bash").args(["-o", "pipefail", "-c", script]).arg(&moorage).run().await
    };
    let completed = bash(
        r#"eval "$("$0" completion bash)"; COMP_WORDS=(moorage unf); COMP_CWORD=1
           _moorage moorage unf moorage; echo "${COMPREPLY[@]}""#,
    );
    assert_eq!(completed.await?.stdout, "unfence\n");
    for command in ["volumes", "nodes -o json", "why pod/db", "crds", "roles", "completion zsh"] {
        // The reader has gone before the command starts.
        let cut = bash(&format!(r#"exec 3> >(true); wait $!; "$0" {command} >&3"#)).await?;
        ensure!(cut.status.success() && cut.stderr.is_empty(), "{command}: {cut:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_reader_that_has_gone_changes_no_exit_status() -> Result<()> {
    let (moorage, folder) = (binary::locate().await?, tempfile::tempdir()?);
    let times = json!({"creationTimestamp": "2026-01-01T00:00:00Z"});
    let pod = objects::pending_pod("default/db", &["absent"]).with(json!({"metadata": times}));
    let dump = json!({"kind": "List", "items": [pod, objects::claim("default/other", "")]});
    std::fs::write(folder.path().join("dump.json"), dump.to_string())?;
    for (line, status) in [
        ("audit -f dump.json -o name --at 2026-01-02T00:00:00Z", 1),
        ("audit -f absent.json", 2),
        ("why -f dump.json -n default pod/db pod/typo", 2),
    ] {
        let mut command = std::process::Command::new(&moorage);
        let read = command.args(line.split(' ')).current_dir(&folder).output()?;
        ensure!(read.status.code() == Some(status) && !read.stderr.is_empty(), "{line}: {read:?}");
        let (_, closed) = std::io::pipe()?;
        let unread = command.stdout(closed.try_clone()?).stderr(closed).status()?;
        assert_eq!(unread.code(), Some(status), "{line}");
    }
    Ok(())
}
