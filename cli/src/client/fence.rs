//! `moorage fence` and `moorage unfence`.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use moorage_model::text::printable;
use moorage_proto::nodehealth::v1::node_health_service_client::NodeHealthServiceClient;
use moorage_proto::nodehealth::v1::{self as api, FailoverStep as Step};

use super::output::OutputArgs;
use super::server::{Connection, ServerArgs, failed};

type Client = NodeHealthServiceClient<Connection>;

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  moorage fence worker-2 --powered-off")]
pub struct FenceArgs {
    /// The node, which must not be Ready
    node: String,

    /// You have made sure that the machine is powered off
    #[arg(long, env = "MOORAGE_POWERED_OFF")]
    powered_off: bool,

    /// Do not ask first on a terminal
    #[arg(short, long, env = "MOORAGE_YES")]
    yes: bool,

    /// How long to follow the failover, which goes on without this command
    #[arg(long, env = "MOORAGE_WAIT", default_value = "5s", value_name = "TIME")]
    #[arg(value_parser = humantime::parse_duration)]
    wait: Duration,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    server: ServerArgs,
}

#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  moorage unfence worker-2")]
pub struct UnfenceArgs {
    /// The node
    node: String,

    /// Do not ask first on a terminal
    #[arg(short, long, env = "MOORAGE_YES")]
    yes: bool,

    #[command(flatten)]
    output: OutputArgs,

    #[command(flatten)]
    server: ServerArgs,
}

pub async fn fence(args: FenceArgs) -> anyhow::Result<()> {
    let (node, format) = (printable(&args.node), args.output.output);
    ensure!(
        args.powered_off,
        "fencing a node that still writes corrupts its volumes; make sure that {node} is powered \
         off, then pass --powered-off"
    );
    let mut client = Client::new(args.server.connect().await?);
    let warning = format!(
        "The volumes of {node} will be attached elsewhere. If it is still running, even cut off \
         from the network, they will be corrupted."
    );
    confirm(args.yes, &warning, &args.node)?;

    let request = api::FenceNodeRequest { node: args.node.clone(), powered_off: true };
    let reply = client.fence_node(request).await.map_err(failed)?.into_inner();
    let mut failure = reply.failure.context("the reply has no NodeFailure")?;
    let mut progress = Progress { quiet: format.is_data(), last_line: String::new() };
    progress.say(format!("{node}: the proof is in NodeFailure {}", failure.name))?;
    // The proof is stored, so losing sight of the failover is no failure of the command.
    let following = follow(&mut client, &mut failure, &mut progress);
    tokio::time::timeout(args.wait, following).await.ok();

    let failover = failure.failover.clone().unwrap_or_default();
    if format.is_data() {
        format.print(&mut std::io::stdout(), &failure)?;
    }
    match outcome(&failover) {
        Some(Ok(())) => Ok(()),
        Some(Err(reason)) => bail!("the failover of {node} stopped: {reason}"),
        None => progress.say(format!(
            "{node}: the failover goes on; follow it with `kubectl get nodefailure {} -o wide -w`",
            failure.name
        )),
    }
}

/// Keeps `failure` current until its failover has an outcome.
async fn follow(
    client: &mut Client,
    failure: &mut api::NodeFailure,
    progress: &mut Progress,
) -> anyhow::Result<()> {
    let request = api::WatchNodeFailuresRequest { node: failure.node.clone(), open: false };
    let mut events = client.watch_node_failures(request).await?.into_inner();
    while let Some(event) = events.message().await? {
        let Some(latest) = event.failure.filter(|latest| latest.name == failure.name) else {
            continue;
        };
        *failure = latest;
        let Some(failover) = &failure.failover else { continue };
        if let Some(line) = describe(failover) {
            progress.say(format!("{}: {line}", failure.node))?;
        }
        if outcome(failover).is_some() {
            break;
        }
    }
    Ok(())
}

/// Nothing while the failover goes on; then success, or why it stopped.
fn outcome(failover: &api::Failover) -> Option<Result<(), &str>> {
    let void = failover.proof.as_ref().map(|proof| &*proof.void_reason).filter(|r| !r.is_empty());
    match (failover.step(), void) {
        (Step::DryRun, _) => Some(Ok(())),
        (_, Some(reason)) => Some(Err(reason)),
        (Step::Fenced | Step::Done, None) => Some(Ok(())),
        (_, None) => None,
    }
}

fn describe(failover: &api::Failover) -> Option<String> {
    let pods = failover.pods.len();
    match failover.step() {
        Step::Fenced if !failover.pods_left.is_empty() => Some(format!(
            "fenced, but these pods tolerate the taint or are static, and their volumes stay until \
             you force-delete them: {}",
            failover.pods_left.join(", ")
        )),
        Step::Fenced => Some("fenced; its volumes are free to attach elsewhere".into()),
        _ if !failover.message.is_empty() => Some(failover.message.clone()),
        Step::Tainting => Some("adding the out-of-service taint".into()),
        Step::Releasing => Some(format!("releasing the volumes of {pods} pod(s)")),
        _ => None,
    }
}

/// Lines for people, without repeats.
struct Progress {
    quiet: bool,
    last_line: String,
}

impl Progress {
    fn say(&mut self, line: String) -> anyhow::Result<()> {
        if !self.quiet && line != self.last_line {
            writeln!(std::io::stdout(), "{}", printable(&line))?;
        }
        self.last_line = line;
        Ok(())
    }
}

pub async fn unfence(args: UnfenceArgs) -> anyhow::Result<()> {
    let (node, format) = (printable(&args.node), args.output.output);
    let mut client = Client::new(args.server.connect().await?);
    let warning = format!(
        "Pods will run on {node} again. Unless it has rebooted, it may still have the old volumes \
         mounted."
    );
    confirm(args.yes, &warning, &args.node)?;

    let request = api::UnfenceNodeRequest { node: args.node.clone() };
    let reply = client.unfence_node(request).await.map_err(failed)?.into_inner();
    if format.is_data() {
        return format.print(&mut std::io::stdout(), &reply);
    }
    let result = match (reply.taint_removed, reply.foreign_taint) {
        (true, _) => "unfenced; the out-of-service taint is removed",
        (false, true) => "the failover is called off; a taint that someone else added stays",
        (false, false) => "the failover is called off",
    };
    Ok(writeln!(std::io::stdout(), "{node}: {result}")?)
}

/// On a terminal, has the node's name typed, since the likeliest slip is the wrong node.
fn confirm(yes: bool, warning: &str, node: &str) -> anyhow::Result<()> {
    if yes || !std::io::stdin().is_terminal() {
        return Ok(());
    }
    eprint!("{warning}\nType the node's name to go on: ");
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    ensure!(answer.trim() == node, "that is not the node's name; nothing was done");
    Ok(())
}
