//! The `moorage` command: wiring for the services, and their client commands.

// The standard ones panic if the reader has gone, as after `2>&1 | head`.
#[macro_use(eprint, eprintln)]
extern crate anstream;

mod agent;
#[cfg(test)]
mod checks;
mod client;
mod command_line;
mod completion;
mod crds;
mod dump;
mod input;
mod packing;
#[cfg(test)]
mod reference;
mod roles;
mod serve;
mod text;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use moorage_model::text::{causes, printable};

/// The exit status for an error, which is also clap's for a wrong command line.
const ERROR: u8 = 2;

/// Storage control for Kubernetes
#[derive(Debug, Parser)]
#[command(name = "moorage", version, max_term_width = 100)]
#[command(
    after_help = "Examples:\n  moorage why pod/db-0 -n shop\n  moorage audit -f dump.yaml\n  moorage serve all"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Say what holds up a pod, a claim, a volume or a node
    Why(client::why::WhyArgs),
    /// List everything that is stuck, worst first
    Audit(client::findings::AuditArgs),
    /// Save what Moorage reads of a cluster, to ask about it elsewhere with -f
    Dump(dump::save::Args),
    /// Serve a map of the cluster for a browser
    Ui(client::ui::Args),
    /// List volumes and the nodes that they are on
    Volumes(client::volumes::Args),
    /// List nodes and their attach slots
    Nodes(client::nodes::Args),
    /// Say which nodes can take a pod's volumes, and why the others cannot
    Fit(client::fit::Args),
    /// Say which pods a drain or a loss of nodes would strand
    #[command(subcommand)]
    #[command(
        after_help = "Examples:\n  moorage plan drain worker-3\n  moorage plan lose -l topology.kubernetes.io/zone=east"
    )]
    Plan(client::plan::Command),
    /// List attach limits, as published and as the CSI plugins report them
    Limits(client::limits::Args),
    /// List HwameiStor's disks, or preview a rule that reserves them
    Disks(client::disks::Args),
    /// Vouch that a node is powered off, so that its volumes move at once
    Fence(client::fence::FenceArgs),
    /// Call off a node's failover, and remove Moorage's out-of-service taint
    Unfence(client::fence::UnfenceArgs),
    /// List the machines that the fencer can power off, and check that they answer
    FenceTargets(client::fence_targets::Args),
    /// Run a service
    #[command(subcommand)]
    #[command(after_help = "Examples:\n  moorage serve all\n  moorage serve volume-cache")]
    Serve(Box<serve::Service>),
    /// Run csi-updater's agent for one node
    Agent(agent::Args),
    /// Print the CustomResourceDefinitions that the services need
    #[command(after_help = "Example:\n  moorage crds | kubectl apply -f -")]
    Crds,
    /// Print the ClusterRoles that give the permission to call a secured Moorage
    #[command(after_help = "Example:\n  moorage roles | kubectl apply -f -")]
    Roles,
    /// Print the script that completes these commands in a shell
    Completion(completion::Args),
}

impl Command {
    async fn run(self) -> anyhow::Result<ExitCode> {
        let done = match self {
            Self::Why(args) => client::why::why(args).await,
            Self::Audit(args) => return client::findings::audit(args).await,
            Self::Dump(args) => dump::save::run(args).await,
            Self::Ui(args) => client::ui::run(args).await,
            Self::Volumes(args) => client::volumes::run(args).await,
            Self::Nodes(args) => client::nodes::run(args).await,
            Self::Fit(args) => client::fit::run(args).await,
            Self::Plan(command) => return client::plan::run(command).await,
            Self::Limits(args) => client::limits::run(args).await,
            Self::Disks(args) => client::disks::run(args).await,
            Self::Fence(args) => client::fence::fence(args).await,
            Self::Unfence(args) => client::fence::unfence(args).await,
            Self::FenceTargets(args) => return client::fence_targets::run(args).await,
            Self::Serve(service) => service.run().await,
            Self::Agent(args) => agent::run(args).await,
            Self::Crds => crds::print(),
            Self::Roles => roles::print(),
            Self::Completion(args) => completion::print(&args, Cli::command()),
        };
        done.map(|()| ExitCode::SUCCESS)
    }
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    let matches = command_line::parse(Cli::command(), std::env::args_os().collect())
        .unwrap_or_else(|error| error.exit());
    let command = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command;
    let outcome = tokio::runtime::Runtime::new().map_err(Into::into).and_then(|runtime| {
        client::check_target(&matches)?;
        let outcome = runtime.block_on(command.run());
        // A DNS lookup that hangs must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(code) => code,
        Err(error) if client::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", printable(&causes(&*error)));
            ExitCode::from(ERROR)
        }
    }
}
