//! Feeds the core, and carries its actions out.

pub mod leader;
pub mod metrics;
pub mod state;
pub mod volumes;
pub mod watches;
