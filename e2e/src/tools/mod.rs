//! The programs that a sandbox runs: where each is found, and how it is installed.

pub mod binary;
mod cache;
mod chromium;
mod coredns;
mod debian;
pub(crate) mod faketime;
mod fence_agents;
mod linters;
mod micromamba;
mod programs;
mod python;

pub use self::chromium::chromium;
pub use self::coredns::coredns;
pub use self::fence_agents::fence_agents;
pub use self::linters::linters;
pub use self::programs::Tools;
pub use self::python::python;
