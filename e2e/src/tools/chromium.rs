//! The browser that the page is tested in.
//!
//! conda-forge has no Chromium. Where the machine has none either, Debian's is unpacked into the
//! cache with the libraries that the machine lacks, which takes no root and changes nothing else.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::cache::{announce, cache_folder, fill_once, on_path, path_from, prefix_for};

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
        announce(&format!("Unpacking {} into {}", PACKAGES.join(", "), prefix.display()));
        unpack(&prefix, lock)?;
        fs::write(&launcher, format!("{LAUNCHER}exec \"$root/{PROGRAM}\" \"$@\"\n"))?;
        Ok(fs::set_permissions(&launcher, fs::Permissions::from_mode(0o755))?)
    })
}

fn unpack(prefix: &Path, lock: &File) -> Result<()> {
    let state = prefix.join("apt");
    for folder in ["lists/partial", "archives/partial"] {
        fs::create_dir_all(state.join(folder))?;
    }
    // Read after the machine's own settings, whose hooks would act on the machine's own folders.
    let settings = state.join("apt.conf");
    let text = format!(
        "Dir::State::Lists \"{0}/lists\";\nDir::Cache \"{0}\";\nDebug::NoLocking \"true\";\n\
         #clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n",
        state.display()
    );
    fs::write(&settings, text)?;
    let apt = |args: &[&str]| {
        run(Command::new("apt-get").arg("-c").arg(&settings).arg("-qq").args(args), lock)
    };
    apt(&["update"])?;
    apt(&[&["install", "--download-only", "--no-install-recommends"][..], &PACKAGES].concat())?;
    for entry in fs::read_dir(state.join("archives"))? {
        let path = entry?.path();
        if path.extension().is_some_and(|extension| extension == "deb") {
            run(Command::new("dpkg-deb").arg("--extract").arg(path).arg(prefix), lock)?;
        }
    }
    Ok(fs::remove_dir_all(state)?)
}

fn run(command: &mut Command, lock: &File) -> Result<()> {
    let program = command.get_program().display().to_string();
    let status = command.stdin(lock.try_clone()?).stdout(io::stderr()).status();
    let status = status.with_context(|| format!("running {program}"))?;
    ensure!(status.success(), "{program} failed ({status})");
    Ok(())
}
