//! The core: observations and the time in; polls, writes and Events out.
//!
//! ```text
//! Fleet ── Rules: each driver's period, the feature gate, the slots in use
//!   └── Node: its CSINode, its agents, one write at a time
//!         └── Limit, per driver: the last reading, and a Schedule while it is polled
//! ```
//!
//! An input only records a fact and makes its node due. [`Fleet::advance`] then works out from the
//! facts what should be running, so the order of inputs does not matter. Each node has one timer.

mod limit;
mod node;
mod report;
mod schedule;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use moorage_model::Name;
use moorage_model::attach_limit::Period;
use moorage_runtime::events::Notice;
use moorage_runtime::queue::Timers;

use self::limit::Setting;
use self::node::{Agent, Node};
pub use self::report::Filter;
use crate::csi_node::{CsiNode, Edit, Listing, Write};

/// How long what was learned of the feature gate is believed, if nothing casts doubt on it sooner.
const GATE_MEMORY: Duration = Duration::from_secs(600);

/// One moment, on the clock for timers and on the clock for people.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub instant: Instant,
    pub time: Timestamp,
}

impl Now {
    pub fn read() -> Self {
        Self { instant: Instant::now(), time: Timestamp::now() }
    }
}

/// One call of `NodeGetInfo`, through the agent in `session`.
#[derive(Clone, Debug)]
pub struct Poll {
    pub session: u64,
    pub driver: Name,
    pub id: u64,
}

/// What is to be done now, apart from writes, which are taken as there is room for them.
#[derive(Debug, Default)]
pub struct Orders {
    pub polls: Vec<Poll>,
    pub notices: Vec<Notice>,
}

/// How a write went.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Stored,
    /// The CSINode has changed or gone.
    Outdated,
    /// The API server has `MutableCSINodeAllocatableCount` off.
    CountIsFixed,
    Failed(String),
}

/// Slots in use, by node and driver.
pub type Usage = HashMap<Name, Vec<(Name, i32)>>;

/// What the API server last did with a change of count.
#[derive(Clone, Copy, Debug)]
struct Gate {
    open: bool,
    learned: Instant,
}

/// What holds for every node.
#[derive(Debug)]
struct Rules {
    observe_only: bool,
    /// How long a plugin may take.
    timeout: Duration,
    /// An entry for each CSIDriver.
    periods: HashMap<Name, Period>,
    gate: Option<Gate>,
    /// The slots in use, or why they are unknown.
    usage: Result<Usage, String>,
}

impl Rules {
    fn count_is_fixed(&self) -> bool {
        self.gate.is_some_and(|gate| !gate.open)
    }

    fn setting(&self, driver: &str, listing: Option<Listing>) -> Setting<'_> {
        Setting {
            listing,
            period: self.periods.get(driver),
            count_is_fixed: self.count_is_fixed(),
            observe_only: self.observe_only,
        }
    }

    fn used(&self, node: &str, driver: &str) -> Option<i32> {
        let mut slots = self.usage.as_ref().ok()?.get(node).into_iter().flatten();
        Some(slots.find(|(name, _)| name.as_str() == driver).map_or(0, |(_, used)| *used))
    }
}

/// Every node's attach limits.
#[derive(Debug)]
pub struct Fleet {
    rules: Rules,
    nodes: BTreeMap<Name, Node>,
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
            Some(Period::Field(_)) => self.doubt_gate(),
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
        node.meet_plugins();
    }

    /// The agent in `session` is gone.
    pub fn end_session(&mut self, name: &Name, session: u64, now: Instant) {
        let node = self.touch(name, now);
        node.agents.retain(|agent| agent.session != session);
        node.meet_plugins();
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
            limit.nudge(now);
            self.timers.set(name, Some(now));
        }
    }

    /// Someone asks for a poll now, and for another try at whatever was given up.
    pub fn refresh(&mut self, filter: Filter, now: Instant) {
        self.doubt_gate();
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
    pub fn doubt_gate(&mut self) {
        self.rules.gate = None;
    }

    /// Learns the feature gate from how a write, or a dry run of one, went.
    pub fn learn_gate(&mut self, write: &Write, verdict: &Verdict, now: Instant) {
        let open = match verdict {
            Verdict::Stored if write.changes_count() => true,
            Verdict::CountIsFixed => false,
            _ => return,
        };
        self.rules.gate = Some(Gate { open, learned: now });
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
            let (driver, listing) = record.listings.first_key_value()?;
            let other = if listing.count == Some(1) { 2 } else { 1 };
            let edits = vec![(driver.clone(), Edit::Count(Some(other)))];
            Some(Write { node: name.clone(), version: record.version.clone(), edits })
        })
    }

    /// Does what is due.
    pub fn advance(&mut self, now: Now) -> Orders {
        self.rules.gate.take_if(|gate| now.instant >= gate.learned + GATE_MEMORY);
        let mut orders = Orders::default();
        for name in self.timers.due(now.instant).cloned().collect::<Vec<_>>() {
            let Some(node) = self.nodes.get_mut(&name) else { continue };
            let wake = node.advance(&name, &self.rules, now, &mut self.random, &mut orders);
            if node.write(&name, &self.rules, now.instant).is_some() {
                self.unwritten.insert(name.clone());
            }
            let gone = node.record.is_none() && node.agents.is_empty();
            self.timers.set(&name, wake.filter(|_| !gone));
            if gone {
                self.nodes.remove(&name);
            }
        }
        orders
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
    pub fn written(&mut self, write: &Write, verdict: &Verdict, now: Now) {
        self.learn_gate(write, verdict, now.instant);
        self.touch(&write.node, now.instant).end_write(write, verdict, now);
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
