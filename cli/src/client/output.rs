//! Messages as JSON or YAML, in protobuf's standard mapping, which is also what grpcurl prints.

use std::collections::HashSet;
use std::io::Write;

use moorage_model::name::key_text;
use moorage_model::text::{printable, steers};
use moorage_proto::json;
use moorage_proto::meta::v1::Staleness;
use moorage_proto::volumecache::v1::Subject;
use moorage_volume_cache::findings::spelling::kind_of;
use serde_json::Value;

use super::table::{Table, age};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Columns, for people
    Table,
    /// More columns, where there are any
    Wide,
    /// The API's messages as JSON
    Json,
    /// The API's messages as YAML
    Yaml,
    /// Only names, one a line
    Name,
}

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct OutputArgs {
    /// How to print the answer
    #[arg(short, long, env = "MOORAGE_OUTPUT", default_value = "table", value_name = "FORMAT")]
    #[arg(global = true)]
    pub output: Format,

    /// Leave out the line that names a table's columns
    #[arg(long, env = "MOORAGE_NO_HEADERS", global = true)]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    pub no_headers: bool,
}

impl OutputArgs {
    /// A table of these columns, with their names unless `--no-headers` was given.
    pub fn table<'a>(self, columns: impl IntoIterator<Item = &'a str>) -> Table {
        let table = Table::new(columns);
        if self.no_headers { table.without_header() } else { table }
    }
}

/// `KIND/NAME` as kubectl takes it, or `KIND/NAMESPACE/NAME` for one that is not in `namespace`.
pub fn object_name(object: &Subject, namespace: &str) -> String {
    let shown = if object.namespace == namespace { "" } else { &object.namespace };
    format!("{}/{}", kind_of(object).to_lowercase(), key_text(shown, &object.name))
}

/// Prints what `-o name` asks for: each of `names` once.
pub fn print_names(
    out: &mut impl Write,
    names: impl IntoIterator<Item = String>,
) -> std::io::Result<()> {
    let mut seen = HashSet::new();
    let mut new = names.into_iter().filter(|name| seen.insert(name.clone()));
    new.try_for_each(|name| writeln!(out, "{}", printable(&name)))
}

impl Format {
    /// Whether this prints messages rather than text for people.
    pub fn is_data(self) -> bool {
        matches!(self, Self::Json | Self::Yaml)
    }

    /// Prints one message as a document.
    pub fn print<M: prost::Name>(self, out: &mut impl Write, message: &M) -> anyhow::Result<()> {
        Ok(out.write_all(self.document(&json::to_value(message)?)?.as_bytes())?)
    }

    fn document(self, value: &Value) -> anyhow::Result<String> {
        if self != Self::Yaml {
            return Ok(escaped_json(value));
        }
        let yaml = serde_saphyr::to_string(value)?;
        // The YAML writer cannot be told to escape more, but JSON is YAML too.
        Ok(format!("---\n{}", if yaml.contains(needs_escape) { escaped_json(value) } else { yaml }))
    }
}

fn needs_escape(c: char) -> bool {
    c != '\n' && steers(c)
}

/// JSON itself escapes only the first 32 control characters.
fn escaped_json(value: &Value) -> String {
    let mut text = String::new();
    for c in format!("{value:#}\n").chars() {
        if needs_escape(c) {
            text += &format!("\\u{:04x}", u32::from(c));
        } else {
            text.push(c);
        }
    }
    text
}

/// Says on standard error that what is printed may be out of date.
pub fn warn_if_stale(stale: Option<&Staleness>) {
    if let Some(stale) = stale {
        let age = age(stale.since, jiff::Timestamp::now());
        eprintln!(
            "warning: stale: the cluster was last seen {age} ago ({})",
            printable(&stale.cause)
        );
    }
}

/// Whoever reads our output, such as `head`, has seen enough.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().map(std::io::Error::kind) == Some(std::io::ErrorKind::BrokenPipe)
}

/// A reader that has seen enough must not turn the command's exit status into an all-clear.
pub fn unless_closed_pipe(printed: anyhow::Result<()>) -> anyhow::Result<()> {
    printed.or_else(|error| if is_closed_pipe(&error) { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_cannot_steer_the_terminal_and_reads_back_unchanged() {
        for c in ['\u{1b}', '\r', '\u{7f}', '\u{85}', '\u{9b}', '\u{2028}', '\u{202e}', '\u{2066}']
        {
            let value = serde_json::json!({"message": format!("é{c}2J")});
            let [json, yaml] = [Format::Json, Format::Yaml].map(|it| it.document(&value).unwrap());
            assert!(!json.contains(c) && !yaml.contains(c), "{json:?} {yaml:?}");
            assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), value);
            assert_eq!(serde_saphyr::from_str::<Value>(&yaml).unwrap(), value);
        }
    }
}
