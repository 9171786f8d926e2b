//! The guarantee that nothing outlives a sandbox.
//!
//! Every child joins one process group. A shell outside that group blocks on a pipe that only this
//! process holds. When the pipe closes, by a drop or because this process died in any way, the shell
//! kills the group and removes the sandbox's folder.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

// Removal is retried because a process that is being killed can still finish creating a file.
const CLEAN_UP: &str = r#"
trap '' HUP INT TERM
read -r _
kill -s KILL -- "-$1"
rm -rf -- "$2" || { sleep 1; rm -rf -- "$2"; }
"#;

pub(crate) struct Watchdog {
    /// Leads the group, so that the group exists whichever other members come and go.
    anchor: Child,
    cleaner: Child,
}

impl Watchdog {
    /// Takes charge of `folder` and of a new process group.
    pub(crate) fn start(folder: &Path) -> Result<Self> {
        let anchor = shell("read -r _").spawn().context("starting /bin/sh")?;
        let cleaner = shell(CLEAN_UP)
            .arg(anchor.id().to_string())
            .arg(folder)
            .spawn()
            .context("starting /bin/sh")?;
        Ok(Self { anchor, cleaner })
    }

    /// The process group that children must join.
    pub(crate) fn group(&self) -> i32 {
        self.anchor.id().cast_signed()
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // Waiting closes the child's stdin first, which is what sets the cleaner off.
        let _ = self.cleaner.wait();
        let _ = self.anchor.wait();
    }
}

/// A shell in a process group of its own, out of reach of the terminal's Ctrl-C.
fn shell(script: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, "moorage-sandbox-watchdog"]).process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}
