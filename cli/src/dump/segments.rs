//! Cuts a text into the outputs that were appended to make it.
//!
//! `kubectl get -o yaml >> dump` leaves no separator, so a YAML document also ends where one of its
//! top-level keys comes a second time. The logs in `kubectl cluster-info dump`, and kubectl's own
//! remarks, are skipped.

use serde::de::IgnoredAny;

use super::fault::{Fault, without_position};

const LOGS_START: &str = "==== START logs for ";
const LOGS_END: &str = "==== END logs for ";
const REMARKS: [&str; 3] = ["No resources found", "Warning: ", "Cluster info dumped to "];

/// The language of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    Json,
    Yaml,
}

/// One JSON value, or one YAML document.
#[derive(Debug)]
pub struct Segment<'a> {
    pub syntax: Syntax,
    pub text: &'a str,
    /// The number of its first line.
    pub line: usize,
}

pub fn split(text: &str) -> impl Iterator<Item = Result<Segment<'_>, Fault>> {
    let mut cursor = Cursor { rest: text, line: 1 };
    std::iter::from_fn(move || cursor.next().transpose())
}

struct Cursor<'a> {
    rest: &'a str,
    line: usize,
}

impl<'a> Cursor<'a> {
    fn take(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        self.line += taken.matches('\n').count();
        taken
    }

    fn fault(&mut self, lines_on: usize, cause: String) -> Fault {
        self.rest = "";
        Fault { line: self.line + lines_on, cause }
    }

    fn next(&mut self) -> Result<Option<Segment<'a>>, Fault> {
        while let Some(first) = self.rest.split_inclusive('\n').next() {
            let line = self.line;
            if first.starts_with(LOGS_START) {
                // A log need not end with a line break.
                let end = self.rest.find(LOGS_END).ok_or_else(|| {
                    self.fault(0, "these logs have no end, so the dump is cut short".into())
                })?;
                self.take(end);
            } else if first.starts_with("--- ") {
                self.take("--- ".len());
            } else if is_blank(first) || is_boundary(first) {
                self.take(first.len());
            } else if is_json(self.rest) {
                let mut values =
                    serde_json::Deserializer::from_str(self.rest).into_iter::<IgnoredAny>();
                if let Some(Err(error)) = values.next() {
                    return Err(
                        self.fault(error.line().saturating_sub(1), without_position(&error))
                    );
                }
                return Ok(Some(Segment {
                    syntax: Syntax::Json,
                    text: self.take(values.byte_offset()),
                    line,
                }));
            } else {
                return Ok(Some(Segment {
                    syntax: Syntax::Yaml,
                    text: self.take(yaml_length(self.rest)),
                    line,
                }));
            }
        }
        Ok(None)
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

/// How many bytes of `text` belong to the YAML document at its start.
fn yaml_length(text: &str) -> usize {
    let (mut keys, mut offset) = (Vec::<(&str, usize)>::new(), 0);
    for line in text.split_inclusive('\n') {
        if offset > 0 && (is_boundary(line) || line.starts_with('{')) {
            break;
        }
        if let Some(key) = top_level_key(line) {
            if matches!(key, "apiVersion" | "kind") && keys.iter().any(|(seen, _)| *seen == key) {
                // kubectl sorts keys, and a StorageClass has some that go before its apiVersion.
                let leading = keys.iter().rev().take_while(|(seen, _)| *seen < "apiVersion").last();
                return leading.map_or(offset, |(_, start)| *start);
            }
            keys.push((key, offset));
        }
        offset += line.len();
    }
    offset
}

fn top_level_key(line: &str) -> Option<&str> {
    line.starts_with(|first: char| first.is_ascii_alphabetic())
        .then(|| Some(line.split_once(':')?.0))?
}
