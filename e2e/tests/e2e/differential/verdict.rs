//! A verdict on one pod, in terms that both judges can be put in.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// kube-scheduler's reasons for a refusal. Those about the pod itself come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    ClaimMissing,
    ClaimTerminating,
    ClaimLost,
    ClaimNotOwned,
    ClaimUnbound,
    VolumeMissing,
    DiskConflict,
    ReadWriteOncePod,
    AttachLimit,
    NodeAffinity,
    NoVolume,
    Capacity,
    Zone,
}

impl Cause {
    pub const ALL: [Self; 13] = [
        Self::ClaimMissing,
        Self::ClaimTerminating,
        Self::ClaimLost,
        Self::ClaimNotOwned,
        Self::ClaimUnbound,
        Self::VolumeMissing,
        Self::DiskConflict,
        Self::ReadWriteOncePod,
        Self::AttachLimit,
        Self::NodeAffinity,
        Self::NoVolume,
        Self::Capacity,
        Self::Zone,
    ];

    /// It is the pod's own, and keeps it off every node.
    fn is_about_the_pod(self) -> bool {
        self <= Self::VolumeMissing
    }

    /// Evicting pods could remove it.
    fn is_about_neighbours(self) -> bool {
        matches!(self, Self::DiskConflict | Self::ReadWriteOncePod | Self::AttachLimit)
    }
}

#[derive(PartialEq)]
pub struct Verdict {
    pub feasible: BTreeSet<String>,
    /// How many nodes each cause refuses. It is 0 where kube-scheduler looked at no node.
    pub causes: BTreeMap<Cause, usize>,
    /// The judge's own account.
    pub words: String,
}

impl Verdict {
    /// Whether `self`, which is Moorage's, has `upstream`'s nodes, and causes that agree with its.
    ///
    /// Where a node has several causes the judges name different ones. kube-scheduler names those
    /// about neighbours first and Moorage names them last, so it can never have more of them.
    pub fn agrees_with(&self, upstream: &Self) -> bool {
        let about_the_pod = |it: &Self| it.causes.keys().any(|cause| cause.is_about_the_pod());
        let mut about_neighbours = self.causes.iter().filter(|(c, _)| c.is_about_neighbours());
        self.feasible == upstream.feasible
            && about_the_pod(self) == about_the_pod(upstream)
            && about_neighbours.all(|(cause, ours)| upstream.causes.get(cause) >= Some(ours))
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?} {:?} ({})", self.feasible, self.causes, self.words)
    }
}

/// How varied a run's verdicts were.
#[derive(Debug, Default)]
pub struct Tally {
    pub pods: usize,
    pub pairs: usize,
    pub fit_everywhere: usize,
    pub fit_somewhere: usize,
    pub fit_nowhere: usize,
    /// How many pods met each cause.
    pub causes: BTreeMap<Cause, usize>,
    /// The causes that Moorage named.
    pub named: BTreeSet<Cause>,
}

impl Tally {
    pub fn add(&mut self, verdict: &Verdict, ours: &Verdict, nodes: usize) {
        self.named.extend(ours.causes.keys());
        self.pods += 1;
        self.pairs += nodes;
        match verdict.feasible.len() {
            0 => self.fit_nowhere += 1,
            count if count == nodes => self.fit_everywhere += 1,
            _ => self.fit_somewhere += 1,
        }
        for cause in verdict.causes.keys() {
            *self.causes.entry(*cause).or_default() += 1;
        }
    }
}
