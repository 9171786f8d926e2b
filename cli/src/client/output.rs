//! Messages as JSON or YAML, in protobuf's standard mapping, which is also what grpcurl prints.

use std::io::Write;

use moorage_proto::json;
use moorage_proto::meta::v1::Staleness;
use moorage_runtime::text::printable;

use super::table::age;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Columns, for people
    Table,
    /// More columns
    Wide,
    /// The API's messages as JSON
    Json,
    /// The API's messages as YAML
    Yaml,
}

#[derive(Debug, clap::Args)]
pub struct OutputArgs {
    /// How to print the answer
    #[arg(short, long, env = "MOORAGE_OUTPUT", default_value = "table", value_name = "FORMAT")]
    #[arg(global = true)]
    pub output: Format,
}

impl Format {
    /// Whether this prints messages rather than text for people.
    pub fn is_data(self) -> bool {
        matches!(self, Self::Json | Self::Yaml)
    }

    /// Prints one message as a document.
    pub fn print<M: prost::Name>(self, out: &mut impl Write, message: &M) -> anyhow::Result<()> {
        let value = json::to_value(message)?;
        if self == Self::Yaml {
            write!(out, "---\n{}", serde_saphyr::to_string(&value)?)?;
        } else {
            writeln!(out, "{value:#}")?;
        }
        Ok(())
    }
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
