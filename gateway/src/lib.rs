//! The gateway: one address for all of Moorage's services.
//!
//! Calls and streams pass through undecoded to a replica that can answer them. The gateway waits
//! for none of the services, so one that is down fails only its own calls.

mod args;
mod catch_up;
mod controller;
mod core;
mod discovery;
mod extender;
mod grpc;
pub mod page;

use moorage_model::text::causes;
use moorage_runtime::cluster::ConnectError;
use moorage_runtime::lease::LeaseArgs;
use moorage_runtime::server::Api;
use moorage_runtime::{Cluster, Part, Peer};

pub use self::args::ResourceArgs;

/// The service's name.
pub const PART: &str = "gateway";

/// The services that answer for the extender and the page.
const VOLUME_CACHE: &str = "volume-cache";
const NODE_HEALTH: &str = "node-health";

/// Returns the calls to serve: those of every one of `peers`, ResourceService, the extender and
/// the page.
///
/// Without a cluster, only the calls that need one fail.
pub fn start(
    part: &Part,
    cluster: Result<Cluster, ConnectError>,
    lease: &LeaseArgs,
    args: ResourceArgs,
    peers: &[Peer],
) -> Api {
    let cluster = cluster.map_err(|error| causes(&error));
    if let Err(cause) = &cluster {
        tracing::warn!(cause, "there is no cluster; calls that need one will fail");
    }
    let resources = grpc::server(part, cluster.clone(), lease, args);
    let api = peers.iter().fold(Api::new(part), Api::forward).any_replica(resources);
    let [volume_cache, node_health] = [VOLUME_CACHE, NODE_HEALTH].map(|name| {
        peers.iter().find(|peer| peer.part() == name).cloned().unwrap_or_else(|| Peer::absent(name))
    });
    let api = extender::mount(api, part, volume_cache.clone(), cluster.ok());
    page::mount(api, page::Services { volume_cache, node_health })
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};
    use moorage_proto::catalog;
    use moorage_runtime::Host;
    use moorage_runtime::access::table;

    use super::*;

    fn defaults<A: Args + FromArgMatches>() -> A {
        A::from_arg_matches(&A::augment_args(Command::new(PART)).get_matches_from([PART])).unwrap()
    }

    #[tokio::test]
    async fn every_call_and_http_route_has_a_rule_and_every_rule_a_call() {
        let cluster = Err(kube::config::KubeconfigError::CurrentContextNotSet.into());
        let api = start(&Host::default().part(PART), cluster, &defaults(), defaults(), &[]);
        let mut paths: Vec<_> = api.http_paths().iter().map(|path| path.to_string()).collect();
        for service in catalog::pool().services() {
            paths.extend(
                service.methods().map(|it| format!("/{}/{}", service.full_name(), it.name())),
            );
        }
        for path in &paths {
            assert!(table::rule(path).is_some(), "{path} needs a row in access/table.rs");
        }
        // Only the fencer itself serves this.
        assert!(!paths.iter().any(|path| path.starts_with("/fencer/")));
        paths.push("/fencer/power-off".into());
        for (path, _) in table::rules().filter(|(path, _)| !path.starts_with("/grpc.")) {
            assert!(paths.contains(&path), "{path} has a rule, and is not served");
        }
    }
}
