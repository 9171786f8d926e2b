//! The records, and the links that lead back from each name to the records that mention it.
//!
//! ```text
//! Pod ─► Claim ─► PersistentVolume ─► volume ◄─ Node.status
//!  │                    ▲              ▲  ▲
//!  │              VolumeAttachment ────┘  └──── VolumeDeclaration
//!  └─────────────── inline ────────────┘
//! ```
//!
//! Each link comes from one record alone and may point at something that has not arrived, or has
//! gone. Joins are made when a view is built, never stored. That is why every order of arrival
//! ends in the same state. A change only notes which views it may have altered, and on
//! which nodes.

mod events;
mod identify;
mod identity;
mod lookup;
mod node_list;
mod on_node;
mod relate;
mod relations;
mod store;
mod touched;
mod unmigrated;
mod volume;

pub(crate) use self::lookup::records;
pub use self::node_list::NodeList;
pub(crate) use self::node_list::{Difference, Marks};
pub use self::on_node::{AttachState, OnNode, User};
pub use self::store::{Graph, Outdated};
pub(crate) use self::touched::Input;
#[doc(hidden)]
pub use self::touched::Touched;
pub use self::volume::{Backing, Volume};
