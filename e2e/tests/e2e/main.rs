//! Moorage's end-to-end tests: one binary, so that they share the limit on live sandboxes.

mod node_health;
mod sandbox;
