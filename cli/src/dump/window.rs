//! The part of a text that has been read and not yet parsed.

use super::fault::Fault;
use crate::text::count_lines;

/// A place in a text that comes in pieces. It holds what follows that place, as far as was asked for.
pub struct Window<'a> {
    pieces: Box<dyn Iterator<Item = String> + 'a>,
    held: String,
    /// Where the place is in `held`.
    start: usize,
    line: usize,
}

impl<'a> Window<'a> {
    fn new(pieces: impl Iterator<Item = String> + 'a, line: usize) -> Self {
        Self { pieces: Box::new(pieces.fuse()), held: String::new(), start: 0, line }
    }

    /// Lets `parse` read `pieces`, whose first line has the number `line`.
    ///
    /// An error in the pieces wins over what `parse` returns, whose faults may only follow from it.
    pub fn read<T, E>(
        pieces: impl Iterator<Item = Result<String, E>>,
        line: usize,
        parse: impl FnOnce(&mut Window) -> T,
    ) -> Result<T, E> {
        let mut outcome = Ok(());
        let mut pieces = pieces.filter_map(|it| it.map_err(|error| outcome = Err(error)).ok());
        let parsed = parse(&mut Window::new(&mut pieces, line));
        pieces.for_each(drop);
        outcome.map(|()| parsed)
    }

    /// A window that takes `text` in pieces of about `piece` bytes.
    pub fn over(mut text: &'a str, piece: usize) -> Self {
        let pieces = std::iter::from_fn(move || {
            let first;
            (first, text) = text.split_at(text.ceil_char_boundary(piece));
            (!first.is_empty()).then(|| first.to_owned())
        });
        Self::new(pieces, 1)
    }

    /// What is held of the text from here on.
    pub fn rest(&self) -> &str {
        &self.held[self.start..]
    }

    /// The number of this line.
    pub fn line(&self) -> usize {
        self.line
    }

    /// A fault in this line.
    pub fn fault(&self, cause: impl Into<String>) -> Fault {
        Fault { line: self.line, cause: cause.into() }
    }

    /// Reads on. Returns whether there was more.
    ///
    /// It at least doubles what is held, so a parser that starts over each time stays linear.
    pub fn fill(&mut self) -> bool {
        self.held.drain(..std::mem::take(&mut self.start));
        let before = self.held.len();
        while self.held.len() <= 2 * before
            && let Some(piece) = self.pieces.next()
        {
            self.held.push_str(&piece);
        }
        self.held.len() > before
    }

    /// Reads on until what is held `is_enough`, or the text ends.
    pub fn fill_until(&mut self, mut is_enough: impl FnMut(&str) -> bool) {
        while !is_enough(self.rest()) && self.fill() {}
    }

    /// Moves past `length` bytes of those that are held.
    pub fn skip(&mut self, length: usize) {
        self.line += count_lines(&self.rest()[..length]);
        self.start += length;
    }

    /// Moves to the next `mark` and returns true, or else to the end.
    pub fn skip_to(&mut self, mark: &str) -> bool {
        loop {
            let rest = self.rest();
            if let Some(at) = rest.find(mark) {
                self.skip(at);
                return true;
            }
            self.skip(rest.floor_char_boundary(rest.len().saturating_sub(mark.len())));
            if !self.fill() {
                self.skip(self.rest().len());
                return false;
            }
        }
    }
}
