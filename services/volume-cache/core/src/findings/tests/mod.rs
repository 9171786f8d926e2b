//! Small clusters, and what must and must not be found in them.

mod attach;
mod claims;
mod fixtures;
mod index;
mod outage;
mod pods;
mod views;
