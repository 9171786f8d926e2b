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
//! ends in the same state. A change only notes which views it may have altered.

mod events;
mod identify;
mod identity;
mod lookup;
mod relate;
mod relations;
mod store;
mod unmigrated;
mod volume;

pub(crate) use self::lookup::records;
#[doc(hidden)]
pub use self::store::Touched;
pub use self::store::{Graph, Outdated};
pub use self::volume::{AttachState, Backing, OnNode, User, Volume};
