//! What the listing commands share: fetch every page or follow a watch, and print.

use std::io::{BufWriter, Write, stdout};

use anyhow::bail;
use futures::{Stream, StreamExt};
use jiff::Timestamp;
use moorage_model::text::printable;
use moorage_proto::meta::v1::{EventType, Staleness};
use moorage_runtime::paging::{Paged, drain};
use tonic::{Response, Status};

use super::output::{Format, OutputArgs, print_names, warn_if_stale};
use super::server::failed;
use super::table::word;

/// Something that a command lists.
pub trait Item {
    /// What it is called, in the plural.
    const PLURAL: &str;
    const COLUMNS: &[&str];
    /// The columns that `-o wide` adds.
    const WIDE_COLUMNS: &[&str] = &[];

    /// What `-o name` prints of it.
    fn name(&self) -> String;

    /// Its rows, with a cell for each column, the wide ones too.
    fn rows(&self, now: Timestamp) -> Vec<Vec<String>>;
}

/// A message of a watch call.
pub trait Event: prost::Name {
    type Item: Item;

    fn parts(&self) -> (EventType, Option<&Self::Item>, Option<&Staleness>);
}

fn columns<I: Item>(format: Format) -> impl Iterator<Item = &'static str> {
    let wide = if format == Format::Wide { I::WIDE_COLUMNS } else { &[] };
    I::COLUMNS.iter().chain(wide).copied()
}

/// Every page that `fetch` gives for a page token, as one.
pub async fn gather<P: Paged>(
    fetch: impl AsyncFnMut(String) -> Result<Response<P>, Status>,
) -> anyhow::Result<P> {
    drain(fetch).await.map_err(failed)
}

/// Prints a whole list as one table or one message.
pub fn print<P: Paged<Item: Item> + prost::Name>(
    output: OutputArgs,
    whole: P,
) -> anyhow::Result<()> {
    print_at(output, whole, Timestamp::now())
}

/// Like [`print`], with ages that count from `now`.
pub fn print_at<P: Paged<Item: Item> + prost::Name>(
    output: OutputArgs,
    mut whole: P,
    now: Timestamp,
) -> anyhow::Result<()> {
    if let Some(caveat) = whole.caveat().filter(|caveat| !caveat.is_empty()) {
        eprintln!("warning: {}", printable(caveat));
    }
    let (items, _, stale) = whole.parts();
    warn_if_stale(stale.as_ref());
    let (mut out, format) = (BufWriter::new(stdout()), output.output);
    if format.is_data() {
        format.print(&mut out, &whole)?;
    } else if format == Format::Name {
        print_names(&mut out, items.iter().map(Item::name))?;
    } else if items.is_empty() {
        eprintln!("No {} found.", P::Item::PLURAL);
    } else {
        let rows = items.iter().flat_map(|item| item.rows(now)).collect();
        output.table(columns::<P::Item>(format)).print(&mut out, rows)?;
    }
    Ok(out.flush()?)
}

/// Prints a watch until it ends, which is always an error.
pub async fn watch<E: Event>(
    output: OutputArgs,
    events: impl Stream<Item = Result<E, Status>>,
) -> anyhow::Result<()> {
    let (mut events, format) = (std::pin::pin!(events), output.output);
    let mut table = output.table(["EVENT"].into_iter().chain(columns::<E::Item>(format)));
    // The snapshot is printed in one go, so that its columns line up.
    let (mut rows, mut synced, mut out) = (Vec::new(), false, stdout());
    while let Some(event) = events.next().await.transpose().map_err(failed)? {
        let (kind, item, stale) = event.parts();
        match kind {
            EventType::StalenessChanged if stale.is_none() => {
                eprintln!("the cluster is in view again")
            }
            EventType::StalenessChanged | EventType::Synced => warn_if_stale(stale),
            _ => {}
        }
        if format.is_data() {
            format.print(&mut out, &event)?;
            continue;
        }
        if format == Format::Name {
            print_names(&mut out, item.map(Item::name))?;
            continue;
        }
        for row in item.iter().flat_map(|item| item.rows(Timestamp::now())) {
            rows.push([word(kind).to_uppercase()].into_iter().chain(row).collect());
        }
        synced |= kind == EventType::Synced;
        if synced {
            table.print(&mut out, std::mem::take(&mut rows))?;
        }
    }
    bail!("the server ended the watch")
}
