//! The core: observations and the time in; polls, writes and Events out.
//!
//! ```text
//! Fleet ── Rules: each driver's period, the feature gate, the slots in use
//!   └── Node: its CSINode, its agents, one write at a time
//!         └── Limit, per driver: the last reading, and a Schedule while it is polled
//! ```
//!
//! An input only records a fact and makes its node due. [`Fleet::advance`] then works out from the
//! facts what should be running, so the order of inputs does not matter. Each node has one timer.

pub mod action;
pub mod csi_node;
mod events;
pub mod fleet;
mod limit;
pub mod names;
mod node;
mod report;
pub mod rules;
mod schedule;
#[cfg(test)]
mod tests;
