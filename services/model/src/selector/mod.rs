//! Labels, and the selectors and node affinities that test them.

mod matching;
mod syntax;

pub use self::matching::*;
#[doc(hidden)]
pub use self::syntax::{LabelError, is_dns_label};
