//! Tables in kubectl's manner.

use std::io::{self, Write};

use jiff::Timestamp;
use moorage_model::text::{printable, span};
use moorage_proto::time::from_timestamp;

const GAP: usize = 3;

/// A table that may be printed in several goes. Its columns only ever widen.
pub struct Table {
    /// Taken when the first rows are printed.
    header: Option<Vec<String>>,
    widths: Vec<usize>,
}

impl Table {
    pub fn new<'a>(columns: impl IntoIterator<Item = &'a str>) -> Self {
        let header: Vec<String> = columns.into_iter().map(Into::into).collect();
        Self { widths: vec![0; header.len()], header: Some(header) }
    }

    pub fn without_header(self) -> Self {
        Self { header: None, ..self }
    }

    /// Prints `rows`, under the header the first time. Cells are made safe for a terminal.
    pub fn print(&mut self, out: &mut impl Write, rows: Vec<Vec<String>>) -> io::Result<()> {
        let safe = |row: Vec<String>| {
            row.iter().map(|cell| printable(or_none(cell)).into_owned()).collect()
        };
        let rows: Vec<Vec<String>> = self.header.take().into_iter().chain(rows).map(safe).collect();
        for row in &rows {
            for (width, cell) in self.widths.iter_mut().zip(row) {
                *width = cell.chars().count().max(*width);
            }
        }
        for row in &rows {
            let cells = row.iter().zip(&self.widths).map(|(cell, width)| {
                format!("{cell}{}", " ".repeat(width + GAP - cell.chars().count()))
            });
            writeln!(out, "{}", cells.collect::<String>().trim_end())?;
        }
        Ok(())
    }
}

fn or_none(cell: &str) -> &str {
    if cell.is_empty() { "<none>" } else { cell }
}

/// A few of `items`, and how many more there are.
pub fn some_of(items: impl IntoIterator<Item = String>) -> String {
    const SHOWN: usize = 3;
    let items: Vec<_> = items.into_iter().collect();
    match items.split_at_checked(SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => format!("{},+{}", shown.join(","), rest.len()),
        _ => items.join(","),
    }
}

/// How long before `now` it was.
pub fn age(time: Option<prost_types::Timestamp>, now: Timestamp) -> String {
    time.and_then(from_timestamp).map(|time| span(now.duration_since(time))).unwrap_or_default()
}

/// An enum value's name without its prefix, as Kubernetes would spell it: `NoAttachNeeded`.
pub fn word(value: impl std::fmt::Debug) -> String {
    format!("{value:?}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_line_up_and_cannot_steer_the_terminal() {
        let (mut table, mut out) = (Table::new(["A", "B"]), Vec::new());
        table.print(&mut out, vec![vec!["\u{1b}c".into(), String::new()]]).unwrap();
        table.print(&mut out, vec![vec!["x".into(), "y".into()]]).unwrap();
        assert_eq!(
            String::from_utf8(out).unwrap(),
            "A         B\n\\u{1b}c   <none>\nx         y\n"
        );
    }

    #[test]
    fn ages_take_the_largest_fitting_unit() {
        for (seconds, text) in
            [(-5, "0s"), (119, "119s"), (120, "2m"), (7200, "2h"), (200_000, "2d")]
        {
            let then = prost_types::Timestamp { seconds: -seconds, nanos: 0 };
            assert_eq!(age(Some(then), Timestamp::UNIX_EPOCH), text);
        }
    }

    #[test]
    fn a_long_list_is_cut_with_a_count() {
        assert_eq!(some_of(["a", "b", "c"].map(String::from)), "a,b,c");
        assert_eq!(some_of(["a", "b", "c", "d", "e"].map(String::from)), "a,b,c,+2");
    }
}
