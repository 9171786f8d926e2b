//! gzip and xz, undone as they are read and within a budget, so that a bomb is refused early.

use std::cell::Cell;
use std::io::{Error, Read, Result};

use xz4rust::{DICT_SIZE_MIN, DICT_SIZE_PROFILE_9, XzDecoder};

const GZIP: &[u8] = b"\x1f\x8b";
const XZ: &[u8] = b"\xfd7zXZ\0";

/// Real text packs to a hundredth at best, and a bomb to a thousandth.
const MOST_RATIO: u64 = 400;
const ALWAYS_ALLOWED: u64 = 64 << 20;

/// How many more bytes may come out of one file, through all of its layers together.
pub struct Budget(Cell<u64>);

impl Budget {
    /// The budget of a file of this size.
    pub fn of(packed: u64) -> Self {
        Self(Cell::new(packed.saturating_mul(MOST_RATIO).max(ALWAYS_ALLOWED)))
    }

    /// `source`, charged to this budget. `format` names it in errors.
    pub fn meter<'a>(&'a self, format: &'static str, source: impl Read + 'a) -> Box<dyn Read + 'a> {
        Box::new(Metered { source, format, budget: self })
    }
}

struct Metered<'a, R> {
    source: R,
    format: &'static str,
    budget: &'a Budget,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let length = self.source.read(buffer).map_err(|error| {
            Error::other(format!("its {} data is broken or cut short: {error}", self.format))
        })?;
        let left = self.budget.0.get().checked_sub(length as u64).ok_or_else(|| {
            Error::other(format!("it unpacks to more than {MOST_RATIO} times its size"))
        })?;
        self.budget.0.set(left);
        Ok(length)
    }
}

/// Every stream of an xz file. The library's own reader stops after the first, without a word.
struct Xz<'a> {
    decoder: Box<XzDecoder<'static>>,
    rest: &'a [u8],
    ended: bool,
}

impl Read for Xz<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        while !(buffer.is_empty() || self.ended && self.rest.iter().all(|byte| *byte == 0)) {
            let step = self.decoder.decode(self.rest, buffer).map_err(Error::other)?;
            (self.rest, self.ended) =
                (&self.rest[step.input_consumed()..], step.is_end_of_stream());
            if self.ended {
                self.decoder.reset();
            }
            if step.output_produced() > 0 {
                return Ok(step.output_produced());
            }
        }
        Ok(0)
    }
}

/// Whether a file that starts with `head` is gzip or xz.
pub fn is_packed(head: &[u8]) -> bool {
    head.starts_with(GZIP) || head.starts_with(XZ)
}

/// What is packed in `bytes`, if they are gzip or xz.
pub fn open<'a>(bytes: &'a [u8], budget: &'a Budget) -> Option<Box<dyn Read + 'a>> {
    if bytes.starts_with(GZIP) {
        return Some(budget.meter("gzip", flate2::bufread::MultiGzDecoder::new(bytes)));
    }
    bytes.starts_with(XZ).then(|| {
        let decoder = XzDecoder::in_heap_with_alloc_dict_size(DICT_SIZE_MIN, DICT_SIZE_PROFILE_9);
        budget.meter("xz", Xz { decoder, rest: bytes, ended: false })
    })
}
