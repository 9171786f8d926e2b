//! What would become of pods with volumes if nodes were drained or lost.
//!
//! ```text
//! Cache ─► PlanInput ─► the cluster without the nodes ─► placement::assignment ─► a fate each ─► report
//!  (locked)   (from here on, no lock is held)
//! ```
//!
//! An all-clear says that each displaced pod gets a node in whatever order it is scheduled. A pod of
//! which that cannot be shown is uncertain, and a view that may hide a pod or a limit is a doubt.

mod displaced;
mod fate;
mod input;
mod report;
mod selection;
mod wording;

#[cfg(test)]
mod tests;

pub use self::input::PlanInput;
pub use self::report::Listing;
pub use self::selection::{Nodes, PlanError};
