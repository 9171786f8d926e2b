//! What a run saw.

use std::fmt;
use std::time::Duration;

use super::fault::Fault;

/// One fault, and what followed until every invariant was seen to hold.
#[derive(Debug)]
pub struct Round {
    /// Its place in the run, from 1.
    pub number: usize,
    /// What was done.
    pub fault: Fault,
    /// What it was done to.
    pub target: String,
    /// The time until a new leader served, or until a stall was noticed.
    pub reaction: Option<Duration>,
    /// How many unary calls were made through the gateways.
    pub calls: usize,
    /// Those that ended with UNAVAILABLE, in words.
    pub failures: Vec<String>,
    /// The longest wait for an answer, repeats included. Reserve and Bind are not timed.
    pub longest_call: Duration,
    /// From the fault's end until the checks had passed.
    pub recovery: Duration,
    /// From the fault's start until the checks had passed.
    pub length: Duration,
    /// The machine's load average over the last minute, where it is known.
    pub load: Option<f64>,
}

/// A run in which every invariant held.
#[derive(Debug)]
pub struct Report {
    /// The faults, in order.
    pub rounds: Vec<Round>,
    /// Adds and deletes that were acknowledged.
    pub writes: usize,
    /// PersistentVolumes that two schedulers raced for.
    pub binds: usize,
    /// Kubernetes Events that were expected, and recorded once each.
    pub events: usize,
    /// Changes that the watchers received.
    pub changes: usize,
}

impl Report {
    /// The rounds with this kind of fault.
    pub fn of(&self, fault: Fault) -> impl Iterator<Item = &Round> + Clone {
        self.rounds.iter().filter(move |round| round.fault == fault)
    }
}

pub(super) fn load() -> Option<f64> {
    // Only Linux has this file.
    std::fs::read_to_string("/proc/loadavg").ok()?.split_whitespace().next()?.parse().ok()
}

impl fmt::Display for Round {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { number, fault, target, calls, longest_call, length, .. } = self;
        write!(out, "{number}. {fault} ({target}) took {length:.1?}")?;
        if let Some(load) = self.load {
            write!(out, " at load {load:.1}")?;
        }
        if let Some(reaction) = self.reaction {
            write!(out, "; reaction in {reaction:.2?}")?;
        }
        write!(out, "; {calls} calls, longest {longest_call:.2?}")?;
        match self.failures.first() {
            Some(first) => write!(out, "; {} failed, such as {first}", self.failures.len()),
            None => Ok(()),
        }
    }
}
