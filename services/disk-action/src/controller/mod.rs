//! Feeds the core from the watches, and carries its steps out on the leader.

pub mod hwameistor;
pub mod leader;
pub mod state;
pub mod writer;
