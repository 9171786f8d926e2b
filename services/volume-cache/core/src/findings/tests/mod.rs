//! Small clusters, and what must and must not be found in them.

mod alerts;
mod attach;
mod claims;
mod confine;
mod fixtures;
mod history;
mod index;
mod outage;
mod pods;
mod vicinity;
mod views;
mod workloads;
