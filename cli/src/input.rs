//! Files that people hand to a command, as text.
//!
//! Editors and shells save UTF-8 with or without a byte order mark, and Windows PowerShell's `>`
//! saves UTF-16. All of these are read, with any line ending, and gzipped. Bytes that fit none are refused with
//! their line, never replaced.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, anyhow, bail, ensure};

/// What to call `path` in a message.
pub fn name(path: &Path) -> String {
    if is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// The text of the file at `path`, or of standard input for `-`, with `\n` for line endings.
pub fn read(path: &Path, most_mib: u64) -> anyhow::Result<String> {
    let read = || {
        let most = most_mib << 20;
        let too_large = || anyhow!("it is larger than {most_mib} MiB");
        let mut source: Box<dyn BufRead> = if is_stdin(path) {
            Box::new(std::io::stdin().lock())
        } else {
            let file = std::fs::File::open(path)?;
            if file.metadata()?.len() > most {
                return Err(too_large());
            }
            Box::new(BufReader::new(file))
        };
        let mut bytes = Vec::new();
        source.by_ref().take(most + 1).read_to_end(&mut bytes)?;
        if bytes.starts_with(&[0x1f, 0x8b]) {
            bytes = unzip(&bytes, most + 1)?;
        }
        if bytes.len() as u64 > most { Err(too_large()) } else { decode(bytes) }
    };
    read().with_context(|| format!("cannot read {}", name(path)))
}

/// Unpacks up to `most` bytes. Real text packs to a hundredth at best, and a bomb to a thousandth.
fn unzip(packed: &[u8], most: u64) -> anyhow::Result<Vec<u8>> {
    const MOST_RATIO: u64 = 400;
    let plausible = (packed.len() as u64 * MOST_RATIO).max(64 << 20);
    let mut bytes = Vec::new();
    let mut unpacked = flate2::bufread::MultiGzDecoder::new(packed).take(most.min(plausible));
    unpacked.read_to_end(&mut bytes).context("its gzip data is broken or cut short")?;
    ensure!(
        (bytes.len() as u64) < plausible,
        "it unpacks to more than {MOST_RATIO} times its size"
    );
    Ok(bytes)
}

fn decode(bytes: Vec<u8>) -> anyhow::Result<String> {
    ensure!(bytes.get(257..262) != Some(b"ustar"), "it is a tar archive; unpack it first");
    // Without a mark, UTF-16 shows in the zero half of the first character, which is ASCII.
    let mut text = match bytes[..] {
        [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] => bail!("it is compressed; unpack it first"),
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => bail!("it is UTF-32; save it as UTF-8"),
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(&bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(&bytes, u16::from_be_bytes)?,
        _ => String::from_utf8(bytes).map_err(|error| {
            let line = line_after(&error.as_bytes()[..error.utf8_error().valid_up_to()]);
            anyhow!("line {line} is not UTF-8; save the file as UTF-8")
        })?,
    };
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n");
    }
    // Files that were joined with `cat` have a mark at the start of each.
    if text.contains('\u{feff}') {
        text = text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n");
    }
    if let Some(at) = text.find('\0') {
        bail!("line {} has a NUL byte, so this is not text", line_after(&text.as_bytes()[..at]));
    }
    Ok(text)
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> anyhow::Result<String> {
    let (pairs, odd) = bytes.as_chunks();
    ensure!(odd.is_empty(), "it looks like UTF-16, but ends in the middle of a character");
    let mut text = String::with_capacity(pairs.len());
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        let broken = |_| anyhow!("line {} is not valid UTF-16", line_after(text.as_bytes()));
        text.push(character.map_err(broken)?);
    }
    Ok(text)
}

/// The number of the line on which `before` ends.
fn line_after(before: &[u8]) -> usize {
    before.split(|byte| *byte == b'\n').count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_mark_and_line_ending_gives_the_same_text() {
        let text = "a: é\nb: 🚢\n";
        for mark in ["", "\u{feff}"] {
            for ending in ["\n", "\r\n", "\r"] {
                let saved = format!("{mark}{}", text.replace('\n', ending));
                let wide =
                    |bytes: fn(u16) -> [u8; 2]| saved.encode_utf16().flat_map(bytes).collect();
                for bytes in [saved.clone().into(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)]
                {
                    assert_eq!(decode(bytes).unwrap(), text, "{saved:?}");
                }
            }
        }
        assert_eq!(decode("\u{feff}a\n\u{feff}b".into()).unwrap(), "a\nb");
    }

    #[test]
    fn what_is_not_text_is_refused_with_the_cause() {
        let cases: [(&[u8], &str); 6] = [
            (b"a\ncaf\xe9", "line 2 is not UTF-8"),
            (b"ab\n\nc\0", "line 3 has a NUL"),
            (b"\xff\xfea\0b", "middle of a character"),
            (b"\xff\xfe\n\0\x00\xd8", "line 2 is not valid UTF-16"),
            (b"\xff\xfe\0\0a\0\0\0", "UTF-32"),
            (b"\x1f\x8b\x08", "compressed"),
        ];
        for (bytes, cause) in cases {
            let error = decode(bytes.into()).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
