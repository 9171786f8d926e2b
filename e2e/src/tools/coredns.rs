//! CoreDNS, which only real nodes need.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::cache::{cache_folder, fill_once, prefix_for};
use super::micromamba::install_packages;

const PACKAGE: &str = "coredns=1.8.4";

/// The program, installed on first use.
pub async fn coredns() -> Result<PathBuf> {
    tokio::task::spawn_blocking(|| {
        let cache = cache_folder()?;
        let prefix = prefix_for(&cache, "coredns", PACKAGE);
        let program = prefix.join("bin/coredns");
        let inspect = || {
            ensure!(program.is_file(), "{} is missing", program.display());
            Ok(program.clone())
        };
        fill_once(&cache, &prefix, inspect, |lock| {
            install_packages(&[PACKAGE], &cache, &prefix, lock)
        })
    })
    .await?
}
