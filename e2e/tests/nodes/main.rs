//! Moorage on real nodes. It needs root: see `docs/real-nodes.md`.

mod containment;
mod demo;
mod fencer;
mod findings;
mod observe;
mod release;
mod simulation;
mod story;
mod upgrade;
mod writer;
