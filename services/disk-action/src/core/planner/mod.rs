//! The leader's decisions: what to write next, given the inventory and the time.
//!
//! A reservation takes several writes, and the process may die between any two:
//!
//! ```text
//! Reserve ──┬──► List (the rule's latestMatchedLds) ──┬──► MarkReported
//!           └──► RecordEvents (on disk and rule) ─────┘
//! ```
//!
//! Reserve marks the disk as unreported in the same patch that reserves it, and MarkReported takes the
//! mark off once the steps between are done. Those can be repeated without effect, so a new leader
//! resumes from the marks alone. Every patch is made against the version that it was decided on.

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use moorage_model::Name;
use moorage_runtime::backoff::Backoff;
use moorage_runtime::queue::WorkQueue;

use crate::core::advice;
use crate::core::disk::{Disk, Identity, Reservation};
use crate::core::inventory::Inventory;
use crate::core::rule::Action;

const STEPS_AT_ONCE: usize = 16;
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(30));

/// A kind of step, in order of urgency.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum StepKind {
    Warn,
    List,
    Reserve,
    RecordEvents,
    MarkReported,
}

/// A kind of step for the rule or disk of this name.
pub type Task = (StepKind, Name);

const RULE_STEPS: [StepKind; 2] = [StepKind::Warn, StepKind::List];
const DISK_STEPS: [StepKind; 3] =
    [StepKind::Reserve, StepKind::RecordEvents, StepKind::MarkReported];

/// Something to write.
#[derive(Clone, Debug)]
pub enum Step {
    /// Tell why a rule matches nothing.
    Warn { rule: Identity, generation: i64, message: String },
    /// Set a rule's `latestMatchedLds`.
    List { rule: Identity, latest: Vec<Name> },
    /// Reserve a disk.
    Reserve { disk: Identity, reservation: Reservation },
    /// Record the Events of a reservation. `place` says where the disk is.
    RecordEvents { disk: Identity, place: String, reservation: Reservation },
    /// Take the unreported mark off. With `orphaned`, first make sure that its rule is gone.
    MarkReported { disk: Identity, orphaned: Option<Reservation> },
    /// Take the annotations off a disk that someone has released.
    ClearAnnotations { disk: Identity },
}

impl Step {
    /// What the step was decided on. Until that changes, the step is not taken again.
    fn basis(&self) -> String {
        match self {
            Self::Warn { generation, .. } => generation.to_string(),
            Self::RecordEvents { reservation, .. } => reservation.time.to_string(),
            Self::List { rule: object, .. }
            | Self::Reserve { disk: object, .. }
            | Self::MarkReported { disk: object, .. }
            | Self::ClearAnnotations { disk: object } => object.version.clone(),
        }
    }
}

/// What one term of leadership has done and has still to do.
#[derive(Debug)]
pub struct Planner {
    pub queue: WorkQueue<Task>,
    /// The basis of each task's last successful step.
    done: HashMap<Task, String>,
    /// The disks that carry the unreported mark.
    unreported: BTreeSet<Name>,
    /// The generation of each rule that the disks have been tried against.
    tried: HashMap<Name, i64>,
    last_reserved: Timestamp,
}

impl Planner {
    /// A planner that will look at everything once.
    pub fn new(inventory: &Inventory) -> Self {
        let queue = WorkQueue::new(STEPS_AT_ONCE, BACKOFF);
        let (done, unreported, tried, last_reserved) = Default::default();
        let mut planner = Self { queue, done, unreported, tried, last_reserved };
        planner.resync(inventory);
        planner
    }

    /// Looks at everything again, and forgets what was done: a restore of etcd may have undone it.
    pub fn resync(&mut self, inventory: &Inventory) {
        self.done.clear();
        inventory.actions.keys().for_each(|name| self.rule_changed(inventory, name));
        inventory.disks.keys().for_each(|name| self.disk_changed(inventory, name));
    }

    /// The disk `name` has been added to `inventory`, changed or removed.
    pub fn disk_changed(&mut self, inventory: &Inventory, name: &Name) {
        let disk = inventory.disks.get(name);
        self.changed(&DISK_STEPS, name, disk.is_some());
        if let Some(reservation) = disk.and_then(Disk::unreported) {
            self.unreported.insert(name.clone());
            self.queue.add((StepKind::List, reservation.rule.clone()));
        } else {
            self.unreported.remove(name);
        }
    }

    /// The rule `name` has been added to `inventory`, changed or removed.
    pub fn rule_changed(&mut self, inventory: &Inventory, name: &Name) {
        let generation = inventory.actions.get(name).map(|action| action.generation);
        self.changed(&RULE_STEPS, name, generation.is_some());
        let tried = match generation {
            Some(generation) => self.tried.insert(name.clone(), generation),
            None => self.tried.remove(name),
        };
        if tried != generation {
            for (name, _) in inventory.disks.iter().filter(|(_, disk)| !disk.reserved) {
                self.queue.add((StepKind::Reserve, name.clone()));
                self.queue.add((StepKind::MarkReported, name.clone()));
            }
        }
        for name in &self.unreported {
            self.queue.add((StepKind::MarkReported, name.clone()));
        }
    }

    fn changed(&mut self, kinds: &[StepKind], name: &Name, exists: bool) {
        for kind in kinds {
            let task = (*kind, name.clone());
            if !exists {
                self.done.remove(&task);
            }
            self.queue.requeue_now(task);
        }
    }

    /// The next step to start, if any may start now. Report its end to [`Self::ended`].
    pub fn next(
        &mut self,
        inventory: &Inventory,
        now: Instant,
        clock: Timestamp,
    ) -> Option<(Task, Step)> {
        loop {
            let task = self.queue.start(now)?;
            match self.decide(inventory, &task, clock) {
                Some(step) if self.done.get(&task) != Some(&step.basis()) => {
                    return Some((task, step));
                }
                _ => self.queue.finish(&task, None),
            }
        }
    }

    /// Takes in how a step ended.
    pub fn ended(
        &mut self,
        inventory: &Inventory,
        task: Task,
        step: &Step,
        ok: bool,
        now: Instant,
    ) {
        let (kind, name) = &task;
        let (object, current) = match step {
            Step::Warn { rule, .. } | Step::List { rule, .. } => {
                (rule, inventory.actions.get(name).map(|action| &action.identity))
            }
            Step::Reserve { disk, .. }
            | Step::RecordEvents { disk, .. }
            | Step::MarkReported { disk, .. }
            | Step::ClearAnnotations { disk } => {
                (disk, inventory.disks.get(name).map(|disk| &disk.identity))
            }
        };
        if !ok {
            self.queue.fail(&task, now);
            if current != Some(object) {
                self.queue.requeue_now(task);
            }
            return;
        }
        self.queue.finish(&task, None);
        if *kind == StepKind::RecordEvents {
            self.queue.add((StepKind::MarkReported, name.clone()));
        }
        if current.is_some_and(|current| current.uid == object.uid) {
            self.done.insert(task, step.basis());
        }
    }

    fn decide(&mut self, inventory: &Inventory, task: &Task, clock: Timestamp) -> Option<Step> {
        let (kind, name) = task;
        match kind {
            StepKind::Warn => {
                let Action { identity, generation, rule, .. } = inventory.actions.get(name)?;
                let message = advice::why_unmatched(rule, inventory.disks.values())?;
                Some(Step::Warn { rule: identity.clone(), generation: *generation, message })
            }
            StepKind::List => self.list(inventory, inventory.actions.get(name)?),
            StepKind::Reserve => self.reserve(inventory, inventory.disks.get(name)?, clock),
            StepKind::RecordEvents => {
                let disk = inventory.disks.get(name)?;
                let reservation = disk.unreported()?.clone();
                let place = format!("{} on node {}", disk.device_path, disk.node);
                Some(Step::RecordEvents { disk: disk.identity.clone(), place, reservation })
            }
            StepKind::MarkReported => self.mark_reported(inventory, inventory.disks.get(name)?),
        }
    }

    fn reserve(&mut self, inventory: &Inventory, disk: &Disk, clock: Timestamp) -> Option<Step> {
        let action = inventory.reserver(disk)?;
        // These times order the list, so they must rise even if an earlier leader's clock was ahead.
        let after = |time: Timestamp| time.checked_add(SignedDuration::from_nanos(1)).ok();
        let listed = action.latest.iter().filter_map(|name| inventory.reserved_at(action, name));
        let time = listed.chain([self.last_reserved]).filter_map(after).fold(clock, Ord::max);
        self.last_reserved = time;
        let Identity { name, uid, .. } = action.identity.clone();
        let reservation = Reservation { rule: name, time, unreported: Some(uid) };
        Some(Step::Reserve { disk: disk.identity.clone(), reservation })
    }

    fn list(&self, inventory: &Inventory, action: &Action) -> Option<Step> {
        let arrivals = self.unreported.iter().filter_map(|name| {
            let reservation = inventory.disks.get(name)?.unreported()?;
            (inventory.rule_of(reservation)?.identity == action.identity)
                .then_some((reservation.time, name))
        });
        let latest = inventory.latest_with(action, arrivals.collect());
        (latest != action.latest).then(|| Step::List { rule: action.identity.clone(), latest })
    }

    fn mark_reported(&self, inventory: &Inventory, disk: &Disk) -> Option<Step> {
        let (reservation, identity) = (disk.reservation.as_ref()?, disk.identity.clone());
        if reservation.unreported.is_none() {
            let released = !disk.reserved && inventory.reserver(disk).is_none();
            return released.then_some(Step::ClearAnnotations { disk: identity });
        }
        if self.done.get(&(StepKind::RecordEvents, identity.name.clone()))?
            != &reservation.time.to_string()
        {
            return None;
        }
        let Some(action) = inventory.rule_of(reservation) else {
            return Some(Step::MarkReported {
                disk: identity,
                orphaned: Some(reservation.clone()),
            });
        };
        let with_it = inventory.latest_with(action, vec![(reservation.time, &identity.name)]);
        (with_it == action.latest).then_some(Step::MarkReported { disk: identity, orphaned: None })
    }
}
