//! The annotation by which an object's owner accepts findings.

use moorage_model::text::clip;
use moorage_model::{Name, wire};

/// Its value is `REASON[,REASON]`.
pub const IGNORE: &str = "moorage.io/ignore";
/// Twice what all reasons take together.
const MOST_BYTES: usize = 2048;

/// An object's [`IGNORE`] annotation, as it is written. Nearly all are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ignore(Name);

impl Ignore {
    /// The annotation in `metadata`.
    pub fn of(metadata: &wire::ObjectMeta) -> Self {
        let value = metadata.annotations.get(IGNORE);
        Self(value.map(|value| Name::new(&clip(value, MOST_BYTES))).unwrap_or_default())
    }

    /// Its words, which may not be reasons.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        self.0.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty())
    }
}
