//! Benchmarks of the `moorage` binary against a real control plane on loopback.

mod disks;
mod failover;
mod faults;
mod page;
mod zone;

use anyhow::Result;
use clap::Parser;

/// Measures Moorage against a real control plane on loopback
#[derive(Parser)]
#[command(name = "bench")]
enum Benchmark {
    /// How long one rule takes to reserve many disks
    Disks(disks::Args),
    /// How long a volume takes to leave a node that is fenced, and one that is only tainted
    Failover(failover::Args),
    /// How long it takes to tell every claim in a zone that has failed
    Zone(zone::Args),
    /// Whether anything is lost under faults, and how long recovery takes
    Faults(faults::Args),
    /// How long the page takes to load, to update and to answer on a large cluster
    Page(page::Args),
}

#[tokio::main]
async fn main() -> Result<()> {
    let benchmark = Benchmark::parse();
    let build = if cfg!(debug_assertions) { "debug" } else { "release" };
    let cores = std::thread::available_parallelism()?;
    // Only Linux has this file.
    let loads = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let load = loads.split_whitespace().next().unwrap_or("unknown");
    println!("{build} build, {cores} cores, load {load} at the start");
    match benchmark {
        Benchmark::Disks(args) => disks::run(args).await,
        Benchmark::Failover(args) => failover::run(args).await,
        Benchmark::Zone(args) => zone::run(args).await,
        Benchmark::Faults(args) => faults::run(args).await,
        Benchmark::Page(args) => page::run(args).await,
    }
}
