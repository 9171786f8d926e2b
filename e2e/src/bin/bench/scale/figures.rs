//! What is measured on one fleet.

use std::collections::BTreeMap;

use super::filter::{Claim, Route};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Figure {
    StartTime,
    StartCpu,
    StartServerCpu,
    StartMemory,
    IdleCpu,
    FilterCpu(Route, Claim),
    SecuredFilterCpu(Route, Claim),
    SmallReadCpu,
    SecuredSmallReadCpu,
    PlanTime,
    WhyCpu,
    CalmIdleCpu,
    OutageFindingsTime,
    OutageWhyCpu,
    OutageIdleCpu,
    OutageMemory,
    DirectDelivery,
    Delivery,
    ChurnLatency,
    RelistLatency,
    PeakMemory,
    /// That of a part in a process of its own.
    PartMemory(&'static str),
    PartsFilterCpu(Route, Claim),
    EmptyRate,
    DirectRate,
    GatewayRate,
    StandbyShare,
    AgentWrites,
    AgentCpu,
    BeforeStalled,
    WithStalled,
    StillWithStalled,
    SchedulerStartTime,
    SchedulerStartCpu,
    SchedulerStartServerCpu,
    SchedulerPodCpu,
    SchedulerMemory,
    ControllerIdleCpu,
    PlainPodsMemory,
    ZoneEvents,
}

impl Figure {
    /// What it is, and its unit.
    fn describe(self) -> (String, &'static str) {
        let filter = |of: &str, route, claim| {
            let case = format!("{route:?}, {claim:?} claim").to_lowercase();
            (format!("{of}: CPU per filter, {case}"), "ms")
        };
        let (what, unit) = match self {
            Self::FilterCpu(route, claim) => return filter("serve all", route, claim),
            Self::SecuredFilterCpu(route, claim) => return filter("TLS and a token", route, claim),
            Self::PartsFilterCpu(route, claim) => return filter("gateway and cache", route, claim),
            Self::PartMemory(part) => return (format!("{part}: peak memory"), "MiB"),
            Self::StartTime => ("serve all: time until ready", "s"),
            Self::StartCpu => ("serve all: CPU until ready", "s"),
            Self::StartServerCpu => ("serve all: CPU of etcd and the API server until then", "s"),
            Self::StartMemory => ("serve all: peak memory until ready", "MiB"),
            Self::IdleCpu => ("serve all: idle CPU", "s/min"),
            Self::SmallReadCpu => ("serve all: CPU per PodExists", "µs"),
            Self::SecuredSmallReadCpu => ("TLS and a token: CPU per PodExists", "µs"),
            Self::PlanTime => ("plan lose, for a zone", "s"),
            Self::WhyCpu => ("a good day: CPU per why", "ms"),
            Self::CalmIdleCpu => ("a good day: idle CPU", "s/min"),
            Self::OutageFindingsTime => ("a zone is down: until its findings are complete", "s"),
            Self::OutageWhyCpu => ("a zone is down: CPU per why", "ms"),
            Self::OutageIdleCpu => ("a zone is down: idle CPU", "s/min"),
            Self::OutageMemory => ("a zone is down: peak memory", "MiB"),
            Self::DirectDelivery => ("write to a direct watch, p99", "ms"),
            Self::Delivery => ("write to 100 subscribers, p99", "ms"),
            Self::ChurnLatency => ("filter during churn, p99", "ms"),
            Self::RelistLatency => ("filter during a relist, p99", "ms"),
            Self::PeakMemory => ("serve all: peak memory with churn and a relist", "MiB"),
            Self::EmptyRate => ("empty tonic handler", "calls/s"),
            Self::DirectRate => ("PodExists, directly", "calls/s"),
            Self::GatewayRate => ("PodExists, through the gateway", "calls/s"),
            Self::StandbyShare => ("reads that the second replica answered", "%"),
            Self::AgentWrites => ("an agent on every node: API writes", ""),
            Self::AgentCpu => ("an agent on every node: csi-updater's CPU", "s/min"),
            Self::BeforeStalled => ("gateway and both caches: memory", "MiB"),
            Self::WithStalled => ("  with 1,000 stalled subscribers, after 30 s", "MiB"),
            Self::StillWithStalled => ("  after 60 s", "MiB"),
            Self::SchedulerStartTime => ("kube-scheduler: time until ready", "s"),
            Self::SchedulerStartCpu => ("kube-scheduler: CPU until ready", "s"),
            Self::SchedulerStartServerCpu => {
                ("kube-scheduler: CPU of etcd and the API server until then", "s")
            }
            Self::SchedulerPodCpu => ("kube-scheduler: CPU per pod", "ms"),
            Self::SchedulerMemory => ("kube-scheduler: peak memory", "MiB"),
            Self::ControllerIdleCpu => ("attach/detach controller: idle CPU", "s/min"),
            Self::PlainPodsMemory => ("serve all: peak memory with 20 more pods a node", "MiB"),
            Self::ZoneEvents => ("a zone fails: last Event, past the threshold", "s"),
        };
        (what.into(), unit)
    }

    /// `value` to three digits or so, with its unit.
    pub fn show(self, value: f64) -> String {
        format!("{} {}", rounded(value), self.describe().1).trim_end().into()
    }
}

pub fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        100.0.. | 0.0 => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

#[derive(Default)]
pub struct Figures(BTreeMap<Figure, f64>);

impl Figures {
    /// Records a figure, and prints it.
    pub fn set(&mut self, figure: Figure, value: f64) {
        println!("  {:<62}{}", figure.describe().0, figure.show(value));
        self.0.insert(figure, value);
    }

    pub fn set_all<const N: usize>(&mut self, figures: [Figure; N], values: [f64; N]) {
        figures.into_iter().zip(values).for_each(|(figure, value)| self.set(figure, value));
    }

    pub fn get(&self, figure: Figure) -> Option<f64> {
        self.0.get(&figure).copied()
    }
}
