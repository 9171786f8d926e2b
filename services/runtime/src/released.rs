//! The paths under which release 0.1.0 had what has since moved or been renamed.

pub use moorage_model::{Key, Name, attach_limit, hash_table as room, name, quantity, text, wire};
