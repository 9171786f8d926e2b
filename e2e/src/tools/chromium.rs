//! The browser that the page is tested in.
//!
//! conda-forge has no Chromium. Where the machine has none either, Debian's is unpacked into the
//! cache with the libraries that the machine lacks, which takes no root and changes nothing else.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::cache::{cache_folder, fill_once, on_path, path_from, prefix_for};
use super::debian;

const VARIABLE: &str = "MOORAGE_SANDBOX_BROWSER";
/// Chrome goes first since Ubuntu's Chromium is a snap, which cannot see the sandbox's folder.
const NAMES: [&str; 4] =
    ["google-chrome", "chromium-headless-shell", "chromium", "chromium-browser"];
const PACKAGES: [&str; 2] = ["chromium-headless-shell", "fonts-dejavu-core"];
const PROGRAM: &str = "usr/lib/chromium/chromium-headless-shell";

const LAUNCHER: &str = r#"#!/bin/sh
root=$(dirname "$0")
for folder in "$root"/usr/lib/*-linux-gnu "$root"/usr/lib/*-linux-gnu/pulseaudio "$root"/lib/*-linux-gnu; do
    export LD_LIBRARY_PATH="$folder${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
done
[ -e /etc/fonts/fonts.conf ] || export FONTCONFIG_PATH="$root/etc/fonts"
export XDG_DATA_HOME="$root/usr/share"
"#;

/// The browser that `$MOORAGE_SANDBOX_BROWSER` names, one on `PATH`, or else one in the cache.
pub async fn chromium() -> Result<PathBuf> {
    if let Some(found) = path_from(VARIABLE).or_else(|| NAMES.into_iter().find_map(on_path)) {
        return Ok(found);
    }
    tokio::task::spawn_blocking(|| cached(&cache_folder()?)).await?.with_context(|| {
        format!(
            "the page's tests need Chromium or Chrome, and only on Debian can they fetch one: \
             install it, or name it in {VARIABLE}"
        )
    })
}

fn cached(cache: &Path) -> Result<PathBuf> {
    let prefix = prefix_for(cache, "chromium", &format!("{PACKAGES:?} {LAUNCHER}"));
    let launcher = prefix.join("chromium");
    let inspect = || {
        let version = Command::new(&launcher).arg("--version").output()?;
        ensure!(version.status.success(), "{}", String::from_utf8_lossy(&version.stderr));
        Ok(launcher.clone())
    };
    fill_once(cache, &prefix, inspect, |lock| {
        debian::unpack_with_dependencies(&PACKAGES, &prefix, lock)?;
        fs::write(&launcher, format!("{LAUNCHER}exec \"$root/{PROGRAM}\" \"$@\"\n"))?;
        Ok(fs::set_permissions(&launcher, fs::Permissions::from_mode(0o755))?)
    })
}
