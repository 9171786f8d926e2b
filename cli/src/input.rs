//! Files that people hand to a command, which may be packed with gzip or xz, up to a size.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, ensure};

use crate::packing::{self, Budget};
use crate::text;

/// What to call `path` in a message.
pub fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// The text of the file at `path`, or of standard input for `-`, with `\n` for line endings.
pub fn read(path: &Path, most_mib: u64) -> anyhow::Result<String> {
    let text = || {
        let bytes = bytes(path, most_mib)?;
        let budget = Budget::of(bytes.len() as u64);
        text::decode(&unpack(bytes, &budget, most_mib)?)
    };
    text().with_context(|| format!("cannot read {}", name(path)))
}

/// The bytes of the file at `path`, or of standard input for `-`, as they are stored.
pub fn bytes(path: &Path, most_mib: u64) -> anyhow::Result<Vec<u8>> {
    read_up_to(open(path, most_mib)?, most_mib)
}

/// The file at `path`, or standard input for `-`. It is refused if it is known to be too large.
pub fn open(path: &Path, most_mib: u64) -> anyhow::Result<Box<dyn Read>> {
    if is_stdin(path) {
        return Ok(Box::new(io::stdin().lock()));
    }
    let file = std::fs::File::open(path)?;
    ensure!(file.metadata()?.len() <= most_mib << 20, too_large(most_mib));
    Ok(Box::new(file))
}

/// All of `source`, which must not have more than `most_mib`.
pub fn read_up_to(source: impl Read, most_mib: u64) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    capped(source, most_mib).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// `source`, which fails once more than `most_mib` have come out of it.
pub fn capped(source: impl Read, most_mib: u64) -> impl Read {
    Capped { source: source.take((most_mib << 20) + 1), most_mib }
}

struct Capped<R> {
    source: io::Take<R>,
    most_mib: u64,
}

impl<R: Read> Read for Capped<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.source.read(buffer)?;
        if self.source.limit() == 0 { Err(too_large(self.most_mib)) } else { Ok(length) }
    }
}

fn too_large(most_mib: u64) -> io::Error {
    io::Error::other(format!("it is larger than {most_mib} MiB"))
}

/// `bytes` with their gzip or xz undone.
pub fn unpack(bytes: Vec<u8>, budget: &Budget, most_mib: u64) -> anyhow::Result<Vec<u8>> {
    let unpacked = packing::open(&bytes, budget).map(|it| read_up_to(it, most_mib));
    unpacked.unwrap_or(Ok(bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_is_read_up_to_its_limit_and_refused_beyond() {
        let of = |length| read_up_to(io::repeat(b' ').take(length), 1);
        assert_eq!(of(1 << 20).unwrap().len(), 1 << 20);
        assert_eq!(of((1 << 20) + 1).unwrap_err().to_string(), "it is larger than 1 MiB");
    }
}
