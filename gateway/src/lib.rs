//! The gateway: one address for all of Moorage's services.
//!
//! Calls and streams pass through undecoded to a replica that can answer them. The gateway waits
//! for none of the services, so one that is down fails only its own calls.

mod extender;

use moorage_runtime::server::Api;
use moorage_runtime::{Cluster, Part, Peer};

/// The part's name.
pub const PART: &str = "gateway";

/// The part that answers for the extender.
const VOLUME_CACHE: &str = "volume-cache";

/// Returns the calls to serve: those of every one of `peers`, and the extender.
pub fn start(part: &Part, peers: &[Peer], cluster: Option<Cluster>) -> Api {
    let api = peers.iter().fold(Api::new(part), Api::forward);
    let cache = peers.iter().find(|peer| peer.part() == VOLUME_CACHE).cloned();
    let cache = cache.unwrap_or_else(|| Peer::optional(VOLUME_CACHE, None));
    extender::mount(api, part, cache, cluster)
}
