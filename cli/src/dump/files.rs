//! The files of a dump: one alone, or those in a folder or an archive.
//!
//! A file that is named itself is handed on as a stream. An archive is read in memory, a member at a
//! time. Nothing is written to disk, so the names of its members lead nowhere.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use flate2::bufread::DeflateDecoder;
use rawzip::CompressionMethod;
use walkdir::WalkDir;

use crate::input;
use crate::packing::{self, Budget};

/// The most that one file may hold, packed or unpacked. 5,000 nodes come to about a fifth of it.
const MOST_MIB: u64 = 4096;
const TAR_BLOCK: u64 = 512;
const ARCHIVES: [&str; 4] = ["tar", "tgz", "txz", "zip"];

/// A file of a dump.
pub struct DumpFile<'a> {
    /// Its path. For a member of an archive, that begins with the archive's.
    pub name: String,
    pub content: Content<'a>,
}

pub enum Content<'a> {
    /// It was named itself, so all of it must be read.
    Named(&'a mut dyn Read),
    /// JSON or YAML among other files, which may be of anything.
    Data(Vec<u8>),
    /// A `.txt` among other files, which may be kubectl's output.
    Text(Vec<u8>),
    /// An archive among other files. It is not opened.
    Archive,
    /// A log or the like.
    Other,
}

type Visitor<'a> = &'a mut dyn FnMut(DumpFile) -> anyhow::Result<()>;

/// Hands `visit` each file at `path`.
pub fn walk(path: &Path, visit: Visitor) -> anyhow::Result<()> {
    let name = input::name(path);
    let unreadable = || format!("cannot read {name}");
    if path.is_dir() {
        for entry in WalkDir::new(path).sort_by_file_name() {
            let path = entry.with_context(unreadable)?.into_path();
            if path.is_file() {
                let budget = Budget::of(path.metadata()?.len());
                visit(member(input::name(&path), &budget, || input::bytes(&path, MOST_MIB))?)?;
            }
        }
        return Ok(());
    }

    let mut source = input::open(path, MOST_MIB).with_context(unreadable)?;
    let head = first_block(&mut source).with_context(unreadable)?;
    if !(is_zip(&head) || is_tar(&head) || packing::is_packed(&head)) {
        return named(name, head.chain(source), visit);
    }

    // The budget follows from the size, which a pipe does not tell before its end.
    let stored = input::read_up_to(head.chain(source), MOST_MIB).with_context(unreadable)?;
    let budget = Budget::of(stored.len() as u64);
    if is_zip(&stored) {
        return zip(&name, &stored, &budget, visit);
    }
    let mut stream = packing::open(&stored, &budget).unwrap_or_else(|| Box::new(&stored[..]));
    let head = first_block(&mut stream).with_context(unreadable)?;
    if is_tar(&head) {
        return tar(&name, head.chain(stream), &budget, visit);
    }
    named(name, head.chain(stream), visit)
}

fn first_block(source: impl Read) -> std::io::Result<Vec<u8>> {
    let mut block = Vec::new();
    source.take(TAR_BLOCK).read_to_end(&mut block)?;
    Ok(block)
}

fn is_zip(head: &[u8]) -> bool {
    head.starts_with(b"PK\x03\x04") || head.starts_with(b"PK\x05\x06")
}

fn is_tar(head: &[u8]) -> bool {
    matches!(head.get(257..263), Some(b"ustar\0" | b"ustar ")) && head.contains(&0)
}

fn named(name: String, source: impl Read, visit: Visitor) -> anyhow::Result<()> {
    visit(DumpFile { name, content: Content::Named(&mut input::capped(source, MOST_MIB)) })
}

/// One of several files, which is read only if its name says that it may hold objects.
fn member(
    name: String,
    budget: &Budget,
    read: impl FnOnce() -> anyhow::Result<Vec<u8>>,
) -> anyhow::Result<DumpFile<'static>> {
    let base = name.rsplit('/').next().unwrap_or_default().to_lowercase();
    let base = base.trim_end_matches(".gz").trim_end_matches(".xz");
    let bytes = || {
        let bytes = read().and_then(|stored| input::unpack(stored, budget, MOST_MIB));
        bytes.with_context(|| format!("cannot read {name}"))
    };
    let content = match base.rsplit_once('.').unwrap_or_default() {
        // macOS packs each file's attributes into a twin of this name.
        _ if base.starts_with("._") => Content::Other,
        (_, "json" | "yaml" | "yml") => Content::Data(bytes()?),
        (stem, "txt") if !stem.ends_with("log") && !stem.ends_with("logs") => {
            Content::Text(bytes()?)
        }
        (_, extension) if ARCHIVES.contains(&extension) => Content::Archive,
        _ => Content::Other,
    };
    Ok(DumpFile { name, content })
}

fn tar(name: &str, stream: impl Read, budget: &Budget, visit: Visitor) -> anyhow::Result<()> {
    let unreadable = || format!("cannot read {name}");
    let mut archive = tar::Archive::new(stream);
    for entry in archive.entries().with_context(unreadable)? {
        let entry = entry.with_context(unreadable)?;
        let kind = entry.header().entry_type();
        if !(kind.is_file() || kind.is_gnu_sparse()) {
            continue;
        }
        let path = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        visit(member(format!("{name}/{}", path.trim_start_matches("./")), budget, || {
            let size = entry.size();
            // A sparse member grows beyond what the archive holds of it.
            let source = if kind.is_file() { Box::new(entry) } else { budget.meter("tar", entry) };
            let bytes = input::read_up_to(source, MOST_MIB)?;
            ensure!(bytes.len() as u64 == size, "the archive is cut short");
            Ok(bytes)
        })?)?;
    }
    // It ends in two empty blocks, of which one has been read. Any checksum comes after them.
    let rest = std::io::copy(&mut archive.into_inner(), &mut std::io::sink());
    ensure!(
        rest.with_context(unreadable)? >= TAR_BLOCK,
        "{}: the archive is cut short",
        unreadable()
    );
    Ok(())
}

fn zip(name: &str, stored: &[u8], budget: &Budget, visit: Visitor) -> anyhow::Result<()> {
    let broken = || format!("cannot read {name}: its zip data is broken or cut short");
    let archive = rawzip::ZipArchive::from_slice(stored).with_context(broken)?;
    for entry in archive.entries() {
        let entry = entry.with_context(broken)?;
        if entry.is_dir() {
            continue;
        }
        // Windows PowerShell writes backslashes.
        let path = String::from_utf8_lossy(entry.file_path().as_ref()).replace('\\', "/");
        visit(member(format!("{name}/{path}"), budget, || {
            ensure!(!entry.flags().is_encrypted(), "it is encrypted; unpack the archive first");
            let packed = archive.get_entry(entry.wayfinder())?;
            let source: Box<dyn Read> = match entry.compression_method() {
                CompressionMethod::STORE => Box::new(packed.data()),
                CompressionMethod::DEFLATE => Box::new(DeflateDecoder::new(packed.data())),
                other => bail!("it is packed with {other}; unpack the archive first"),
            };
            input::read_up_to(budget.meter("zip", packed.verifying_reader(source)), MOST_MIB)
        })?)?;
    }
    Ok(())
}
