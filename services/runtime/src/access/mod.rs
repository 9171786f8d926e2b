//! Who may make which call.
//!
//! Every request on a port meets that port's [`AccessControl`]. With TLS, it learns who is calling
//! from a bearer token or a client certificate, looks the path up in the [`table`], and asks
//! Kubernetes whether that user has that permission. A request that is let in carries an [`AuthContext`].
//!
//! - A token stops at the port where it arrives: no handler, peer or log sees it.
//! - A service that relays a call presents its own token and names the caller in a header. The header
//!   is believed only from a holder of [`Right::Relay`], and the named caller's permissions are checked.
//! - Whatever Kubernetes did not confirm within `--review-ttl` is refused.

mod args;
mod audit;
mod browser;
mod budget;
mod certificate;
pub(crate) mod context;
pub(crate) mod control;
pub(crate) mod identity;
#[doc(hidden)]
pub mod namespace;
mod refusal;
mod review_cache;
mod reviewer;
pub mod table;

pub use self::args::{AccessArgs, AccessError};
pub use self::context::AuthContext;
pub use self::control::AccessControl;
pub use self::table::{Permission, Right};
#[doc(hidden)]
pub use crate::released::access::*;
