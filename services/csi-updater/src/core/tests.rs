//! The core on a simulated clock, against one node's plugin and CSINode.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use moorage_model::Name;
use moorage_model::attach_limit::Period;
use moorage_proto::csiupdater::v1::{AttachLimit, Publication, RefreshState};
use moorage_runtime::events::Notice;

use super::action::{Now, Poll, WriteOutcome};
use super::csi_node::{CsiNode, DriverEntry, Edit, Write};
use super::fleet::{Filter, Fleet, GATE_MEMORY};
use super::limit::{ANNOTATION_GRACE, MOST_ROUNDS};
use super::rules::Usage;
use super::schedule::{DEBOUNCE, START_JITTER};

const DRIVER: &str = "ebs";
const PERIOD: Duration = Duration::from_secs(10);
const HOUR: Duration = Duration::from_secs(3600);
const ALL: Filter = Filter { node: "", driver: "" };

/// The fleet with a plugin and an API server that answer at once.
struct World {
    fleet: Fleet,
    now: Now,
    node: Name,
    /// What the plugin answers. With `None`, polls are left unanswered.
    plugin: Option<i64>,
    gate: bool,
    stored: Option<DriverEntry>,
    version: u32,
    /// Makes every write fail.
    refusal: Option<&'static str>,
    polls: Vec<(Instant, Poll)>,
    attempts: usize,
    writes: Vec<Edit>,
    notices: Vec<Notice>,
}

impl World {
    /// A node that publishes 27, as its plugin says, before the first poll.
    fn new(period: Period) -> Self {
        let mut world = Self {
            fleet: Fleet::new(false, PERIOD, fastrand::Rng::with_seed(7)),
            now: Now::read(),
            node: "n1".into(),
            plugin: Some(27),
            gate: !period.is_annotated(),
            stored: None,
            version: 0,
            refusal: None,
            polls: Vec::new(),
            attempts: 0,
            writes: Vec::new(),
            notices: Vec::new(),
        };
        world.kubelet_writes(27);
        world.set_period(Some(period));
        world.register(1, Some(1));
        world
    }

    /// The same, once the first poll is over.
    fn settled(period: Period) -> Self {
        let mut world = Self::new(period);
        assert_eq!(world.run(START_JITTER), 1);
        world
    }

    fn set_period(&mut self, period: Option<Period>) {
        self.fleet.set_driver(DRIVER.into(), period, self.now.instant);
    }

    fn register(&mut self, session: u64, registration: Option<u64>) {
        let plugins = registration.map(|number| (DRIVER.into(), number)).into_iter().collect();
        self.fleet.set_plugins(&self.node, session, plugins, Vec::new(), self.now.instant);
    }

    fn use_slots(&mut self, used: i32) {
        let usage = Usage::from([(self.node.clone(), vec![(DRIVER.into(), used)])]);
        self.fleet.set_usage(Ok(usage), self.now.instant);
    }

    fn kubelet_writes(&mut self, count: i32) {
        self.store(Some(DriverEntry { count: Some(count), annotated: None }));
    }

    fn store(&mut self, entry: Option<DriverEntry>) {
        (self.stored, self.version) = (entry, self.version + 1);
        let annotated = entry.and_then(|entry| entry.annotated);
        let record = CsiNode {
            version: self.version.to_string(),
            entries: entry.map(|entry| (DRIVER.into(), entry)).into_iter().collect(),
            annotations: annotated.map(|_| DRIVER.into()).into_iter().collect(),
        };
        self.fleet.set_csi_node(&self.node, Some(record), self.now.instant);
    }

    fn apply(&mut self, write: &Write) -> WriteOutcome {
        self.attempts += 1;
        let (Some(old), [(_, edit)]) = (self.stored, &write.edits[..]) else { panic!("{write:?}") };
        assert_eq!(write.version, self.version.to_string());
        if let Some(refusal) = self.refusal {
            return WriteOutcome::Failed(refusal.into());
        }
        self.store(Some(match *edit {
            Edit::Count(_) if !self.gate => return WriteOutcome::CountIsFixed,
            Edit::Count(count) => DriverEntry { count, annotated: None },
            Edit::Annotate(limit) => DriverEntry { annotated: Some(limit.live), ..old },
            Edit::Withdraw => DriverEntry { annotated: None, ..old },
        }));
        self.writes.push(*edit);
        WriteOutcome::Stored
    }

    /// Lets `span` pass, and returns how many polls were sent in it.
    fn run(&mut self, span: Duration) -> usize {
        let (end, before) = (self.now.instant + span, self.polls.len());
        while let Some(wake) = self.fleet.wake().filter(|wake| *wake <= end) {
            self.now.instant = self.now.instant.max(wake);
            let actions = self.fleet.advance(self.now);
            self.notices.extend(actions.notices);
            while let Some(write) = self.fleet.take_write(self.now.instant) {
                let outcome = self.apply(&write);
                self.fleet.written(&write, &outcome, self.now);
            }
            for poll in actions.polls {
                if let Some(answer) = self.plugin {
                    self.fleet.read(&self.node, &poll, Ok(answer), self.now);
                }
                self.polls.push((self.now.instant, poll));
            }
        }
        self.now.instant = end;
        self.polls.len() - before
    }

    fn plugin_says(&mut self, answer: i64) {
        self.plugin = Some(answer);
        self.run(PERIOD);
    }

    fn answer_last_poll(&mut self, answer: i64) -> Option<bool> {
        self.fleet.read(&self.node, &self.polls.last().unwrap().1, Ok(answer), self.now)
    }

    fn row(&self) -> AttachLimit {
        self.fleet.select(ALL, "").next().unwrap().message()
    }

    fn reasons(&self) -> Vec<&str> {
        self.notices.iter().map(|notice| notice.reason).collect()
    }
}

#[test]
fn polls_come_at_most_a_period_apart_and_write_nothing_while_nothing_changes() {
    let mut world = World::settled(Period::Field(PERIOD));
    world.run(HOUR);
    let gaps: BTreeSet<_> = world.polls.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
    assert!(gaps.len() > 300, "the gaps are not jittered");
    assert!(gaps.iter().all(|gap| (PERIOD.mul_f64(0.9)..=PERIOD).contains(gap)));
    assert_eq!((world.attempts, world.notices.len()), (0, 0));
}

#[test]
fn each_missing_condition_stops_the_polls_and_is_named() {
    type Loss = fn(&mut World);
    let cases: [(Loss, RefreshState); 5] = [
        (|world| world.set_period(None), RefreshState::NoCsiDriver),
        (|world| world.set_period(Some(Period::Unset)), RefreshState::NoPeriod),
        (|world| world.set_period(Some(Period::Invalid("?".into()))), RefreshState::InvalidPeriod),
        (|world| world.register(1, None), RefreshState::NoPlugin),
        (|it| it.fleet.end_session(&it.node, 1, it.now.instant), RefreshState::NoAgent),
    ];
    for (lose, state) in cases {
        let mut world = World::settled(Period::Field(PERIOD));
        lose(&mut world);
        world.run(Duration::ZERO);
        world.fleet.refresh(ALL, world.now.instant);
        world.fleet.exhausted(&world.node, DRIVER, world.now.instant);
        assert_eq!((world.run(HOUR), world.row().state()), (0, state));
        assert_eq!(world.fleet.progress(ALL).skipped, 1);

        world.set_period(Some(Period::Field(PERIOD)));
        world.register(1, Some(1));
        assert_eq!(world.run(START_JITTER), 1, "{state:?}");
    }
}

#[test]
fn a_new_period_takes_effect_at_once_and_the_same_one_leaves_the_timer_alone() {
    let mut world = World::settled(Period::Field(HOUR));
    world.set_period(Some(Period::Field(PERIOD)));
    assert_eq!(world.run(START_JITTER), 1);
    let polls = (0..10).map(|_| {
        world.set_period(Some(Period::Field(PERIOD)));
        world.register(1, Some(1));
        world.run(PERIOD / 10)
    });
    let polls: Vec<_> = polls.collect();
    assert_eq!((polls[..8].iter().sum(), polls[8..].iter().sum()), (0, 1));
}

#[test]
fn a_huge_period_polls_once() {
    assert_eq!(World::settled(Period::Annotated(Duration::MAX)).run(HOUR * 24 * 365), 0);
}

#[test]
fn a_burst_of_attach_errors_polls_at_once_and_once_more_after_it() {
    let mut world = World::settled(Period::Field(HOUR));
    let burst = (0..50).map(|_| {
        world.fleet.exhausted(&world.node, DRIVER, world.now.instant);
        world.run(DEBOUNCE / 100)
    });
    let burst: Vec<_> = burst.collect();
    assert_eq!((burst[0], burst.iter().sum()), (1, 1));
    assert_eq!(world.run(DEBOUNCE), 1);
    assert_eq!(world.run(HOUR / 2), 0);
}

#[test]
fn answers_are_published_as_kubelet_would_and_a_negative_one_changes_nothing() {
    let mut world = World::settled(Period::Field(PERIOD));
    for answer in [26, 0, i64::MAX, 5, -1] {
        world.plugin_says(answer);
    }
    assert_eq!(world.writes, [Some(26), None, Some(i32::MAX), Some(5)].map(Edit::Count));
    assert_eq!(world.reasons()[..2], ["AttachLimitChanged", "AttachLimitRemoved"]);
    let row = world.row();
    assert_eq!((row.state(), row.live), (RefreshState::Failing, Some(5)));
    assert!(row.last_error.contains("-1"));
    world.plugin_says(5);
    assert_eq!(world.row().last_error, "");
}

#[test]
fn a_drop_below_use_is_told_even_if_kubelet_published_it_and_volume_cache_was_down() {
    let mut world = World::settled(Period::Field(PERIOD));
    world.register(1, None);
    world.store(None);
    world.run(PERIOD);
    world.kubelet_writes(2);
    world.register(1, Some(2));
    world.plugin_says(2);
    assert_eq!((world.attempts, world.row().overcommitted), (0, false));

    world.use_slots(20);
    world.run(HOUR);
    assert_eq!(world.reasons(), ["AttachLimitChanged", "AttachLimitBelowUse"]);
    assert!(world.notices[1].message.contains("from 27 to 2, with 20 slots"));
    assert!(world.row().overcommitted);
}

#[test]
fn what_kubelet_wrote_after_a_reading_is_not_undone_with_it() {
    let mut world = World::settled(Period::Field(HOUR));
    world.kubelet_writes(26);
    assert_eq!(world.run(HOUR / 2), 0);
    assert_eq!(world.row().publication(), Publication::Superseded);
    world.plugin = Some(26);
    world.run(HOUR);
    assert_eq!((world.attempts, world.row().publication()), (0, Publication::Count));
}

#[test]
fn an_answer_that_kubelet_overtook_is_asked_for_again() {
    let mut world = World::new(Period::Field(HOUR));
    world.plugin = None;
    world.run(START_JITTER);
    world.kubelet_writes(25);
    world.answer_last_poll(26);
    world.plugin = Some(25);
    assert_eq!((world.run(DEBOUNCE), world.attempts), (1, 0));
}

#[test]
fn a_writer_that_keeps_disagreeing_is_left_alone_until_a_refresh() {
    let mut world = World::settled(Period::Field(PERIOD));
    for _ in 0..1000 {
        world.kubelet_writes(99);
        world.run(PERIOD / 10);
    }
    assert_eq!(world.attempts, usize::from(MOST_ROUNDS));
    assert_eq!(world.row().publication(), Publication::Contested);
    assert_eq!(world.reasons(), ["AttachLimitContested"]);
    world.fleet.refresh(ALL, world.now.instant);
    world.run(DEBOUNCE);
    assert_eq!(world.row().published, Some(27));
}

#[test]
fn an_unlisted_driver_is_not_written_until_kubelet_lists_it() {
    let mut world = World::new(Period::Field(HOUR));
    world.store(None);
    world.plugin_says(26);
    assert_eq!((world.attempts, world.row().publication()), (0, Publication::NotInstalled));
    world.kubelet_writes(27);
    assert_eq!(world.run(DEBOUNCE), 1);
    assert_eq!(world.writes, [Edit::Count(Some(26))]);
}

#[test]
fn failed_writes_back_off_and_are_shown() {
    let mut world = World::new(Period::Field(HOUR));
    (world.plugin, world.refusal) = (Some(26), Some("forbidden"));
    world.run(Duration::from_secs(60));
    assert!((5..20).contains(&world.attempts), "{}", world.attempts);
    assert_eq!(world.row().last_error, "cannot patch the CSINode: forbidden");
    world.refusal = None;
    world.run(PERIOD);
    assert_eq!((world.row().published, world.row().state()), (Some(26), RefreshState::Refreshing));
}

#[test]
fn a_silent_agent_is_an_error_and_its_late_answer_is_dropped() {
    let mut world = World::new(Period::Field(HOUR));
    world.plugin = None;
    assert_eq!(world.run(PERIOD * 2), 1);
    assert_eq!(world.row().last_error, "the node's agent did not answer");
    assert_eq!(world.answer_last_poll(3), None);
}

#[test]
fn of_two_agents_the_newer_is_used_until_it_leaves() {
    let mut world = World::settled(Period::Field(HOUR));
    world.register(2, Some(9));
    world.run(PERIOD);
    world.fleet.end_session(&world.node, 2, world.now.instant);
    world.run(PERIOD);
    assert_eq!(world.polls.iter().map(|(_, poll)| poll.session).collect::<Vec<_>>(), [1, 2, 1]);
}

fn annotated() -> World {
    let mut world = World::settled(Period::Annotated(PERIOD));
    world.plugin_says(26);
    assert_eq!(world.stored, Some(DriverEntry { count: Some(27), annotated: Some(26) }));
    world
}

#[test]
fn with_the_gate_off_the_count_is_tried_rarely_and_takes_over_once_it_is_on() {
    let mut world = annotated();
    world.run(HOUR);
    assert_eq!((world.writes.len(), world.row().publication()), (1, Publication::Annotation));
    assert!(world.attempts <= 8, "{}", world.attempts);
    world.gate = true;
    world.run(GATE_MEMORY + PERIOD);
    assert_eq!(world.stored, Some(DriverEntry { count: Some(26), annotated: None }));
}

#[test]
fn an_annotation_goes_when_it_is_needless_or_no_longer_kept_up() {
    let ends: [fn(&mut World); 4] = [
        |world| world.plugin_says(27),
        |world| world.set_period(None),
        |world| world.set_period(Some(Period::Unset)),
        |world| {
            world.register(1, None);
            world.run(ANNOTATION_GRACE - PERIOD);
            assert_eq!(world.writes.len(), 1, "a restart must not cost the annotation");
        },
    ];
    for end in ends {
        let mut world = annotated();
        end(&mut world);
        world.run(PERIOD);
        assert_eq!(world.writes[1..], [Edit::Withdraw]);
    }
}

#[test]
fn a_new_leader_keeps_the_annotation_while_agents_call_in() {
    let mut world = annotated();
    world.fleet.end_session(&world.node, 1, world.now.instant);
    world.fleet.begin_term(world.now.instant);
    world.run(PERIOD);
    world.register(2, Some(1));
    world.run(HOUR);
    assert_eq!((world.writes.len(), world.notices.len()), (1, 1));
}

#[test]
fn observing_writes_nothing_not_even_a_dry_run() {
    let mut world = annotated();
    world.fleet.rules.observe_only = true;
    world.attempts = 0;
    world.plugin_says(3);
    assert_eq!(world.row().publication(), Publication::ObservedOnly);
    world.set_period(Some(Period::Unset));
    world.run(HOUR);
    assert_eq!((world.attempts, world.fleet.gate_probe()), (0, None));
}

#[test]
fn rows_page_in_order_of_node_then_driver_and_departed_nodes_are_forgotten() {
    let (mut fleet, now) = (Fleet::new(false, PERIOD, fastrand::Rng::with_seed(1)), Now::read());
    let nodes = ["n", "n-1", "n1"].map(Name::new);
    for node in &nodes {
        let plugins = [("a".into(), 1), ("b".into(), 1)].into();
        fleet.set_plugins(node, 1, plugins, Vec::new(), now.instant);
    }
    let next = |after: &String| fleet.select(ALL, after).next().map(|row| row.key());
    let keys: Vec<_> = std::iter::successors(next(&String::new()), next).collect();
    assert_eq!(keys, ["n/a", "n/b", "n-1/a", "n-1/b", "n1/a", "n1/b"]);

    nodes.iter().for_each(|node| fleet.end_session(node, 1, now.instant));
    fleet.advance(now);
    assert!(fleet.nodes.is_empty() && fleet.wake().is_none());
}

#[test]
fn a_left_over_annotation_is_not_taken_for_the_old_limit() {
    let mut world = World::new(Period::Field(PERIOD));
    world.store(Some(DriverEntry { count: Some(27), annotated: Some(3) }));
    world.plugin_says(26);
    assert_eq!(world.stored, Some(DriverEntry { count: Some(26), annotated: None }));
    assert!(world.notices[0].message.ends_with("from 27 to 26"), "{:?}", world.notices);
}
