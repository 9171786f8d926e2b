//! libfaketime, which gives one process another wall clock.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::cache::{cache_folder, fill_once, prefix_for};
use super::micromamba::install_packages;

const PACKAGE: &str = "libfaketime=0.9.8";

/// The library to preload, installed on first use.
pub async fn faketime() -> Result<PathBuf> {
    tokio::task::spawn_blocking(|| {
        let cache = cache_folder()?;
        let prefix = prefix_for(&cache, "faketime", PACKAGE);
        let inspect = || {
            let library = prefix.join("lib/faketime/libfaketimeMT.so.1");
            ensure!(library.is_file(), "{} is missing", library.display());
            Ok(library)
        };
        fill_once(&cache, &prefix, inspect, |lock| {
            install_packages(&[PACKAGE], &cache, &prefix, lock)
        })
    })
    .await?
}
