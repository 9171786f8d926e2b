//! The connection to the Kubernetes API.

use std::path::PathBuf;
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use moorage_model::Name;
use moorage_model::text::causes;

/// How long one read or write may take. kube sets no limit of its own.
const DEADLINE: Duration = Duration::from_secs(10);

/// The field manager and event source that Moorage writes as.
pub const MANAGER: &str = "moorage";

/// Which cluster to use.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// The kubeconfig to use [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, env = "MOORAGE_KUBECONFIG", value_name = "FILE", global = true)]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use [default: the current one]
    #[arg(long, env = "MOORAGE_CONTEXT", value_name = "NAME", global = true)]
    pub context: Option<String>,
}

impl ClusterArgs {
    /// The cluster's address and the user's credentials.
    pub async fn config(&self) -> Result<kube::Config, ConnectError> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let named = std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        Ok(match &self.kubeconfig {
            Some(path) => {
                kube::Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?
            }
            // A kubeconfig that was asked for and is broken must not fall back to another cluster.
            None if named || self.context.is_some() => {
                kube::Config::from_kubeconfig(&options).await?
            }
            None => kube::Config::infer().await?,
        })
    }
}

/// Why there is no client for the cluster.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// The kubeconfig is unreadable or incomplete.
    #[error("cannot use the kubeconfig")]
    Kubeconfig(#[source] KubeconfigError),
    /// The kubeconfig lacks the context that was asked for.
    #[error(
        "the kubeconfig has no context {0:?}; `kubectl config get-contexts` lists those it has"
    )]
    Context(String),
    /// No kubeconfig was named, and none was found.
    #[error("found no cluster: pass --kubeconfig or set KUBECONFIG")]
    NotFound(#[from] kube::config::InferConfigError),
    /// The certificates or credentials are unusable.
    #[error("cannot set up a client for the cluster")]
    Client(#[from] kube::Error),
}

impl From<KubeconfigError> for ConnectError {
    fn from(error: KubeconfigError) -> Self {
        match error {
            KubeconfigError::LoadContext(name) => Self::Context(name),
            other => Self::Kubeconfig(other),
        }
    }
}

/// A client for one cluster.
#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    address: Name,
}

impl Cluster {
    /// Reads the configuration. Nothing is sent until the first request.
    pub async fn connect(args: &ClusterArgs) -> Result<Self, ConnectError> {
        let mut config = args.config().await?;
        // Callers retry with their own backoff, and say meanwhile what is wrong.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(5));
        let url = &config.cluster_url;
        let port = url.port().map_or_else(String::new, |port| format!(":{port}"));
        let address = Name::new(&format!("{}{port}", url.host().unwrap_or_default()));
        Ok(Self { client: config.try_into()?, address })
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

/// Why a request to the Kubernetes API failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    /// The API server answered with an error.
    #[error("{message} (HTTP {code})")]
    Refused {
        /// The HTTP status.
        code: u16,
        /// The API server's words.
        message: String,
    },
    /// The request or its answer was lost; a write may have been stored.
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    /// No answer came in time; a write may have been stored.
    #[error("the API server did not answer in time")]
    TimedOut,
    /// The answer made no sense.
    #[error("cannot read the API server's answer: {0}")]
    Unreadable(String),
}

impl ApiError {
    /// The HTTP status, if the API server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// The object, its namespace or its kind does not exist.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// A precondition failed, or the object to create already exists.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                Self::Refused { code: status.code, message: status.message }
            }
            kube::Error::SerdeError(error) => Self::Unreadable(error.to_string()),
            kube::Error::Service(error) => Self::Unreachable(causes(&*error)),
            other => Self::Unreachable(causes(&other)),
        }
    }
}

/// Awaits one kube request under a deadline.
pub async fn request<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    Ok(tokio::time::timeout(DEADLINE, call).await.map_err(|_| ApiError::TimedOut)??)
}
