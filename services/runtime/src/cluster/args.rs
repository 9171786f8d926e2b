//! Which cluster to use, and as whom: kubectl's flags, and the kubeconfig that they select.

use std::path::PathBuf;
use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use moorage_model::text::causes;

/// Keeps kube from reading the real proxy's URL. It is never dialled.
const STAND_IN_PROXY: &str = "http://proxy.invalid";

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
        Ok(self.load().await?.0)
    }

    /// The files that the kubeconfig may have come from.
    #[doc(hidden)]
    pub fn files(&self) -> Vec<PathBuf> {
        match (&self.kubeconfig, std::env::var_os("KUBECONFIG").filter(|it| !it.is_empty())) {
            (Some(path), _) => vec![path.clone()],
            (None, Some(paths)) => std::env::split_paths(&paths).collect(),
            (None, None) => Vec::from_iter(std::env::home_dir().map(|it| it.join(".kube/config"))),
        }
    }

    /// Like [`Self::config`], and says where that came from. kube's own `proxy_url` does not.
    pub(super) async fn load(&self) -> Result<(kube::Config, Origin), ConnectError> {
        let named = std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        let mut file =
            match self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
                // A kubeconfig that was asked for, or is broken, must not fall back to another cluster.
                Err(KubeconfigError::ReadConfig(..) | KubeconfigError::FindPath)
                | Ok(Kubeconfig { current_context: None, .. })
                    if !named && self.kubeconfig.is_none() && self.context.is_none() =>
                {
                    return Ok((kube::Config::infer().await?, Origin::Pod));
                }
                file => file?,
            };
        let name = self.context.as_ref().or(file.current_context.as_ref());
        let context = file.contexts.iter().find(|context| Some(&context.name) == name);
        let name = context.and_then(|it| it.context.as_ref()).map(|context| &context.cluster);
        let name = name.cloned();
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let loaded = kube::Config::from_custom_kubeconfig(file.clone(), &options).await;
        let cluster = file.clusters.iter_mut().find(|it| Some(&it.name) == name.as_ref());
        let proxy_url =
            cluster.and_then(|it| it.cluster.as_mut()?.proxy_url.replace(STAND_IN_PROXY.into()));
        let config = match loaded {
            // kube parses the proxy's URL more strictly than we do, and even if it is not used.
            Err(KubeconfigError::ParseProxyUrl(_)) => {
                let mut config = kube::Config::from_custom_kubeconfig(file, &options).await?;
                config.proxy_url = None;
                let plugin = config.auth_info.exec.as_mut();
                if let Some(cluster) = plugin.and_then(|plugin| plugin.cluster.as_mut()) {
                    cluster.proxy_url.clone_from(&proxy_url);
                }
                config
            }
            loaded => loaded?,
        };
        Ok((config, Origin::Kubeconfig { proxy_url }))
    }
}

pub(super) enum Origin {
    Pod,
    Kubeconfig { proxy_url: Option<String> },
}

/// What is laid over the kubeconfig.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Overrides {
    /// Act in the cluster as this user
    #[arg(long = "as", env = "MOORAGE_AS", value_name = "USER", global = true)]
    pub as_user: Option<String>,

    /// A group of --as. May be repeated
    #[arg(
        long,
        env = "MOORAGE_AS_GROUP",
        value_name = "GROUP",
        requires = "as_user",
        global = true
    )]
    pub as_group: Vec<String>,

    /// A file with the bearer token to use instead of the kubeconfig's credentials
    #[arg(long, env = "MOORAGE_TOKEN_FILE", value_name = "FILE", global = true)]
    pub token_file: Option<PathBuf>,

    /// How long to wait for a page of a list, or for --server; 0 is no limit [default: 1m and 30s]
    #[arg(long, env = "MOORAGE_REQUEST_TIMEOUT", value_name = "TIME", global = true)]
    #[arg(value_parser = parse_timeout)]
    pub request_timeout: Option<Duration>,
}

/// As in kubectl, a bare number is seconds.
fn parse_timeout(text: &str) -> Result<Duration, humantime::DurationError> {
    const NO_LIMIT: Duration = Duration::from_secs(365 * 86_400);
    let timeout =
        text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))?;
    Ok(if timeout.is_zero() { NO_LIMIT } else { timeout.min(NO_LIMIT) })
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
    #[error("cannot set up a client for the cluster: {}", explain(.0))]
    Client(kube::Error),
}

fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::Service(ours) => causes(&**ours),
        other => causes(other),
    }
}

impl From<kube::Error> for ConnectError {
    fn from(error: kube::Error) -> Self {
        Self::Client(error)
    }
}

impl From<KubeconfigError> for ConnectError {
    fn from(error: KubeconfigError) -> Self {
        match error {
            KubeconfigError::LoadContext(name) => Self::Context(name),
            // The parser's own message quotes the file, which holds credentials.
            KubeconfigError::Parse(error) => {
                let line = error.location().map(|at| format!(" at line {}", at.line()));
                let why = format!("the kubeconfig is not valid{}", line.unwrap_or_default());
                Self::unusable(why)
            }
            other => Self::Kubeconfig(other),
        }
    }
}

impl ConnectError {
    pub(super) fn unusable(why: impl Into<tower::BoxError>) -> Self {
        Self::Client(kube::Error::Service(why.into()))
    }
}
