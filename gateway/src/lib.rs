//! The gateway: one address for all of Moorage's services.
//!
//! Calls and streams pass through undecoded to a replica that can answer them. The gateway waits
//! for none of the services, so one that is down fails only its own calls.

use moorage_runtime::server::Api;
use moorage_runtime::{Part, Peer};

/// The part's name.
pub const PART: &str = "gateway";

/// Returns the calls to serve: those of every one of `peers`.
pub fn start(part: &Part, peers: &[Peer]) -> Api {
    peers.iter().fold(Api::new(part), Api::forward)
}
