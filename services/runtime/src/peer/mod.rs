//! Calls to another service: its addresses, the connections to its replicas, and which one to ask.

mod address;
mod balancer;
mod dialer;
mod follow;
mod replica;

pub use self::address::{Address, Addresses};
pub use self::balancer::Peer;
pub use self::dialer::Dialer;
#[doc(hidden)]
pub use self::follow::{Followed, follow};
