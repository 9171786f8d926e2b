//! Every node's attach limits, and the inputs that change them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use moorage_model::Name;
use moorage_model::attach_limit::Period;
use moorage_runtime::queue::Timers;

use super::action::{Actions, Now, Poll, WriteOutcome};
use super::csi_node::{CsiNode, Edit, Write};
use super::node::{Agent, Node};
use super::rules::{FeatureGate, Rules, Usage};

/// How long what was learned of the feature gate is believed, if nothing casts doubt on it sooner.
pub(super) const GATE_MEMORY: Duration = Duration::from_secs(600);

/// Which limits are meant. An empty name matches all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Filter<'a> {
    pub node: &'a str,
    pub driver: &'a str,
}

/// Every node's attach limits.
#[derive(Debug)]
pub struct Fleet {
    pub(super) rules: Rules,
    pub(super) nodes: BTreeMap<Name, Node>,
    timers: Timers<Name>,
    /// Nodes that wanted a write when they were last looked at.
    unwritten: BTreeSet<Name>,
    random: fastrand::Rng,
}

impl Fleet {
    pub fn new(observe_only: bool, timeout: Duration, random: fastrand::Rng) -> Self {
        let usage = Err("slots in use are unknown: volume-cache has not answered yet".into());
        Self {
            rules: Rules { observe_only, timeout, periods: HashMap::new(), gate: None, usage },
            nodes: BTreeMap::new(),
            timers: Timers::default(),
            unwritten: BTreeSet::new(),
            random,
        }
    }

    /// Starts leading.
    pub fn begin_term(&mut self, now: Instant) {
        self.rules.gate = None;
        self.nodes.values_mut().for_each(Node::begin_term);
        self.touch_all(now);
    }

    /// A CSIDriver has this period, or is gone.
    pub fn set_driver(&mut self, driver: Name, period: Option<Period>, now: Instant) {
        if self.rules.periods.get(&driver) == period.as_ref() {
            return;
        }
        match &period {
            Some(Period::Field(_)) => self.forget_gate(),
            Some(Period::Invalid(why)) => tracing::warn!(%driver, "{why}"),
            _ => {}
        }
        match period {
            Some(period) => self.rules.periods.insert(driver, period),
            None => self.rules.periods.remove(&driver),
        };
        self.touch_all(now);
    }

    /// A CSINode is like this, or is gone.
    pub fn set_csi_node(&mut self, name: &Name, record: Option<CsiNode>, now: Instant) {
        let node = self.touch(name, now);
        node.set_record(record, now);
        // A standby never advances, and would keep every node that it has seen.
        if node.record.is_none() && node.agents.is_empty() {
            self.timers.set(name, None);
            self.nodes.remove(name);
        }
    }

    /// The agent in `session` finds these plugins. Its first report puts it in charge of the node.
    pub fn set_plugins(
        &mut self,
        name: &Name,
        session: u64,
        plugins: BTreeMap<Name, u64>,
        troubles: Vec<String>,
        now: Instant,
    ) {
        let node = self.touch(name, now);
        let agent = Agent { session, plugins, troubles };
        match node.agents.iter_mut().find(|known| known.session == session) {
            Some(known) => *known = agent,
            None => node.agents.push(agent),
        }
        node.add_plugin_limits();
    }

    /// The agent in `session` is gone.
    pub fn end_session(&mut self, name: &Name, session: u64, now: Instant) {
        let node = self.touch(name, now);
        node.agents.retain(|agent| agent.session != session);
        node.add_plugin_limits();
    }

    /// Takes in the answer to a poll, and returns whether it was good, unless it was not awaited.
    pub fn read(
        &mut self,
        name: &Name,
        poll: &Poll,
        answer: Result<i64, String>,
        now: Now,
    ) -> Option<bool> {
        let node = self.nodes.get_mut(name)?;
        self.timers.set(name, Some(now.instant));
        node.read(name, poll, answer, &self.rules, now)
    }

    /// An attach failed for want of a slot.
    pub fn exhausted(&mut self, name: &Name, driver: &str, now: Instant) {
        if let Some(limit) = self.nodes.get_mut(name).and_then(|node| node.limits.get_mut(driver)) {
            limit.trigger(now);
            self.timers.set(name, Some(now));
        }
    }

    /// Someone asks for a poll now, and for another try at whatever was given up.
    pub fn refresh(&mut self, filter: Filter, now: Instant) {
        self.forget_gate();
        let chosen = self.select(filter, "").map(|it| (it.name.clone(), it.driver.clone()));
        for (name, driver) in chosen.collect::<Vec<_>>() {
            if let Some(limit) = self.touch(&name, now).limits.get_mut(&driver) {
                limit.retry(now);
            }
        }
    }

    /// These are all the slots in use, or this is why they are unknown.
    pub fn set_usage(&mut self, usage: Result<Usage, String>, now: Instant) {
        self.rules.usage = usage;
        if self.rules.usage.is_ok() {
            self.touch_all(now);
        }
    }

    /// One node's slots in use have changed.
    pub fn set_node_usage(&mut self, name: Name, slots: Vec<(Name, i32)>) {
        let Ok(usage) = &mut self.rules.usage else { return };
        if slots.is_empty() {
            usage.remove(&name);
        } else {
            usage.insert(name, slots);
        }
    }

    /// The API server may have been restarted with other flags.
    pub fn forget_gate(&mut self) {
        self.rules.gate = None;
    }

    /// Learns the feature gate from how a write, or a dry run of one, went.
    pub fn learn_gate(&mut self, write: &Write, outcome: &WriteOutcome, now: Instant) {
        let open = match outcome {
            WriteOutcome::Stored if write.changes_count() => true,
            WriteOutcome::CountIsFixed => false,
            _ => return,
        };
        self.rules.gate = Some(FeatureGate { open, learned: now });
    }

    /// A write whose dry run would tell "gate off" from "no period", if that is an open question.
    pub fn gate_probe(&self) -> Option<Write> {
        let periods = || self.rules.periods.values();
        if self.rules.observe_only
            || self.rules.gate.is_some()
            || periods().any(|period| matches!(period, Period::Field(_)))
            || !periods().any(|period| *period == Period::Unset)
        {
            return None;
        }
        self.nodes.iter().find_map(|(name, node)| {
            let record = node.record.as_ref()?;
            let (driver, entry) = record.entries.first_key_value()?;
            let other = if entry.count == Some(1) { 2 } else { 1 };
            let edits = vec![(driver.clone(), Edit::Count(Some(other)))];
            Some(Write { node: name.clone(), version: record.version.clone(), edits })
        })
    }

    /// Does what is due.
    pub fn advance(&mut self, now: Now) -> Actions {
        self.rules.gate.take_if(|gate| now.instant >= gate.learned + GATE_MEMORY);
        let mut actions = Actions::default();
        for name in self.timers.due(now.instant).cloned().collect::<Vec<_>>() {
            let Some(node) = self.nodes.get_mut(&name) else { continue };
            let wake = node.advance(&name, &self.rules, now, &mut self.random, &mut actions);
            if node.write(&name, &self.rules, now.instant).is_some() {
                self.unwritten.insert(name.clone());
            }
            let gone = node.record.is_none() && node.agents.is_empty();
            self.timers.set(&name, wake.filter(|_| !gone));
            if gone {
                self.nodes.remove(&name);
            }
        }
        actions
    }

    /// When [`Self::advance`] next has something to do.
    pub fn wake(&self) -> Option<Instant> {
        self.timers.next()
    }

    /// The next write, made from what is known now. Report back with [`Self::written`].
    pub fn take_write(&mut self, now: Instant) -> Option<Write> {
        while let Some(name) = self.unwritten.pop_first() {
            if let Some(node) = self.nodes.get_mut(&name)
                && let Some(write) = node.write(&name, &self.rules, now)
            {
                node.begin_write();
                return Some(write);
            }
        }
        None
    }

    /// Takes in how a write went.
    pub fn written(&mut self, write: &Write, outcome: &WriteOutcome, now: Now) {
        self.learn_gate(write, outcome, now.instant);
        self.touch(&write.node, now.instant).end_write(write, outcome, now);
    }

    /// The node, made due.
    fn touch(&mut self, name: &Name, now: Instant) -> &mut Node {
        self.timers.set(name, Some(now));
        self.nodes.entry(name.clone()).or_default()
    }

    fn touch_all(&mut self, now: Instant) {
        self.nodes.keys().for_each(|name| self.timers.set(name, Some(now)));
    }
}
