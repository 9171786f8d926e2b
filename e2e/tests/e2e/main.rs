//! Moorage's end-to-end tests: one binary, so that they share the limit on live sandboxes.

mod access;
mod csi_updater;
mod demo;
mod disk_action;
mod findings;
mod gateway;
mod node_health;
mod overload;
mod placement;
mod resources;
mod sandbox;
mod traces;
mod volume_cache;
