//! The kinds that a scheduler follows: their objects, and who subscribes to which.
//!
//! ```text
//! API server ──► controller (a watch per kind, on demand) ──► store ──► cursor ──► grpc
//! ```
//!
//! Objects stay in the bytes that the API server sent. Only what filters need is decoded.

pub mod catalog;
mod cursor;
mod field_selector;
pub mod filter;
mod history;
pub mod kind;
pub mod object;
pub mod store;
#[cfg(test)]
mod tests;
