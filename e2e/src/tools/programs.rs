//! The control plane and its clients: from a folder that the user names, or else from the cache.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::cache::{cache_folder, fill_once, path_from, prefix_for};
use super::micromamba::install_packages;

const VARIABLE: &str = "MOORAGE_SANDBOX_TOOLS";

/// Each conda-forge package, with the programs that are needed from it.
const PACKAGES: &[(&str, &[&str])] = &[
    ("kubernetes-server=1.34.3", &["kube-apiserver", "kube-controller-manager", "kube-scheduler"]),
    ("kubernetes-client=1.34.3", &["kubectl"]),
    ("etcd=3.4.16", &["etcd"]),
    ("grpcurl=1.9.3", &["grpcurl"]),
    ("kubernetes-helm=4.2.0", &["helm"]),
    ("prometheus=2.34.0", &["prometheus"]),
];

/// A folder that holds every program.
#[derive(Clone, Debug)]
pub struct Tools {
    folder: PathBuf,
}

impl Tools {
    /// The programs in `$MOORAGE_SANDBOX_TOOLS`, or else those in the cache, installed on first use.
    pub async fn find() -> Result<Self> {
        match path_from(VARIABLE) {
            Some(folder) => Self::in_folder(&folder).with_context(|| format!("using {VARIABLE}")),
            None => tokio::task::spawn_blocking(|| cached(&cache_folder()?, install)).await?,
        }
    }

    /// The folder, as it would go on `PATH`.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The path of one program.
    pub fn path(&self, program: &str) -> PathBuf {
        self.folder.join(program)
    }

    fn in_folder(folder: &Path) -> Result<Self> {
        let tools = Self { folder: std::path::absolute(folder)? };
        let missing: Vec<&str> = programs().filter(|name| !tools.path(name).is_file()).collect();
        ensure!(missing.is_empty(), "{} lacks {}", tools.folder.display(), missing.join(", "));
        Ok(tools)
    }
}

fn programs() -> impl Iterator<Item = &'static str> {
    PACKAGES.iter().flat_map(|(_, programs)| programs.iter().copied())
}

fn packages() -> Vec<&'static str> {
    PACKAGES.iter().map(|(package, _)| *package).collect()
}

/// The tools in `cache`. Where they are not complete, `install` gets the cache, the prefix to fill
/// and the held lock.
fn cached(cache: &Path, install: impl FnOnce(&Path, &Path, &File) -> Result<()>) -> Result<Tools> {
    let prefix = prefix_for(cache, "tools", &packages().join(" "));
    fill_once(
        cache,
        &prefix,
        || Tools::in_folder(&prefix.join("bin")),
        |lock| {
            install(cache, &prefix, lock).with_context(|| {
                format!(
                    "installing the sandbox's programs (or name a folder of them in {VARIABLE})"
                )
            })
        },
    )
}

fn install(cache: &Path, prefix: &Path, lock: &File) -> Result<()> {
    install_packages(&packages(), cache, prefix, lock)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    fn fill(prefix: &Path) -> Result<()> {
        fs::create_dir_all(prefix.join("bin"))?;
        Ok(programs().try_for_each(|name| fs::write(prefix.join("bin").join(name), ""))?)
    }

    #[test]
    fn a_folder_that_lacks_programs_is_refused_with_their_names() {
        let prefix = tempfile::tempdir().unwrap();
        let bin = prefix.path().join("bin");
        fill(prefix.path()).unwrap();
        fs::remove_file(bin.join("kubectl")).unwrap();
        fs::remove_file(bin.join("etcd")).unwrap();
        let error = Tools::in_folder(&bin).unwrap_err();
        assert_eq!(error.to_string(), format!("{} lacks kubectl, etcd", bin.display()));
    }

    #[test]
    fn an_interrupted_install_is_redone_from_nothing() {
        let cache = tempfile::tempdir().unwrap();
        let interrupted = cached(cache.path(), |_, prefix, _| {
            fill(prefix)?;
            anyhow::bail!("interrupted")
        });
        assert!(interrupted.is_err());

        let mut found_leftovers = None;
        cached(cache.path(), |_, prefix, _| {
            found_leftovers = Some(prefix.exists());
            fill(prefix)
        })
        .unwrap();
        assert_eq!(found_leftovers, Some(false));
    }

    #[test]
    fn concurrent_callers_install_once() {
        let cache = tempfile::tempdir().unwrap();
        let installs = AtomicUsize::new(0);
        let install = |_: &Path, prefix: &Path, _: &File| {
            installs.fetch_add(1, Ordering::SeqCst);
            fill(prefix)
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| cached(cache.path(), install).unwrap());
            }
        });
        assert_eq!(installs.into_inner(), 1);
    }
}
