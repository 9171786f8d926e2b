//! The recent changes of one kind, which streams resume from.
//!
//! A state is known by its digest, never by its version alone: a restore of etcd gives versions out
//! twice, and two replicas that listed at different times have one state under different versions.

use std::collections::VecDeque;
use std::sync::Arc;

use moorage_model::revision::Revision;

use super::object::Object;

/// A change counts once, and once more for each this many bytes of its object.
const BYTES_PER_CHANGE: usize = 4096;

/// One object before and after. Where it has both, they have one UID.
pub struct Transition {
    pub old: Option<Arc<Object>>,
    pub new: Option<Arc<Object>>,
}

impl Transition {
    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.old.iter().chain(&self.new).map(|object| &**object)
    }
}

/// Changes that have no order among themselves: those of one watch event, or all that a list found.
pub struct Step {
    pub changes: Box<[Transition]>,
    /// Absent for an object of a snapshot.
    pub stamp: Option<Stamp>,
}

/// Where a step is in the kind's history.
#[derive(Clone, Copy)]
pub struct Stamp {
    /// The resourceVersion of its event or list.
    pub version: u64,
    pub is_list: bool,
    /// The digest of the state that it starts from.
    pub before: u64,
    pub after: Revision,
}

impl Step {
    /// How much of a backlog it takes.
    pub fn weight(&self) -> usize {
        let size = |change: &Transition| change.objects().map(Object::size).max().unwrap_or(0);
        self.changes.iter().map(|change| 1 + size(change) / BYTES_PER_CHANGE).sum::<usize>().max(1)
    }
}

/// The latest steps, without a gap.
pub struct History {
    steps: VecDeque<Arc<Step>>,
    weight: usize,
    capacity: usize,
}

impl History {
    pub fn new(capacity: usize) -> Self {
        Self { steps: VecDeque::new(), weight: 0, capacity }
    }

    pub fn push(&mut self, step: Arc<Step>) {
        self.weight += step.weight();
        self.steps.push_back(step);
        while self.weight > self.capacity
            && let Some(oldest) = self.steps.pop_front()
        {
            self.weight -= oldest.weight();
        }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.capacity);
    }

    /// How many of the latest steps lead from the state of `revision` to the present one.
    ///
    /// An object that comes and goes leaves the digest as it was, so the steps must also be later
    /// than the revision. Otherwise they could bring back what the caller has seen deleted.
    pub fn steps_since(&self, revision: Revision) -> Option<usize> {
        let stamps = self.steps.iter().rev().filter_map(|step| step.stamp);
        let mut later = stamps.take_while(|stamp| stamp.version > revision.version);
        later.position(|stamp| Some(stamp.before) == revision.digest).map(|index| index + 1)
    }

    /// The last `count` steps, oldest first.
    pub fn latest(&self, count: usize) -> impl Iterator<Item = &Arc<Step>> {
        self.steps.range(self.steps.len() - count..)
    }
}
