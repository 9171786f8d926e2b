//! The manual's reference pages, made from the code. `UPDATE_EXPECT=1 cargo test` rewrites them.

mod calls;
mod commands;

const NOTICE: &str =
    "<!-- Made from the code: UPDATE_EXPECT=1 cargo test --workspace --lib reference -->";

/// `text` on one line, and safe in a table.
fn cell(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|")
}
