//! node-health at work on a [`Cluster`], with each action checked against the truth when it is taken.
//!
//! The watch lags until it is made to catch up, and node-health takes one action at a time, so every
//! order of events and every crash is some list of [`Event`]s.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use moorage_model::Name;

use super::cluster::{Cluster, DATABASE};
use super::event::Event;
use crate::episode::{Decision, NodeView};
use crate::failover::brake::Brake;
use crate::failover::machine::{Action, Need, StateMachine, last_seen, may_release};
use crate::failover::status::{Failover, PowerOff, Step};
use crate::live::Pod;
use crate::node::{Health, Node};
use crate::node_index::{Continuity, Count};
use crate::proof::evidence::{Proof, Source};
use crate::proof::operator;
use crate::record::{Cause, Kind, Recipient, Record, Status};
use crate::settings::{Mode, Policy, Settings};
use crate::stand_in;
use crate::state::State;
use crate::taint::OutOfService;
use crate::time::after;
use crate::volumes::Mobility;

pub const THRESHOLD: u64 = 300;
pub const HOLD_DOWN: u64 = 120;
const RENEWAL: Duration = Duration::from_secs(10);

pub struct World {
    /// Every action that touched the node.
    pub actions: Vec<&'static str>,
    cluster: Cluster,
    settings: Settings,
    state: State,
    backup: Vec<Arc<Record>>,
    brake: Brake,
    movable: Option<bool>,
    webhook_works: bool,
    /// How far this replica's clock is ahead.
    skew: i64,
    version: i64,
    /// The truth: since when the machine is proven off, since when the watch has not shown the node
    /// Ready, and the boot that was tainted.
    proven_at: Timestamp,
    down_since: Timestamp,
    fenced_boot: Name,
}

impl World {
    pub fn new(webhook: bool, shutdown_taint: bool, deleted_nodes: bool) -> Self {
        let mut world = Self {
            actions: Vec::new(),
            cluster: Cluster::new(),
            settings: Settings {
                mode: Mode::On,
                webhook,
                shutdown_taint,
                deleted_nodes,
                max_at_once: 1,
                max_down_percent: 35,
                max_zone_down_percent: 50,
                hold_down: Duration::from_secs(HOLD_DOWN),
                installation: "first".into(),
            },
            state: State::default(),
            backup: Vec::new(),
            brake: Brake::default(),
            movable: Some(true),
            webhook_works: true,
            skew: 0,
            version: 0,
            proven_at: Timestamp::UNIX_EPOCH,
            down_since: Timestamp::UNIX_EPOCH,
            fenced_boot: Name::default(),
        };
        world.run(&[Event::Watch]);
        world
    }

    pub fn run(&mut self, events: &[Event]) {
        for event in events {
            self.cluster.take(Event::Pass(1));
            self.take(*event);
        }
    }

    /// The failover of the latest record that has one.
    pub fn failover(&self) -> Failover {
        let records = self.view().records;
        records.iter().rev().find_map(|r| r.status.failover.clone()).unwrap_or_default()
    }

    /// What must hold whenever node-health has nothing left to do.
    fn check_at_rest(&self) {
        let (node, records) = (&self.cluster.live.node, self.view().records);
        let is_at = |step| records.iter().any(|record| record.step() == Some(step));
        assert!(
            !node.stand_in_label || is_at(Step::Releasing) || is_at(Step::Detaching),
            "a stand-in is left"
        );
        let is_tainted = node.out_of_service.owner().is_some() && self.settings.mode == Mode::On;
        if is_tainted
            && node.is_ready()
            && node.boot_id == self.fenced_boot
            && self.settings.installation == "first"
        {
            assert!(is_at(Step::Halted), "the fenced boot is Ready, and nothing says so");
        }
    }

    /// The time by this replica's clock.
    fn now(&self) -> Timestamp {
        self.cluster.now + SignedDuration::from_secs(self.skew)
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::ShutdownTaint(on) => {
                let live = &self.cluster.live;
                if on
                    && !live.node.shut_down
                    && !live.ready
                    && self.settings.shutdown_taint
                    && live.node.is_real()
                {
                    self.prove();
                }
                self.cluster.take(event);
                // The taint has no time of its own, so it counts from when the watch shows it.
                self.watch();
            }
            Event::Brake { any, automatic, zone } => {
                let count = |most_down| Count { down: if most_down { 6 } else { 1 }, all: 10 };
                self.brake =
                    Brake { at_work: any.into(), cluster: count(automatic), zone: count(zone) };
            }
            Event::Movable(movable) => self.movable = movable,
            Event::WebhookWorks(works) => self.webhook_works = works,
            Event::Fence | Event::PowerOff => self.fence(matches!(event, Event::PowerOff)),
            Event::Unfence => {
                for record in self.view().records.iter().filter(|r| r.is_failing_over()) {
                    self.note(record, |failover, now| failover.unfenced("operator", now));
                }
            }
            Event::DeleteRecords => {
                self.view()
                    .records
                    .iter()
                    .for_each(|record| self.state.remove_record(&record.name));
            }
            Event::Backup => self.backup = self.view().records,
            Event::Restore => {
                for record in self.backup.clone() {
                    if self
                        .state
                        .failures
                        .get(&record.name)
                        .is_some_and(|known| known.uid == record.uid)
                    {
                        self.state.put_record((*record).clone(), true, self.now());
                    }
                }
            }
            Event::Restart(mode) => self.restart(mode, self.skew),
            Event::SkewReplica(skew) => self.restart(self.settings.mode, skew),
            Event::Reinstall => self.settings.installation = "second".into(),
            Event::Watch => self.watch(),
            Event::Act | Event::ActAsItWakes => {
                self.act(matches!(event, Event::ActAsItWakes));
            }
            Event::Settle => {
                let settled = (0..30).any(|_| {
                    self.watch();
                    !self.act(false)
                });
                assert!(settled, "it goes on for ever: {:?}", self.failover());
                self.check_at_rest();
            }
            _ => self.cluster.take(event),
        }
    }

    fn restart(&mut self, mode: Mode, skew: i64) {
        let records = self.view().records;
        (self.state, self.settings.mode, self.skew) = (State::default(), mode, skew);
        for record in records {
            self.state.put_record((*record).clone(), true, self.now());
        }
        self.watch();
    }

    fn prove(&mut self) {
        if !std::mem::replace(&mut self.cluster.proven, true) {
            self.proven_at = self.cluster.now;
        }
    }

    pub fn view(&self) -> NodeView {
        self.state.view(&Name::new("n"))
    }

    fn watch(&mut self) {
        let (name, live, now) = (Name::new("n"), self.cluster.live.clone(), self.now());
        if live.ready || self.view().node().is_some_and(Node::is_ready) {
            self.down_since = self.cluster.now;
        }
        if live.node.uid.is_empty() {
            self.state.remove_node(&name, now);
        } else {
            self.state.observe_node(&name, live.node, Continuity::Continuous, now);
        }
        let tracked = self.view().tracked;
        if let Some(tracked) = tracked.as_ref().filter(|tracked| tracked.baseline.is_none()) {
            self.state.nodes.set_baseline(&name, tracked, live.heartbeats);
        }
        self.update_records(tracked.is_some_and(|it| it.shutdown_proof(&self.settings).is_some()));
    }

    fn update_records(&mut self, proven_off: bool) {
        let policy = Policy {
            threshold: Duration::from_secs(THRESHOLD),
            retention: Duration::from_secs(86_400),
            drivers: Vec::new(),
            adopts_taints: self.settings.mode == Mode::On,
        };
        loop {
            let view = NodeView { proven_off, ..self.view() };
            match view.next(&self.cluster.volumes(), &policy, self.now()) {
                Decision::Create(record) => {
                    let claim = Recipient {
                        kind: Kind::PersistentVolumeClaim,
                        told_failed: true,
                        ..Recipient::default()
                    };
                    let recipients = [("claim".to_owned(), claim)].into();
                    let status = Status { surveyed: true, recipients, ..record.status.clone() };
                    let uid = self.cluster.fresh_name().to_string();
                    self.write(&Record { uid, ..record }, status);
                }
                Decision::Update(record, status) => self.write(&record, status),
                Decision::Delete(record) => self.state.remove_record(&record.name),
                Decision::Wait(_) => return,
            }
        }
    }

    fn write(&mut self, old: &Record, status: Status) {
        self.version += 1;
        let (generation, version) = (self.version, self.version.to_string());
        self.state.put_record(
            Record { generation, version, status, ..old.clone() },
            false,
            self.now(),
        );
    }

    fn note(&mut self, record: &Record, change: impl FnOnce(Failover, Timestamp) -> Failover) {
        let failover = Some(change(record.status.failover.clone().unwrap_or_default(), self.now()));
        self.write(record, Status { failover, ..record.status.clone() });
    }

    fn fence(&mut self, power_off: bool) {
        let live = self.cluster.live.clone();
        let is_covered = live.node.is_real() || self.settings.deleted_nodes;
        if live.ready || !is_covered || self.settings.mode == Mode::Off {
            return;
        }
        self.watch();
        self.update_records(true);
        let Some(record) = self.view().current_failure().cloned() else { return };
        assert_eq!(record.status.cause == Cause::Deleted, !live.node.is_real());
        if power_off {
            let request = PowerOff { user: "operator".into(), time: self.now() };
            return self.note(&record, |failover, _| failover.asked_to_power_off(request));
        }
        let proof = operator::proof("operator", &self.settings, &live, self.now());
        if !proof.dry_run {
            self.prove();
        }
        self.note(&record, |failover, _| failover.fenced(proof));
    }

    fn decide(&self, record: &Record) -> Action {
        let (view, volumes) = (self.view(), self.cluster.volumes());
        let mobility = self.movable.map_or(Mobility::Unknown, |any_movable| {
            let pinned = (!any_movable).then(|| "shop/data".into()).into_iter().collect();
            Mobility::Known { any_movable, pinned }
        });
        let mut machine = StateMachine {
            settings: &self.settings,
            record,
            seen: self.state.failures.seen(&record.name),
            view: &view,
            threshold: Duration::from_secs(THRESHOLD),
            volumes: &volumes,
            brake: self.brake,
            live: None,
            pods: None,
            mobility: None,
            now: self.now(),
        };
        loop {
            match machine.next() {
                Err(Need::Node) => machine.live = Some(&self.cluster.live),
                Err(Need::Pods) => {
                    (machine.pods, machine.live) =
                        (Some(&self.cluster.pods[..]), Some(&self.cluster.live))
                }
                Err(Need::Mobility) => machine.mobility = Some(&mobility),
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
        let mut acted = self.remove_stand_in();
        for record in self.view().records {
            let action = self.decide(&record);
            acted |= !matches!(action, Action::Wait(_));
            match action {
                Action::Wait(until) => assert!(until.is_none_or(|until| until > self.now())),
                Action::Record(failover) => self.record(&record, *failover),
                Action::PowerOff => self.power_off(&record),
                Action::Taint => self.taint(&record),
                Action::CreateStandIn => self.create_stand_in(&record),
                Action::Release(pods) => self.release(&record, &pods, wakes),
                Action::Untaint => self.untaint(&record),
            }
        }
        acted
    }

    fn record(&mut self, record: &Record, failover: Failover) {
        let old = record.status.failover.clone().unwrap_or_default();
        let starts =
            matches!(failover.step, Step::PoweringOff | Step::Tainting) && !old.step.is_at_work();
        assert!(!starts || self.brake.at_work == 0, "started past the cap");
        if (old.step, failover.step) == (Step::Detaching, Step::Fenced) {
            let is_left = |pod: &Pod| pod.uid.starts_with(DATABASE);
            assert!(
                !self.cluster.attached && !self.cluster.pods.iter().any(is_left),
                "Fenced too soon"
            );
            assert!(!failover.volumes_free || self.movable == Some(true));
        }
        let is_past_detach = matches!(old.step, Step::Detaching | Step::Fenced | Step::Untainting);
        assert!(failover.step != Step::Fenced || is_past_detach, "Fenced from {:?}", old.step);
        self.note(record, |_, _| failover);
    }

    fn begin(&mut self, action: &'static str, record: &Record, step: Step) {
        let live = &self.cluster.live;
        assert_eq!(record.step(), Some(step), "{action} was not recorded first");
        assert_eq!(self.settings.mode, Mode::On, "{action} with failover off");
        assert!(!live.ready, "{action} on a Ready node");
        if live.node.is_real() {
            assert_eq!(record.spec.node_uid, *live.node.uid, "{action} on another node");
        } else {
            assert!(self.settings.deleted_nodes, "{action} on a deleted node");
        }
        self.actions.push(action);
    }

    fn check_automatic(&self) {
        assert!(self.brake.cluster.down <= 1 && self.brake.zone.down <= 1, "past the brake");
        assert_eq!(self.movable, Some(true), "it cannot help");
    }

    fn power_off(&mut self, record: &Record) {
        self.begin("power off", record, Step::PoweringOff);
        assert!(self.settings.webhook && !self.cluster.live.node.opted_out);
        if record.status.failover.as_ref().unwrap().power_off.is_none() {
            self.check_automatic();
            let due = after(self.down_since, Duration::from_secs(THRESHOLD));
            assert!(self.cluster.now >= due, "before the threshold");
        }
        if self.webhook_works {
            self.prove();
        }
        let proof = Proof::new(Source::Webhook, self.now(), &self.cluster.live);
        let answer = if self.webhook_works { Ok(proof) } else { Err("no".into()) };
        self.note(record, |failover, now| failover.answered(answer, now));
    }

    fn taint(&mut self, record: &Record) {
        self.begin("taint", record, Step::Tainting);
        let node = &mut self.cluster.live.node;
        assert!(self.cluster.proven, "tainted without a valid proof");
        assert!(!node.opted_out && !node.out_of_service.is_foreign());
        let is_silent = node.reading.health == Health::Unreachable;
        assert!(
            is_silent || self.cluster.now > after(self.proven_at, RENEWAL),
            "no time for a renewal"
        );
        node.out_of_service = OutOfService::Ours(Name::new(&record.name));
        (node.fenced_boot_id, self.fenced_boot) = (node.boot_id.clone(), node.boot_id.clone());
    }

    fn create_stand_in(&mut self, record: &Record) {
        let step = record.step().filter(|step| step.is_at_work()).unwrap();
        self.begin("stand in", record, step);
        assert!(self.cluster.live.node.uid.is_empty());
        assert!(self.cluster.proven || step != Step::Tainting, "a stand-in without a valid proof");
        self.fenced_boot = Name::new(&last_seen(record, &self.view()).boot_id);
        self.cluster.live.node = Node {
            uid: self.cluster.fresh_name(),
            stand_in_label: true,
            out_of_service: OutOfService::Ours(Name::new(&record.name)),
            fenced_boot_id: self.fenced_boot.clone(),
            ..Node::default()
        };
    }

    fn remove_stand_in(&mut self) -> bool {
        let node = &mut self.cluster.live.node;
        let owner = node.out_of_service.owner().and_then(|name| self.state.failures.get(name));
        if !node.stand_in_label || stand_in::is_needed(node, owner.map(|record| &**record)) {
            return false;
        }
        if node.is_stand_in() {
            self.actions.push("delete stand-in");
            self.cluster.take(Event::DeleteNode);
        } else {
            self.actions.push("hand over");
            node.stand_in_label = false;
            if node.boot_id != node.fenced_boot_id {
                node.out_of_service = OutOfService::Absent;
            }
        }
        true
    }

    fn release(&mut self, record: &Record, pods: &[Pod], wakes: bool) {
        if wakes {
            self.take(Event::Renew);
        }
        for pod in pods {
            if !may_release(record, &self.cluster.live) {
                return assert!(wakes, "the machine and the last check disagree");
            }
            self.begin("release", record, Step::Releasing);
            assert!(self.cluster.proven, "released without a valid proof");
            assert!(pod.uid.starts_with(DATABASE), "released {pod:?}");
            assert!(pod.terminating || !pod.tolerations.is_empty(), "released before its eviction");
            assert!(record.status.failover.as_ref().unwrap().pods.contains_key(&pod.uid));
            assert_ne!(self.cluster.live.node.out_of_service, OutOfService::Absent);
            self.cluster.pods.retain(|other| other.uid != pod.uid);
        }
    }

    fn untaint(&mut self, record: &Record) {
        let (failover, cluster) = (record.status.failover.as_ref().unwrap(), &mut self.cluster);
        assert_eq!(failover.step, Step::Untainting);
        assert_eq!(cluster.live.node.out_of_service.owner(), Some(&*record.name), "not our taint");
        if failover.unfenced_by.is_none() {
            assert!(cluster.live.ready && cluster.live.node.boot_id != self.fenced_boot);
            assert!(cluster.now >= after(cluster.since, self.settings.hold_down));
            assert!(cluster.pods.iter().all(|pod| !failover.pods.contains_key(&pod.uid)));
            assert!(!cluster.attached || !failover.pods.contains_key(DATABASE));
        }
        cluster.live.node.out_of_service = OutOfService::Absent;
        self.actions.push("untaint");
    }
}
