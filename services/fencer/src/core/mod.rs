//! What the fencer decides. Nothing here does I/O.

pub mod config;
pub mod inventory;
pub mod protocol;
pub mod target;
