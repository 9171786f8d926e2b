//! The cluster's disks and rules, as the watches last showed them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use moorage_model::Name;

use crate::core::disk::{Disk, Reservation};
use crate::core::rule::Action;

/// The length of `latestMatchedLds`.
const LATEST: usize = 10;

#[derive(Debug, Default)]
pub struct Inventory {
    pub disks: BTreeMap<Name, Disk>,
    pub actions: BTreeMap<Name, Action>,
}

impl Inventory {
    /// The rule that is to reserve `disk`: the first by name that matches, unless it is reserved.
    pub fn reserver(&self, disk: &Disk) -> Option<&Action> {
        self.actions.values().find(|action| !disk.reserved && action.rule.matches(disk))
    }

    /// The rule that an unreported reservation belongs to. A later rule of the same name is not it.
    pub fn rule_of(&self, reservation: &Reservation) -> Option<&Action> {
        let action = self.actions.get(&reservation.rule)?;
        (reservation.unreported.as_ref() == Some(&action.identity.uid)).then_some(action)
    }

    /// When `action` reserved the disk `name`, if that is known.
    pub fn reserved_at(&self, action: &Action, name: &Name) -> Option<Timestamp> {
        let reservation = self.disks.get(name)?.reservation.as_ref()?;
        (reservation.rule == action.identity.name).then_some(reservation.time)
    }

    /// `action`'s `latestMatchedLds` once it takes in the `arrivals`.
    ///
    /// What is listed keeps its order, whoever wrote it. An arrival goes in front, but behind as
    /// many disks as are known to be newer, so taking it in a second time changes nothing, even
    /// after it has dropped off the end.
    pub fn latest_with(&self, action: &Action, mut arrivals: Vec<(Timestamp, &Name)>) -> Vec<Name> {
        let mut latest = action.latest.clone();
        arrivals.sort_unstable_by(|one, other| other.cmp(one));
        for (time, name) in arrivals.into_iter().take(LATEST) {
            if !latest.contains(name) {
                let is_newer = |listed: &&Name| {
                    (self.reserved_at(action, listed), *listed) > (Some(time), name)
                };
                latest.insert(latest.iter().filter(is_newer).count(), name.clone());
            }
        }
        if latest.len() > action.latest.len() {
            latest.truncate(LATEST);
        }
        latest
    }
}
