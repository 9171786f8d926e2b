//! The gateway's own flags.

use std::time::Duration;

use moorage_model::selector::is_dns_label;

use crate::core::catalog::parse_extra_kind;
use crate::core::kind::Kind;

/// ResourceService's flags.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Shared watches")]
pub struct ResourceArgs {
    /// A namespace whose ConfigMaps are served; repeat it for more [default: the lease namespace]
    #[arg(long, env = "MOORAGE_CONFIGMAP_NAMESPACE", value_name = "NAMESPACE")]
    #[arg(value_parser = parse_namespace, value_delimiter = ',')]
    pub(crate) configmap_namespace: Vec<String>,

    /// Another kind to serve, such as Job=batch/v1/jobs; repeat it for more. Never Secrets
    #[arg(long, env = "MOORAGE_EXTRA_KIND", value_name = "KIND=GROUP/VERSION/PLURAL")]
    #[arg(value_parser = parse_extra_kind, value_delimiter = ',')]
    pub(crate) extra_kind: Vec<Kind>,

    /// How long a kind is still watched after its last caller has left
    #[arg(long, env = "MOORAGE_RESOURCE_IDLE_TIMEOUT", default_value = "30s", value_name = "TIME")]
    #[arg(value_parser = humantime::parse_duration)]
    pub(crate) resource_idle_timeout: Duration,

    /// How many changes a subscriber may fall behind or resume across; an object counts once more for each 4 KiB
    #[arg(long, env = "MOORAGE_RESOURCE_BACKLOG", default_value = "16384", value_name = "COUNT")]
    pub(crate) resource_backlog: std::num::NonZeroUsize,
}

fn parse_namespace(name: &str) -> Result<String, &'static str> {
    if is_dns_label(name) { Ok(name.to_owned()) } else { Err("no namespace can have that name") }
}
