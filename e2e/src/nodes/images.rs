//! Container images, built by buildah from files that this machine has. Nothing is ever pulled.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::namespaces::Namespaces;
use crate::kubernetes::objects::APP_IMAGE;

const DOCKERFILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/Dockerfile");
const LICENSE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../LICENSE");

const APP: &str = r#"FROM scratch
COPY --from=build / /
ENV PATH=/bin
CMD ["sh", "-c", "trap 'exit 0' TERM; sleep inf & wait"]
"#;

/// Builds BusyBox, which also holds each pod's namespaces, and returns the archive.
pub(super) async fn app(builder: &Namespaces, folder: &Path) -> Result<PathBuf> {
    let stage = folder.join("app");
    fs::create_dir_all(stage.join("bin"))?;
    let fill = r#"cd "$1"; mkdir -m 1777 tmp; cp /bin/busybox bin; chroot . /bin/busybox --install -s /bin"#;
    builder.sh(fill, &[&stage.display().to_string()]).await?;
    build(builder, APP, &stage, APP_IMAGE).await
}

/// Builds Moorage's image as `name` from a binary that is already built, and returns the archive.
///
/// The Dockerfile's first stage needs a registry, and compiles for minutes. So only its last `RUN`,
/// which gathers the image's files, is run, on this machine. The last stage is built as it stands.
pub(super) async fn moorage(
    builder: &Namespaces,
    folder: &Path,
    binary: &Path,
    name: &str,
) -> Result<PathBuf> {
    let dockerfile = fs::read_to_string(DOCKERFILE)?;
    let (first, last) =
        dockerfile.split_at(dockerfile.rfind("\nFROM ").context("it has one stage")?);
    let (_, gather) = first.rsplit_once("\nRUN ").context("its first stage has no RUN")?;

    let stage = folder.join(format!("image-{:x}", fastrand::u32(..)));
    fs::create_dir_all(stage.join("target/release"))?;
    fs::copy(LICENSE, stage.join("LICENSE"))?;
    // A release build is stripped too, and every node has to unpack this one.
    let script = format!(
        "cd \"$1\"; strip -o target/release/moorage \"$2\"\n{}",
        gather.replace(" /image", " image")
    );
    let paths = [&stage, binary].map(|path| path.display().to_string());
    builder.sh(&script, &[&paths[0], &paths[1]]).await?;
    build(builder, last, &stage, name).await
}

/// Builds `dockerfile`, with the folder `stage` in place of its stage `build`.
async fn build(
    builder: &Namespaces,
    dockerfile: &str,
    stage: &Path,
    name: &str,
) -> Result<PathBuf> {
    fs::write(stage.with_extension("dockerfile"), dockerfile)?;
    let script = r#"buildah --storage-driver vfs build --quiet --isolation chroot --pull-never \
        --file "$1.dockerfile" --build-context "build=$1" --tag "docker-archive:$1.tar:$2" "$1""#;
    builder.sh(script, &[&stage.display().to_string(), name]).await?;
    Ok(stage.with_extension("tar"))
}
