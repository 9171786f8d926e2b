//! The outside programs that a sandbox runs.
//!
//! They come from a folder that the user names, or else from a cache. Each list of packages has a
//! cache folder of its own, which counts only once it holds a marker: so a changed list installs
//! afresh, an interrupted install is redone, and programs in use are never replaced.

mod chromium;
mod linters;
mod micromamba;
mod python;

use std::env;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

pub use self::chromium::chromium;
pub use self::linters::linters;
pub use self::python::python;

const VARIABLE: &str = "MOORAGE_SANDBOX_TOOLS";
const MARKER: &str = "complete";

/// Each conda-forge package, with the programs that are needed from it.
const PACKAGES: &[(&str, &[&str])] = &[
    ("kubernetes-server=1.34.3", &["kube-apiserver", "kube-controller-manager", "kube-scheduler"]),
    ("kubernetes-client=1.34.3", &["kubectl"]),
    ("etcd=3.4.16", &["etcd"]),
    ("grpcurl=1.9.3", &["grpcurl"]),
    ("kubernetes-helm=4.2.0", &["helm"]),
    ("prometheus=2.34.0", &["prometheus"]),
];

/// A folder that holds every program.
#[derive(Clone, Debug)]
pub struct Tools {
    folder: PathBuf,
}

impl Tools {
    /// The programs in `$MOORAGE_SANDBOX_TOOLS`, or else those in the cache, installed on first use.
    pub async fn find() -> Result<Self> {
        match path_from(VARIABLE) {
            Some(folder) => Self::in_folder(&folder).with_context(|| format!("using {VARIABLE}")),
            None => tokio::task::spawn_blocking(|| cached(&cache_folder()?, install)).await?,
        }
    }

    /// The folder, as it would go on `PATH`.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The path of one program.
    pub fn path(&self, program: &str) -> PathBuf {
        self.folder.join(program)
    }

    fn in_folder(folder: &Path) -> Result<Self> {
        let tools = Self { folder: std::path::absolute(folder)? };
        let missing: Vec<&str> = programs().filter(|name| !tools.path(name).is_file()).collect();
        ensure!(missing.is_empty(), "{} lacks {}", tools.folder.display(), missing.join(", "));
        Ok(tools)
    }
}

fn programs() -> impl Iterator<Item = &'static str> {
    PACKAGES.iter().flat_map(|(_, programs)| programs.iter().copied())
}

fn packages() -> Vec<&'static str> {
    PACKAGES.iter().map(|(package, _)| *package).collect()
}

fn path_from(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

fn on_path(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    env::split_paths(&path).map(|folder| folder.join(program)).find(|path| path.is_file())
}

fn cache_folder() -> Result<PathBuf> {
    let root = path_from("XDG_CACHE_HOME")
        .filter(|path| path.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .with_context(|| format!("no cache folder: set HOME, XDG_CACHE_HOME or {VARIABLE}"))?;
    Ok(root.join("moorage"))
}

/// The tools in `cache`. Where they are not complete, `install` gets the cache, the prefix to fill
/// and the held lock.
fn cached(cache: &Path, install: impl FnOnce(&Path, &Path, &File) -> Result<()>) -> Result<Tools> {
    let prefix = prefix_for(cache, "tools", &packages().join(" "));
    fill_once(
        cache,
        &prefix,
        || Tools::in_folder(&prefix.join("bin")),
        |lock| {
            install(cache, &prefix, lock).with_context(|| {
                format!(
                    "installing the sandbox's programs (or name a folder of them in {VARIABLE})"
                )
            })
        },
    )
}

/// The folder in `cache` for exactly these `contents`.
fn prefix_for(cache: &Path, kind: &str, contents: &str) -> PathBuf {
    cache.join(format!("{kind}-{}", hex::encode(&Sha256::digest(contents)[..6])))
}

/// What `inspect` finds in `prefix`, after `fill` has made it afresh unless it was complete.
fn fill_once<T>(
    cache: &Path,
    prefix: &Path,
    inspect: impl Fn() -> Result<T>,
    fill: impl FnOnce(&File) -> Result<()>,
) -> Result<T> {
    let complete = || inspect().ok().filter(|_| prefix.join(MARKER).exists());
    if let Some(found) = complete() {
        return Ok(found);
    }

    fs::create_dir_all(cache).with_context(|| format!("creating {}", cache.display()))?;
    let lock = File::create(cache.join("install.lock"))?;
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            announce("Waiting for another install of the sandbox's programs");
            lock.lock()?;
        }
        Err(TryLockError::Error(error)) => return Err(error).context("locking the cache"),
    }
    if let Some(found) = complete() {
        return Ok(found);
    }

    if prefix.exists() {
        fs::remove_dir_all(prefix).with_context(|| format!("removing {}", prefix.display()))?;
    }
    fill(&lock)?;
    let found = inspect()?;
    fs::write(prefix.join(MARKER), "")?;
    Ok(found)
}

fn install(cache: &Path, prefix: &Path, lock: &File) -> Result<()> {
    install_packages(&packages(), cache, prefix, lock)
}

fn install_packages(packages: &[&str], cache: &Path, prefix: &Path, lock: &File) -> Result<()> {
    let micromamba = micromamba::find(cache)?;
    announce(&format!("Installing {} into {}", packages.join(", "), prefix.display()));
    let status = Command::new(&micromamba)
        .args(["create", "--yes", "--override-channels", "-c", "conda-forge"])
        .arg("--root-prefix")
        .arg(cache.join("mamba"))
        .arg("--prefix")
        .arg(prefix)
        .args(packages)
        // Sharing the lock keeps it held, should micromamba outlive this process.
        .stdin(lock.try_clone()?)
        .stdout(io::stderr())
        .status()
        .with_context(|| format!("running {}", micromamba.display()))?;
    ensure!(status.success(), "micromamba failed ({status})");
    Ok(())
}

/// Reports progress. Unlike `eprintln!`, this is not held back by the test harness.
fn announce(message: &str) {
    let _ = writeln!(io::stderr(), "{message}");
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
    fn a_folder_that_lacks_programs_is_refused_with_their_names() {
        let prefix = tempfile::tempdir().unwrap();
        let bin = prefix.path().join("bin");
        fill(prefix.path()).unwrap();
        fs::remove_file(bin.join("kubectl")).unwrap();
        fs::remove_file(bin.join("etcd")).unwrap();
        let error = Tools::in_folder(&bin).unwrap_err();
        assert_eq!(error.to_string(), format!("{} lacks kubectl, etcd", bin.display()));
    }

    #[test]
    fn an_interrupted_install_is_redone_from_nothing() {
        let cache = tempfile::tempdir().unwrap();
        let interrupted = cached(cache.path(), |_, prefix, _| {
            fill(prefix)?;
            anyhow::bail!("interrupted")
        });
        assert!(interrupted.is_err());

        let mut found_leftovers = None;
        cached(cache.path(), |_, prefix, _| {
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
        let install = |_: &Path, prefix: &Path, _: &File| {
            installs.fetch_add(1, Ordering::SeqCst);
            fill(prefix)
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| cached(cache.path(), install).unwrap());
            }
        });
        assert_eq!(installs.into_inner(), 1);
    }
}
