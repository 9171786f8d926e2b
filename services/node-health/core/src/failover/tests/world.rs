//! One node, its machine, Kubernetes and node-health, with a witness that knows the truth.
//!
//! The watch lags until it is told to catch up, and node-health takes one action at a time and
//! keeps nothing in between, so every order of events and every crash is some list of [`Event`]s.
//! Each action is checked against the witness when it is taken.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use moorage_model::{Name, wire};

use crate::episode::{Decision, NodeView};
use crate::failover::brake::Brake;
use crate::failover::machine::{Action, Need, StateMachine, may_release};
use crate::failover::status::{Failover, Step};
use crate::live::{LiveNode, Pod};
use crate::node::{Health, Node, Reading};
use crate::node_index::Continuity;
use crate::proof::evidence::{Proof, Source};
use crate::record::{Record, Status};
use crate::settings::{Mode, Policy, Settings};
use crate::state::State;
use crate::taint::OutOfService;
use crate::time::after;
use crate::volumes::{NodeVolumes, VolumeUse};

pub const THRESHOLD: u64 = 300;
pub const HOLD_DOWN: u64 = 120;
/// The pod that a failover is to delete. The others must stay.
pub const DATABASE: &str = "database";

#[derive(Clone, Copy, Debug)]
pub enum Event {
    Pass(u64),
    /// The node goes Unknown. Its machine may or may not be running.
    Silence,
    /// The kubelet renews its Lease, and no more.
    Renew,
    Report(Health),
    Reboot,
    Replace,
    OptOut(bool),
    ShutdownTaint(bool),
    ForeignTaint,
    RemoveTaint,
    /// Kubernetes, or a user, gives the pods a deletionTimestamp.
    Evict,
    Detach,
    NewPod,
    /// The brake holds every failover, automatic ones, or none.
    Brake {
        any: bool,
        automatic: bool,
    },
    WebhookWorks(bool),
    Fence,
    Unfence,
    Restart(Mode),
    /// The watch catches up, and the episodes with it.
    Watch,
    /// node-health takes one action for each record.
    Act,
    /// The same, but the kubelet renews its Lease between the decision and a deletion.
    ActAsItWakes,
    /// Watch and act until there is nothing to do.
    Settle,
}

pub struct World {
    pub settings: Settings,
    pub live: LiveNode,
    pub pods: Vec<Pod>,
    pub attached: bool,
    /// Every action that touched the node.
    pub actions: Vec<&'static str>,
    state: State,
    brake: Brake,
    webhook_works: bool,
    now: Timestamp,
    serial: u32,
    /// The witness: someone has truly said that the machine is off, and it has not stirred since.
    proven: bool,
    /// The witness: the boot that was fenced, and since when the node has been Ready.
    fenced_boot: Name,
    ready_since: Timestamp,
}

impl World {
    pub fn new(webhook: bool, shutdown_taint: bool) -> Self {
        let hold_down = Duration::from_secs(HOLD_DOWN);
        let (mode, max_at_once, max_down_percent) = (Mode::On, 1, 50);
        let pod = |uid: &str| Pod { uid: uid.into(), holds_volumes: true, ..Pod::default() };
        let everything = wire::Toleration { operator: "Exists".into(), ..Default::default() };
        let mut world = Self {
            settings: Settings {
                mode,
                webhook,
                shutdown_taint,
                max_at_once,
                max_down_percent,
                hold_down,
            },
            live: LiveNode { lease_duration: Duration::from_secs(40), ..LiveNode::default() },
            pods: vec![
                pod(DATABASE),
                Pod { tolerations: vec![everything], ..pod("tolerant") },
                Pod { mirror: true, ..pod("static") },
                Pod { holds_volumes: false, ..pod("stateless") },
            ],
            attached: true,
            actions: Vec::new(),
            state: State::default(),
            brake: Brake { at_work: 0, down: 1, nodes: 10 },
            webhook_works: true,
            now: Timestamp::UNIX_EPOCH,
            serial: 0,
            proven: false,
            fenced_boot: Name::default(),
            ready_since: Timestamp::UNIX_EPOCH,
        };
        world.run(&[Event::Replace, Event::Watch]);
        world
    }

    pub fn run(&mut self, events: &[Event]) {
        for event in events {
            self.now = after(self.now, Duration::from_secs(1));
            self.take(*event);
        }
    }

    /// The failover of the latest record that has one.
    pub fn failover(&self) -> Failover {
        let records = self.view().records;
        records.iter().rev().find_map(|r| r.status.failover.clone()).unwrap_or_default()
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Pass(seconds) => self.now = after(self.now, Duration::from_secs(seconds)),
            Event::Silence => self.turn(Health::Unreachable),
            Event::Renew => (self.live.renewal, self.proven) = (Some(self.now), false),
            Event::Report(health) => {
                (self.live.heartbeat, self.proven) = (Some(self.now), false);
                self.turn(health);
            }
            Event::Reboot => {
                self.live.node.boot_id = self.fresh_name();
                self.take(Event::Renew);
                self.take(Event::Report(Health::NotReady));
            }
            Event::Replace => {
                let (uid, provider_id) = (self.fresh_name(), Name::new("machine"));
                self.live.node = Node { uid, provider_id, has_volumes: true, ..Node::default() };
                self.take(Event::Reboot);
                self.take(Event::Report(Health::Ready));
            }
            Event::OptOut(opted_out) => self.live.node.opted_out = opted_out,
            Event::ShutdownTaint(on) => {
                let is_new = on && !self.live.node.shut_down;
                self.proven |= is_new && !self.live.ready && self.settings.shutdown_taint;
                self.live.node.shut_down = on;
                // The taint has no time of its own, so it counts from when the watch shows it.
                self.watch();
            }
            Event::ForeignTaint => {
                self.live.node.out_of_service = OutOfService::Foreign("x".into())
            }
            Event::RemoveTaint => self.live.node.out_of_service = OutOfService::Absent,
            Event::Evict => self.pods.iter_mut().for_each(|pod| pod.terminating = true),
            Event::Detach => self.attached &= self.pods.iter().any(|pod| pod.uid == DATABASE),
            Event::NewPod => {
                let uid = format!("{DATABASE}-{}", self.fresh_name());
                self.pods.push(Pod { uid, holds_volumes: true, ..Pod::default() });
            }
            Event::Brake { any, automatic } => {
                (self.brake.at_work, self.brake.down) = (any.into(), if automatic { 6 } else { 1 });
            }
            Event::WebhookWorks(works) => self.webhook_works = works,
            Event::Fence => self.fence(),
            Event::Unfence => {
                for record in self.view().records.iter().filter(|r| r.is_failing_over()) {
                    self.note(record, |failover, now| failover.unfenced("operator", now));
                }
            }
            Event::Restart(mode) => {
                self.state.nodes = Default::default();
                self.settings.mode = mode;
                self.watch();
            }
            Event::Watch => self.watch(),
            Event::Act => {
                self.act(false);
            }
            Event::ActAsItWakes => {
                self.act(true);
            }
            Event::Settle => {
                let settled = (0..30).any(|_| {
                    self.watch();
                    !self.act(false)
                });
                assert!(settled, "it goes on for ever: {:?}", self.failover());
            }
        }
    }

    fn fresh_name(&mut self) -> Name {
        self.serial += 1;
        Name::new(&self.serial.to_string())
    }

    fn turn(&mut self, health: Health) {
        if self.live.node.reading.health != health {
            self.live.node.reading = Reading { health, transition_time: Some(self.now) };
            (self.live.ready, self.ready_since) = (health == Health::Ready, self.now);
        }
    }

    fn view(&self) -> NodeView {
        self.state.view(&Name::new("n"))
    }

    fn policy() -> Policy {
        let threshold = Duration::from_secs(THRESHOLD);
        Policy { threshold, retention: Duration::from_secs(86_400), drivers: Vec::new() }
    }

    fn watch(&mut self) {
        let node = self.live.node.clone();
        self.state.observe_node(&Name::new("n"), node, Continuity::Continuous, self.now);
        let shut_down = self.view().tracked.and_then(|m| m.shutdown_proof(&self.settings));
        self.keep(shut_down.is_some());
    }

    fn keep(&mut self, proven_off: bool) {
        loop {
            let view = NodeView { proven_off, ..self.view() };
            match view.next(&NodeVolumes::Unavailable, &Self::policy(), self.now) {
                Decision::Create(record) => self.write(&record, record.status.clone()),
                Decision::Update(record, status) => self.write(&record, status),
                Decision::Delete(record) => self.state.remove_record(&record.name),
                Decision::Wait(_) => return,
            }
        }
    }

    fn write(&mut self, old: &Record, status: Status) {
        let generation = old.generation + 1;
        let version = generation.to_string();
        self.state.put_record(Arc::new(Record { generation, version, status, ..old.clone() }));
    }

    fn note(&mut self, record: &Record, change: impl FnOnce(Failover, Timestamp) -> Failover) {
        let failover = Some(change(record.status.failover.clone().unwrap_or_default(), self.now));
        self.write(record, Status { failover, ..record.status.clone() });
    }

    fn fence(&mut self) {
        if self.live.ready || self.settings.mode == Mode::Off {
            return;
        }
        self.watch();
        self.keep(true);
        let dry_run = self.settings.mode == Mode::DryRun;
        let proof = Proof { dry_run, ..Proof::new(Source::Operator, self.now, &self.live) };
        self.proven |= !dry_run;
        let record = self.view().current_failure().unwrap().clone();
        self.note(&record, |failover, _| failover.fenced(proof));
    }

    fn volumes(&self) -> NodeVolumes {
        let users = self.pods.iter().filter(|pod| pod.uid == DATABASE);
        let pods = users.map(|pod| (pod.uid.clone(), pod.name.clone())).collect();
        let attachment = self.attached.then(|| "attachment".into());
        NodeVolumes::Known(
            [("volume".into(), VolumeUse { pods, attachment, ..VolumeUse::default() })].into(),
        )
    }

    fn decide(&self, record: &Record) -> Action {
        let (view, volumes) = (self.view(), self.volumes());
        let tracked = view.tracked.as_ref();
        let mut machine = StateMachine {
            settings: &self.settings,
            record,
            tracked,
            deadline: view.deadline(tracked.unwrap(), &Self::policy()),
            volumes: &volumes,
            brake: self.brake,
            live: None,
            pods: None,
            now: self.now,
        };
        loop {
            match machine.next() {
                Err(Need::Node) => machine.live = Some(&self.live),
                Err(Need::Pods) => {
                    machine.pods = Some(&self.pods);
                    machine.live = Some(&self.live);
                }
                Ok(action) => {
                    let touches = !matches!(action, Action::Record(_) | Action::Wait(_));
                    assert!(machine.live.is_some() || !touches, "{action:?} without a live read");
                    return action;
                }
            }
        }
    }

    /// Returns whether anything was done.
    fn act(&mut self, wakes: bool) -> bool {
        let mut acted = false;
        for record in self.view().records {
            let action = self.decide(&record);
            acted |= !matches!(action, Action::Wait(_));
            match action {
                Action::Wait(until) => assert!(until.is_none_or(|until| until > self.now)),
                Action::Record(failover) => {
                    let starts =
                        failover.step.is_at_work() && !record.step().is_some_and(Step::is_at_work);
                    assert!(!starts || self.brake.at_work == 0, "started past the cap");
                    self.note(&record, |_, _| *failover);
                }
                Action::PowerOff => self.power_off(&record),
                Action::Taint => self.taint(&record),
                Action::Release(pods) => self.release(&record, &pods, wakes),
                Action::Untaint => self.untaint(&record),
            }
        }
        acted
    }

    fn begin(&mut self, action: &'static str, record: &Record, step: Step) {
        assert_eq!(record.step(), Some(step), "{action} was not recorded first");
        assert_eq!(self.settings.mode, Mode::On, "{action} with failover off");
        assert!(!self.live.ready, "{action} on a Ready node");
        assert_eq!(record.spec.node_uid, *self.live.node.uid, "{action} on another node");
        self.actions.push(action);
    }

    fn power_off(&mut self, record: &Record) {
        self.begin("power off", record, Step::PoweringOff);
        assert!(self.settings.webhook && !self.live.node.opted_out && self.brake.down == 1);
        assert!(self.now >= after(record.spec.since, Self::policy().threshold));
        self.proven |= self.webhook_works;
        let proof = Proof::new(Source::Webhook, self.now, &self.live);
        let answer = if self.webhook_works { Ok(proof) } else { Err("no".into()) };
        self.note(record, |failover, now| failover.answered(answer, now));
    }

    fn taint(&mut self, record: &Record) {
        self.begin("taint", record, Step::Tainting);
        assert!(self.proven, "tainted without a valid proof");
        assert!(!self.live.node.opted_out && !self.live.node.out_of_service.is_foreign());
        self.live.node.out_of_service = OutOfService::Ours(Name::new(&record.name));
        self.fenced_boot = self.live.node.boot_id.clone();
    }

    fn release(&mut self, record: &Record, pods: &[Pod], wakes: bool) {
        if wakes {
            self.take(Event::Renew);
        }
        for pod in pods {
            if !may_release(record, &self.live) {
                return assert!(wakes, "the machine and the last check disagree");
            }
            self.begin("release", record, Step::Releasing);
            assert!(self.proven, "released without a valid proof");
            assert!(pod.uid.starts_with(DATABASE) && pod.terminating, "released {pod:?}");
            assert!(record.status.failover.as_ref().unwrap().pods.contains_key(&pod.uid));
            assert_ne!(self.live.node.out_of_service, OutOfService::Absent);
            self.pods.retain(|other| other.uid != pod.uid);
        }
    }

    fn untaint(&mut self, record: &Record) {
        let failover = record.status.failover.as_ref().unwrap();
        assert_eq!(failover.step, Step::Untainting);
        assert_eq!(self.live.node.out_of_service.owner(), Some(&*record.name), "not our taint");
        if failover.unfenced_by.is_none() {
            assert!(self.live.ready && self.live.node.boot_id != self.fenced_boot);
            assert!(self.now >= after(self.ready_since, self.settings.hold_down));
            assert!(self.pods.iter().all(|pod| !failover.pods.contains_key(&pod.uid)));
            assert!(!self.attached || !failover.pods.contains_key(DATABASE));
        }
        self.live.node.out_of_service = OutOfService::Absent;
        self.actions.push("untaint");
    }
}
