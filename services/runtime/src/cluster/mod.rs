//! The connection to the Kubernetes API. What kubectl can reach with a kubeconfig, this can.
//!
//! kube gives the typed client. The transport under it is ours, since kube's runs a credential
//! plugin three times and never renews its certificate, and refuses X.509 v1 certificates.

mod args;
mod connector;
mod credentials;
mod kubeconfig;
mod oidc;
mod plugin;
mod proxy;
mod request;
mod transport;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kube::client::ConfigExt;
use moorage_model::Name;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;
use tower::ServiceBuilder;

use self::args::Origin;
#[doc(hidden)]
pub use self::args::Overrides;
pub use self::args::{ClusterArgs, ConnectError};
#[doc(hidden)]
pub use self::credentials::{Credential, Credentials};
use self::proxy::Proxy;
pub use self::request::{ApiError, request};
pub(crate) use self::transport::TimeAllowed;
use self::transport::Transport;

/// The field manager and event source that Moorage writes as.
pub const MANAGER: &str = "moorage";

const PAGE_TIMEOUT: Duration = Duration::from_secs(60);

/// A client for one cluster.
#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    address: Name,
    credentials: Credentials,
    pub(crate) page_timeout: Duration,
    pub(crate) watches: Arc<WatchState>,
}

/// What all watches of a cluster share.
#[derive(Default)]
pub(crate) struct WatchState {
    /// Requests to list again, by kind.
    pub relists: Mutex<HashMap<&'static str, watch::Sender<()>>>,
    /// When the store's version was last read, and what it was.
    pub revision: tokio::sync::Mutex<Option<(Instant, u64)>>,
}

/// Who repeats a request that the API server is too busy for.
#[doc(hidden)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retry {
    /// A service has its own backoff, and says meanwhile what is wrong.
    ByCaller,
    /// A command only waits.
    ByClient,
}

impl Cluster {
    /// Reads the configuration. Nothing is sent until the first request.
    pub async fn connect(args: &ClusterArgs) -> Result<Self, ConnectError> {
        Self::connect_with(args, &Overrides::default(), Retry::ByCaller).await
    }

    #[doc(hidden)]
    pub async fn connect_with(
        args: &ClusterArgs,
        overrides: &Overrides,
        retry: Retry,
    ) -> Result<Self, ConnectError> {
        let (mut config, origin) = args.load().await?;
        if let Some(user) = &overrides.as_user {
            config.auth_info.impersonate = Some(user.clone());
            config.auth_info.impersonate_groups = Some(overrides.as_group.clone());
        }
        let proxy_url = match origin {
            Origin::Kubeconfig { proxy_url } => proxy_url,
            Origin::Pod => {
                // Within a cluster bandwidth is cheap, and the API server's CPU is not.
                config.disable_compression = true;
                None
            }
        };
        let url = &config.cluster_url;
        if !matches!(url.scheme_str(), Some("https" | "http")) {
            let why = "the kubeconfig's server must begin with https:// or http://";
            return Err(ConnectError::unusable(why));
        }
        let proxy = Proxy::choose(url, proxy_url, |name| std::env::var(name).ok());
        let credentials = match &overrides.token_file {
            Some(path) => Credentials::of_token_file(path),
            None => Credentials::of(&config, args.files()),
        };
        let credentials = credentials.map_err(ConnectError::unusable)?;
        let transport = Transport::new(
            &config,
            proxy.map_err(ConnectError::unusable)?,
            credentials.clone(),
            overrides.request_timeout,
            retry == Retry::ByClient,
        );
        let transport = Arc::new(transport?);
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .layer(config.extra_headers_layer()?)
            .service_fn(move |request| transport.clone().send(request));
        let port = url.port().map_or_else(String::new, |port| format!(":{port}"));
        Ok(Self {
            address: Name::new(&format!("{}{port}", url.host().unwrap_or_default())),
            client: kube::Client::new(service, &config.default_namespace),
            credentials,
            page_timeout: overrides.request_timeout.unwrap_or(PAGE_TIMEOUT),
            watches: Arc::default(),
        })
    }

    /// Gets the credentials. A plugin may wait for a login, so call this outside any deadline.
    #[doc(hidden)]
    pub async fn log_in(&self) -> Result<(), ConnectError> {
        self.credentials.current().await.map(drop).map_err(ConnectError::unusable)
    }

    /// The API server's `HOST[:PORT]`.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// The kube client. Put each request through [`request`].
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }
}
