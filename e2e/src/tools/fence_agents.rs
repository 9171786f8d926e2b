//! The fence agents of the fencer's image, and simulated BMCs to point them at.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::cache::{cache_folder, fill_once, prefix_for};
use super::debian;
use super::python::python;

const REQUIREMENTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/tools/fence-agents.txt");
const AGENTS: [&str; 3] = ["fence-agents-common", "fence-agents-ipmilan", "fence-agents-redfish"];
const IPMI: [&str; 2] = ["ipmitool", "openipmi"];

/// A folder with `fence_redfish`, `fence_ipmilan`, `ipmitool`, `ipmi_sim`, and a `python` that has
/// sushy's emulator. It takes a Debian machine.
#[doc(hidden)]
pub async fn fence_agents() -> Result<PathBuf> {
    let python = python(Path::new(REQUIREMENTS)).await?;
    let install = move || {
        let cache = cache_folder()?;
        let contents = format!("{AGENTS:?} {} {IPMI:?} {python:?}", debian::RELEASE);
        let prefix = prefix_for(&cache, "fence-agents", &contents);
        let inspect = || Ok(prefix.join("programs").canonicalize()?);
        fill_once(&cache, &prefix, inspect, |lock| fill(&prefix, &python, lock))
    };
    tokio::task::spawn_blocking(install).await?.context("installing the fence agents")
}

fn fill(prefix: &Path, python: &Path, lock: &File) -> Result<()> {
    debian::unpack_from_release(&AGENTS, prefix, lock)?;
    debian::unpack_with_dependencies(&IPMI, prefix, lock)?;
    let programs = prefix.join("programs");
    fs::create_dir(&programs)?;
    let write = |name: &str, text: String| {
        fs::write(programs.join(name), text)?;
        fs::set_permissions(programs.join(name), Permissions::from_mode(0o755))
    };
    symlink(python, programs.join("python"))?;
    // A script finds the modules that lie beside it.
    fs::copy(prefix.join("usr/share/fence/fencing.py"), programs.join("fencing.py"))?;
    for agent in ["fence_redfish", "fence_ipmilan"] {
        let script = fs::read_to_string(prefix.join("usr/sbin").join(agent))?;
        write(agent, format!("#!{}\n{script}", python.display()))?;
    }
    for program in ["ipmitool", "ipmi_sim"] {
        // apt fetches nothing that the machine already has.
        let launcher = r#"#!/bin/sh
usr=$(dirname "$0")/../usr
LD_LIBRARY_PATH=$(echo "$usr"/lib/*-linux-gnu) PATH=$usr/bin:/usr/bin exec"#;
        write(program, format!("{launcher} {program} \"$@\"\n"))?;
    }
    Ok(())
}
