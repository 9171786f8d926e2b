//! Disks, rules and the decisions about them. It is synchronous, and knows no client.

pub mod advice;
pub mod disk;
pub mod glob;
pub mod inventory;
pub mod occupancy;
pub mod planner;
pub mod rule;
