//! A long run of faults, with its figures held against the stated bounds.

use std::time::Duration;

use anyhow::{Result, ensure};
use moorage_e2e::ProxyFault;
use moorage_e2e::faults::{self, Fault, Plan, Report, Round};

const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// What a takeover may take beyond the Lease's duration.
const TAKEOVER_MARGIN: Duration = Duration::from_secs(1);
const LONGEST_STALL: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// How many faults to cause
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u16).range(1..=2000))]
    faults: u16,

    /// Chooses the faults, their targets and their lengths
    #[arg(long, default_value_t = 1)]
    seed: u64,

    /// The services' --lease-duration, in seconds
    #[arg(long, default_value_t = 6, value_parser = clap::value_parser!(u64).range(2..=30))]
    lease_seconds: u64,
}

pub async fn run(args: Args) -> Result<()> {
    let lease = Duration::from_secs(args.lease_seconds);
    let plan = Plan { seed: args.seed, faults: args.faults.into(), lease };
    let report = faults::run(&plan, |round| println!("{round}")).await?;
    print_figures(&report);

    let missed: Vec<_> = report.rounds.iter().filter(|round| !in_bounds(round, lease)).collect();
    missed.iter().for_each(|round| println!("out of bounds: {round}"));
    ensure!(missed.is_empty(), "every invariant held, but {} bound(s) did not", missed.len());
    Ok(())
}

fn in_bounds(round: &Round, lease: Duration) -> bool {
    let reacted_within = |bound| round.reaction.is_some_and(|reaction| reaction <= bound);
    match round.fault {
        Fault::RollingRestart => round.failures.is_empty() && round.longest_call < LONGEST_PAUSE,
        Fault::KillLeader => reacted_within(lease + TAKEOVER_MARGIN),
        Fault::Proxy(ProxyFault::Stall | ProxyFault::StallWatches) => reacted_within(LONGEST_STALL),
        _ => true,
    }
}

fn print_figures(report: &Report) {
    println!("\n| Fault | Times | Calls | Failed | Longest call | Reaction | Recovery |");
    println!("| --- | --- | --- | --- | --- | --- | --- |");
    for (fault, _) in Fault::KINDS {
        let rounds = report.of(fault);
        let spread_of = |figure: fn(&Round) -> Option<Duration>| {
            spread(rounds.clone().filter_map(figure).map(|time| time.as_secs_f64()))
        };
        println!(
            "| {fault} | {} | {} | {} | {} | {} | {} |",
            rounds.clone().count(),
            rounds.clone().map(|round| round.calls).sum::<usize>(),
            rounds.clone().map(|round| round.failures.len()).sum::<usize>(),
            spread_of(|round| Some(round.longest_call)),
            spread_of(|round| round.reaction),
            spread_of(|round| Some(round.recovery)),
        );
    }
    let Report { rounds, writes, binds, events, changes } = report;
    let length: Duration = rounds.iter().map(|round| round.length).sum();
    let load = spread(rounds.iter().filter_map(|round| round.load));
    println!("\nTimes are in seconds, as median / worst. Load: {load}.");
    println!("Every invariant held through {} faults in {length:.0?}:", rounds.len());
    println!(
        "{writes} writes, {binds} contested binds, {events} Events, {changes} watched changes."
    );
}

/// The median and the greatest.
fn spread(figures: impl Iterator<Item = f64>) -> String {
    let mut figures: Vec<_> = figures.collect();
    figures.sort_by(f64::total_cmp);
    match figures.last() {
        Some(greatest) => format!("{:.2} / {greatest:.2}", figures[figures.len() / 2]),
        None => String::new(),
    }
}
