//! This machine's side of a sandbox: its processes, its ports and their clean-up.

pub mod command;
pub mod http;
pub mod ports;
pub mod process;
pub mod watchdog;
