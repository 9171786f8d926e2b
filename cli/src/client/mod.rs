//! The commands that ask a running Moorage.

pub mod disks;
pub mod fence;
pub mod fence_targets;
pub mod findings;
pub mod fit;
pub mod limits;
mod namespace;
pub mod nodes;
pub mod plan;
pub mod ui;
pub mod volumes;
pub mod why;

mod history;
mod lines;
mod listing;
mod names;
mod old_server;
mod output;
mod reach;
mod report;
mod secured;
mod server;
mod source;
mod suggestion;
mod table;
mod unused;

pub use self::output::is_closed_pipe;
pub use self::server::check_target;
