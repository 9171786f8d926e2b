//! Finding micromamba, or fetching its own release. A download is kept only if its checksum holds.

use std::env::consts;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use sha2::{Digest, Sha256};

use super::cache::{announce, on_path};

const RELEASES: &str = "https://github.com/mamba-org/micromamba-releases/releases/download";
const VERSION: &str = "2.9.0-0";

/// Installs conda-forge's `packages` into `prefix`.
pub(super) fn install_packages(
    packages: &[&str],
    cache: &Path,
    prefix: &Path,
    lock: &File,
) -> Result<()> {
    let micromamba = find(cache)?;
    announce(&format!("Installing {} into {}", packages.join(", "), prefix.display()));
    let status = Command::new(&micromamba)
        .args(["create", "--yes", "--quiet", "--override-channels", "-c", "conda-forge"])
        .arg("--root-prefix")
        .arg(cache.join("mamba"))
        .arg("--prefix")
        .arg(prefix)
        .args(packages)
        // Sharing the lock keeps it held, should micromamba outlive this process.
        .stdin(lock.try_clone()?)
        .stdout(io::stderr())
        .status()
        .with_context(|| format!("running {}", micromamba.display()))?;
    ensure!(status.success(), "micromamba failed ({status})");
    Ok(())
}

/// The micromamba on `PATH`, or else the one in `cache`, fetched on first use.
fn find(cache: &Path) -> Result<PathBuf> {
    if let Some(installed) = on_path("micromamba") {
        return Ok(installed);
    }
    let target = cache.join(format!("micromamba-{VERSION}"));
    if !target.exists() {
        let (platform, pinned) = platform()?;
        let url = format!("{RELEASES}/{VERSION}/micromamba-{platform}");
        announce(&format!("Fetching {url}"));
        fetch(download, &url, pinned, &target)?;
    }
    Ok(target)
}

/// This machine's name in the release, and the SHA-256 of its binary where that is pinned.
fn platform() -> Result<(&'static str, Option<&'static str>)> {
    const LINUX_64: &str = "366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3";
    Ok(match (consts::OS, consts::ARCH) {
        ("linux", "x86_64") => ("linux-64", Some(LINUX_64)),
        ("linux", "aarch64") => ("linux-aarch64", None),
        ("macos", "x86_64") => ("osx-64", None),
        ("macos", "aarch64") => ("osx-arm64", None),
        (os, arch) => bail!("no micromamba is known for {os} on {arch}: put one on PATH"),
    })
}

/// Makes `target` the program at `url`, if it matches `pinned` or else the published checksum.
fn fetch(
    download: impl Fn(&str, &Path) -> Result<()>,
    url: &str,
    pinned: Option<&str>,
    target: &Path,
) -> Result<()> {
    let staging = tempfile::tempdir_in(target.parent().context("the target has no folder")?)?;
    let (program, checksum) = (staging.path().join("program"), staging.path().join("checksum"));
    let expected = match pinned {
        Some(pinned) => pinned.to_owned(),
        None => {
            download(&format!("{url}.sha256"), &checksum)?;
            fs::read_to_string(checksum)?.split_whitespace().next().unwrap_or_default().to_owned()
        }
    };
    download(url, &program)?;
    let actual = hex::encode(Sha256::digest(fs::read(&program)?));
    ensure!(actual == expected, "{url} has the SHA-256 {actual}, but should have {expected:?}");
    fs::set_permissions(&program, Permissions::from_mode(0o755))?;
    Ok(fs::rename(program, target)?)
}

fn download(url: &str, file: &Path) -> Result<()> {
    run(downloader(url, file)?, url)
}

fn downloader(url: &str, file: &Path) -> Result<Command> {
    let (program, flags): (_, &[&str]) = match (on_path("curl"), on_path("wget")) {
        (Some(curl), _) => (curl, &["-fL", "--progress-bar", "--connect-timeout", "30", "-o"]),
        (None, Some(wget)) => (wget, &["-T", "30", "-O"]),
        (None, None) => bail!("none of micromamba, curl and wget is on PATH"),
    };
    let mut command = Command::new(program);
    command.args(flags).arg(file).arg(url);
    Ok(command)
}

fn run(mut downloader: Command, url: &str) -> Result<()> {
    let status = downloader.status()?;
    ensure!(status.success(), "could not download {url} ({status})");
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::process::Stdio;

    use super::*;

    const PROGRAM: &str = "#!/bin/sh\n";

    /// Fetches from a loopback server that publishes `PROGRAM`, and `checksum` if there is one.
    fn fetch_release(checksum: Option<String>, pinned: Option<&str>, target: &Path) -> Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let url = format!("http://{}/micromamba", listener.local_addr()?);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().take(2).flatten() {
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let (status, body) = match (head[0].contains(".sha256"), &checksum) {
                    (false, _) => ("200 OK", PROGRAM),
                    (true, Some(checksum)) => ("200 OK", checksum.as_str()),
                    (true, None) => ("404 Not Found", ""),
                };
                write!(stream, "HTTP/1.0 {status}\r\n\r\n{body}").unwrap();
            }
        });
        let download_directly = |url: &str, file: &Path| {
            let mut command = downloader(url, file)?;
            command.env("no_proxy", "127.0.0.1").stderr(Stdio::null());
            run(command, url)
        };
        fetch(download_directly, &url, pinned, target)
    }

    fn checksum_of(text: &str) -> String {
        hex::encode(Sha256::digest(text))
    }

    #[test]
    fn a_download_with_the_right_checksum_becomes_an_executable() {
        let right = checksum_of(PROGRAM);
        for (published, pinned) in [(Some(right.clone()), None), (None, Some(right.as_str()))] {
            let cache = tempfile::tempdir().unwrap();
            let target = cache.path().join("micromamba");
            fetch_release(published, pinned, &target).unwrap();
            assert_eq!(fs::read_to_string(&target).unwrap(), PROGRAM);
            assert_eq!(fs::metadata(&target).unwrap().permissions().mode() & 0o777, 0o755);
        }
    }

    #[test]
    fn a_download_that_cannot_be_verified_leaves_nothing() {
        let wrong = checksum_of("another program");
        for (published, pinned, complaint) in [
            (Some(wrong.clone()), None, "should have"),
            (Some(checksum_of(PROGRAM)), Some(wrong.as_str()), "should have"),
            (Some(String::new()), None, "should have"),
            (None, None, "could not download"),
        ] {
            let cache = tempfile::tempdir().unwrap();
            let error =
                fetch_release(published, pinned, &cache.path().join("micromamba")).unwrap_err();
            assert!(error.to_string().contains(complaint), "{error}");
            assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 0);
        }
    }
}
