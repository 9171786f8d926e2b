//! The last check of each target that is not plainly sound, by what would outdate it.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use slab::Slab;

use super::audit::Target;
use super::finding::Found;
use crate::graph::Input;

/// What a check found, and what that rests on.
#[derive(Debug, Default)]
pub struct Checked {
    pub found: Vec<Arc<Found>>,
    /// In order.
    pub inputs: Box<[Input]>,
    pub deadline: Option<Timestamp>,
}

/// A check's place in the slab.
type Id = usize;

#[derive(Debug, Default)]
pub struct Checks {
    all: Slab<(Target, Checked)>,
    ids: HashMap<Target, Id>,
    readers: BTreeSet<(Input, Id)>,
    deadlines: BTreeSet<(Timestamp, Id)>,
}

impl Checks {
    /// Takes out what `target` was last found to have. Follow it with [`Self::put`].
    pub fn take_found(&mut self, target: &Target) -> Vec<Arc<Found>> {
        let id = self.ids.get(target);
        id.map(|id| std::mem::take(&mut self.all[*id].1.found)).unwrap_or_default()
    }

    /// Replaces the check of `target`, or forgets it.
    pub fn put(&mut self, target: Target, new: Option<Checked>) {
        let kept = new.is_some();
        let id = match self.ids.get(&target) {
            Some(id) => *id,
            None if kept => {
                let id = self.all.insert((target.clone(), Checked::default()));
                self.ids.insert(target.clone(), id);
                id
            }
            None => return,
        };
        let old = std::mem::replace(&mut self.all[id].1, new.unwrap_or_default());
        let new = &self.all[id].1;
        for input in old.inputs.iter().filter(|it| new.inputs.binary_search(it).is_err()) {
            self.readers.remove(&(*input, id));
        }
        let added = new.inputs.iter().filter(|it| old.inputs.binary_search(it).is_err());
        self.readers.extend(added.map(|input| (*input, id)));
        old.deadline.map(|at| self.deadlines.remove(&(at, id)));
        self.deadlines.extend(new.deadline.map(|at| (at, id)));
        if !kept {
            self.ids.remove(&target);
            self.all.remove(id);
        }
    }

    pub fn has(&self, target: &Target) -> bool {
        self.ids.contains_key(target)
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.ids.keys()
    }

    /// The targets whose last check read `input`.
    pub fn readers_of(&self, input: Input) -> impl Iterator<Item = &Target> {
        self.readers.range((input, Id::MIN)..=(input, Id::MAX)).map(|(_, id)| &self.all[*id].0)
    }

    /// The targets that the passing of time has outdated by `now`.
    pub fn overdue(&self, now: Timestamp) -> impl Iterator<Item = &Target> {
        self.deadlines.range(..=(now, Id::MAX)).map(|(_, id)| &self.all[*id].0)
    }

    pub fn next_deadline(&self) -> Option<Timestamp> {
        self.deadlines.first().map(|(at, _)| *at)
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
            && self.ids.is_empty()
            && self.readers.is_empty()
            && self.deadlines.is_empty()
    }
}
