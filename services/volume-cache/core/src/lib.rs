//! The core of volume-cache: observations and the time in, views and decisions out.
//!
//! ```text
//! objects ─► graph ─► views, index ─► cache ─► placement ─► findings ─► messages
//! (slim)     (links)                      └──► declaration, search, plan
//! ```
//!
//! Nothing here does I/O, and this crate cannot reach tokio, tonic or kube's client.
//! What others may use of it, moorage-volume-cache re-exports.
#![doc(hidden)]

pub mod cache;
pub mod declaration;
#[doc(hidden)]
pub mod dump_time;
pub mod findings;
pub mod graph;
#[doc(hidden)]
pub mod messages;
pub mod objects;
pub mod placement;
#[doc(hidden)]
pub mod plan;
#[doc(hidden)]
pub mod search;

mod index;
mod links;
mod rules;
mod views;

#[cfg(test)]
mod samples;
