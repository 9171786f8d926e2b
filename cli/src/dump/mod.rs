//! Dumps of a cluster, as people save them.
//!
//! ```text
//! files, folders, stdin ─► text ─► segments ─► documents ─► objects ─► Snapshot
//! ```
//!
//! What is broken is refused with its file and line. Nothing is guessed, since a dump that is
//! half read would turn what was dropped into orphans.

mod document;
mod fault;
mod segments;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use moorage_model::object::Encoded;
use moorage_node_health::decode_failure;
use moorage_proto::nodehealth::v1::NodeFailure;
use moorage_volume_cache::objects::Kind;
use moorage_volume_cache::snapshot::Snapshot;
use walkdir::WalkDir;

use self::document::Document;
use self::fault::{Fault, without_position};
use crate::input;

/// The most that one file may hold once unpacked. 5,000 nodes come to about a third of it.
const MOST_MIB: u64 = 4096;

/// What a dump holds.
#[derive(Default)]
pub struct Dump {
    pub snapshot: Snapshot,
    /// The NodeFailures by name. Of two copies, the one that is read last counts.
    pub failures: BTreeMap<String, NodeFailure>,
}

/// Reads every one of `paths` as one dump, telling `progress` of each file.
pub fn read(paths: &[PathBuf], progress: impl Fn(&Path)) -> anyhow::Result<Dump> {
    let mut dump = Dump::default();
    for path in paths {
        let in_folder = path.is_dir();
        for file in if in_folder { manifests(path)? } else { vec![path.clone()] } {
            progress(&file);
            load(&input::read(&file, MOST_MIB)?, in_folder, &mut dump).map_err(
                |Fault { line, cause }| anyhow!("{}:{line}: {cause}", input::name(&file)),
            )?;
        }
    }
    ensure!(
        !dump.snapshot.is_blank(),
        "the dump holds no pods, claims, volumes, attachments or nodes"
    );
    if let Some(kind) = dump.snapshot.unfinished() {
        let plural = kind.spelling().2;
        bail!("the dump lacks the last page of {plural}: each list of them has a `continue` token");
    }
    Ok(dump)
}

/// The JSON and YAML files under `folder`. The rest are logs and the like.
fn manifests(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for entry in WalkDir::new(folder).sort_by_file_name() {
        let path = entry.with_context(|| format!("cannot read {}", folder.display()))?.into_path();
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let extension =
            name.trim_end_matches(".gz").rsplit_once('.').map(|(_, extension)| extension);
        if matches!(extension, Some("json" | "yaml" | "yml")) && path.is_file() {
            files.push(path);
        }
    }
    Ok(files)
}

/// Adds the objects in `text`. In a folder, documents that are not Kubernetes' are skipped.
fn load(text: &str, in_folder: bool, dump: &mut Dump) -> Result<(), Fault> {
    for segment in segments::split(text) {
        for document in document::parse(&segment?)? {
            add(document, None, in_folder, dump)?;
        }
    }
    Ok(())
}

/// `implied` is the API version and kind of the items of the list that `document` is in.
fn add(
    document: Document,
    implied: Option<(&str, &str)>,
    lenient: bool,
    dump: &mut Dump,
) -> Result<(), Fault> {
    let fault = |cause: String| Fault { line: document.line, cause };
    let (list_version, list_kind) = implied.unzip();
    let api_version = document.api_version.as_deref().or(list_version);
    let Some(kind) = document.kind.as_deref().or(list_kind) else {
        return match (&document.items, api_version) {
            // kubectl writes a list's kind after its items.
            (Some(_), Some(_)) => {
                Err(fault("this list has no kind, so the dump is cut short".into()))
            }
            _ if lenient => Ok(()),
            _ => Err(fault("expected a Kubernetes object, with a kind".into())),
        };
    };
    if let Some(item_kind) = kind.strip_suffix("List") {
        let implied = api_version.zip(Some(item_kind)).filter(|_| !item_kind.is_empty());
        // Even an empty list shows that the kind was looked for.
        if let Some(kind) = Kind::named(api_version, item_kind) {
            dump.snapshot.note_page(kind, !document.continues);
        }
        let mut items = document.items.into_iter().flatten();
        return items.try_for_each(|item| add(item, implied, false, dump));
    }
    let object = Encoded::Json(document.json);
    let known = Kind::named(api_version, kind);
    let mut added = known.map_or(Ok(()), |known| dump.snapshot.add(known, &object));
    if (api_version, kind) == (Some("moorage.io/v1"), "NodeFailure") {
        added = decode_failure(&object).map(|it| drop(dump.failures.insert(it.name.clone(), it)));
    }
    added
        .map_err(|error| fault(format!("this {kind} cannot be read: {}", without_position(&error))))
}
