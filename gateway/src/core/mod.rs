//! The sixteen kinds that a scheduler follows: their objects, and who subscribes to which.
//!
//! ```text
//! API server ──► controller (a watch per kind, on demand) ──► store ──► filter ──► grpc
//! ```
//!
//! Objects stay in the bytes that the API server sent. Only what filters need is decoded.

mod field_selector;
pub mod filter;
pub mod kind;
pub mod object;
pub mod store;
