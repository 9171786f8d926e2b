//! The linters that CI runs, kept apart so that the demo and the tests do not download them.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::cache::{cache_folder, fill_once, prefix_for};
use super::micromamba::install_packages;

/// Each conda-forge package has a program of its own name, but for nodejs, which has npm.
const PACKAGES: [&str; 5] =
    ["actionlint=1.7.12", "buf=1.66.0", "cargo-deny=0.19.0", "nodejs=24.16.0", "shellcheck=0.11.0"];

/// The folder that holds them, installed on first use.
pub async fn linters() -> Result<PathBuf> {
    tokio::task::spawn_blocking(|| {
        let cache = cache_folder()?;
        let prefix = prefix_for(&cache, "linters", &PACKAGES.join(" "));
        let inspect = || {
            let folder = prefix.join("bin");
            for (program, _) in PACKAGES.iter().filter_map(|package| package.split_once('=')) {
                let program = if program == "nodejs" { "npm" } else { program };
                ensure!(folder.join(program).is_file(), "{} lacks {program}", folder.display());
            }
            Ok(folder)
        };
        fill_once(&cache, &prefix, inspect, |lock| {
            install_packages(&PACKAGES, &cache, &prefix, lock)
        })
    })
    .await?
}
