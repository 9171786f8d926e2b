//! A set of Linux namespaces that plays one computer, from a boot until it loses power.
//!
//! It lasts as long as its PID 1, which `init.sh` is. It sees the host's files, but for `/run`,
//! which is new at each boot, and `/var/lib` and `/var/log`, which it keeps in its folder.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use walkdir::WalkDir;

use super::containment::{Cgroup, Containment, PATH};
use crate::host::command::{Command, Program};
use crate::host::process::{Host, Process};
use crate::wait::eventually;

/// Joins each cgroup before `--`, and then becomes the program after it.
const JOIN: &str = r#"while [ "$1" != -- ]; do echo $$ >"$1"; shift; done; shift; exec "$@""#;
const KINDS: [&str; 6] = ["--cgroup", "--ipc", "--mount", "--net", "--pid", "--uts"];

#[derive(Clone)]
pub(super) struct Namespaces {
    host: Arc<Host>,
    name: String,
    /// The parent of its PID 1, which dies with it.
    unshare: Process,
    /// Its PID 1, as the host knows it.
    pub(super) pid: String,
    /// The cgroups that it takes for the roots.
    roots: Vec<Cgroup>,
    /// Their children for all that is not a container.
    system: Vec<Cgroup>,
}

impl Namespaces {
    pub(super) async fn start(host: &Arc<Host>, within: &Containment, name: &str) -> Result<Self> {
        let folder = within.folder.join(name);
        for kept in ["lib", "log"] {
            fs::create_dir_all(folder.join(kept))?;
        }
        fs::write(folder.join("pid"), "")?;
        let children = |parents: &[Cgroup], name: &str| -> Result<Vec<Cgroup>> {
            parents.iter().map(|parent| parent.child(name)).collect()
        };
        // Each boot has new ones, without the groups of containers that are gone.
        let roots = children(&within.cgroups, &format!("{name}-{:x}", fastrand::u32(..)))?;
        let system = children(&roots, "system")?;

        let unshare = join(host, &roots)
            .args(["unshare", "--fork", "--kill-child"])
            .args(KINDS)
            .args(["sh", "-c", include_str!("init.sh"), "init", name])
            .arg(&folder)
            .args(roots.iter().flat_map(|root| [&root.path, &root.hierarchy]))
            .spawn(&format!("{name}-init"))
            .await?;
        let pid = unshare
            .until("it has booted", || async {
                Ok(fs::read_to_string(folder.join("pid"))?.trim().parse::<u32>()?.to_string())
            })
            .await?;
        for (root, system) in roots.iter().zip(&system) {
            eventually("its processes have left the root cgroup", || async {
                let left = fs::read_to_string(root.procs())?;
                left.lines().try_for_each(|pid| fs::write(system.procs(), pid))?;
                ensure!(left.is_empty(), "it had {left}");
                root.delegate()
            })
            .await?;
        }
        Ok(Self { host: host.clone(), name: name.to_owned(), unshare, pid, roots, system })
    }

    /// A program inside, which ends with the process that the host sees.
    pub(super) fn command<'a>(&self, host: &'a Host, program: impl AsRef<OsStr>) -> Command<'a> {
        self.enter(host, &KINDS, program)
    }

    /// Like [`command`](Self::command), but on the host's network.
    pub(super) fn on_host_network(&self, program: impl AsRef<OsStr>) -> Command<'_> {
        self.enter(&self.host, &["--mount", "--pid"], program)
    }

    fn enter<'a>(&self, host: &'a Host, kinds: &[&str], program: impl AsRef<OsStr>) -> Command<'a> {
        join(host, &self.system)
            .args(["nsenter", "--target", &self.pid])
            .args(kinds)
            .args(["setpriv", "--pdeathsig", "KILL"])
            .arg(program)
    }

    /// A program of the host, with the host's files and processes, on the network inside.
    pub(super) fn in_network(&self, program: &str) -> Command<'_> {
        join(&self.host, &[]).args(["nsenter", "--target", &self.pid, "--net", program])
    }

    /// Runs a shell script inside, with `args` as `$1` and on, and returns its output.
    pub(super) async fn sh(&self, script: &str, args: &[&str]) -> Result<String> {
        let command = self.command(&self.host, "sh").args(["-ec", script, "sh"]).args(args);
        let output = command.run().await?;
        ensure!(
            output.status.success(),
            "{} on {}: {}",
            output.status,
            self.name,
            output.stderr.trim()
        );
        Ok(output.stdout)
    }

    /// Starts a program inside, in the background, with a log named after it.
    pub(super) async fn spawn(
        &self,
        program: impl AsRef<Path>,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<Process> {
        let program = program.as_ref();
        let name = format!("{}-{}", self.name, program.file_name().unwrap_or_default().display());
        // As for the control plane, memory is spent to save CPU.
        self.command(&self.host, program).args(args).env("GOGC", "400").spawn(&name).await
    }

    /// How the host reaches a path inside. It is short enough for a socket.
    pub(super) fn path(&self, inside: &str) -> PathBuf {
        format!("/proc/{}/root{inside}", self.pid).into()
    }

    /// Kills every process inside at once, and waits until all are gone, and their mounts with them.
    pub(super) async fn kill(&self) -> Result<()> {
        self.unshare.kill().await?;
        eventually(&format!("no process is left on {}", self.name), || async {
            for entry in self.roots.iter().take(1).flat_map(|root| WalkDir::new(&root.path)) {
                let entry = entry?;
                if entry.file_name() == "cgroup.procs" {
                    let pids = fs::read_to_string(entry.path())?;
                    ensure!(pids.is_empty(), "{} has {pids}", entry.path().display());
                }
            }
            Ok(())
        })
        .await
    }
}

fn join<'a>(host: &'a Host, cgroups: &[Cgroup]) -> Command<'a> {
    Command::new(host, Program::At("/bin/sh".into()))
        .args(["-ec", JOIN, "join"])
        .args(cgroups.iter().map(Cgroup::procs))
        .arg("--")
        .env("PATH", PATH)
}
