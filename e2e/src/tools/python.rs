//! A Python of the sandbox's own, so that tests need none on the machine.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::cache::{announce, cache_folder, fill_once, path_from, prefix_for};
use super::micromamba::install_packages;

const VARIABLE: &str = "MOORAGE_SANDBOX_PYTHON";
const PACKAGES: [&str; 2] = ["python=3.12", "pip"];

/// An interpreter that has everything in the file `requirements`: the one that
/// `$MOORAGE_SANDBOX_PYTHON` names, or else one in the cache, installed on first use.
pub async fn python(requirements: &Path) -> Result<PathBuf> {
    if let Some(python) = path_from(VARIABLE) {
        return Ok(python);
    }
    let requirements = requirements.to_owned();
    let found =
        tokio::task::spawn_blocking(move || cached(&cache_folder()?, &requirements)).await?;
    found.with_context(|| format!("setting up Python (or name one that is set up in {VARIABLE})"))
}

fn cached(cache: &Path, requirements: &Path) -> Result<PathBuf> {
    let pins = fs::read_to_string(requirements)
        .with_context(|| format!("reading {}", requirements.display()))?;
    let prefix = prefix_for(cache, "python", &format!("{PACKAGES:?} {pins}"));
    let python = prefix.join("bin/python");
    let inspect = || {
        ensure!(python.is_file(), "there is no {}", python.display());
        Ok(python.clone())
    };
    fill_once(cache, &prefix, inspect, |lock| {
        install_packages(&PACKAGES, cache, &prefix, lock)?;
        pip_install(&python, requirements, lock)
    })
}

fn pip_install(python: &Path, requirements: &Path, lock: &File) -> Result<()> {
    announce(&format!("Installing {}", requirements.display()));
    // -I keeps the user's own packages from passing for installed ones.
    let status = Command::new(python)
        .args(["-I", "-m", "pip", "install", "--quiet", "--only-binary=:all:", "--requirement"])
        .arg(requirements)
        .stdin(lock.try_clone()?)
        .stdout(io::stderr())
        .status()
        .with_context(|| format!("running {}", python.display()))?;
    ensure!(status.success(), "pip failed ({status})");
    Ok(())
}
