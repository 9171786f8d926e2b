//! Finding the `moorage` binary.
//!
//! Cargo builds a binary only for the tests of its own package, so this crate asks for it, once per
//! process. A test therefore never runs against a stale build.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

const VARIABLE: &str = "MOORAGE_SANDBOX_BINARY";

/// What cargo sets for the program that it runs. Build scripts such as ring's watch these, so a
/// nested cargo that inherited them would rebuild half of the dependencies.
const SET_BY_CARGO: [&str; 7] = [
    "CARGO_BIN_",
    "CARGO_CRATE_",
    "CARGO_MANIFEST_",
    "CARGO_PKG_",
    "CARGO_PRIMARY_PACKAGE",
    "CARGO_TARGET_TMPDIR",
    "OUT_DIR",
];

/// The binary that the user named, or else a fresh build.
pub async fn locate() -> Result<PathBuf> {
    static BUILT: OnceLock<Result<PathBuf>> = OnceLock::new();
    if let Some(named) = env::var_os(VARIABLE).filter(|value| !value.is_empty()) {
        let path = std::path::absolute(named)?;
        ensure!(path.is_file(), "{VARIABLE} names {}, which is not a file", path.display());
        return Ok(path);
    }
    match tokio::task::spawn_blocking(|| BUILT.get_or_init(build)).await? {
        Ok(path) => Ok(path.clone()),
        Err(error) => Err(anyhow!("{error:#}")),
    }
}

fn build() -> Result<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo
        .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."))
        .args(["build", "--quiet", "--workspace", "--bin", "moorage", "--bin", "kubectl-moorage"])
        .args(["--message-format", "json-render-diagnostics", "--profile"])
        .arg(profile_of(&env::current_exe()?))
        .stderr(Stdio::inherit());
    for (name, _) in env::vars_os() {
        if SET_BY_CARGO.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let output =
        cargo.output().with_context(|| format!("running cargo (set {VARIABLE} to do without)"))?;
    ensure!(output.status.success(), "cargo could not build moorage ({})", output.status);
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter(|message| message["target"]["name"] == "moorage")
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo reported no moorage executable")
}

/// The profile that built `executable`, which lies in `target/PROFILE` or its `deps` folder.
fn profile_of(executable: &Path) -> &OsStr {
    let mut folders = executable.ancestors().skip(1).filter_map(Path::file_name);
    match folders.find(|name| *name != "deps") {
        Some(name) if name != "debug" => name,
        _ => OsStr::new("dev"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_profile_follows_from_where_the_executable_lies() {
        for (executable, profile) in [
            ("target/debug/deps/e2e-1f", "dev"),
            ("target/debug/sandbox", "dev"),
            ("target/release/deps/e2e-1f", "release"),
            ("target/profiling/sandbox", "profiling"),
        ] {
            assert_eq!(profile_of(Path::new(executable)), profile, "{executable}");
        }
    }
}
