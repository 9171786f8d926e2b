//! A document in JSON, read from a stream.
//!
//! serde_json is fast only on text that is in memory. So the fields of documents and the items of
//! lists are stepped through here, and it parses each key and value from the window. Objects lose
//! their white space, which is half of kubectl's output, since each is decoded several times later.

use serde::Deserialize;
use serde_json::value::RawValue;

use super::document::{DEEPEST, Document, Taker, too_deep};
use super::fault::{Fault, without_position};
use super::window::Window;
use crate::text::count_lines;

/// The fields that say what a document is, so that two of one are ambiguous.
const UNIQUE: [&str; 4] = ["apiVersion", "kind", "items", "metadata"];

/// Reads the document at the start of `text`.
pub fn parse(text: &mut Window, take: Taker) -> Result<Document, Fault> {
    document(text, 0, take)
}

/// `depth` is the number of brackets that are open.
fn document(text: &mut Window, depth: usize, take: Taker) -> Result<Document, Fault> {
    let first = peek(text, "a value")?;
    let mut document = Document { line: text.line(), is_bare: first == b'[', ..Default::default() };
    let mut json = Vec::new();
    match first {
        b'[' => items(text, depth, &mut document, take)?,
        b'{' => fields(text, depth, &mut document, &mut json, take)?,
        _ => value(text, depth, &mut json)?,
    }
    Ok(Document { json: json.into(), ..document })
}

fn items(text: &mut Window, depth: usize, list: &mut Document, take: Taker) -> Result<(), Fault> {
    list.items = Some(Vec::new());
    each(text, depth, b']', "a list", |text| {
        list.push(document(text, depth + 1, &mut |_, _| false)?, take);
        Ok(())
    })
}

fn fields(
    text: &mut Window,
    depth: usize,
    document: &mut Document,
    json: &mut Vec<u8>,
    take: Taker,
) -> Result<(), Fault> {
    let mut seen = [false; UNIQUE.len()];
    json.push(b'{');
    each(text, depth, b'}', "an object", |text| {
        if peek(text, "an object")? != b'"' {
            return Err(text.fault("key must be a string"));
        }
        let before = json.len();
        json.extend((before > 1).then_some(b','));
        let start = json.len();
        value(text, depth, json)?;
        let key: String = serde_json::from_slice(&json[start..])
            .map_err(|error| text.fault(without_position(&error)))?;
        let unique = UNIQUE.iter().position(|it| *it == key);
        if unique.is_some_and(|at| std::mem::replace(&mut seen[at], true)) {
            return Err(text.fault(format!("duplicate field `{key}`")));
        }
        if peek(text, "an object")? != b':' {
            return Err(text.fault("expected `:`"));
        }
        text.skip(1);
        if peek(text, "a value")? == b'[' && key == "items" {
            json.truncate(before);
            return items(text, depth + 1, document, take);
        }
        json.push(b':');
        let start = json.len();
        value(text, depth + 1, json)?;
        document.note(&key, &json[start..]);
        Ok(())
    })?;
    json.push(b'}');
    Ok(())
}

/// Calls `read` at each element of the list or object that opens here, and moves past its `close`.
fn each(
    text: &mut Window,
    depth: usize,
    close: u8,
    what: &str,
    mut read: impl FnMut(&mut Window) -> Result<(), Fault>,
) -> Result<(), Fault> {
    if depth == DEEPEST {
        return Err(too_deep(text.line()));
    }
    text.skip(1);
    if peek(text, what)? != close {
        read(text)?;
    }
    loop {
        match peek(text, what)? {
            b',' => text.skip(1),
            next if next == close => break,
            _ => return Err(text.fault(format!("expected `,` or `{}`", char::from(close)))),
        }
        read(text)?;
    }
    text.skip(1);
    Ok(())
}

/// Moves past white space, and returns the next byte of `what` is being read.
fn peek(text: &mut Window, what: &str) -> Result<u8, Fault> {
    loop {
        let rest = text.rest().as_bytes();
        let blank = rest.iter().take_while(|byte| is_blank(**byte)).count();
        let next = rest.get(blank).copied();
        text.skip(blank);
        match next {
            Some(next) => return Ok(next),
            None if text.fill() => {}
            None => return Err(text.fault(format!("EOF while parsing {what}"))),
        }
    }
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\n' | b'\t')
}

/// Moves the value that starts here to `json`.
fn value(text: &mut Window, depth: usize, json: &mut Vec<u8>) -> Result<(), Fault> {
    let length = loop {
        let rest = text.rest();
        let parsed = <&RawValue>::deserialize(&mut serde_json::Deserializer::from_str(rest));
        let parsed = parsed.map(|raw| raw.get().len());
        // Where the window ends, a number may go on, and an error may be none.
        let is_final = match &parsed {
            Ok(length) => *length < rest.len(),
            Err(error) => !error.is_eof() && error.line() <= count_lines(rest),
        };
        if is_final || !text.fill() {
            break parsed.map_err(|error| Fault {
                line: text.line() + error.line().saturating_sub(1),
                cause: without_position(&error),
            })?;
        }
    };
    let value = &text.rest()[..length];
    compact(value.as_bytes(), depth, json)
        .map_err(|at| too_deep(text.line() + count_lines(&value[..at])))?;
    text.skip(length);
    Ok(())
}

/// Appends the valid JSON `value` to `out` without its white space. Fails where it nests too deep.
fn compact(value: &[u8], mut depth: usize, out: &mut Vec<u8>) -> Result<(), usize> {
    out.reserve(value.len());
    let (mut at, mut copied) = (0, 0);
    while let Some(&byte) = value.get(at) {
        at += 1;
        match byte {
            b'"' => {
                while let Some(found) = memchr::memchr2(b'"', b'\\', &value[at..]) {
                    at += found + 1;
                    if value[at - 1] == b'"' {
                        break;
                    }
                    at += 1;
                }
            }
            b'{' | b'[' if depth == DEEPEST => return Err(at),
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ if is_blank(byte) => {
                out.extend_from_slice(&value[copied..at - 1]);
                while value[at..].starts_with(b"    ") {
                    at += 4;
                }
                copied = at;
            }
            _ => {}
        }
    }
    out.extend_from_slice(&value[copied..]);
    Ok(())
}
