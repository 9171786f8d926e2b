//! What every Moorage service shares.
//!
//! A process is a [`Host`] that runs one or more [`Part`]s. A service follows the cluster with
//! [`watch`]es, which report to its [`readiness`]; contends for a [`lease`]; offers its calls
//! through a [`server::Api`], behind the rules of [`access`]; and calls other services through a [`Peer`].

pub mod access;
pub mod admin;
pub mod backoff;
pub mod cluster;
pub mod events;
pub mod feed;
pub mod host;
pub mod lease;
pub mod metrics;
pub mod paging;
pub mod peer;
#[doc(hidden)]
pub mod queue;
pub mod readiness;
pub mod server;
pub mod status;
pub mod telemetry;
pub mod tls;
pub mod watch;

mod call;
mod limits;
mod released;

pub use call::{Connection, connection, time_allowed, time_to_explain};
pub use cluster::Cluster;
pub use host::{Host, Part};
pub use peer::Peer;
pub use released::*;
