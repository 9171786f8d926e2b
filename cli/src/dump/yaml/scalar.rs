//! What a YAML scalar is in JSON, by YAML 1.2's core schema: `yes` and `on` are strings.

use std::borrow::Cow;

use serde_json::{Number, Value};
use serde_saphyr::granit_parser::{ScalarStyle, Tag};

use crate::dump::fault::without_position;

/// The value of the scalar `text`.
pub fn value(text: Cow<str>, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, String> {
    if let Some(tag) = tag {
        return tagged(&text, style, tag);
    }
    Ok(match &*text {
        _ if style != ScalarStyle::Plain => text.into(),
        plain if is_null(plain) => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ => number(&text).map_or_else(|| text.into(), Value::Number),
    })
}

pub fn is_null(plain: &str) -> bool {
    matches!(plain, "" | "~" | "null" | "Null" | "NULL")
}

/// What JSON has no number for, such as the commit `8e12345`, is none. kubectl does not quote it.
fn number(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x', ..] => (16, &unsigned[2..]),
        [b'0', b'o', ..] => (8, &unsigned[2..]),
        [b'0', b'b', ..] => (2, &unsigned[2..]),
        [b'0'..=b'9' | b'.', ..] => (10, unsigned),
        _ => return None,
    };
    let integer = || {
        // YAML 1.1 reads `0644` as octal and 1.2 as decimal, so it is not taken for an integer.
        let is_ambiguous = radix == 10 && digits.len() > 1 && digits.starts_with('0');
        if is_ambiguous || digits.split('_').any(str::is_empty) {
            return None;
        }
        let size = digits.chars().filter(|it| *it != '_').try_fold(0_i128, |size, digit| {
            size.checked_mul(radix.into())?.checked_add(digit.to_digit(radix)?.into())
        })?;
        Number::from_i128(if text.starts_with('-') { -size } else { size })
    };
    integer().or_else(|| Number::from_f64(text.parse().ok()?))
}

/// serde-saphyr knows the tags, such as `!!binary`, and they are too rare for its speed to matter.
fn tagged(text: &str, style: ScalarStyle, tag: &Tag) -> Result<Value, String> {
    let is_bare = style == ScalarStyle::Plain && !text.contains('\n');
    let written = if is_bare { text.to_owned() } else { Value::from(text).to_string() };
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(&format!("{} {written}", tag.original()), options)
        .map_err(|error| without_position(&error))
}
