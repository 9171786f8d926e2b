//! ResourceService: the sixteen kinds that a scheduler follows, from one shared watch each.
//!
//! ```text
//! API server ──► hub (a watch per kind, on demand) ──► store ──► filter ──► subscribers
//! ```
//!
//! Objects stay in the bytes that the API server sent. Only what filters need is decoded.

mod field_selector;
mod filter;
mod hub;
mod kind;
mod object;
mod service;
mod store;

use std::time::Duration;

use moorage_model::selector::is_dns_label;
use moorage_proto::gateway::v1::resource_service_server::ResourceServiceServer;
use moorage_runtime::lease::LeaseArgs;
use moorage_runtime::server::GrpcServer;
use moorage_runtime::{Cluster, Part};

use self::hub::Hub;
use self::service::Service;

/// ResourceService's flags.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Shared watches")]
pub struct ResourceArgs {
    /// The one namespace whose ConfigMaps are served [default: the lease namespace]
    #[arg(long, env = "MOORAGE_CONFIGMAP_NAMESPACE", value_name = "NAMESPACE")]
    #[arg(value_parser = parse_namespace)]
    configmap_namespace: Option<String>,

    /// How long a kind is still watched after its last caller has left
    #[arg(long, env = "MOORAGE_RESOURCE_IDLE_TIMEOUT", default_value = "30s", value_name = "TIME")]
    #[arg(value_parser = humantime::parse_duration)]
    resource_idle_timeout: Duration,

    /// How many changes a subscriber may fall behind; an object counts once more for each 4 KiB
    #[arg(long, env = "MOORAGE_RESOURCE_BACKLOG", default_value = "16384", value_name = "COUNT")]
    resource_backlog: std::num::NonZeroUsize,
}

fn parse_namespace(name: &str) -> Result<String, &'static str> {
    if is_dns_label(name) { Ok(name.to_owned()) } else { Err("no namespace can have that name") }
}

struct Settings {
    configmap_namespace: String,
    idle_timeout: Duration,
    backlog: usize,
}

/// The service. Without a cluster it answers every call with the reason.
pub fn server(
    part: &Part,
    cluster: Result<Cluster, String>,
    lease: &LeaseArgs,
    args: ResourceArgs,
) -> impl GrpcServer + use<> {
    let configmap_namespace = args.configmap_namespace.unwrap_or_else(|| lease.namespace());
    let settings = Settings {
        configmap_namespace: configmap_namespace.clone(),
        idle_timeout: args.resource_idle_timeout,
        backlog: args.resource_backlog.get(),
    };
    let hub = cluster.map(|cluster| Hub::new(part, cluster, settings));
    ResourceServiceServer::new(Service { part: part.clone(), hub, configmap_namespace })
}
