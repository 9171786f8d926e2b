//! The cache of installed programs.
//!
//! Each list of packages has a folder of its own, which counts only once it holds a marker: so a
//! changed list installs afresh, an interrupted install is redone, and programs in use stay.

use std::env;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

const MARKER: &str = "complete";

pub(super) fn path_from(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub(super) fn on_path(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    env::split_paths(&path).map(|folder| folder.join(program)).find(|path| path.is_file())
}

pub(super) fn cache_folder() -> Result<PathBuf> {
    let root = path_from("XDG_CACHE_HOME")
        .filter(|path| path.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("no cache folder: set HOME or XDG_CACHE_HOME")?;
    Ok(root.join("moorage"))
}

/// The folder in `cache` for exactly these `contents`.
pub(super) fn prefix_for(cache: &Path, kind: &str, contents: &str) -> PathBuf {
    cache.join(format!("{kind}-{}", hex::encode(&Sha256::digest(contents)[..6])))
}

/// What `inspect` finds in `prefix`, after `fill` has made it afresh unless it was complete.
pub(super) fn fill_once<T>(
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

/// Reports progress. Unlike `eprintln!`, this is not held back by the test harness.
pub(super) fn announce(message: &str) {
    let _ = writeln!(io::stderr(), "{message}");
}
