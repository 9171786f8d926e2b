//! Benchmarks of the `moorage` binary against a real control plane on loopback.

mod churn;
mod disks;
mod dumps;
mod empty_handler;
mod failover;
mod faults;
mod fleet;
mod gangs;
mod gauges;
mod page;
mod paths;
mod scale;

use anyhow::Result;
use clap::Parser;

/// As in `moorage`, so that the empty handler is a fair peer.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Measures Moorage against a real control plane on loopback
#[derive(Parser)]
#[command(name = "bench")]
enum Benchmark {
    /// Memory, CPU and latency on a large fleet, beside Kubernetes' own programs
    Scale(scale::Args),
    /// Whether memory stays flat while everything in a fleet is replaced
    Churn(churn::Args),
    /// The cache's hot paths, each alone in this process, on a fleet's real objects
    Paths(fleet::Args),
    /// Fills a sandbox with a fleet and keeps it up until Ctrl-C, to profile against
    Fleet(fleet::Args),
    /// How long one rule takes to reserve many disks
    Disks(disks::Args),
    /// The CPU and memory that an audit of a large dump takes, as JSON and as YAML
    Dumps(dumps::Args),
    /// How long a volume takes to leave a node that is fenced, and one that is only tainted
    Failover(failover::Args),
    /// Whether anything is lost under faults, and how long recovery takes
    Faults(faults::Args),
    /// How long the page takes to load, to update and to answer on a large cluster
    Page(page::Args),
    /// The start-up, memory and speed of the gang scheduler in Go
    Gangs(gangs::Args),
    #[command(hide = true)]
    EmptyHandler(empty_handler::Args),
}

#[tokio::main]
async fn main() -> Result<()> {
    let benchmark = Benchmark::parse();
    // There is a connection for every node's agent.
    moorage_runtime::server::raise_file_limit();
    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    let cores = std::thread::available_parallelism()?;
    // Only Linux has this file.
    let loads = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let load = loads.split_whitespace().next().unwrap_or("unknown");
    println!("{build} build, {cores} cores, load {load} at the start");
    match benchmark {
        Benchmark::Disks(args) => disks::run(args).await,
        Benchmark::Dumps(args) => dumps::run(args).await,
        Benchmark::Failover(args) => failover::run(args).await,
        Benchmark::Scale(args) => scale::run(args).await,
        Benchmark::Churn(args) => churn::run(args).await,
        Benchmark::Paths(args) => paths::run(args).await,
        Benchmark::Fleet(args) => fleet::run(args).await,
        Benchmark::EmptyHandler(args) => empty_handler::run(args).await,
        Benchmark::Faults(args) => faults::run(args).await,
        Benchmark::Gangs(args) => gangs::run(args).await,
        Benchmark::Page(args) => page::run(args).await,
    }
}
