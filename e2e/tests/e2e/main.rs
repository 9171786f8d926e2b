//! Moorage's end-to-end tests: one binary, so that they share the limit on live sandboxes.

mod access;
mod command_line;
mod csi_updater;
mod demo;
mod deploy;
mod differential;
mod disk_action;
mod extender;
mod faults;
mod fencer;
mod findings;
mod gateway;
mod node_health;
mod overload;
mod page;
mod page_outage;
mod placement;
mod plan;
mod python_scheduler;
mod real_clusters;
mod released;
mod released_items;
mod resources;
mod sandbox;
mod traces;
mod volume_cache;
