//! `moorage fence` and `moorage unfence`.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use moorage_model::text::printable;
use moorage_proto::nodehealth::v1::node_health_service_client::NodeHealthServiceClient;
use moorage_proto::nodehealth::v1::{self as api, FailoverStep as Step};
use moorage_proto::volumecache::v1::Volume;
use tonic::{Code, Status};

use super::output::{Format, OutputArgs};
use super::reach::reach;
use super::server::{Connection, ServerArgs, failed};

const RETRY_PAUSE: Duration = Duration::from_millis(500);

type Client = NodeHealthServiceClient<Connection>;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  moorage fence worker-2 --powered-off\n  moorage fence worker-2 --cut-power --until-free"
)]
pub struct FenceArgs {
    /// The node, which must not be Ready
    node: String,

    /// You have made sure that the machine is powered off
    #[arg(long, env = "MOORAGE_POWERED_OFF")]
    powered_off: bool,

    /// Have node-health's webhook, such as the fencer, power the machine off first
    #[arg(long, env = "MOORAGE_CUT_POWER", conflicts_with = "powered_off")]
    cut_power: bool,

    /// Exit 0 only if every volume is seen to be off the node, and able to attach on another
    #[arg(long, env = "MOORAGE_UNTIL_FREE")]
    until_free: bool,

    /// Do not ask first on a terminal
    #[arg(short, long, env = "MOORAGE_YES")]
    yes: bool,

    /// How long to follow the failover, which goes on without this command; 5m with --cut-power or --until-free
    #[arg(long, env = "MOORAGE_WAIT", default_value = "5s", value_name = "TIME")]
    #[arg(default_value_ifs = [("cut_power", "true", "5m"), ("until_free", "true", "5m")])]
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
        args.powered_off || args.cut_power,
        "fencing a node that still writes corrupts its volumes; make sure that {node} is powered \
         off, then pass --powered-off; or pass --cut-power to have it powered off"
    );
    let mut client = Client::new(reach(&args.server).await?);
    let warning = if args.cut_power {
        format!("The power of {node} will be cut, and its volumes attached elsewhere.")
    } else {
        format!(
            "The volumes of {node} will be attached elsewhere. If it is still running, even cut \
             off from the network, they will be corrupted."
        )
    };
    confirm(args.yes, &warning, &args.node)?;

    let (what, failure) = if args.cut_power {
        let request = api::PowerOffNodeRequest { node: args.node.clone() };
        ("request", client.power_off_node(request).await.map_err(failed)?.into_inner().failure)
    } else {
        let request = api::FenceNodeRequest { node: args.node.clone(), powered_off: true };
        ("proof", client.fence_node(request).await.map_err(failed)?.into_inner().failure)
    };
    let mut failure = failure.context("the reply has no NodeFailure")?;
    let mut progress =
        Progress { quiet: format.is_data() || format == Format::Name, last_line: String::new() };
    progress.say(format!("{node}: the {what} is in NodeFailure {}", failure.name))?;
    // The proof is stored, so losing sight of the failover is no failure of the command.
    let following = async {
        while follow(&mut client, &mut failure, &mut progress)
            .await
            .is_err_and(|it| is_passing(&it))
        {
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    };
    tokio::time::timeout(args.wait, following).await.ok();

    let failover = failure.failover.clone().unwrap_or_default();
    if format.is_data() {
        format.print(&mut std::io::stdout(), &failure)?;
    } else if format == Format::Name {
        writeln!(std::io::stdout(), "node/{node}")?;
    }
    match outcome(&failover) {
        Some(Err(reason)) => bail!("the failover of {node} stopped: {}", printable(reason)),
        _ if args.until_free && !failover.volumes_free => {
            let state = describe(&failover).unwrap_or_else(|| "the failover goes on".into());
            bail!("the volumes of {node} were not seen to be free: {}", printable(&state))
        }
        Some(Ok(())) => Ok(()),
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
            return Ok(());
        }
    }
    Err(Status::unavailable("the watch ended").into())
}

/// A gateway or a leader has gone, and another will answer.
fn is_passing(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|status: &Status| status.code() == Code::Unavailable)
}

/// Nothing while the failover goes on; then success, or why it stopped.
fn outcome(failover: &api::Failover) -> Option<Result<(), &str>> {
    let void = failover.proof.as_ref().map(|proof| &*proof.void_reason).filter(|r| !r.is_empty());
    match (failover.step(), void) {
        (Step::DryRun, _) => Some(Ok(())),
        (Step::Halted, _) => Some(Err(&failover.message)),
        (_, Some(reason)) => Some(Err(reason)),
        (Step::Done, None) if failover.proof.is_none() => Some(Err(&failover.message)),
        (Step::Fenced | Step::Done, None) => Some(Ok(())),
        // The webhook gave no proof.
        (Step::Waiting, None) if failover.proof.is_none() && failover.power_off_by.is_empty() => {
            Some(Err(&failover.message))
        }
        (_, None) => None,
    }
}

fn describe(failover: &api::Failover) -> Option<String> {
    let pods = failover.pods.len();
    // Release 0.1.0 recorded only the pods and the attachments.
    let lists = [&failover.claims, &failover.volumes, &failover.volume_attachments];
    let had_nothing = pods == 0 && lists.iter().all(|it| it.is_empty());
    match failover.step() {
        Step::Fenced if !failover.pods_left.is_empty() => Some(format!(
            "fenced, but these pods tolerate the taint or are static, and their volumes stay until \
             you force-delete them: {}",
            failover.pods_left.join(", ")
        )),
        Step::Fenced | Step::Done if !failover.claims_pinned.is_empty() => Some(format!(
            "fenced, but these claims cannot move, as no other Ready node can take them: {}",
            failover.claims_pinned.join(", ")
        )),
        Step::Fenced | Step::Done if failover.volumes_free => {
            Some("fenced; its volumes are free to attach elsewhere".into())
        }
        Step::Fenced if had_nothing => {
            Some("fenced; no volume was in use on it, and a local volume cannot leave it".into())
        }
        Step::Fenced => Some(
            "fenced; its volumes are off it, but it is not known whether they can attach elsewhere"
                .into(),
        ),
        _ if !failover.message.is_empty() => Some(failover.message.clone()),
        Step::PoweringOff if failover.proof.is_none() => {
            Some("asking the webhook to power it off".into())
        }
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
    let mut client = Client::new(reach(&args.server).await?);
    let warning = format!(
        "Pods will run on {node} again. Unless it has rebooted, it may still have the old volumes \
         mounted."
    );
    confirm(args.yes, &warning, &args.node)?;

    let request = api::UnfenceNodeRequest { node: args.node.clone() };
    let reply = client.unfence_node(request).await.map_err(failed)?.into_inner();
    if format.is_data() {
        return format.print(&mut std::io::stdout(), &reply);
    } else if format == Format::Name {
        return Ok(writeln!(std::io::stdout(), "node/{node}")?);
    }
    let result = match (reply.taint_removed, reply.foreign_taint) {
        (true, _) => "unfenced; the out-of-service taint is removed",
        (false, true) => "the failover is called off; a taint that someone else added stays",
        (false, false) => "the failover is called off",
    };
    let mut lines = vec![result.to_owned()];
    lines.extend(reply.still_attached.iter().map(describe_attached));
    if !reply.volumes_error.is_empty() {
        lines.push(format!("cannot tell what is still attached to it: {}", reply.volumes_error));
    }
    let mut out = std::io::stdout();
    Ok(lines.iter().try_for_each(|line| writeln!(out, "{node}: {}", printable(line)))?)
}

fn describe_attached(volume: &Volume) -> String {
    let claim = volume.persistent_volumes.iter().flat_map(|pv| &pv.claims).next();
    let what = claim.map_or_else(
        || format!("volume {}", volume.name),
        |it| format!("claim {}/{}", it.namespace, it.name),
    );
    let mut line = format!("{what} is still attached to it");
    for here in volume.nodes.iter().filter(|here| !here.volume_attachment.is_empty()) {
        line += &format!(" by VolumeAttachment {}", here.volume_attachment);
        if let Some(error) = &here.error {
            line += &format!(
                ", which fails to {}: {}",
                if error.detach { "detach" } else { "attach" },
                error.message
            );
        }
    }
    line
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_lists_only_pods_is_not_said_to_have_had_no_volume() {
        let mut failover = api::Failover { step: Step::Fenced.into(), ..Default::default() };
        assert!(describe(&failover).unwrap().contains("no volume was in use"));
        failover.pods.push(Default::default());
        assert!(describe(&failover).unwrap().contains("it is not known"));
    }
}
