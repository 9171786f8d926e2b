//! What is wrong in a dump, and where.

/// What is wrong in a text, and at which of its lines.
#[derive(Debug, PartialEq, Eq)]
pub struct Fault {
    pub line: usize,
    pub cause: String,
}

impl Fault {
    /// The text ends too early.
    pub fn is_cut_short(&self) -> bool {
        self.cause.starts_with("EOF") || self.cause.ends_with("cut short")
    }
}

/// An error's words without serde's position, which counts from the start of a fragment.
pub fn without_position(error: &impl ToString) -> String {
    let text = error.to_string();
    text.rsplit_once(" at line ").map_or(&*text, |(cause, _)| cause).to_owned()
}
