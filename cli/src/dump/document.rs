//! One segment, parsed as far as it takes to tell objects from lists and to cut the objects out.

use bytes::Bytes;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use serde_saphyr::Spanned;

use super::fault::{Fault, without_position};
use super::segments::{Segment, Syntax};

/// Kubernetes' own objects nest about 15 deep, and CRDs about 40.
const DEEPEST: usize = 100;
/// kubectl writes no aliases. PyYAML writes one for each timestamp that repeats.
const MOST_ALIASES: usize = 1_000_000;
const MOST_ALIASED_NODES: usize = 2_000_000;

/// An object, or a list of them.
#[derive(Debug, Default)]
pub struct Document {
    pub line: usize,
    pub api_version: Option<String>,
    pub kind: Option<String>,
    /// Set for a list.
    pub items: Option<Vec<Document>>,
    /// It is a list that goes on in another page.
    pub continues: bool,
    /// The object as JSON.
    pub json: Bytes,
}

/// The document in `segment`, or its documents if it is a bare array, as `jq .items` leaves.
pub fn parse(segment: &Segment) -> Result<Vec<Document>, Fault> {
    let document = match segment.syntax {
        Syntax::Json => {
            check_depth(segment)?;
            from_json(segment.text.trim_start(), segment.line)?
        }
        Syntax::Yaml => from_yaml(segment)?,
    };
    Ok(match document {
        Document { kind: None, api_version: None, items: Some(items), .. }
            if items.iter().all(|item| item.kind.is_some()) =>
        {
            items
        }
        document => vec![document],
    })
}

fn check_depth(segment: &Segment) -> Result<(), Fault> {
    let (mut depth, mut line, mut quoted) = (0_usize, segment.line, false);
    let mut bytes = segment.text.bytes();
    while let Some(byte) = bytes.next() {
        match (byte, quoted) {
            (b'"', _) => quoted = !quoted,
            (b'\\', true) => drop(bytes.next()),
            (b'\n', _) => line += 1,
            (b'{' | b'[', false) if depth == DEEPEST => return Err(too_deep(line)),
            (b'{' | b'[', false) => depth += 1,
            (b'}' | b']', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

fn too_deep(line: usize) -> Fault {
    Fault { line, cause: format!("this nests more than {DEEPEST} deep") }
}

fn from_json(text: &str, line: usize) -> Result<Document, Fault> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Head<'a> {
        api_version: Option<Value>,
        kind: Option<Value>,
        #[serde(borrow)]
        items: Option<&'a RawValue>,
        #[serde(borrow)]
        metadata: Option<&'a RawValue>,
    }
    let fault = |error: serde_json::Error| Fault {
        line: line + error.line().saturating_sub(1),
        cause: without_position(&error),
    };
    let head: Head = if text.starts_with('{') {
        serde_json::from_str(text).map_err(fault)?
    } else {
        Head::default()
    };
    let mut document = Document {
        line,
        api_version: string(head.api_version.as_ref()),
        kind: string(head.kind.as_ref()),
        ..Default::default()
    };

    let array = head.items.map_or(text, RawValue::get);
    if !array.starts_with('[') {
        document.json = Bytes::copy_from_slice(text.as_bytes());
        return Ok(document);
    }
    let metadata = head.metadata.and_then(|raw| serde_json::from_str(raw.get()).ok());
    document.continues = continues(metadata.as_ref());
    let (mut line, mut counted, items) = (line, 0, document.items.insert(Vec::new()));
    for item in serde_json::from_str::<Vec<&RawValue>>(array).map_err(fault)? {
        // Each item is a slice of the text, so its address gives its place.
        let start = item.get().as_ptr().addr() - text.as_ptr().addr();
        line += text[counted..start].matches('\n').count();
        counted = start;
        items.push(from_json(item.get(), line)?);
    }
    Ok(document)
}

fn continues(metadata: Option<&Value>) -> bool {
    string(metadata.and_then(|metadata| metadata.get("continue")))
        .is_some_and(|token| !token.is_empty())
}

fn string(value: Option<&Value>) -> Option<String> {
    value?.as_str().map(Into::into)
}

fn from_yaml(segment: &Segment) -> Result<Document, Fault> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: DEEPEST,
            max_aliases: MOST_ALIASES,
            max_anchors: MOST_ALIASES,
            enforce_alias_anchor_ratio: false,
            // The limit on a file's size bounds these.
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_total_scalar_bytes: segment.text.len().saturating_mul(2).saturating_add(64 << 20),
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MOST_ALIASED_NODES },
        strict_booleans: true,
        with_snippet: false,
    };
    match serde_saphyr::from_str_with_options(segment.text, options) {
        Ok(Yaml(mut document)) => {
            document.line = 1;
            document.shift(segment.line - 1);
            Ok(document)
        }
        Err(error) => {
            let within = error.location().map_or(1, |at| at.line() as usize);
            // The parser's advice is for programmers.
            let cause = without_position(&error)
                .replace(", set DuplicateKeyPolicy in Options if acceptable", "");
            Err(Fault { line: segment.line + within.saturating_sub(1), cause })
        }
    }
}

impl Document {
    fn shift(&mut self, lines: usize) {
        self.line += lines;
        self.items.iter_mut().flatten().for_each(|item| item.shift(lines));
    }
}

/// Turns each item into JSON as it is read, so that a long list is never held as a tree.
struct Yaml(Document);

impl<'de> Deserialize<'de> for Yaml {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Yaml(Document::default()))
    }
}

/// Anything that is not a mapping or a sequence is a document with no kind.
impl<'de> Visitor<'de> for Yaml {
    type Value = Self;

    fn expecting(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            if key == "items" {
                self.0.items = map.next_value::<Self>()?.0.items;
            } else {
                fields.insert(key, map.next_value()?);
            }
        }
        (self.0.api_version, self.0.kind) =
            (string(fields.get("apiVersion")), string(fields.get("kind")));
        self.0.continues = continues(fields.get("metadata"));
        self.0.json = Value::Object(fields).to_string().into();
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut sequence: A) -> Result<Self, A::Error> {
        let items = self.0.items.insert(Vec::new());
        while let Some(item) = sequence.next_element::<Spanned<Self>>()? {
            items.push(Document { line: item.referenced.line() as usize, ..item.value.0 });
        }
        Ok(self)
    }

    fn visit_str<E>(self, _: &str) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_bool<E>(self, _: bool) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_i64<E>(self, _: i64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_u64<E>(self, _: u64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_f64<E>(self, _: f64) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }
}
