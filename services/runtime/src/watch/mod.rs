//! Follows one kind of object and reduces it to applies and deletes.
//!
//! The loop lists, then watches from the list's version. It remembers what it has delivered, so a
//! relist yields just the differences: missed deletes are swept, and an object replaced under the
//! same name is deleted, then applied. An object that does not decode is reported and skipped; its
//! last good state stays.
//!
//! Built-in kinds travel as protobuf and custom resources as JSON.

mod batch;
mod builder;
mod encoding;
mod lag;
mod list;
mod progress;
mod reflector;
mod revision;
mod source;
mod tracker;

pub use moorage_model::object::{Change, DecodeError, Encoded};

pub use self::batch::Batch;
#[doc(hidden)]
pub use self::batch::Checkpoint;
pub use self::builder::Watch;
#[doc(hidden)]
pub use self::progress::Progress;
pub use self::reflector::LISTING;
pub use self::source::Source;
