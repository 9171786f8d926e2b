//! What the operator chose.

use std::time::Duration;

/// When a node has failed, who gets Events, and how long records are kept.
#[derive(Clone, Debug)]
pub struct Policy {
    pub threshold: Duration,
    pub retention: Duration,
    /// Empty for all drivers.
    pub drivers: Vec<String>,
    /// A taint of ours whose record is lost gets a new record.
    pub adopts_taints: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Off,
    DryRun,
    On,
}

/// When a failover may start and end.
#[derive(Clone, Debug)]
pub struct Settings {
    pub mode: Mode,
    pub webhook: bool,
    pub shutdown_taint: bool,
    pub deleted_nodes: bool,
    pub max_at_once: usize,
    pub max_down_percent: usize,
    pub max_zone_down_percent: usize,
    pub hold_down: Duration,
    /// The namespace of this installation's Leases, which tells it from another.
    pub installation: String,
}
