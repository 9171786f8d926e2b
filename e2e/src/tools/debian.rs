//! Debian's packages, unpacked into a folder. That takes no root, and changes nothing else.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::cache::announce;

/// The release that has etcd 3.5.
pub(super) const RELEASE: &str = "trixie";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Unpacks `packages` of the machine's own release, and whatever they need that it lacks.
pub(super) fn unpack_with_dependencies(
    packages: &[&str],
    prefix: &Path,
    lock: &File,
) -> Result<()> {
    let fetch = ["install", "--download-only", "--no-install-recommends"];
    unpack(None, &fetch, packages, prefix, lock)
}

/// Unpacks just `packages`, of [`RELEASE`], from the mirror that the machine uses.
pub(super) fn unpack_from_release(packages: &[&str], prefix: &Path, lock: &File) -> Result<()> {
    let system = fs::read_to_string("/etc/os-release").unwrap_or_default();
    ensure!(system.lines().any(|line| line == "ID=debian"), "this machine does not run Debian");
    let own = system.lines().find_map(|line| line.strip_prefix("VERSION_CODENAME="));
    let sources = Command::new("apt-get")
        .args(["indextargets", "--no-release-info", "--format", "$(REPO_URI)"])
        .arg(format!("Release: {}", own.unwrap_or_default()))
        .output()
        .context("running apt-get")?;
    let sources = String::from_utf8_lossy(&sources.stdout);
    let mirror = sources.lines().min_by_key(|uri| !uri.ends_with("/debian/"));
    let mirror = mirror.context("apt has no mirror of Debian")?;
    let source = format!("deb [signed-by={KEYRING}] {mirror} {RELEASE} main\n");
    unpack(Some(&source), &["download"], packages, prefix, lock)
}

fn unpack(
    source: Option<&str>,
    fetch: &[&str],
    packages: &[&str],
    prefix: &Path,
    lock: &File,
) -> Result<()> {
    announce(&format!("Unpacking {} into {}", packages.join(", "), prefix.display()));
    let state = prefix.join("apt");
    let (settings, archives) = (state.join("apt.conf"), state.join("archives"));
    for folder in ["lists/partial", "archives/partial", "empty"] {
        fs::create_dir_all(state.join(folder))?;
    }
    // Read after the machine's own settings, whose hooks would act on the machine's own folders.
    let mut text = "Dir::State::Lists \"STATE/lists\";\nDir::Cache \"STATE\";\n\
        Debug::NoLocking \"true\";\nAcquire::Languages \"none\";\n\
        Acquire::IndexTargets::deb::DEP-11::DefaultEnabled \"false\";\n\
        #clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n"
        .to_owned();
    if let Some(source) = source {
        fs::write(state.join("sources.list"), source)?;
        text += "Dir::Etc::SourceList \"STATE/sources.list\";\nDir::Etc::SourceParts \"STATE/empty\";\n";
    }
    fs::write(&settings, text.replace("STATE", &state.to_string_lossy()))?;
    for args in [&["update"], &[fetch, packages].concat()[..]] {
        let mut apt = Command::new("apt-get");
        run(apt.current_dir(&archives).arg("-c").arg(&settings).arg("-qq").args(args), lock)?;
    }
    for entry in fs::read_dir(archives)? {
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
