//! What real nodes take from the machine, and the guarantee that all of it is given back.
//!
//! They have a folder, and a cgroup below the caller's in each hierarchy, so the caller's limits go
//! on applying. A shell blocks on a pipe that only this process holds. When the pipe closes, by a
//! drop or because this process died in any way, the shell runs `clean-up.sh`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Where programs are looked for, on the host and on the nodes. `init.sh` fills the first folder.
pub(super) const PATH: &str = "/run/bin:/usr/sbin:/usr/bin:/sbin:/bin";

const CGROUPS: &str = "/sys/fs/cgroup";
const INSTALLER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/install-node-packages");

/// With cgroup v2, the leaf that the caller moves to: a group with processes can have no children
/// that use controllers.
const CALLER: &str = "moorage-caller";

/// A cgroup in one hierarchy.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Cgroup {
    /// Where the hierarchy is mounted.
    pub(super) hierarchy: PathBuf,
    pub(super) path: PathBuf,
}

impl Cgroup {
    /// Makes a child, unless it exists.
    pub(super) fn child(&self, name: &str) -> Result<Self> {
        let path = self.path.join(name);
        fs::create_dir_all(&path).with_context(|| format!("creating {}", path.display()))?;
        // In cgroup v1 a new cpuset is empty, and takes no process.
        for file in ["cpuset.cpus", "cpuset.mems"] {
            if !self.is_v2() && path.join(file).exists() {
                fs::write(path.join(file), fs::read(self.path.join(file))?)?;
            }
        }
        Ok(Self { hierarchy: self.hierarchy.clone(), path })
    }

    /// The file that lists its processes, and takes new ones.
    pub(super) fn procs(&self) -> PathBuf {
        self.path.join("cgroup.procs")
    }

    /// Lets its children use its controllers. It must have no processes of its own.
    pub(super) fn delegate(&self) -> Result<()> {
        if self.is_v2() {
            let offered = fs::read_to_string(self.path.join("cgroup.controllers"))?;
            for controller in offered.split_whitespace() {
                fs::write(self.path.join("cgroup.subtree_control"), format!("+{controller}"))?;
            }
        }
        Ok(())
    }

    /// Whether it is of a machine with only cgroup v2.
    fn is_v2(&self) -> bool {
        self.hierarchy == Path::new(CGROUPS)
    }
}

/// The cgroups that a `/proc/PID/cgroup` lists.
fn cgroups_in(listing: &str) -> Vec<Cgroup> {
    let only_v2 = listing.lines().count() == 1;
    let cgroup = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let hierarchy = match controllers.trim_start_matches("name=") {
            "" if only_v2 => PathBuf::from(CGROUPS),
            "" => Path::new(CGROUPS).join("unified"),
            name => Path::new(CGROUPS).join(name),
        };
        let path = hierarchy.join(path.trim_start_matches('/').trim_end_matches(CALLER));
        Some(Cgroup { hierarchy, path })
    };
    listing.lines().filter_map(cgroup).collect()
}

/// Checks that this machine can run real nodes, and returns the cgroups to run them below.
pub(super) fn prepare() -> Result<Vec<Cgroup>> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "real nodes need root, to make namespaces, cgroups, mounts and loop devices: \
         see docs/real-nodes.md"
    );
    let check = Command::new(INSTALLER).arg("--check").output().context(INSTALLER)?;
    let missing = String::from_utf8_lossy(&check.stdout);
    ensure!(check.status.success(), "real nodes need {}: run {INSTALLER}", missing.trim());

    let mut cgroups = cgroups_in(&fs::read_to_string("/proc/self/cgroup")?);
    cgroups.retain(|cgroup| cgroup.hierarchy.exists());
    for cgroup in cgroups.iter().filter(|cgroup| cgroup.is_v2()) {
        fs::write(cgroup.child(CALLER)?.procs(), std::process::id().to_string())?;
        cgroup.delegate().context(
            "with cgroup v2, real nodes need a cgroup that no other program is in: \
             start this one with `systemd-run --scope -p Delegate=yes`",
        )?;
    }
    Ok(cgroups)
}

pub(super) struct Containment {
    pub(super) folder: PathBuf,
    pub(super) cgroups: Vec<Cgroup>,
    cleaner: Child,
}

impl Containment {
    pub(super) fn new() -> Result<Self> {
        let parents = prepare()?;
        let folder = tempfile::Builder::new()
            .prefix("moorage-nodes-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()
            .context("creating the nodes' folder")?;
        let name = folder.path().file_name().unwrap_or_default().display().to_string();
        // It starts before there is anything to clean, out of reach of the terminal's Ctrl-C.
        let cleaner = Command::new("/bin/sh")
            .args(["-c", include_str!("clean-up.sh"), "moorage-nodes-clean-up"])
            .arg(folder.path())
            .args(parents.iter().map(|parent| parent.path.join(&name)))
            .env("PATH", PATH)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .context("starting /bin/sh")?;
        let mut containment = Self { folder: folder.keep(), cgroups: Vec::new(), cleaner };
        for parent in parents {
            let cgroup = parent.child(&name)?;
            cgroup.delegate()?;
            containment.cgroups.push(cgroup);
        }
        Ok(containment)
    }
}

impl Drop for Containment {
    fn drop(&mut self) {
        // Waiting closes the child's stdin first, which is what sets it off.
        let _ = self.cleaner.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_callers_cgroups_are_found_in_each_layout() {
        let paths = |listing| Vec::from_iter(cgroups_in(listing).into_iter().map(|own| own.path));
        let hybrid = ["systemd/a.scope", "cpu,cpuacct", "unified/a.scope"];
        assert_eq!(
            paths("2:name=systemd:/a.scope\n1:cpu,cpuacct:/\n0::/a.scope\n"),
            hybrid.map(|path| Path::new(CGROUPS).join(path))
        );
        for listing in ["0::/a.scope\n", "0::/a.scope/moorage-caller\n"] {
            assert_eq!(paths(listing), [Path::new("/sys/fs/cgroup/a.scope")]);
        }
    }
}
