//! The flags that protect a port.

use std::path::PathBuf;
use std::time::Duration;

use crate::tls::FileError;

/// How a port is protected.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Access")]
pub struct AccessArgs {
    /// Serve TLS with this PEM chain, and check every call against Kubernetes' users and RBAC
    #[arg(long, env = "MOORAGE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub(super) tls_cert: Option<PathBuf>,

    /// The key of --tls-cert. Both are read again when they change
    #[arg(long, env = "MOORAGE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub(super) tls_key: Option<PathBuf>,

    /// Accept client certificates from these authorities: CN is the user, and each O a group
    #[arg(long, env = "MOORAGE_CLIENT_CA", value_name = "FILE", requires = "tls_cert")]
    pub(super) client_ca: Option<PathBuf>,

    /// Accept the client certificates that the API server accepts
    #[arg(long, env = "MOORAGE_CLUSTER_CLIENT_CA")]
    pub(super) cluster_client_ca: bool,

    /// Accept only tokens made for Moorage, and none that the API server would accept too
    #[arg(long, env = "MOORAGE_REQUIRE_AUDIENCE")]
    pub(super) require_audience: bool,

    /// How long Kubernetes' word on a caller holds, from 1s to 5m
    #[arg(long, env = "MOORAGE_REVIEW_TTL", value_name = "DURATION")]
    #[arg(default_value = "10s", value_parser = review_ttl)]
    pub(super) review_ttl: Duration,

    /// Serve unauthenticated calls without TLS, on any address and under any host name
    #[arg(long, env = "MOORAGE_INSECURE")]
    pub(super) insecure: bool,
}

fn review_ttl(text: &str) -> Result<Duration, String> {
    let ttl = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let allowed = Duration::from_secs(1)..=Duration::from_secs(300);
    if allowed.contains(&ttl) { Ok(ttl) } else { Err("it must be from 1s to 5m".into()) }
}

impl AccessArgs {
    /// Whether the port may be one that other machines can reach.
    pub fn allows_any_address(&self) -> bool {
        self.insecure || self.tls_cert.is_some()
    }
}

/// Why a port cannot be protected as its flags ask.
#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    /// The flags ask for both.
    #[error("--insecure switches off what --tls-cert switches on; pass only one of them")]
    Contradiction,
    /// The flag would promise a check that is not made.
    #[error("{0} has no effect without --tls-cert and --tls-key")]
    NeedsTls(&'static str),
    /// A certificate or key is unusable.
    #[error(transparent)]
    File(#[from] FileError),
    /// There is no cluster to ask about callers.
    #[error("--tls-cert needs a cluster that can say who is calling")]
    Cluster(#[from] crate::cluster::ConnectError),
}
