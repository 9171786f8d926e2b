use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::node::Health::{NotReady, Ready, Terminated, Unreachable};
use crate::node::{Node, Reading};
use crate::node_index::Continuity;
use crate::state::State;
use crate::volumes::{VolumeUse, Volumes};

const THRESHOLD: i64 = 10;
const RETENTION: i64 = 10_000;

/// One node with one claim on it, and a node-health that can be stopped.
struct World {
    now: i64,
    node: Option<Node>,
    created: u32,
    /// How far ahead the clock is that stamps the Node.
    skew: i64,
    state: State,
    running: bool,
    volumes: NodeVolumes,
}

#[derive(Clone, Copy, Debug)]
enum Change {
    Become(Health),
    Pass(i64),
    Skew(i64),
    Delete,
    Stop,
    Start,
    /// The last volume leaves the node.
    Empty,
}

use Change::{Become, Delete, Empty, Pass, Skew, Start, Stop};

impl World {
    fn after(steps: &[Change]) -> Self {
        let volume =
            VolumeUse { claims: vec![("uid".into(), "a/b".into())], ..VolumeUse::default() };
        let mut world = Self {
            now: 0,
            node: None,
            created: 0,
            skew: 0,
            state: State::default(),
            running: true,
            volumes: NodeVolumes::Known([("volume".to_owned(), volume)].into()),
        };
        for step in [Become(Ready), Pass(1)].iter().chain(steps) {
            world.take(*step);
        }
        world
    }

    fn time(&self) -> Timestamp {
        Timestamp::from_second(self.now).unwrap()
    }

    fn take(&mut self, step: Change) {
        match step {
            Become(health) => {
                let transition_time = Timestamp::from_second(self.now + self.skew).ok();
                let reading = Reading { health, transition_time };
                let node = self.node.get_or_insert_with(|| {
                    self.created += 1;
                    Node { uid: Name::new(&self.created.to_string()), ..Node::default() }
                });
                if node.reading.health != health {
                    node.reading = reading;
                }
            }
            Pass(seconds) => self.now += seconds,
            Skew(seconds) => self.skew = seconds,
            Delete => self.node = None,
            Empty => self.volumes = NodeVolumes::Known(Volumes::new()),
            Stop => self.running = false,
            Start => {
                let store = std::mem::take(&mut self.state.failures);
                self.state = State::default();
                self.state.failures = store;
                self.running = true;
            }
        }
        if self.running {
            self.settle();
        }
    }

    fn settle(&mut self) {
        let (name, now) = (Name::new("n"), self.time());
        match self.node.clone() {
            Some(node) => self.state.observe_node(&name, node, Continuity::Continuous, now),
            None => self.state.remove_node(&name, now),
        }
        self.state.set_missing(&name, self.node.is_none());
        let [threshold, retention] =
            [THRESHOLD, RETENTION].map(|seconds| Duration::from_secs(seconds.cast_unsigned()));
        let policy = Policy { threshold, retention, drivers: Vec::new(), adopts_taints: true };
        for _ in 0..10 {
            let view = self.state.view(&name);
            match view.next(&self.volumes, &policy, now) {
                Decision::Create(record) => self.write(&record, record.status.clone()),
                Decision::Update(record, status) => self.write(&record, status),
                Decision::Delete(record) => self.state.remove_record(&record.name),
                Decision::Wait(until) => match view.current_failure() {
                    Some(record) if !record.status.surveyed => {
                        self.write(record, Status { surveyed: true, ..record.status.clone() });
                    }
                    _ => return assert!(until.is_none_or(|until| until > now)),
                },
            }
        }
        panic!("the decisions do not settle: {:?}", self.state.view(&name));
    }

    fn write(&mut self, old: &Record, status: Status) {
        let generation = old.generation + 1;
        let version = generation.to_string();
        self.state.put_record(
            Record { generation, version, status, ..old.clone() },
            false,
            self.time(),
        );
    }

    fn episodes(&self) -> Vec<String> {
        let describe = |r: &Arc<Record>| format!("{:?} {:?}", r.status.phase, r.status.cause);
        self.state.failures.of_node("n").iter().map(describe).collect()
    }
}

#[test]
fn histories_give_these_episodes() {
    let (down, cut_off, up) = (Become(NotReady), Become(Unreachable), Become(Ready));
    let cases: &[(&[Change], &[&str])] = &[
        (&[down, Pass(9)], &[]),
        (&[down, Pass(10)], &["Failed NotReady"]),
        (&[Skew(-600), down, Pass(9)], &[]),
        (&[Skew(-600), cut_off, Pass(10)], &["Failed Unreachable"]),
        (&[Skew(600), down, Pass(10)], &["Failed NotReady"]),
        (&[down, Pass(9), up, Pass(1), down, Pass(9)], &[]),
        (&[down, Pass(5), cut_off], &["Suspected Unreachable"]),
        (&[down, Pass(5), cut_off, Pass(4), up], &[]),
        (&[down, Pass(5), cut_off, Pass(5)], &["Failed Unreachable"]),
        (&[down, Pass(5), cut_off, Start, Pass(5)], &["Failed Unreachable"]),
        (&[down, Pass(10), Stop, cut_off, Pass(20), Start], &["Failed Unreachable"]),
        (&[down, Pass(10), Stop, up, Start], &["Recovered NotReady"]),
        (
            &[down, Pass(10), Stop, up, Pass(1), down, Pass(10), Start],
            &["Recovered NotReady", "Failed NotReady"],
        ),
        (&[Become(Terminated)], &["Failed Terminated"]),
        (&[Delete], &["Failed Deleted"]),
        (&[Delete, Start], &["Failed Deleted"]),
        (&[Stop, Delete, Start], &["Failed Deleted"]),
        (&[down, Pass(10), Stop, Delete, Start], &["Failed Deleted"]),
        (&[Delete, Empty], &["Removed Deleted"]),
        (&[Delete, down, Pass(9), up], &["Recovered Deleted"]),
        (&[Delete, down, Pass(10)], &["Superseded Deleted", "Failed NotReady"]),
        (
            &[down, Pass(10), Stop, Delete, down, Pass(10), Start],
            &["Superseded Deleted", "Failed NotReady"],
        ),
        (&[down, Pass(10), up, Pass(RETENTION - 1)], &["Recovered NotReady"]),
        (&[down, Pass(10), up, Pass(RETENTION)], &[]),
        (&[down, Pass(RETENTION * 2)], &["Failed NotReady"]),
    ];
    for (steps, episodes) in cases {
        assert_eq!(World::after(steps).episodes(), *episodes, "{steps:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

    /// The model knows only how long the node has not been Ready. Restarts must not matter.
    #[test]
    fn a_node_has_failed_exactly_when_it_has_been_down_for_the_threshold(
        moves in prop::collection::vec(
            (prop::sample::select(&[Ready, NotReady, Unreachable]), 1..8i64, any::<bool>()),
            0..40,
        ),
    ) {
        let mut world = World::after(&[]);
        let (mut down_for, mut failures) = (0, 0);
        for (health, seconds, restart) in moves {
            world.take(Become(health));
            if restart {
                world.take(Start);
            }
            world.take(Pass(seconds));
            let had_failed = down_for >= THRESHOLD;
            down_for = if health == Ready { 0 } else { down_for + seconds };
            failures += usize::from(down_for >= THRESHOLD && !had_failed);

            let records = world.state.failures.of_node("n");
            let failed = records.iter().filter(|record| record.is_failed()).count();
            prop_assert_eq!(failed, usize::from(down_for >= THRESHOLD));
            prop_assert_eq!(records.iter().filter(|r| r.status.fail_time.is_some()).count(), failures);
        }
    }

    #[test]
    fn any_history_settles_with_at_most_one_open_record_and_none_for_a_ready_node(
        steps in prop::collection::vec(
            prop::sample::select(&[
                Become(Ready), Become(NotReady), Become(Unreachable), Become(Terminated),
                Pass(1), Pass(THRESHOLD), Delete, Stop, Start, Empty,
            ]),
            0..40,
        ),
    ) {
        let mut world = World::after(&steps);
        world.take(Start);
        let open = world.state.failures.all().filter(|record| record.is_open()).count();
        prop_assert!(open <= usize::from(!world.node.is_some_and(|node| node.is_ready())));
    }
}
