//! Nodes for many pods at once: for as many as can have one, with the reasons for the rest.
//!
//! ```text
//! pods ─► Problem ─┬─► Search ─► a node each ─► refusals
//!                  └─► risks: whether another order of scheduling could leave a pod out
//! ```
//!
//! Whether volumes fit is always the filter's verdict, and a pod that has been given a node holds
//! its slots, volumes and capacity as a reservation. To those rules this adds the pods' own: node
//! selectors, taints, anti-affinity and topology spread. CPU and memory are not judged.

mod constraints;
mod demand;
mod neighbours;
mod obstacle;
mod partial;
mod problem;
mod refusals;
mod risk;
mod search;

pub(crate) use self::constraints::{CORDON, Constraints};
pub(crate) use self::neighbours::{Neighbour, Neighbours, is_judged};
pub(crate) use self::problem::Problem;
pub(crate) use self::refusals::{Refusals, summarize};
pub(crate) use self::risk::Risk;
pub(crate) use self::search::Assignment;
