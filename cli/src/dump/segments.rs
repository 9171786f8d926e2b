//! Cuts a stream of text into the outputs that were appended to make it.
//!
//! `kubectl get -o yaml >> dump` leaves no separator, so a YAML document also ends where one of its
//! top-level keys comes a second time. The logs in `kubectl cluster-info dump`, and kubectl's own
//! remarks, are skipped.

use memchr::memchr;

use super::fault::Fault;
use super::window::Window;
use crate::text::PIECE;

const LOGS_START: &str = "==== START logs for ";
const LOGS_END: &str = "==== END logs for ";
const REMARKS: [&str; 3] = ["No resources found", "Warning: ", "Cluster info dumped to "];

/// This much of a line shows what it is. All of a dump in JSON may be one line.
const LINE_START: usize = 4096;

/// The language of a segment, which is one JSON value or one YAML document.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Json,
    Yaml,
}

/// Moves `text` to the start of its next segment, if it has one.
pub fn next(text: &mut Window) -> Result<Option<Syntax>, Fault> {
    loop {
        text.fill_until(|rest| rest.contains('\n') || rest.trim().len() >= LINE_START);
        let Some(first) = text.rest().split_inclusive('\n').next() else { return Ok(None) };
        if first.starts_with(LOGS_START) {
            let fault = text.fault("these logs have no end, so the dump is cut short");
            // A log need not end with a line break.
            if !text.skip_to(LOGS_END) {
                return Err(fault);
            }
        } else if first.starts_with("--- ") {
            text.skip("--- ".len());
        } else if is_blank(first) || is_boundary(first) {
            if text.skip_to("\n") {
                text.skip(1);
            }
        } else {
            text.fill_until(|rest| rest.trim() != "{");
            return Ok(Some(if is_json(text.rest()) { Syntax::Json } else { Syntax::Yaml }));
        }
    }
}

fn is_blank(line: &str) -> bool {
    matches!(line.trim_start().chars().next(), None | Some('#'))
}

/// A line that is part of no document.
fn is_boundary(line: &str) -> bool {
    matches!(line.trim_end(), "---" | "...")
        || ["--- ", "%YAML", LOGS_START, LOGS_END]
            .iter()
            .chain(&REMARKS)
            .any(|start| line.starts_with(start))
}

/// YAML in flow style starts with a brace too, but does not quote its keys.
fn is_json(text: &str) -> bool {
    let text = text.trim_start();
    text.starts_with('[')
        || text.strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with(['"', '}']))
}

/// The characters of the YAML document at the start of a text, which is left at the document's end.
pub struct YamlSegment<'a, 'b> {
    text: &'a mut Window<'b>,
    has_begun: bool,
    has_ended: bool,
    /// Which of `apiVersion` and `kind` it has had.
    seen: Vec<&'static str>,
    /// The lines that were last taken from the text, and how many of their bytes have been read.
    lines: String,
    offset: usize,
}

impl<'a, 'b> YamlSegment<'a, 'b> {
    pub fn new(text: &'a mut Window<'b>) -> Self {
        let (seen, lines) = Default::default();
        Self { text, has_begun: false, has_ended: false, seen, lines, offset: 0 }
    }

    /// Takes its next lines, if it has more.
    fn take_lines(&mut self) {
        // kubectl sorts keys, and a StorageClass has some that go before its apiVersion. The lines
        // from such a key on may turn out to be the next document's.
        let (mut length, mut leading) = (0, None);
        while !self.has_ended && (length < PIECE || leading.is_some()) {
            let end = |rest: &str| memchr(b'\n', &rest.as_bytes()[length..]);
            let mut found = None;
            self.text.fill_until(|rest| {
                found = end(rest);
                found.is_some()
            });
            let line = &self.text.rest()[length..];
            let line = found.map_or(line, |end| &line[..=end]);
            let is_outside = || is_boundary(line) || line.starts_with('{');
            if line.is_empty() || self.has_begun && !line.starts_with(' ') && is_outside() {
                self.has_ended = true;
                break;
            }
            if let Some(key) = top_level_key(line) {
                if self.seen.contains(&key) {
                    (length, self.has_ended) = (leading.unwrap_or(length), true);
                    break;
                }
                let may_lead = key < "apiVersion" && !self.seen.is_empty();
                leading = leading.or(Some(length)).filter(|_| may_lead);
                self.seen.extend(["apiVersion", "kind"].into_iter().find(|it| *it == key));
            }
            (length, self.has_begun) = (length + line.len(), true);
        }
        self.text.rest()[..length].clone_into(&mut self.lines);
        self.text.skip(length);
        self.offset = 0;
    }
}

impl Iterator for YamlSegment<'_, '_> {
    type Item = char;

    #[inline]
    fn next(&mut self) -> Option<char> {
        if self.offset == self.lines.len() {
            self.take_lines();
        }
        self.lines[self.offset..].chars().next().inspect(|it| self.offset += it.len_utf8())
    }
}

fn top_level_key(line: &str) -> Option<&str> {
    line.starts_with(|first: char| first.is_ascii_alphabetic())
        .then(|| Some(line.split_once(':')?.0))?
}
