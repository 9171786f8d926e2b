//! The demo: Moorage at work on a real control plane, which then stays up until Ctrl-C.

mod cluster;
mod demo;
mod disks;
mod failover;
mod failure;
mod limits;
mod volumes;

use std::path::PathBuf;

use anyhow::Result;
use clap::Parser;
use moorage_e2e::{Tools, linters, python};
use tokio::signal::unix::{SignalKind, signal};

use self::demo::Demo;

/// Shows Moorage at work on a real Kubernetes control plane on loopback
#[derive(Parser)]
#[command(name = "sandbox")]
struct Args {
    /// Exit after the demo, instead of staying up until Ctrl-C
    #[arg(long)]
    exit: bool,

    /// The version of Kubernetes, from 1.30 to 1.34 [default: $MOORAGE_SANDBOX_KUBERNETES, or 1.34]
    #[arg(long, value_name = "VERSION")]
    kubernetes: Option<String>,

    /// Only install the Kubernetes programs, and print the folder that holds them
    #[arg(long)]
    tools: bool,

    /// Run real kubelets, containers and mounts. This needs root
    #[arg(long)]
    real_nodes: bool,

    /// Only install the linters that CI runs, and print the folder that holds them
    #[arg(long)]
    linters: bool,

    /// Only set up a Python with these requirements, and print its path
    #[arg(long, value_name = "FILE")]
    python: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let args = Args::parse();
    if args.tools {
        println!("{}", Tools::for_kubernetes(args.kubernetes.as_deref()).await?.folder().display());
        return Ok(());
    }
    if args.linters {
        println!("{}", linters().await?.display());
        return Ok(());
    }
    if let Some(requirements) = &args.python {
        println!("{}", python(requirements).await?.display());
        return Ok(());
    }
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    // Dropping this future drops the sandbox, which ends every process that it started.
    tokio::select! {
        biased;
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        outcome = run(args) => outcome?,
    }
    println!("\nThe sandbox has stopped.");
    Ok(())
}

async fn run(args: Args) -> Result<()> {
    let demo = Demo::start(args.kubernetes.as_deref(), args.real_nodes).await?;
    volumes::run(&demo).await?;
    limits::run(&demo).await?;
    failure::run(&demo).await?;
    disks::run(&demo).await?;
    failover::run(&demo).await?;
    if !args.exit {
        demo.print_next_steps().await?;
        std::future::pending::<()>().await;
    }
    Ok(())
}
