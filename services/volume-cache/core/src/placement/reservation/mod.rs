//! What is held for pods between the choice of a node and the watch showing the result.
//!
//! ```text
//! reserve ─► Held ─► Binding ─► Bound ─► the pod shows its node
//!              │        │         │
//!              └────────┴─────────┴─► released, expired, failed, or the pod is deleted
//! ```
//!
//! A reservation holds its pod's slots, and its claims' volumes and capacity. What a bind writes to
//! Kubernetes is held on as a [`Write`](write::Write), even if the reservation ends, until the cache
//! shows the effect. Holding something that the cache counts too is harmless: each is counted once.

pub mod gang;
pub mod handover;
pub mod record;
pub mod reserve;
pub mod step;
pub mod store;
mod write;
