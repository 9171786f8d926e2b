//! Files that people hand to a command, as text.
//!
//! They are UTF-8, or UTF-16 with a byte order mark as Windows PowerShell's `>` saves it, with any
//! line ending, and may be packed with gzip or xz. Other bytes are refused with their line, never replaced.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, bail, ensure};

use crate::packing::{self, Budget};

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
        decode(&unpack(bytes, &budget, most_mib)?)
    };
    text().with_context(|| format!("cannot read {}", name(path)))
}

/// The bytes of the file at `path`, or of standard input for `-`, as they are stored.
pub fn bytes(path: &Path, most_mib: u64) -> anyhow::Result<Vec<u8>> {
    if is_stdin(path) {
        return read_up_to(std::io::stdin().lock(), most_mib);
    }
    let file = std::fs::File::open(path)?;
    ensure!(file.metadata()?.len() <= most_mib << 20, "it is larger than {most_mib} MiB");
    read_up_to(file, most_mib)
}

/// All of `source`, which must not have more than `most_mib`.
pub fn read_up_to(source: impl Read, most_mib: u64) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take((most_mib << 20) + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= most_mib << 20, "it is larger than {most_mib} MiB");
    Ok(bytes)
}

/// `bytes` with their gzip or xz undone.
pub fn unpack(bytes: Vec<u8>, budget: &Budget, most_mib: u64) -> anyhow::Result<Vec<u8>> {
    let unpacked = packing::open(&bytes, budget).map(|it| read_up_to(it, most_mib));
    unpacked.unwrap_or(Ok(bytes))
}

/// `bytes` as text, with `\n` for line endings.
pub fn decode(bytes: &[u8]) -> anyhow::Result<String> {
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
    if let Some(at) = text.find(|it| it == '\0' || malformed && it == char::REPLACEMENT_CHARACTER) {
        let (line, encoding) = (text[..at].split('\n').count(), encoding.name());
        bail!(
            "line {line} is not {encoding} text; save it as UTF-8, or unpack it if it is an archive"
        );
    }
    // Files that were joined with `cat` have a mark at the start of each.
    Ok(text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_mark_and_line_ending_gives_the_same_text() {
        let text = "a: é\nb: 🚢\n";
        for ending in ["\n", "\r\n", "\r"] {
            let plain = text.replace('\n', ending);
            let marked = format!("\u{feff}{plain}");
            let wide = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
            let forms: [Vec<u8>; 4] = [
                wide(u16::to_le_bytes),
                wide(u16::to_be_bytes),
                plain.into(),
                marked.clone().into(),
            ];
            for bytes in forms {
                assert_eq!(decode(&bytes).unwrap(), text, "{bytes:?}");
            }
        }
        assert_eq!(decode("\u{feff}a\n\u{feff}b".as_bytes()).unwrap(), "a\nb");
    }

    #[test]
    fn what_is_not_text_is_refused_with_the_cause() {
        let cases: [(&[u8], &str); 4] = [
            (b"a\ncaf\xe9", "line 2 is not UTF-8"),
            (b"ab\n\nc\0", "line 3 is not UTF-8"),
            (b"\xff\xfe\n\0\x00\xd8", "line 2 is not UTF-16LE"),
            (b"PK\x03\x04\x14\0", "unpack it"),
        ];
        for (bytes, cause) in cases {
            let error = decode(bytes).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
