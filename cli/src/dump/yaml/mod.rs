//! A document in YAML, which is turned into JSON as it is read, and then read as JSON is.
//!
//! serde-saphyr would do that too, but takes several times as long as the parser beneath it.

mod anchors;
mod scalar;
mod to_json;

use serde_saphyr::granit_parser::{Parser, options};

use self::to_json::ToJson;
use super::document::{Document, Taker};
use super::fault::Fault;
use super::json;
use super::segments::YamlSegment;
use super::window::Window;

/// Reads the document at the start of `text`.
pub fn parse(text: &mut Window, take: Taker) -> Result<Document, Fault> {
    let line = text.line();
    let options = options! { emit_comments: false };
    let events = Parser::new_from_iter_with_options(YamlSegment::new(text), options);
    Window::read(ToJson::new(events, line), line, |json| json::parse(json, take))?
}
