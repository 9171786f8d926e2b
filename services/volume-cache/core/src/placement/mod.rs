//! Where a pod's volumes fit, and what is held for pods on their way to a node.
//!
//! ```text
//! Cache ─► index ───┐                                 ┌─► filter, score
//!                   ├─► SchedulingState ─► PodFilter ─┤
//! ReservationStore ─┘                                 └─► plan ─► ReservationStore
//! ```
//!
//! `assignment` puts the filter and a store of its own to work for many pods at once.
//!
//! The index is kept up as the cache settles. A filter first strikes out whole sets of nodes, then
//! visits each remaining node once, at a cost that does not depend on how many volumes there are.

pub(crate) mod assignment;
mod assumptions;
mod candidate;
mod cause;
mod claims;
mod filter;
mod fit;
mod likeness;
mod reservation;
mod score;
mod state;
mod victims;

#[cfg(test)]
pub(crate) mod tests;

#[doc(hidden)]
pub use self::assumptions::Assumptions;
pub use self::candidate::Candidate;
pub use self::cause::Cause;
pub use self::claims::{ClaimState, PodClaim};
pub(crate) use self::filter::is_single_node;
pub use self::fit::{Fit, Refusal};
pub(crate) use self::likeness::Likeness;
#[doc(hidden)]
pub use self::reservation::gang::{Gang, Shortage};
#[doc(hidden)]
pub use self::reservation::handover::HandedOver;
pub use self::reservation::record::{Charge, ClaimPlan, Method, Reservation, Stage};
pub use self::reservation::reserve::{Placement, ReserveError, Terms};
#[doc(hidden)]
pub use self::reservation::step::{ClaimAndVolume, Step};
pub use self::reservation::store::ReservationStore;
pub use self::score::Rank;
pub use self::state::SchedulingState;
pub use self::victims::Victims;
pub use crate::rules::Rules;
