//! Every node with its target and its last check: who may be powered off, and whose check is due.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use moorage_model::{Name, wire};
use moorage_proto::fencer::v1::{FenceTarget, FenceTargetState as State};

use super::config::Config;
use super::protocol::Power;
use super::target::Target;

/// How soon a check that found something wrong is repeated. BMCs lock out quicker retries.
const RECHECK: Duration = Duration::from_secs(300);
const OPT_OUT: &str = "moorage.io/failover";

/// What the fencer reads of a Node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    uid: String,
    provider_id: String,
    ready: bool,
    opted_out: bool,
}

impl From<wire::Node> for Node {
    fn from(node: wire::Node) -> Self {
        let marks = [&node.metadata.labels, &node.metadata.annotations];
        Self {
            ready: node.ready_condition().is_some_and(|ready| ready.status == "True"),
            opted_out: marks.iter().any(|it| it.get(OPT_OUT).is_some_and(|it| it == "disabled")),
            uid: node.metadata.uid.to_string(),
            provider_id: node.spec.provider_id.to_string(),
        }
    }
}

/// Why a node is not powered off.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it has no target: {0}")]
    NoTarget(String),
    #[error("node {0} has the same target")]
    Shared(Name),
    #[error("a newer Node of that name is Ready")]
    Replaced,
    #[error("its target was off while it was Ready, so the target is likely another machine")]
    OffButReady,
}

/// One run of `status`.
pub struct Check {
    pub outcome: Result<Power, String>,
    /// Whether the node was Ready when the run began.
    pub was_ready: bool,
    pub ended: Instant,
    pub time: Timestamp,
}

struct Entry {
    target: Result<Arc<Target>, String>,
    shared_with: Option<Name>,
    ready: bool,
    check: Option<Check>,
    /// The target's power when it was last learnt with the node Ready.
    while_ready: Option<Power>,
}

pub struct Inventory {
    config: Config,
    nodes: BTreeMap<Name, Node>,
    entries: BTreeMap<Name, Entry>,
}

impl Inventory {
    pub fn new(config: Config) -> Self {
        let mut inventory = Self { config, nodes: BTreeMap::new(), entries: BTreeMap::new() };
        inventory.rebuild();
        inventory
    }

    /// Applies changes of Nodes, where `None` is a deletion.
    pub fn apply(&mut self, changes: impl IntoIterator<Item = (Name, Option<Node>)>) {
        let mut changed = false;
        for (name, node) in changes {
            changed |= self.nodes.get(&name) != node.as_ref();
            match node {
                Some(node) => self.nodes.insert(name, node),
                None => self.nodes.remove(&name),
            };
        }
        if changed {
            self.rebuild();
        }
    }

    fn rebuild(&mut self) {
        let (mut old, absent) = (std::mem::take(&mut self.entries), Node::default());
        let mut by_address = HashMap::<String, Vec<(&Name, Arc<Target>)>>::new();
        let unlisted = self.config.nodes().filter(|name| !self.nodes.contains_key(*name));
        for (name, node) in self.nodes.iter().chain(unlisted.map(|name| (name, &absent))) {
            let target = self.config.target(name, &node.provider_id).map(Arc::new);
            match &target {
                Ok(target) => target.addresses().into_iter().for_each(|address| {
                    by_address.entry(address).or_default().push((name, target.clone()));
                }),
                Err(_) if node.opted_out => continue,
                Err(_) => {}
            }
            let kept = old.remove(name).filter(|it| it.target == target);
            let (check, while_ready) = kept.map_or((None, None), |it| (it.check, it.while_ready));
            let entry = Entry { target, shared_with: None, ready: node.ready, check, while_ready };
            self.entries.insert(name.clone(), entry);
        }
        for group in by_address.values() {
            for (name, target) in group {
                let other = group.iter().find(|(other, it)| other != name && it.overlaps(target));
                if let Some(((other, _), entry)) = other.zip(self.entries.get_mut(*name)) {
                    entry.shared_with = Some((*other).clone());
                }
            }
        }
    }

    /// The target to power off for the Node `uid`, which may have been deleted.
    pub fn resolve(
        &self,
        node: &str,
        uid: &str,
        provider_id: &str,
    ) -> Result<Arc<Target>, Refusal> {
        let target = self.config.target(node, provider_id).map_err(Refusal::NoTarget)?;
        // One that is not Ready may be a stand-in for the deleted Node.
        if self.nodes.get(node).is_some_and(|current| current.ready && current.uid != uid) {
            return Err(Refusal::Replaced);
        }
        let own = self.entries.get(node).filter(|it| it.target.as_deref() == Ok(&target));
        if own.is_some_and(|it| it.while_ready == Some(Power::Off)) {
            return Err(Refusal::OffButReady);
        }
        let mut others = self.entries.iter().filter(|(other, _)| other.as_str() != node);
        match others.find(|(_, entry)| entry.target.as_ref().is_ok_and(|it| it.overlaps(&target))) {
            Some((other, _)) => Err(Refusal::Shared(other.clone())),
            None => Ok(Arc::new(target)),
        }
    }

    /// The target to ask about `node`, and whether the node is Ready.
    pub fn to_check(&self, node: &str) -> Option<(Arc<Target>, bool)> {
        let entry = self.entries.get(node).filter(|entry| entry.shared_with.is_none())?;
        Some((entry.target.clone().ok()?, entry.ready))
    }

    /// Keeps `check`, unless the node's target has changed meanwhile.
    pub fn record(&mut self, node: &str, target: &Target, check: Check) {
        let entry = self.entries.get_mut(node);
        if let Some(entry) = entry.filter(|entry| entry.target.as_deref() == Ok(target)) {
            if let (Ok(power), true) = (&check.outcome, check.was_ready && entry.ready) {
                entry.while_ready = Some(*power);
            }
            entry.check = Some(check);
        }
    }

    /// The nodes whose check is due.
    pub fn due(&self, period: Duration, now: Instant) -> Vec<Name> {
        let is_due = |entry: &Entry| {
            let wait = match entry.state() {
                State::On | State::Off => period,
                State::Failing | State::OffButReady => period.min(RECHECK),
                state => return state == State::Unchecked,
            };
            entry.check.as_ref().is_none_or(|check| now.duration_since(check.ended) >= wait)
        };
        self.entries.iter().filter(|(_, it)| is_due(it)).map(|(name, _)| name.clone()).collect()
    }

    pub fn states(&self) -> impl Iterator<Item = State> {
        self.entries.values().map(Entry::state)
    }

    pub fn get(&self, node: &str) -> Option<FenceTarget> {
        Some(self.entries.get(node)?.describe(node))
    }

    pub fn list<'a>(
        &'a self,
        range: (Bound<&str>, Bound<&str>),
    ) -> impl Iterator<Item = (&'a str, FenceTarget)> + use<'a> {
        self.entries
            .range::<str, _>(range)
            .map(|(name, entry)| (name.as_str(), entry.describe(name)))
    }
}

impl Entry {
    fn state(&self) -> State {
        match self.check.as_ref().map(|check| (&check.outcome, check.was_ready)) {
            _ if self.target.is_err() => State::NoTarget,
            _ if self.shared_with.is_some() => State::Shared,
            Some((Err(_), _)) => State::Failing,
            _ if self.while_ready == Some(Power::Off) => State::OffButReady,
            // A node that has come or gone since may have been switched on or off.
            Some((Ok(_), was_ready)) if was_ready != self.ready => State::Unchecked,
            Some((Ok(Power::On), _)) => State::On,
            Some((Ok(Power::Off), _)) => State::Off,
            None => State::Unchecked,
        }
    }

    fn describe(&self, node: &str) -> FenceTarget {
        let state = self.state();
        let message = match (&self.target, &self.shared_with, &self.check) {
            (Err(why), ..) => why.clone(),
            (_, Some(other), _) => Refusal::Shared(other.clone()).to_string(),
            (.., Some(Check { outcome: Err(why), .. })) => why.clone(),
            _ if state == State::OffButReady => {
                "the target was off while the node was Ready; check that it is this node's machine"
                    .into()
            }
            _ => String::new(),
        };
        FenceTarget {
            node: node.into(),
            agent: self.target.as_ref().map(|target| target.agent.clone()).unwrap_or_default(),
            state: state.into(),
            message,
            check_time: self.check.as_ref().map(|it| moorage_proto::time::timestamp(it.time)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn inventory() -> Inventory {
        let file = "targets:
          - {agent: fence_a, nodes: {own: {ip: a}, twin: {ip: b}, fixed: {plug: i-9}}}
          - {agent: fence_b, nodes: {other-twin: {ip: b}}}
          - {agent: fence_c, providerID: 'vm://(?<id>.+)', options: {plug: '${id}'}}";
        Inventory::new(Config::parse(file.as_bytes(), "".as_ref()).unwrap())
    }

    fn node(name: &str, provider_id: &str, ready: bool) -> (Name, Option<Node>) {
        let node =
            Node { uid: "uid".into(), provider_id: provider_id.into(), ready, opted_out: false };
        (Name::new(name), Some(node))
    }

    #[test]
    fn only_a_machine_that_is_this_nodes_alone_is_powered_off() {
        let mut inventory = inventory();
        inventory.apply([
            node("own", "", true),
            node("a", "vm://i-1", true),
            node("b", "vm://i-1", false),
        ]);
        let shared = |other| Some(Refusal::Shared(Name::new(other)));
        for (node, uid, provider_id, refusal) in [
            ("own", "uid", "vm://i-1", None),
            ("deleted", "gone", "vm://i-2", None),
            ("b", "gone", "vm://i-2", None),
            ("own", "gone", "", Some(Refusal::Replaced)),
            ("twin", "uid", "", shared("other-twin")),
            ("b", "uid", "vm://i-1", shared("a")),
            ("deleted", "gone", "vm://i-9", shared("fixed")),
        ] {
            assert_eq!(inventory.resolve(node, uid, provider_id).err(), refusal, "{node}");
        }
        assert!(matches!(inventory.resolve("stranger", "uid", ""), Err(Refusal::NoTarget(_))));
        assert_eq!(inventory.get("a").unwrap().state(), State::Shared);
        inventory.apply([(Name::new("a"), None)]);
        assert!(inventory.resolve("b", "uid", "vm://i-1").is_ok());
    }

    #[test]
    fn a_check_is_due_by_its_result_and_holds_only_for_its_target_and_readiness() {
        let (mut inventory, start) = (inventory(), Instant::now());
        for (outcome, ready, state, wait) in [
            (Ok(Power::Off), true, State::OffButReady, RECHECK),
            (Ok(Power::On), true, State::On, HOUR),
            (Err("dead".into()), true, State::Failing, RECHECK),
            (Ok(Power::Off), false, State::Off, HOUR),
        ] {
            inventory.apply([node("a", "vm://i-1", ready)]);
            let (target, was_ready) = inventory.to_check("a").unwrap();
            let check = Check { outcome, was_ready, ended: start, time: Timestamp::UNIX_EPOCH };
            inventory.record("a", &target, check);
            assert_eq!(inventory.get("a").unwrap().state(), state);
            let due = |after| inventory.due(HOUR, start + after).contains(&Name::new("a"));
            assert!(due(wait) && !due(wait - Duration::from_secs(1)), "{state:?}");
        }
        for change in [node("a", "vm://i-1", true), node("a", "vm://i-2", false)] {
            inventory.apply([change]);
            assert_eq!(inventory.due(HOUR, start), ["a", "fixed", "own"].map(Name::new));
        }
    }

    #[test]
    fn a_target_that_was_off_under_a_ready_node_gives_no_proof_until_it_is_on_under_one() {
        let mut inventory = inventory();
        for (outcome, ready, refused) in [
            (Ok(Power::Off), false, false),
            (Ok(Power::Off), true, true),
            (Ok(Power::Off), false, true),
            (Err("dead".into()), true, true),
            (Ok(Power::On), false, true),
            (Ok(Power::On), true, false),
            (Ok(Power::Off), true, true),
        ] {
            inventory.apply([node("a", "vm://i-1", ready)]);
            let (target, was_ready) = inventory.to_check("a").unwrap();
            let (ended, time) = (Instant::now(), Timestamp::UNIX_EPOCH);
            inventory.record("a", &target, Check { outcome, was_ready, ended, time });
            let refusal = inventory.resolve("a", "uid", "vm://i-1").err();
            assert_eq!(refusal, refused.then_some(Refusal::OffButReady));
        }
        inventory.apply([node("a", "vm://i-2", false)]);
        assert!(inventory.resolve("a", "uid", "vm://i-2").is_ok());
    }

    #[test]
    fn a_node_without_a_target_is_shown_unless_it_has_opted_out() {
        let mut inventory = inventory();
        let opted_out = Node { opted_out: true, ..Node::default() };
        inventory.apply([node("bare", "", true), (Name::new("control"), Some(opted_out))]);
        assert_eq!(inventory.get("bare").unwrap().state(), State::NoTarget);
        assert_eq!(inventory.get("control"), None);
    }
}
