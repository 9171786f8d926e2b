//! The nodes, and how long each has been as it is.
//!
//! A Node only says when its Ready condition last changed, so a move between False and Unknown
//! hides when it stopped being Ready. The roster remembers: a [`Spell`] runs from one Ready to the
//! next. It also keeps a deleted node until its deletion is on record.

use std::collections::HashMap;

use jiff::Timestamp;
use moorage_model::Name;

use crate::node::{Node, Reading};

/// Bounds the memory of a node that moves between False and Unknown for ever.
const MOST_READINGS: usize = 64;

/// An unbroken time of not being Ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spell {
    /// The readings seen, of which there is at least one. The first is always kept.
    readings: Vec<Reading>,
    /// Nothing from before the first reading can be part of this spell.
    start_known: bool,
}

impl Spell {
    /// Whether an episode whose node was last seen as `reading` is this spell.
    pub fn includes(&self, reading: &Reading) -> bool {
        self.readings.contains(reading)
            || (!self.start_known && self.readings[0].continues(reading))
    }

    /// The Node no longer shows when the spell began.
    pub fn has_moved(&self) -> bool {
        self.readings.iter().filter(|reading| reading.transition_time.is_some()).count() > 1
    }

    fn extend(&mut self, reading: Reading) {
        if !self.readings.contains(&reading) {
            if self.readings.len() == MOST_READINGS {
                self.readings.remove(1);
            }
            self.readings.push(reading);
        }
    }
}

/// A node and its history.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub node: Node,
    /// Since when it has been Ready, or has not. Never later than when that was first seen.
    pub since: Timestamp,
    /// Set while it is not Ready.
    pub spell: Option<Spell>,
    /// When the cloud provider's shutdown taint came, if that is known to be during this spell.
    pub shut_down_at: Option<Timestamp>,
}

/// Whether every change of a node since its last sighting has been seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sighting {
    /// From a watch.
    Continuous,
    /// From a list.
    AfterGap,
}

impl Member {
    fn new(node: Node, before: Option<Self>, sighting: Sighting, now: Timestamp) -> Self {
        let reading = node.reading;
        let claimed = reading.transition_time.map_or(now, |time| time.min(now));
        let begin = |start_known| Some(Spell { readings: vec![reading], start_known });
        let seen_shut_down = match &before {
            _ if !node.shut_down || sighting == Sighting::AfterGap => None,
            Some(before) if before.node.shut_down => before.shut_down_at.filter(|_| {
                reading.follows_in_silence(&before.node.reading)
                    && before.node.boot_id == node.boot_id
            }),
            Some(_) => Some(now),
            None => None,
        };
        let (since, spell) = match before {
            None if node.is_ready() => (claimed, None),
            None => (claimed, begin(false)),
            Some(before) if node.is_ready() => {
                let steady = before.node.reading == reading && before.node.boot_id == node.boot_id;
                (if steady { before.since } else { now }, None)
            }
            Some(Self { node: last, since, spell: Some(mut spell), .. })
                if sighting == Sighting::Continuous || reading.continues(&last.reading) =>
            {
                spell.extend(reading);
                (since.min(claimed), Some(spell))
            }
            Some(_) => (claimed, begin(true)),
        };
        let shut_down_at = (node.shutdown_time.or(seen_shut_down))
            .filter(|time| spell.is_some() && (since..=now).contains(time));
        Self { node, since, spell, shut_down_at }
    }
}

/// A deleted node as it last was.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Departure {
    pub member: Member,
    pub time: Timestamp,
}

/// Every node, by name.
#[derive(Debug, Default)]
pub struct Roster {
    members: HashMap<Name, Member>,
    departures: HashMap<Name, Departure>,
    /// How many members are not Ready.
    down: usize,
}

impl Roster {
    /// Takes in a Node, and returns whether that changed anything.
    pub fn observe(&mut self, name: &Name, node: Node, sighting: Sighting, now: Timestamp) -> bool {
        match self.members.get(name) {
            Some(known) if known.node == node => return false,
            Some(known) if known.node.uid != node.uid => self.remove(name, now),
            _ => {}
        }
        let before = self.take(name);
        self.down += usize::from(!node.is_ready());
        self.members.insert(name.clone(), Member::new(node, before, sighting, now));
        true
    }

    /// Takes in a deletion.
    pub fn remove(&mut self, name: &Name, now: Timestamp) {
        if let Some(member) = self.take(name) {
            self.departures.insert(name.clone(), Departure { member, time: now });
        }
    }

    fn take(&mut self, name: &str) -> Option<Member> {
        let member = self.members.remove(name)?;
        self.down -= usize::from(!member.node.is_ready());
        Some(member)
    }

    /// Drops a departure that is on record.
    pub fn forget_departure(&mut self, name: &str) {
        self.departures.remove(name);
    }

    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.get(name)
    }

    pub fn departure(&self, name: &str) -> Option<&Departure> {
        self.departures.get(name)
    }

    /// The names of the members and of the departed.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.members.keys().chain(self.departures.keys())
    }

    /// How many nodes are not Ready, and how many there are.
    pub fn down_of_all(&self) -> (usize, usize) {
        (self.down, self.members.len())
    }
}

#[cfg(test)]
mod tests {
    use Sighting::{AfterGap, Continuous};

    use super::*;
    use crate::node::Health::{self, NotReady, Ready, Unreachable, Unreported};

    /// Health, its transition time, when it is seen, and how.
    type Seen = (Health, Option<i64>, i64, Sighting);

    #[test]
    fn the_clock_starts_when_the_node_stopped_being_ready() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let down = (NotReady, Some(10), 11, Continuous);
        let cases: [(&str, &[Seen], i64); 8] = [
            ("by the transition", &[down], 10),
            ("a future transition", &[(NotReady, Some(99), 11, Continuous)], 11),
            ("no condition", &[(Unreported, None, 11, AfterGap)], 11),
            ("False to Unknown", &[down, (Unreachable, Some(20), 21, Continuous)], 10),
            ("the same, unwatched", &[down, (Unreachable, Some(20), 21, AfterGap)], 10),
            ("a new time, watched", &[down, (NotReady, Some(20), 21, Continuous)], 10),
            ("a new time, unwatched", &[down, (NotReady, Some(20), 21, AfterGap)], 20),
            (
                "Ready in between",
                &[down, (Ready, Some(15), 15, Continuous), (Unreachable, Some(20), 21, Continuous)],
                20,
            ),
        ];
        for (case, sightings, since) in cases {
            let mut roster = Roster::default();
            for &(health, time, now, sighting) in sightings {
                let reading = Reading { health, transition_time: time.map(at) };
                roster.observe(&"n".into(), Node { reading, ..Node::default() }, sighting, at(now));
            }
            assert_eq!(roster.member("n").unwrap().since, at(since), "{case}");
        }
    }

    #[test]
    fn a_shutdown_taint_is_fresh_only_if_it_came_while_the_node_was_down() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let node = |health, shut_down, added: Option<i64>| Node {
            reading: Reading { health, transition_time: Some(at(10)) },
            shut_down,
            shutdown_time: added.map(at),
            ..Node::default()
        };
        let (bare, tainted) = (node(Unreachable, false, None), node(Unreachable, true, None));
        let cases = [
            ("seen to come", vec![bare.clone(), tainted.clone()], Some(20)),
            ("there from the first", vec![tainted.clone()], None),
            ("dated in the spell", vec![node(Unreachable, true, Some(15))], Some(15)),
            ("dated before it", vec![bare.clone(), node(Unreachable, true, Some(5))], None),
            ("left from Ready", vec![bare.clone(), node(Ready, true, None), tainted.clone()], None),
            ("gone again", vec![bare.clone(), tainted, bare], None),
        ];
        for (case, versions, fresh) in cases {
            let mut roster = Roster::default();
            for node in versions {
                roster.observe(&"n".into(), node, Continuous, at(20));
            }
            assert_eq!(roster.member("n").unwrap().shut_down_at, fresh.map(at), "{case}");
            assert_eq!(roster.down_of_all(), (1, 1));
        }
    }
}
