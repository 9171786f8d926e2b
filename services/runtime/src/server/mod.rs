//! A service's gRPC server.
//!
//! Each service sits behind a gate that refuses calls, and ends streams, whenever this replica
//! cannot answer them. gRPC health reports the same gates, so callers can go elsewhere first.
//! Plain HTTP routes share the port.

pub(crate) mod api;
mod dispatch;
mod gate;
pub(crate) mod listener;
mod web;

pub use self::api::{Api, GrpcServer};
pub use self::dispatch::Caller;
pub use self::listener::{InProcessConnector, ListenError, Listener, bind, raise_file_limit};
pub use crate::limits::LimitArgs;
#[doc(hidden)]
pub use crate::released::server::*;
