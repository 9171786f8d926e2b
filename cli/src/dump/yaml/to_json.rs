//! The events of a YAML document, written as JSON.
//!
//! Each value is put in the line that it has in the YAML, so a fault in the JSON names the right one.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;
use serde_saphyr::granit_parser::{Event, ParseResult, ScalarStyle};

use super::anchors::Anchors;
use super::scalar;
use crate::dump::fault::Fault;
use crate::text::PIECE;

const BAD_KEY: &str = "a key must be a string";

/// The JSON in pieces. A fault is its last item.
pub struct ToJson<E> {
    /// Unset once they have ended.
    events: Option<E>,
    /// The number of the document's first line.
    first_line: usize,
    writer: Writer,
}

impl<E> ToJson<E> {
    pub fn new(events: E, first_line: usize) -> Self {
        Self { events: Some(events), first_line, writer: Writer::default() }
    }
}

impl<E: Iterator<Item = ParseResult<'static>>> Iterator for ToJson<E> {
    type Item = Result<String, Fault>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut events = self.events.take()?;
        while let Some(event) = events.next() {
            let (line, written) = match event {
                Ok((event, span)) => {
                    let line = span.start.line().saturating_sub(1);
                    (line, self.writer.write(event, line))
                }
                Err(error) => (error.marker().line().saturating_sub(1), Err(error.info())),
            };
            if let Err(cause) = written {
                return Some(Err(Fault { line: self.first_line + line, cause }));
            }
            if self.writer.json.len() >= PIECE && self.writer.is_final() {
                self.events = Some(events);
                break;
            }
        }
        let json = String::from_utf8(std::mem::take(&mut self.writer.json));
        Some(json.map_err(|error| Fault { line: self.first_line, cause: error.to_string() }))
    }
}

#[derive(Default)]
struct Writer {
    json: Vec<u8>,
    /// How many lines have ended, in this piece and those before it.
    lines: usize,
    events: usize,
    documents: usize,
    /// The mappings and sequences that have begun and not ended, outermost first.
    open: Vec<(Start, Collection)>,
    anchors: Anchors,
}

/// Where a value began.
struct Start {
    offset: usize,
    events: usize,
    /// The parser's number for its anchor, or 0.
    anchor: usize,
}

enum Collection {
    Sequence { is_empty: bool },
    Mapping(Mapping),
}

#[derive(Default)]
struct Mapping {
    next: Next,
    keys: BTreeSet<String>,
    /// The fields that `<<` has brought in. They are written last, since its own fields win.
    merged: BTreeMap<String, Box<RawValue>>,
}

#[derive(Default, PartialEq)]
enum Next {
    #[default]
    Key,
    Value,
    /// The value of the key `<<`.
    Merge,
}

impl Writer {
    /// Whether what is written can be handed on, as no anchor or `<<` still needs it.
    fn is_final(&self) -> bool {
        self.open.iter().all(|(start, collection)| {
            let merges = matches!(collection, Collection::Mapping(it) if it.next == Next::Merge);
            start.anchor == 0 && !merges
        })
    }

    /// `line` counts from 0.
    fn write(&mut self, event: Event, line: usize) -> Result<(), String> {
        self.events += 1;
        if let Some((_, Collection::Mapping(mapping))) = self.open.last_mut()
            && mapping.next == Next::Key
            && event.is_node()
        {
            let key = key(event, &mut self.anchors)?;
            mapping.next = if key.is_some() { Next::Value } else { Next::Merge };
            return key.map_or(Ok(()), |key| mapping.write_key(key, &mut self.json));
        }
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let start = self.begin(anchor, line);
                append(&scalar::value(text, style, tag.as_deref())?, &mut self.json)?;
                self.end(start)
            }
            Event::Alias(anchor) => {
                let start = self.begin(0, line);
                self.json.extend(self.anchors.resolve(anchor)?.as_bytes());
                self.end(start)
            }
            Event::SequenceStart(_, anchor, _) => {
                let start = self.begin(anchor, line);
                self.json.push(b'[');
                self.open.push((start, Collection::Sequence { is_empty: true }));
                Ok(())
            }
            Event::MappingStart(_, anchor, _) => {
                let start = self.begin(anchor, line);
                self.json.push(b'{');
                self.open.push((start, Collection::Mapping(Mapping::default())));
                Ok(())
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let (start, collection) = self.open.pop().ok_or("nothing is open here")?;
                match collection {
                    Collection::Sequence { .. } => self.json.push(b']'),
                    Collection::Mapping(mapping) => mapping.close(&mut self.json)?,
                }
                self.end(start)
            }
            Event::DocumentStart(..) if self.documents > 0 => {
                Err("a second document begins here; put its `---` on a line of its own".into())
            }
            Event::DocumentStart(..) => {
                self.documents += 1;
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn begin(&mut self, anchor: usize, line: usize) -> Start {
        if let Some((_, Collection::Sequence { is_empty })) = self.open.last_mut()
            && !std::mem::take(is_empty)
        {
            self.json.push(b',');
        }
        while self.lines < line {
            self.json.push(b'\n');
            self.lines += 1;
        }
        Start { offset: self.json.len(), events: self.expanded_events(), anchor }
    }

    fn end(&mut self, Start { offset, events, anchor }: Start) -> Result<(), String> {
        if anchor != 0 {
            let events = self.expanded_events() - events + 1;
            self.anchors.define(anchor, one_line(&self.json[offset..]), events)?;
        }
        if let Some((_, Collection::Mapping(mapping))) = self.open.last_mut()
            && std::mem::take(&mut mapping.next) == Next::Merge
        {
            let value = self.json.split_off(offset);
            self.json.extend(value.iter().filter(|byte| **byte == b'\n'));
            mapping.merge(&one_line(&value))?;
        }
        Ok(())
    }

    fn expanded_events(&self) -> usize {
        self.events + self.anchors.aliased_events()
    }
}

impl Mapping {
    fn write_key(&mut self, key: String, json: &mut Vec<u8>) -> Result<(), String> {
        if !self.keys.is_empty() {
            json.push(b',');
        }
        append(&key, json)?;
        json.push(b':');
        self.keys.replace(key).map_or(Ok(()), |key| Err(format!("duplicate mapping key: {key}")))
    }

    /// Of two mappings that have the same key, the first wins.
    fn merge(&mut self, json: &str) -> Result<(), String> {
        let list = if json.starts_with('[') { json } else { &format!("[{json}]") };
        let mappings: Vec<Option<BTreeMap<_, _>>> = serde_json::from_str(list)
            .map_err(|_| "YAML merge value must be mapping or sequence of mappings")?;
        for (key, value) in mappings.into_iter().flatten().flatten() {
            self.merged.entry(key).or_insert(value);
        }
        Ok(())
    }

    fn close(mut self, json: &mut Vec<u8>) -> Result<(), String> {
        for (key, value) in std::mem::take(&mut self.merged) {
            if !self.keys.contains(&key) {
                self.write_key(key, json)?;
                append(&value, json)?;
            }
        }
        json.push(b'}');
        Ok(())
    }
}

/// The key that `event` is, unless that is `<<`.
fn key(event: Event, anchors: &mut Anchors) -> Result<Option<String>, String> {
    match event {
        Event::Scalar(text, ScalarStyle::Plain, _, None) if scalar::is_null(&text) => {
            Err(BAD_KEY.into())
        }
        Event::Scalar(text, ScalarStyle::Plain, _, None) if text == "<<" => Ok(None),
        Event::Scalar(text, _, _, Some(tag)) if text == "<<" && tag.suffix() == "merge" => Ok(None),
        Event::Scalar(text, _, anchor, _) => {
            if anchor != 0 {
                anchors.define(anchor, Value::from(&*text).to_string(), 1)?;
            }
            Ok(Some(text.into_owned()))
        }
        Event::Alias(anchor) => match serde_json::from_str(anchors.resolve(anchor)?) {
            Ok(Value::String(key)) => Ok(Some(key)),
            Ok(key @ (Value::Number(_) | Value::Bool(_))) => Ok(Some(key.to_string())),
            _ => Err(BAD_KEY.into()),
        },
        _ => Err(BAD_KEY.into()),
    }
}

fn append(value: &impl Serialize, json: &mut Vec<u8>) -> Result<(), String> {
    serde_json::to_writer(json, value).map_err(|error| error.to_string())
}

/// `json` as it is written in another place, where it must not add lines.
fn one_line(json: &[u8]) -> String {
    String::from_utf8_lossy(json).replace('\n', "")
}
