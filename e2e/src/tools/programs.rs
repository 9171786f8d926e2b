//! The control plane and its clients: from a folder that the user names, or else from the cache.

use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::cache::{announce, cache_folder, fill_once, path_from, prefix_for};
use super::debian;
use super::micromamba::install_packages;

const VARIABLE: &str = "MOORAGE_SANDBOX_TOOLS";
const VERSION_VARIABLE: &str = "MOORAGE_SANDBOX_KUBERNETES";

/// The release that is installed for each minor version of Kubernetes. The first is the default.
const KUBERNETES: [&str; 5] = ["1.34.3", "1.33.4", "1.32.3", "1.31.4", "1.30.3"];

/// Each conda-forge package, with the programs that are needed from it.
const PACKAGES: &[(&str, &[&str])] = &[
    ("kubernetes-server=RELEASE", &["kube-apiserver", "kube-controller-manager", "kube-scheduler"]),
    ("kubernetes-client=RELEASE", &["kubectl"]),
    ("etcd=3.4.16", &["etcd"]),
    ("grpcurl=1.9.3", &["grpcurl"]),
    ("kubernetes-helm=4.2.0", &["helm"]),
    ("prometheus=2.34.0", &["prometheus"]),
];

/// A folder that holds every program.
#[derive(Clone, Debug)]
pub struct Tools {
    folder: PathBuf,
    release: String,
}

impl Tools {
    /// The programs in `$MOORAGE_SANDBOX_TOOLS`, or else those in the cache, installed on first
    /// use, for the version in `$MOORAGE_SANDBOX_KUBERNETES`.
    pub async fn find() -> Result<Self> {
        Self::for_kubernetes(None).await
    }

    /// [`find`](Self::find), where a `version` such as `1.30` wins over the variable's.
    pub async fn for_kubernetes(version: Option<&str>) -> Result<Self> {
        let version = version.map(str::to_owned).or_else(|| env::var(VERSION_VARIABLE).ok());
        let version = version.unwrap_or_default();
        tokio::task::spawn_blocking(move || match path_from(VARIABLE) {
            Some(folder) => named(&folder, &version).with_context(|| format!("using {VARIABLE}")),
            None => cached(&cache_folder()?, release_of(&version)?, install),
        })
        .await?
    }

    /// The folder, as it would go on `PATH`.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The path of one program.
    pub fn path(&self, program: &str) -> PathBuf {
        self.folder.join(program)
    }

    /// The release of Kubernetes, such as `1.34.3`.
    pub fn kubernetes(&self) -> &str {
        &self.release
    }

    /// Whether Kubernetes is at 1.`minor` or later.
    pub fn is_at_least(&self, minor: u32) -> bool {
        self.release.split('.').nth(1).and_then(|own| own.parse().ok()) >= Some(minor)
    }

    fn in_folder(folder: &Path, release: &str) -> Result<Self> {
        let tools = Self { folder: std::path::absolute(folder)?, release: release.to_owned() };
        let missing: Vec<&str> = programs().filter(|name| !tools.path(name).is_file()).collect();
        ensure!(missing.is_empty(), "{} lacks {}", tools.folder.display(), missing.join(", "));
        Ok(tools)
    }
}

fn programs() -> impl Iterator<Item = &'static str> {
    PACKAGES.iter().flat_map(|(_, programs)| programs.iter().copied())
}

/// Whether `release` is one of `version`. Any is one of the empty version.
fn is_of(release: &str, version: &str) -> bool {
    version.is_empty() || release.rsplit_once('.').is_some_and(|(minor, _)| minor == version)
}

fn release_of(version: &str) -> Result<&'static str> {
    KUBERNETES.into_iter().find(|release| is_of(release, version)).with_context(|| {
        format!("the sandbox runs Kubernetes 1.30 to 1.34, such as 1.32, and not {version:?}")
    })
}

fn named(folder: &Path, version: &str) -> Result<Tools> {
    let server = Tools::in_folder(folder, "")?.path("kube-apiserver");
    let said = String::from_utf8(Command::new(server).arg("--version").output()?.stdout)?;
    let release = said.trim().trim_start_matches("Kubernetes v");
    let release = release.split(['-', '+']).next().unwrap_or_default();
    ensure!(is_of(release, version), "it has Kubernetes {release}, and not {version}");
    Tools::in_folder(folder, release)
}

/// The tools in `cache`. Where they are not complete, `install` gets the packages, the cache, the
/// prefix to fill and the held lock.
fn cached(
    cache: &Path,
    release: &str,
    install: impl FnOnce(&[&str], &Path, &Path, &File) -> Result<()>,
) -> Result<Tools> {
    let packages: Vec<_> = PACKAGES.iter().map(|(it, _)| it.replace("RELEASE", release)).collect();
    let packages: Vec<_> = packages.iter().map(String::as_str).collect();
    let prefix = prefix_for(cache, "tools", &format!("{packages:?} {}", debian::RELEASE));
    let inspect = || Tools::in_folder(&prefix.join("bin"), release);
    fill_once(cache, &prefix, inspect, |lock| {
        install(&packages, cache, &prefix, lock).with_context(|| {
            format!("installing the sandbox's programs (or name a folder of them in {VARIABLE})")
        })
    })
}

fn install(packages: &[&str], cache: &Path, prefix: &Path, lock: &File) -> Result<()> {
    install_packages(packages, cache, prefix, lock)?;
    if let Err(error) = upgrade_etcd(prefix, lock) {
        announce(&format!("Keeping etcd 3.4, as Debian's 3.5 cannot be used: {error:#}"));
    }
    Ok(())
}

/// Clusters run etcd 3.5 or later, which conda-forge lacks.
fn upgrade_etcd(prefix: &Path, lock: &File) -> Result<()> {
    let unpacked = tempfile::tempdir_in(prefix)?;
    debian::unpack_from_release(&["etcd-server"], unpacked.path(), lock)?;
    let etcd = unpacked.path().join("usr/bin/etcd");
    let version = Command::new(&etcd).arg("--version").output()?;
    ensure!(version.status.success(), "{}", String::from_utf8_lossy(&version.stderr));
    Ok(fs::rename(etcd, prefix.join("bin/etcd"))?)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    fn fill(prefix: &Path) -> Result<()> {
        fs::create_dir_all(prefix.join("bin"))?;
        Ok(programs().try_for_each(|name| fs::write(prefix.join("bin").join(name), ""))?)
    }

    #[test]
    fn only_a_known_minor_version_has_a_release() {
        assert_eq!([release_of("").unwrap(), release_of("1.30").unwrap()], ["1.34.3", "1.30.3"]);
        for version in ["1.29", "1.3", "1", "1.30.3", "latest"] {
            assert!(release_of(version).unwrap_err().to_string().contains(version));
        }
    }

    #[test]
    fn a_folder_that_lacks_programs_is_refused_with_their_names() {
        let prefix = tempfile::tempdir().unwrap();
        let bin = prefix.path().join("bin");
        fill(prefix.path()).unwrap();
        fs::remove_file(bin.join("kubectl")).unwrap();
        fs::remove_file(bin.join("etcd")).unwrap();
        let error = Tools::in_folder(&bin, "").unwrap_err();
        assert_eq!(error.to_string(), format!("{} lacks kubectl, etcd", bin.display()));
    }

    #[test]
    fn an_interrupted_install_is_redone_from_nothing() {
        let cache = tempfile::tempdir().unwrap();
        let interrupted = cached(cache.path(), "", |_, _, prefix, _| {
            fill(prefix)?;
            anyhow::bail!("interrupted")
        });
        assert!(interrupted.is_err());

        let mut found_leftovers = None;
        cached(cache.path(), "", |_, _, prefix, _| {
            found_leftovers = Some(prefix.exists());
            fill(prefix)
        })
        .unwrap();
        assert_eq!(found_leftovers, Some(false));
    }

    #[test]
    fn concurrent_callers_install_once() {
        let cache = tempfile::tempdir().unwrap();
        let installs = AtomicUsize::new(0);
        let install = |_: &[&str], _: &Path, prefix: &Path, _: &File| {
            installs.fetch_add(1, Ordering::SeqCst);
            fill(prefix)
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| cached(cache.path(), "", install).unwrap());
            }
        });
        assert_eq!(installs.into_inner(), 1);
    }
}
