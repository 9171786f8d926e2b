//! The planner against a model API server, with lagging watches, failed writes and crashes.

use std::collections::VecDeque;
use std::time::Duration;

use super::*;
use crate::core::rule::tests::rule;

enum Seen {
    Disk(Disk),
    Action(Action),
}

struct World {
    stored: Inventory,
    seen: Inventory,
    /// What each of the two watches has yet to deliver.
    lag: [VecDeque<Seen>; 2],
    planner: Planner,
    in_flight: Vec<(Task, Step)>,
    announced: BTreeSet<Name>,
    versions: u32,
    now: Instant,
    clock: Timestamp,
}

impl World {
    fn new(listed: &[&str]) -> Self {
        let mut world = Self {
            stored: Inventory::default(),
            seen: Inventory::default(),
            lag: Default::default(),
            planner: Planner::new(&Inventory::default()),
            in_flight: Vec::new(),
            announced: BTreeSet::new(),
            versions: 0,
            now: Instant::now(),
            clock: Timestamp::from_second(1_000_000).unwrap(),
        };
        let identity = Identity { name: "ceph".into(), uid: "u".into(), ..Default::default() };
        let latest = listed.iter().copied().map(Name::new).collect();
        world.store_rule(Action { identity, generation: 1, rule: rule(0, 0, "/dev/rbd*"), latest });
        world
    }

    fn add_disk(&mut self, name: &str, path: &str) {
        let identity = Identity { name: name.into(), ..Default::default() };
        self.store_disk(Disk { identity, device_path: path.into(), ..Default::default() });
    }

    fn store_disk(&mut self, mut disk: Disk) {
        self.versions += 1;
        disk.identity.version = self.versions.to_string();
        self.stored.disks.insert(disk.identity.name.clone(), disk.clone());
        self.lag[0].push_back(Seen::Disk(disk));
    }

    fn store_rule(&mut self, mut action: Action) {
        self.versions += 1;
        action.identity.version = self.versions.to_string();
        self.stored.actions.insert(action.identity.name.clone(), action.clone());
        self.lag[1].push_back(Seen::Action(action));
    }

    fn edit_disk(&mut self, at: &Identity, edit: impl FnOnce(&mut Disk)) -> bool {
        let mut disk = self.stored.disks[&at.name].clone();
        let current = disk.identity == *at;
        if current {
            edit(&mut disk);
            self.store_disk(disk);
        }
        current
    }

    fn write(&mut self, step: &Step) -> bool {
        match step.clone() {
            Step::Warn { .. } => panic!("the rule is sound"),
            Step::List { rule, latest } => {
                let action = self.stored.actions[&rule.name].clone();
                let current = action.identity == rule;
                if current {
                    self.store_rule(Action { latest, ..action });
                }
                current
            }
            Step::Reserve { disk, reservation } => self.edit_disk(&disk, |disk| {
                (disk.reserved, disk.reservation) = (true, Some(reservation))
            }),
            Step::RecordEvents { disk, .. } => {
                self.announced.insert(disk.name);
                true
            }
            Step::MarkReported { disk, orphaned } => {
                orphaned.is_none()
                    && self.edit_disk(&disk, |disk| {
                        disk.reservation.as_mut().unwrap().unreported = None
                    })
            }
            Step::ClearAnnotations { disk } => {
                self.edit_disk(&disk, |disk| disk.reservation = None)
            }
        }
    }

    fn deliver(&mut self, watch: usize) {
        match self.lag[watch].pop_front() {
            Some(Seen::Disk(disk)) => {
                let name = disk.identity.name.clone();
                self.seen.disks.insert(name.clone(), disk);
                self.planner.disk_changed(&self.seen, &name);
            }
            Some(Seen::Action(action)) => {
                let name = action.identity.name.clone();
                self.seen.actions.insert(name.clone(), action);
                self.planner.rule_changed(&self.seen, &name);
            }
            None => {}
        }
    }

    fn start(&mut self) {
        self.now += Duration::from_secs(60);
        self.in_flight.extend(self.planner.next(&self.seen, self.now, self.clock));
    }

    fn end(&mut self, at: usize, arrives: bool, answered: bool) {
        let (task, step) = self.in_flight.swap_remove(at);
        let ok = arrives && self.write(&step) && answered;
        self.planner.ended(&self.seen, task, &step, ok, self.now);
    }

    fn crash(&mut self) {
        self.in_flight.clear();
        self.planner = Planner::new(&self.seen);
    }

    /// Runs without faults until nothing is left to do, and returns how many steps that took.
    fn settle(&mut self) -> usize {
        for steps in 0..10_000 {
            while let Some(watch) = self.lag.iter().position(|lag| !lag.is_empty()) {
                self.deliver(watch);
            }
            self.start();
            if self.in_flight.is_empty() {
                return steps;
            }
            self.end(0, true, true);
        }
        panic!("the planner never comes to rest");
    }

    fn latest(&self) -> Vec<&str> {
        self.stored.actions["ceph"].latest.iter().map(Name::as_str).collect()
    }

    fn release(&mut self, name: &str, path: &str) {
        let disk = self.stored.disks[name].clone();
        self.store_disk(Disk { reserved: false, device_path: path.into(), ..disk });
        self.settle();
    }
}

#[test]
fn whatever_fails_the_ten_newest_disks_are_listed_and_all_are_announced() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let inherited: Vec<_> = (0..random.usize(..=10)).map(|n| format!("old-{n}")).collect();
        let mut world = World::new(&inherited.iter().map(String::as_str).collect::<Vec<_>>());
        world.add_disk("other", "/dev/sda");
        for turn in 0..random.usize(..600) {
            match random.u8(..100) {
                0 => world.crash(),
                1..6 => world.add_disk(&format!("disk-{turn}"), "/dev/rbd0"),
                6..40 => world.deliver(random.usize(..2)),
                40..70 => world.start(),
                _ if world.in_flight.is_empty() => {}
                _ => {
                    let at = random.usize(..world.in_flight.len());
                    world.end(at, random.u8(..5) > 0, random.u8(..5) > 0);
                }
            }
            world.clock += SignedDuration::from_secs(1);
        }
        world.settle();

        let mut reserved = Vec::new();
        for (name, disk) in &world.stored.disks {
            let matches = &**name != "other";
            assert_eq!((disk.reserved, world.announced.contains(name)), (matches, matches));
            assert_eq!(disk.unreported(), None, "seed {seed}");
            reserved.extend(
                disk.reservation.as_ref().map(|reservation| (reservation.time, name.as_str())),
            );
        }
        reserved.sort_unstable();
        let newest = reserved.iter().rev().map(|(_, name)| *name);
        let expected: Vec<_> =
            newest.chain(inherited.iter().map(String::as_str)).take(10).collect();
        assert_eq!(world.latest(), expected, "seed {seed}");
        world.crash();
        assert_eq!(world.settle(), 0, "seed {seed}");
    }
}

#[test]
fn a_new_leader_with_a_slow_clock_still_lists_its_disks_first() {
    let mut world = World::new(&[]);
    world.add_disk("b", "/dev/rbd0");
    world.settle();
    world.crash();
    world.clock -= SignedDuration::from_hours(1);
    world.add_disk("a", "/dev/rbd1");
    world.settle();
    assert_eq!(world.latest(), ["a", "b"]);
}

#[test]
fn a_released_disk_is_reserved_again_while_it_matches_and_loses_its_credit_if_not() {
    let mut world = World::new(&[]);
    world.add_disk("a", "/dev/rbd0");
    world.add_disk("b", "/dev/rbd1");
    world.settle();
    world.release("a", "/dev/rbd0");
    assert!(world.stored.disks["a"].reserved);
    world.release("b", "/dev/sdb");
    assert_eq!(
        (world.stored.disks["b"].reserved, &world.stored.disks["b"].reservation),
        (false, &None)
    );
    assert_eq!(world.latest(), ["b", "a"]);
}

#[test]
fn a_disk_that_someone_else_reserved_is_left_alone() {
    let mut world = World::new(&[]);
    world.store_disk(Disk {
        device_path: "/dev/rbd0".into(),
        reserved: true,
        ..Default::default()
    });
    assert_eq!(world.settle(), 0);
}
