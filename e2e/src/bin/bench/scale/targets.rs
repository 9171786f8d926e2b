//! The table: each figure against its target.

use std::collections::BTreeMap;

use super::figures::{Figure, Figures, rounded};
use super::filter::{Claim, Route};

/// The sizes that the targets are set for.
pub const SMALL: u32 = 500;
pub const LARGE: u32 = 5_000;

/// A figure, on the fleet of so many nodes.
type Reading = (Figure, u32);

enum Target {
    /// At most one part in so many of the other.
    Fraction(Reading, f64),
    /// At most so many times the other.
    Times(Reading, f64),
    /// At least so much of the other.
    Reaches(Reading, f64),
    /// At most so much more than the other.
    Plus(Reading, f64),
    AtMost(f64),
    AtLeast(f64),
}

fn targets() -> Vec<(&'static str, Reading, Target)> {
    use Figure::*;
    use Target::*;
    let (large, small) = (|figure| (figure, LARGE), |figure| (figure, SMALL));
    let filter = |what, route, claim, parts| {
        (what, large(FilterCpu(route, claim)), Fraction(large(SchedulerPodCpu), parts))
    };
    vec![
        ("Peak memory", large(PeakMemory), Fraction(large(SchedulerMemory), 15.0)),
        ("CPU until ready", large(StartCpu), Fraction(large(SchedulerStartCpu), 4.0)),
        ("Time until ready", large(StartTime), Fraction(large(SchedulerStartTime), 2.0)),
        ("Idle CPU", large(IdleCpu), Fraction(large(ControllerIdleCpu), 100.0)),
        filter("Filter by gRPC, bound claim", Route::Grpc, Claim::Bound, 50.0),
        filter("Filter by gRPC, dynamic claim", Route::Grpc, Claim::Dynamic, 50.0),
        filter("Filter by gRPC, free local PVs", Route::Grpc, Claim::Local, 50.0),
        filter("The extender, bound claim", Route::Extender, Claim::Bound, 25.0),
        filter("The extender, dynamic claim", Route::Extender, Claim::Dynamic, 25.0),
        filter("The extender, free local PVs", Route::Extender, Claim::Local, 25.0),
        ("A zone is down: why", large(OutageWhyCpu), AtMost(10.0)),
        ("  against a good day", large(OutageWhyCpu), Times(large(WhyCpu), 2.0)),
        ("A zone is down: all findings", large(OutageFindingsTime), AtMost(5.0)),
        ("A zone is down: idle CPU", large(OutageIdleCpu), Times(large(CalmIdleCpu), 2.0)),
        ("plan lose, for a zone", large(PlanTime), AtMost(2.0)),
        ("A zone fails, at 500 nodes", small(ZoneEvents), AtMost(20.0)),
        ("PodExists, directly", large(DirectRate), Reaches(large(EmptyRate), 0.8)),
        ("PodExists, through the gateway", large(GatewayRate), Reaches(large(EmptyRate), 0.4)),
        ("Write to subscriber, p99", large(Delivery), Plus(large(DirectDelivery), 10.0)),
        ("Ten times the fleet: memory", large(PeakMemory), Times(small(PeakMemory), 12.0)),
        ("Ten times the fleet: start CPU", large(StartCpu), Times(small(StartCpu), 12.0)),
        ("Ten times the fleet: start time", large(StartTime), Times(small(StartTime), 12.0)),
        ("100,000 pods without volumes", large(PlainPodsMemory), Times(large(StartMemory), 1.05)),
        ("Filter during churn, p99", large(ChurnLatency), AtMost(10.0)),
        ("Filter during a relist, p99", large(RelistLatency), AtMost(10.0)),
        ("API writes for 5,000 agents", large(AgentWrites), AtMost(0.0)),
        ("The second replica's reads", large(StandbyShare), AtLeast(40.0)),
        ("volume-cache alone", large(PartMemory("volume-cache")), AtMost(150.0)),
        ("csi-updater, 5,000 agents", large(PartMemory("csi-updater")), AtMost(120.0)),
        ("Stalled subscribers, 30 s on", large(StillWithStalled), Times(large(WithStalled), 1.05)),
    ]
}

/// Prints every row whose figures were measured, and returns how many miss their target.
pub fn print(fleets: &BTreeMap<u32, Figures>) -> usize {
    let rows = targets().into_iter().filter_map(|(what, ours, target)| {
        let (cells, holds) =
            judge(ours, &target, |(figure, nodes)| fleets.get(&nodes)?.get(figure))?;
        Some((what, cells, holds))
    });
    let rows: Vec<_> = rows.collect();
    let line = |what: &str, [ours, other, ratio, target]: [&str; 4], verdict: &str| {
        let line = format!("{what:<33}{ours:>15}{other:>16}{ratio:>10}  {target:<14}{verdict}");
        println!("{}", line.trim_end());
    };
    if !rows.is_empty() {
        println!();
        line("AT 5,000 NODES", ["OURS", "AGAINST", "RATIO", "TARGET"], "");
    }
    for (what, cells, holds) in &rows {
        line(what, cells.each_ref().map(String::as_str), if *holds { "holds" } else { "MISSED" });
    }
    rows.iter().filter(|(.., holds)| !holds).count()
}

/// A row's cells, and whether it holds.
fn judge(
    reading: Reading,
    target: &Target,
    value_of: impl Fn(Reading) -> Option<f64>,
) -> Option<([String; 4], bool)> {
    let (ours, show) = (value_of(reading)?, |value| reading.0.show(value));
    let (other, ratio, target, holds) = match *target {
        Target::Fraction(other, parts) => {
            let other = value_of(other)?;
            let ratio = format!("1/{}", rounded(other / ours));
            (show(other), ratio, format!("<= 1/{parts}"), ours * parts <= other)
        }
        Target::Times(other, most) => {
            let other = value_of(other)?;
            (show(other), rounded(ours / other), format!("<= {most}"), ours <= other * most)
        }
        Target::Reaches(other, least) => {
            let other = value_of(other)?;
            (show(other), rounded(ours / other), format!(">= {least}"), ours >= other * least)
        }
        Target::Plus(other, most) => {
            let other = value_of(other)?;
            let more = format!("{:+.1}", ours - other);
            (show(other), more, format!("<= +{}", show(most)), ours <= other + most)
        }
        Target::AtMost(most) => ("".into(), "".into(), format!("<= {}", show(most)), ours <= most),
        Target::AtLeast(least) => {
            ("".into(), "".into(), format!(">= {}", show(least)), ours >= least)
        }
    };
    Some(([show(ours), other, ratio, target], holds))
}
