//! `moorage ui`: the gateway's page on loopback, over any source.

use std::io::{Write, stdout};
use std::sync::Arc;

use anyhow::bail;
use moorage_gateway::page::{self, About, Backend};
use moorage_node_health as node_health;
use moorage_proto::nodehealth::v1::ListNodeFailuresResponse;
use moorage_proto::volumecache::v1::Finding;
use moorage_runtime::Connection;
use moorage_runtime::access::{AccessControl, AuthContext};
use moorage_runtime::host::Signals;
use moorage_runtime::server::{self, Api, ListenError, Listener};
use tonic::Status;

use super::source::{Origin, Source, SourceArgs};
use super::suggestion::SourceFlags;

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  moorage ui
  moorage ui --context staging --listen 127.0.0.1:8080
  moorage ui -f dump.json.gz
  moorage ui --server localhost:7470 --server-ca moorage-ca.crt")]
pub struct Args {
    /// The loopback address to serve the page on; port 0 takes a free one
    #[arg(long, env = "MOORAGE_LISTEN", value_name = "HOST:PORT")]
    #[arg(default_value = "127.0.0.1:7479")]
    listen: String,

    #[command(flatten)]
    source: SourceArgs,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let port = match server::bind(&args.listen, false).await {
        Err(ListenError::Exposed(address)) => bail!(
            "{address} is not a loopback address, and whoever reached it would read with your \
             permissions; to share the page, run `moorage serve all` with --tls-cert and --tls-key"
        ),
        outcome => outcome?,
    };
    let source = args.source.follow().await?;
    source.warn_of_gaps();
    let (signals, host, address) = (Signals::catch()?, source.host.clone(), port.local_addr()?);
    let api =
        page::mount(Api::new(&host.part("ui")), Viewed { source, flags: args.source.flags() });
    api.serve(Listener::Tcp(port, Arc::new(AccessControl::loopback(&args.listen, &host)))).await;
    writeln!(stdout(), "The page is at http://{address}/ until Ctrl-C.")?;
    Ok(host.run(signals).await?)
}

struct Viewed {
    source: Source,
    flags: SourceFlags,
}

/// Every caller is on this machine, and reads as the user who started the command.
#[tonic::async_trait]
impl Backend for Viewed {
    fn volume_cache(&self, _: AuthContext) -> Connection {
        self.source.channel.clone()
    }

    async fn failures(&self, _: AuthContext) -> Result<ListNodeFailuresResponse, Status> {
        let failures = match &self.source.origin {
            Origin::Server => return page::ask_for_failures(self.source.channel.clone()).await,
            Origin::Cluster(cluster) => {
                node_health::list_failures(cluster).await.map_err(|error| match error.code() {
                    Some(404) => Status::not_found("node-health is not installed in this cluster"),
                    Some(403) => Status::not_found("you may not list nodefailures.moorage.io"),
                    _ => error.into(),
                })?
            }
            Origin::Dump(failures) if failures.is_empty() => {
                return Err(Status::not_found("the dump holds no NodeFailure"));
            }
            Origin::Dump(failures) => failures.clone(),
        };
        Ok(ListNodeFailuresResponse { failures, ..Default::default() })
    }

    fn complete(&self, finding: &mut Finding, _: Option<&str>) {
        self.flags.complete(finding);
    }

    fn about(&self) -> About {
        About {
            source: self.source.name.clone(),
            frozen_at: matches!(self.source.origin, Origin::Dump(_)).then_some(self.source.time),
            lacks_nodes: self.source.gaps.iter().any(|gap| gap.kind == "Node"),
        }
    }
}
