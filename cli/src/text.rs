//! Bytes as text.
//!
//! They are UTF-8, or UTF-16 with a byte order mark as Windows PowerShell's `>` saves it, with any
//! line ending. Other bytes are refused with their line, never replaced.

use std::io::{self, Read};

use anyhow::{Context, bail};
use encoding_rs::{Decoder, DecoderResult};
use memchr::{memchr, memchr_iter, memchr2};

/// How many bytes of a stream are handled at a time.
pub const PIECE: usize = 256 << 10;

/// `bytes` as text, with `\n` for line endings.
pub fn decode(bytes: &[u8]) -> anyhow::Result<String> {
    Text::new(bytes, PIECE).collect()
}

/// The text of a stream in pieces, with `\n` for line endings. An error is its last item.
pub struct Text<R> {
    source: R,
    piece: usize,
    /// Unset once the stream has ended.
    decoder: Option<Decoder>,
    /// The line ending that the last piece stopped at, since what follows may belong to it.
    held: String,
    line: usize,
}

impl<R: Read> Text<R> {
    /// Reads `piece` bytes of `source` at a time.
    pub fn new(source: R, piece: usize) -> Self {
        let decoder = Some(encoding_rs::UTF_8.new_decoder());
        Self { source, piece, decoder, held: String::new(), line: 1 }
    }

    fn read(&mut self, mut decoder: Decoder) -> anyhow::Result<String> {
        let mut bytes = Vec::with_capacity(self.piece);
        let is_last = (&mut self.source).take(self.piece as u64).read_to_end(&mut bytes)? == 0;
        let mut text = std::mem::take(&mut self.held);
        let room = decoder.max_utf8_buffer_length_without_replacement(bytes.len());
        text.reserve(room.context("a piece is too long")?);
        let (result, _) = decoder.decode_to_string_without_replacement(&bytes, &mut text, is_last);

        let nul = memchr(0, text.as_bytes());
        if nul.is_some() || result != DecoderResult::InputEmpty {
            // Packed data that is broken reads as noise, until its checksum names the cause.
            io::copy(&mut self.source, &mut io::sink())?;
            text.truncate(nul.unwrap_or(text.len()));
            let line = self.line + count_lines(&with_plain_endings(text));
            let encoding = decoder.encoding().name();
            bail!(
                "line {line} is not {encoding} text; save it as UTF-8, or unpack it if it is an archive"
            );
        }
        if !is_last {
            let before = text.strip_suffix('\n').unwrap_or(&text);
            self.held = text.split_off(before.strip_suffix('\r').unwrap_or(before).len());
            self.decoder = Some(decoder);
        }
        let text = with_plain_endings(text);
        self.line += count_lines(&text);
        Ok(text)
    }
}

impl<R: Read> Iterator for Text<R> {
    type Item = anyhow::Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        self.decoder.take().map(|decoder| self.read(decoder))
    }
}

fn with_plain_endings(text: String) -> String {
    // The second is the first byte of a byte order mark.
    if memchr2(b'\r', 0xef, text.as_bytes()).is_none() {
        return text;
    }
    // Files that were joined with `cat` have a mark at the start of each.
    text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n")
}

/// How many lines end in `text`.
pub fn count_lines(text: &str) -> usize {
    memchr_iter(b'\n', text.as_bytes()).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The text of `bytes`, which must be the same wherever the pieces end.
    fn decode(bytes: &[u8]) -> Result<String, String> {
        let whole = super::decode(bytes).map_err(|error| error.to_string());
        for piece in 1..=bytes.len() {
            let pieced: anyhow::Result<String> = Text::new(bytes, piece).collect();
            assert_eq!(pieced.map_err(|error| error.to_string()), whole, "in pieces of {piece}");
        }
        whole
    }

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
        assert_eq!(decode("a\r\r\n\u{feff}\u{fffd}\r".as_bytes()).unwrap(), "a\n\n\u{fffd}\n");
    }

    #[test]
    fn what_is_not_text_is_refused_with_the_cause() {
        let cases: [(&[u8], &str); 5] = [
            (b"a\r\n\xc3", "line 2 is not UTF-8"),
            (b"a\ncaf\xe9", "line 2 is not UTF-8"),
            (b"ab\n\nc\0", "line 3 is not UTF-8"),
            (b"\xff\xfe\n\0\x00\xd8", "line 2 is not UTF-16LE"),
            (b"PK\x03\x04\x14\0", "unpack it"),
        ];
        for (bytes, cause) in cases {
            let error = decode(bytes).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
    }
}
