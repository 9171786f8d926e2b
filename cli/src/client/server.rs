//! The connection to a gateway, or to one service.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use clap::ArgMatches;
use clap::parser::ValueSource;
use moorage_model::text::causes;
use moorage_runtime::Cluster;
use moorage_runtime::cluster::{ClusterArgs, Credentials, Overrides, Retry};
use moorage_runtime::peer::Address;
pub use moorage_runtime::{Connection, connection};
use tonic::transport::Endpoint;
use tonic::{Code, Status, TimeoutExpired};
use tower::ServiceExt;

use super::secured;

const LOCAL_GATEWAY: &str = "127.0.0.1:7470";
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const CALL_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
pub struct ServerArgs {
    /// The gateway to ask, such as 127.0.0.1:7470
    #[arg(long, env = "MOORAGE_SERVER", value_name = "HOST:PORT", global = true)]
    pub server: Option<String>,

    /// Call --server over TLS as the kubeconfig's user, and trust these authorities for it
    #[arg(long, env = "MOORAGE_SERVER_CA", value_name = "FILE", requires = "server")]
    #[arg(global = true)]
    pub server_ca: Option<PathBuf>,

    #[command(flatten)]
    pub cluster: ClusterArgs,

    #[command(flatten)]
    pub overrides: Overrides,
}

impl ServerArgs {
    /// The cluster itself, once the user is logged in to it.
    pub async fn open_cluster(&self) -> anyhow::Result<Cluster> {
        let cluster =
            Cluster::connect_with(&self.cluster, &self.overrides, Retry::ByClient).await?;
        cluster.log_in().await?;
        Ok(cluster)
    }

    pub async fn connect(&self) -> anyhow::Result<Connection> {
        // The default gateway may serve another cluster than the one that the caller names.
        let names_cluster = self.cluster.kubeconfig.is_some() || self.cluster.context.is_some();
        ensure!(
            self.server.is_some() || !names_cluster,
            "this goes through Moorage's gateway, not the kubeconfig; give that cluster's with --server"
        );
        self.dial(self.server.as_deref().unwrap_or(LOCAL_GATEWAY)).await
    }

    async fn credentials(&self) -> anyhow::Result<Credentials> {
        let credentials = match &self.overrides.token_file {
            Some(path) => Credentials::of_token_file(path),
            None => {
                let user = self.cluster.config().await?;
                ensure!(
                    user.auth_info.impersonate.is_none(),
                    "the kubeconfig impersonates a user (`as`), which Moorage's gateway does not support"
                );
                Credentials::of(&user, self.cluster.files())
            }
        };
        credentials.map_err(anyhow::Error::msg)
    }

    async fn dial(&self, server: &str) -> anyhow::Result<Connection> {
        let address = server.parse::<Address>().ok().filter(|it| server.ends_with(&it.socket));
        let address =
            address.with_context(|| format!("--server must be HOST:PORT, not {server:?}"))?;
        // To drop either silently would act with other permissions than the user chose.
        ensure!(
            self.overrides.as_user.is_none(),
            "--as works on the cluster itself, not through Moorage's gateway"
        );
        ensure!(
            self.overrides.token_file.is_none() || self.server_ca.is_some(),
            "--token-file is sent only over TLS; pass --server-ca too"
        );
        let timeout = self.overrides.request_timeout;
        let endpoint = Endpoint::from_shared(format!("http://{}", address.socket))?
            .connect_timeout(timeout.unwrap_or(CONNECT_DEADLINE))
            .timeout(timeout.unwrap_or(CALL_DEADLINE))
            .http2_keep_alive_interval(Duration::from_secs(15));
        if let Some(authorities) = &self.server_ca {
            return secured::connect(endpoint, address, authorities, self.credentials().await?)
                .await;
        }
        let channel = endpoint.connect().await.with_context(|| {
            format!("cannot reach Moorage at {server}; start it, or set --server")
        })?;
        // A TLS port breaks off plain HTTP/2 in one of several ways, none of which says why.
        let server = server.to_owned();
        Ok(connection(channel.map_err(move |error| {
            if error.source().is_some_and(<dyn Error>::is::<TimeoutExpired>) {
                return Status::deadline_exceeded(format!("{server} did not answer in time"));
            }
            let hint = "if the server has TLS, pass --server-ca; if not, it may be at its limit (--max-connections)";
            Status::unavailable(format!(
                "the connection to {server} broke ({}); {hint}",
                causes(&error)
            ))
        })))
    }
}

/// Refuses a cluster that was typed beside a server that is only left in the environment, since
/// the server would answer, and may be another cluster's.
pub fn check_target(matches: &ArgMatches) -> anyhow::Result<()> {
    if let Some((_, inner)) = matches.subcommand() {
        return check_target(inner);
    }
    let source = |id| matches.try_contains_id(id).ok().and_then(|_| matches.value_source(id));
    let typed = ["context", "kubeconfig"]
        .into_iter()
        .find(|id| source(id) == Some(ValueSource::CommandLine));
    match (typed, source("server"), source("server_ca")) {
        (Some(flag), Some(ValueSource::EnvVariable), None) => Err(anyhow!(
            "MOORAGE_SERVER is set, and may not serve the cluster of --{flag}; unset it, or pass --server too"
        )),
        _ => Ok(()),
    }
}

/// A failed call, in the server's words.
pub fn failed(status: Status) -> anyhow::Error {
    let hint = match status.code() {
        Code::Unimplemented => {
            "; check that --server names the gRPC port of a gateway, and that the services are as new as this command"
        }
        Code::Unauthenticated => {
            "; --token-file sends another token, such as one from `kubectl create token`"
        }
        _ => "",
    };
    anyhow!("{} ({:?}){hint}", status.message(), status.code())
}
