//! The agent: polls one node's CSI plugins for csi-updater.
//!
//! It says which plugins are registered and calls `NodeGetInfo` when it is told to. It keeps no
//! timers and no readings, listens on nothing, and never talks to the Kubernetes API.

mod plugin;
mod registry;

use std::convert::Infallible;
use std::path::PathBuf;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use moorage_proto::csiupdater::v1::agent_service_client::AgentServiceClient;
use moorage_proto::csiupdater::v1::reading::Outcome;
use moorage_proto::csiupdater::v1::report_request::Kind;
use moorage_proto::csiupdater::v1::{Hello, Poll, Reading, ReportRequest, report_response};
use moorage_runtime::backoff::Backoff;
use moorage_runtime::readiness::{Condition, Guard};
use moorage_runtime::{Part, Peer};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;
use tokio_stream::wrappers::{UnboundedReceiverStream, WatchStream};
use tonic::Status;

use self::plugin::PluginError;
use self::registry::Registry;
use crate::core::names;

/// The agent's name in logs and metrics.
pub const PART: &str = "agent";

/// For a poll that names no timeout.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// A session that lasted this long was not a refusal, so the next try need not wait long.
const SETTLED: Duration = Duration::from_secs(5);

/// The agent's own flags.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "agent-node")]
#[command(next_help_heading = "Agent")]
pub struct Args {
    /// The name of the Node that this agent runs on
    #[arg(long, env = "MOORAGE_NODE_NAME", value_name = "NAME", value_parser = names::node)]
    node_name: String,

    /// kubelet's plugin registration folder
    #[arg(long, env = "MOORAGE_REGISTRATION_DIR", value_name = "FOLDER")]
    #[arg(default_value = "/var/lib/kubelet/plugins_registry")]
    registration_dir: PathBuf,
}

/// Starts the agent, which runs until the process drains.
pub fn start(part: &Part, args: Args, csi_updater: Peer) {
    let (found, registry) = watch::channel(Registry::default());
    part.host().spawn(registry::follow(args.registration_dir, found));
    // Not pending: a rollout of agents must not wait for csi-updater.
    let guard = part.readiness().guard(crate::args::PART, Condition::Degraded("connecting".into()));
    let agent = Agent { node: args.node_name, csi_updater, registry, guard };
    part.host().spawn(agent.run());
}

struct Agent {
    node: String,
    csi_updater: Peer,
    registry: watch::Receiver<Registry>,
    guard: Guard,
}

impl Agent {
    async fn run(self) {
        let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(2));
        loop {
            let began = Instant::now();
            let Err(status) = self.session().await;
            if self.guard.set(Condition::Degraded(status.message().to_owned())) {
                tracing::warn!(cause = status.message(), "not connected to csi-updater");
            }
            if began.elapsed() > SETTLED {
                backoff.reset();
            }
            backoff.wait().await;
        }
    }

    /// Serves the leader until the stream ends. Polls under way end with it.
    async fn session(&self) -> Result<Infallible, Status> {
        let (reports, outbox) = mpsc::unbounded_channel();
        // If the stream has just ended, its other half is about to say why.
        let send = move |kind| drop(reports.send(ReportRequest { kind: Some(kind) }));
        send(Kind::Hello(Hello { node: self.node.clone() }));
        let mut client = AgentServiceClient::new(self.csi_updater.clone());
        let mut actions = client.report(UnboundedReceiverStream::new(outbox)).await?.into_inner();
        self.guard.set(Condition::Ready);
        tracing::info!(node = self.node, "connected to csi-updater");

        let mut registries = WatchStream::new(self.registry.clone());
        let mut polls = FuturesUnordered::new();
        loop {
            tokio::select! {
                action = actions.message() => {
                    let action = action?.ok_or_else(|| Status::unavailable("csi-updater hung up"))?;
                    if let Some(report_response::Kind::Poll(poll)) = action.kind {
                        polls.push(self.read(poll));
                    }
                }
                Some(registry) = registries.next() => send(Kind::Plugins(registry.report())),
                Some(reading) = polls.next() => send(Kind::Reading(reading)),
            }
        }
    }

    async fn read(&self, Poll { id, driver, timeout }: Poll) -> Reading {
        let limit = timeout.and_then(|limit| limit.try_into().ok()).unwrap_or(DEFAULT_TIMEOUT);
        let endpoints = self.registry.borrow().endpoints(&driver);
        let mut outcome = Outcome::Error("the plugin's registration socket is gone".into());
        for endpoint in endpoints {
            let answer = plugin::max_volumes(&endpoint, limit).await;
            // Only a plugin that is dead gives way to an older one.
            let dead = matches!(answer, Err(PluginError::Connect { .. }));
            outcome =
                answer.map_or_else(|error| Outcome::Error(error.to_string()), Outcome::MaxVolumes);
            if !dead {
                break;
            }
        }
        Reading { id, driver, outcome: Some(outcome) }
    }
}
