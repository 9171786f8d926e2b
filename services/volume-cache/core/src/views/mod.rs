//! The views of volumes and nodes, in tables that index them.

mod node;
mod table;
mod volume;

pub(crate) use self::node::affected_by;
pub use self::node::{NodeView, Presence, Slots};
pub use self::table::{Change, Facet, Filter, Table, View};
