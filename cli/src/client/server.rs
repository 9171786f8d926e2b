//! The connection to a gateway, or to one service.

use std::time::Duration;

use anyhow::{Context, anyhow};
use moorage_runtime::cluster::ClusterArgs;
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

const LOCAL_GATEWAY: &str = "127.0.0.1:7470";
const CONNECT_DEADLINE: Duration = Duration::from_secs(5);
const CALL_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
pub struct ServerArgs {
    /// The gateway to ask, such as 127.0.0.1:7470
    #[arg(long, env = "MOORAGE_SERVER", value_name = "HOST:PORT", global = true)]
    pub server: Option<String>,

    #[command(flatten)]
    pub cluster: ClusterArgs,
}

impl ServerArgs {
    pub async fn connect(&self) -> anyhow::Result<Channel> {
        let address = self.server.as_deref().unwrap_or(LOCAL_GATEWAY);
        let endpoint = Endpoint::from_shared(format!("http://{address}")).ok();
        let endpoint = endpoint.filter(|endpoint| endpoint.uri().port().is_some());
        endpoint
            .with_context(|| format!("--server must be HOST:PORT, not {address:?}"))?
            .connect_timeout(CONNECT_DEADLINE)
            .timeout(CALL_DEADLINE)
            .http2_keep_alive_interval(Duration::from_secs(15))
            .connect()
            .await
            .with_context(|| {
                format!("cannot reach Moorage at {address}; start it, or set --server")
            })
    }
}

/// A failed call, in the server's words.
pub fn failed(status: Status) -> anyhow::Error {
    anyhow!("{} ({:?})", status.message(), status.code())
}
