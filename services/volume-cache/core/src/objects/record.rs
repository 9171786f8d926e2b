//! How an object becomes its record.

use moorage_model::object::{DecodeError, Encoded};
use moorage_model::text::abridge;

/// Words from the cluster, cut to a length that can be kept and shown.
pub type Message = Box<str>;

/// `text` as a [`Message`].
pub fn message(text: &str) -> Message {
    abridge(text.trim(), 1000).into()
}

/// What the cache keeps of an object.
pub trait Record: Sized {
    /// The record of `object`, or `None` if it has nothing to do with volumes.
    fn read(object: &Encoded) -> Result<Option<Self>, DecodeError>;
}

/// Implements [`Record`] for a struct whose `new` takes the object's slim form.
macro_rules! record {
    ($($record:ident),*) => {$(
        impl $crate::objects::record::Record for $record {
            fn read(
                object: &moorage_model::object::Encoded,
            ) -> Result<Option<Self>, moorage_model::object::DecodeError> {
                Ok(Self::new(&object.slim()?).into())
            }
        }
    )*};
}
pub(super) use record;
