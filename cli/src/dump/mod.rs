//! Dumps of a cluster: Moorage's own, and the others that people save.
//!
//! ```text
//! cluster ─► allow_list ─► save
//! files, folders, archives ─► text ─► segments ─► (yaml ─►) json ─► documents ─► Snapshot
//! ```
//!
//! In a file that is named itself, the items of a list go into the snapshot as they are read, so the
//! file is never held whole.
//!
//! What is broken is refused with its file and line. Nothing is guessed, since a dump that is
//! half read would turn what was dropped into orphans.

pub mod save;

mod allow_list;
mod clues;
mod document;
mod fault;
mod files;
mod json;
mod manifest;
mod segments;
mod window;
mod yaml;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, bail};
use moorage_model::object::Encoded;
use moorage_model::wire;
use moorage_node_health::decode_failure;
use moorage_proto::nodehealth::v1::NodeFailure;
use moorage_volume_cache::objects::Kind;
use moorage_volume_cache::snapshot::Snapshot;

use self::clues::Loss;
use self::document::{Document, Taker};
use self::fault::{Fault, without_position};
use self::files::{Content, DumpFile};
use self::manifest::Manifest;
use self::segments::Syntax;
use self::window::Window;
use crate::input;
use crate::text::{self, PIECE, Text};

/// How many skipped files are named.
const MOST_NAMED: usize = 10;

/// What a dump holds.
#[derive(Default)]
pub struct Dump {
    pub snapshot: Snapshot,
    /// The NodeFailures by name. Of two copies, the one that is read last counts.
    pub failures: BTreeMap<String, NodeFailure>,
    /// What the reader should know of it, such as the files that were skipped.
    pub warnings: Vec<String>,
    /// The latest, if `moorage dump` wrote any of the files.
    manifest: Option<Manifest>,
    counts: BTreeMap<Kind, usize>,
}

/// Reads every one of `paths` as one dump, telling `progress` of each file.
pub fn read(paths: &[PathBuf], progress: impl Fn(&str)) -> anyhow::Result<Dump> {
    let (mut dump, mut unopened) = (Dump::default(), Vec::new());
    for path in paths {
        progress(&input::name(path));
        files::walk(path, &mut |file| {
            progress(&file.name);
            unopened.extend(dump.add_file(file)?);
            Ok(())
        })?;
    }
    if dump.warnings.len() > MOST_NAMED {
        let more = dump.warnings.split_off(MOST_NAMED).len();
        dump.warnings.push(format!("skipped {more} more files"));
    }
    // Such a kind is a gap, but only Events are named as one, since most dumps lack the others.
    let gaps = dump.snapshot.gaps();
    let unread = dump.counts.keys().filter(|kind| **kind != Kind::Event && !gaps.covers(&[**kind]));
    dump.warnings.extend(unread.map(|kind| format!("some {} cannot be read", kind.spelling().2)));
    if let Some(manifest) = dump.manifest.take() {
        dump.warnings.extend(manifest.apply(&mut dump.snapshot, &dump.counts));
    }
    if dump.snapshot.is_blank() {
        unopened.truncate(MOST_NAMED);
        let skipped = unopened.iter().map(|name| format!("skipped {name}"));
        let lines = ["the dump holds no pods, claims, volumes, attachments or nodes".into()];
        bail!(
            "{}",
            lines.into_iter().chain(dump.warnings).chain(skipped).collect::<Vec<_>>().join("; ")
        );
    }
    if let Some(kind) = dump.snapshot.unfinished() {
        let plural = kind.spelling().2;
        bail!("the dump lacks the last page of {plural}: each list of them has a `continue` token");
    }
    Ok(dump)
}

impl Dump {
    /// Adds a file's objects. Returns its name if it is of another sort, such as a log.
    fn add_file(&mut self, DumpFile { name, content }: DumpFile) -> anyhow::Result<Option<String>> {
        let text = match content {
            Content::Named(source) => return self.add_stream(&name, source).map(|()| None),
            Content::Data(bytes) => match text::decode(&bytes) {
                Ok(text) => text,
                Err(error) => {
                    let fault = Fault { line: 1, cause: error.to_string() };
                    return self
                        .skip(&name, &String::from_utf8_lossy(&bytes), fault)
                        .map(|()| None);
                }
            },
            Content::Text(bytes) => match text::decode(&bytes) {
                Ok(text) if clues::is_objects(&text) => text,
                _ => return Ok(Some(name)),
            },
            Content::Archive => {
                self.warnings.push(format!("skipped the archive {name}: give it a -f of its own"));
                return Ok(None);
            }
            Content::Other => return Ok(Some(name)),
        };
        if let Err(fault) = load(&mut Window::over(&text, PIECE), Some(&name), self) {
            self.skip(&name, &text, fault)?;
        }
        Ok(None)
    }

    /// Adds the objects of a file that was named itself.
    fn add_stream(&mut self, name: &str, source: impl Read) -> anyhow::Result<()> {
        let loaded = Window::read(Text::new(source, PIECE), 1, |text| load(text, None, self))
            .with_context(|| format!("cannot read {name}"))?;
        loaded.or_else(|Fault { line, cause }| bail!("{name}:{line}: {cause}"))
    }

    /// Goes on without a broken file among many, unless answers could rest on it.
    fn skip(&mut self, name: &str, text: &str, fault: Fault) -> anyhow::Result<()> {
        let Fault { line, cause } = &fault;
        let effect = match clues::loss(name, text, &fault) {
            Loss::Unknown => bail!("{name}:{line}: {cause}"),
            Loss::Nothing => "it shows no kind that Moorage reads".into(),
            Loss::Optional(kind) => {
                self.snapshot.note_unread(kind);
                format!("{} count as not seen", kind.spelling().2)
            }
        };
        self.warnings
            .push(format!("skipped {name}, which is broken at line {line} ({cause}); {effect}"));
        Ok(())
    }
}

/// Adds the objects in `text`. `path` is set for one file of many: there, documents that are not
/// Kubernetes' are skipped, and the path may give their kind.
fn load(text: &mut Window, path: Option<&str>, dump: &mut Dump) -> Result<(), Fault> {
    while let Some(syntax) = segments::next(text)? {
        if (syntax, path) == (Syntax::Yaml, None)
            && let Some(what) = clues::for_people(text.rest())
        {
            return Err(text.fault(format!(
                "this is {what}, not its objects; use `moorage dump`, or `kubectl get` with `-o yaml`"
            )));
        }
        let mut has_added = false;
        // One file of many may be skipped, so nothing of its list is added before the list's end. An
        // item that fails stays in its list, and is tried again if the list itself has no fault.
        let document = parse(syntax, text, &mut |list, item| {
            let is_added = path.is_none()
                && list.has_settled(item)
                && add(item, list.implied(), None, dump).is_ok();
            has_added |= is_added;
            is_added
        })?;
        if let Some(kind) = document.kind.as_ref().filter(|it| has_added && !it.ends_with("List")) {
            let cause = format!("this list has the kind {kind:?}, so it is misspelt or cut short");
            return Err(Fault { line: document.line, cause });
        }
        document.unwrapped().iter().try_for_each(|document| add(document, None, path, dump))?;
    }
    Ok(())
}

fn parse(syntax: Syntax, text: &mut Window, take: Taker) -> Result<Document, Fault> {
    match syntax {
        Syntax::Json => json::parse(text, take),
        Syntax::Yaml => yaml::parse(text, take),
    }
}

/// `implied` is the API version and kind of the items of the list that `document` is in.
fn add(
    document: &Document,
    implied: Option<(&str, &str)>,
    path: Option<&str>,
    dump: &mut Dump,
) -> Result<(), Fault> {
    let fault = |cause: String| Fault { line: document.line, cause };
    let (list_version, list_kind) = implied.unzip();
    let api_version = document.api_version.as_deref().or(list_version);
    let object = Encoded::Json(document.json.clone());
    let by_path = || {
        let own = object.slim::<wire::Header>().ok()?.metadata;
        let kind = clues::kind_by_path(path?, &own.namespace, &own.name);
        Some(kind.filter(|_| !own.name.is_empty())?.spelling().1)
    };
    let Some(kind) = document.kind.as_deref().or(list_kind).or_else(by_path) else {
        return match (&document.items, api_version, path) {
            // kubectl writes a list's kind after its items.
            (Some(_), Some(_), _) => {
                Err(fault("this list has no kind, so the dump is cut short".into()))
            }
            (items, _, Some(_)) => {
                let mut kindless = items.iter().flatten().filter(|it| it.kind.is_none());
                kindless.try_for_each(|item| add(item, None, path, dump))
            }
            _ => Err(fault("expected a Kubernetes object, with a kind".into())),
        };
    };
    if let Some(item_kind) = kind.strip_suffix("List") {
        let implied = document::implied(api_version, kind);
        // Even an empty list shows that the kind was looked for.
        if let Some(kind) = Kind::named(api_version, item_kind) {
            dump.snapshot.note_page(kind, !document.continues());
        }
        let mut items = document.items.iter().flatten();
        return items.try_for_each(|item| add(item, implied, None, dump));
    }
    let known = Kind::named(api_version, kind);
    if known.is_none() && clues::is_misspelt(api_version, kind) {
        return Err(fault(format!("Kubernetes has no kind {kind:?}; check its spelling and case")));
    }
    known.into_iter().for_each(|known| *dump.counts.entry(known).or_default() += 1);
    let mut added = known.map_or(Ok(()), |known| dump.snapshot.add(known, &object));
    match (api_version.unwrap_or_default(), kind) {
        ("moorage.io/v1", "NodeFailure") => {
            added =
                decode_failure(&object).map(|it| drop(dump.failures.insert(it.name.clone(), it)));
        }
        manifest::TYPE => {
            added = object.json().map(|new: Manifest| {
                dump.manifest =
                    dump.manifest.take().into_iter().chain([new]).max_by_key(|it| it.time);
            });
        }
        _ => {}
    }
    added
        .map_err(|error| fault(format!("this {kind} cannot be read: {}", without_position(&error))))
}
