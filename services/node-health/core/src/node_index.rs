//! The nodes, and how long each has been as it is.
//!
//! A Node only says when its Ready condition last changed, so a move between False and Unknown
//! hides when it stopped being Ready. The index remembers: a [`Downtime`] runs from one Ready to the
//! next. It also keeps a deleted node until its deletion is on record. A stand-in for a deleted
//! node is kept apart, and counts as no node.

use std::collections::HashMap;

use jiff::Timestamp;
use moorage_model::Name;

use crate::live::{Heartbeats, Pod};
use crate::node::{Node, Reading};
use crate::proof::shutdown_taint;
use crate::settings::Settings;
use crate::taint::{OutOfService, Taint};

/// Bounds the memory of a node that moves between False and Unknown for ever.
const MOST_READINGS: usize = 64;

/// An unbroken time of not being Ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Downtime {
    /// The readings seen, of which there is at least one. The first is always kept.
    readings: Vec<Reading>,
    /// Nothing from before the first reading can be part of this downtime.
    pub start_known: bool,
}

impl Downtime {
    /// Whether an episode whose node was last seen as `reading` is this downtime.
    pub fn includes(&self, reading: &Reading) -> bool {
        self.readings.contains(reading)
            || (!self.start_known && self.readings[0].continues(reading))
    }

    /// The Node no longer shows when the downtime began.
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
pub struct TrackedNode {
    pub node: Node,
    /// Since when it has been Ready, or has not. Never later than when that was first seen.
    pub since: Timestamp,
    /// Since when this replica has itself seen it so. No other machine's clock moves this.
    pub seen: Timestamp,
    /// Set while it is not Ready.
    pub downtime: Option<Downtime>,
    /// When the cloud provider's shutdown taint came, if that is known to be during this downtime.
    pub shut_down_at: Option<Timestamp>,
    /// The kubelet's heartbeats, as first read after that taint came, or else after this reading.
    pub baseline: Option<Heartbeats>,
}

/// Whether every change of a node since its last version has been seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Continuity {
    /// From a watch.
    Continuous,
    /// From a list.
    AfterGap,
}

impl TrackedNode {
    /// When the cloud provider said that the node is off, if that counts as proof.
    pub fn shutdown_proof(&self, settings: &Settings) -> Option<Timestamp> {
        self.shut_down_at.filter(|_| shutdown_taint::is_trusted(settings, &self.node))
    }

    fn new(node: Node, before: Option<Self>, continuity: Continuity, now: Timestamp) -> Self {
        let reading = node.reading;
        let claimed = reading.transition_time.map_or(now, |time| time.min(now));
        let begin = |start_known| Some(Downtime { readings: vec![reading], start_known });
        let earlier = before.as_ref().map(|before| (&before.node, before.shut_down_at));
        let shut_down_at = shutdown_taint::arrival(earlier, &node, now)
            .filter(|_| continuity == Continuity::Continuous);
        let same_baseline = |before: &&Self| {
            before.shut_down_at == shut_down_at
                && (shut_down_at.is_some() || before.node.reading == reading)
        };
        let baseline = before.as_ref().filter(same_baseline).and_then(|before| before.baseline);
        let (since, seen, downtime) = match before {
            None if node.is_ready() => (claimed, now, None),
            None => (claimed, now, begin(false)),
            Some(before) if node.is_ready() => {
                let steady = before.node.reading == reading && before.node.boot_id == node.boot_id;
                if steady { (before.since, before.seen, None) } else { (now, now, None) }
            }
            Some(Self { node: last, since, seen, downtime: Some(mut downtime), .. })
                if continuity == Continuity::Continuous || reading.continues(&last.reading) =>
            {
                downtime.extend(reading);
                (since.min(claimed), seen, Some(downtime))
            }
            Some(_) => (claimed, now, begin(true)),
        };
        Self { node, since, seen, downtime, shut_down_at, baseline }
    }
}

/// A deleted node as it last was.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeletedNode {
    pub tracked: TrackedNode,
    pub time: Timestamp,
}

/// How many of some nodes are down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub down: usize,
    pub all: usize,
}

/// Every node, by name.
#[derive(Debug, Default)]
pub struct NodeIndex {
    present: HashMap<Name, TrackedNode>,
    deleted: HashMap<Name, DeletedNode>,
    stand_ins: HashMap<Name, Node>,
    /// The present nodes by zone. Those without one are under the empty name.
    zones: HashMap<Name, Count>,
}

impl NodeIndex {
    /// Takes in a Node, and returns whether that changed anything.
    pub fn observe(
        &mut self,
        name: &Name,
        node: Node,
        continuity: Continuity,
        now: Timestamp,
    ) -> bool {
        if node.is_stand_in() {
            self.remove(name, now);
            self.stand_ins.insert(name.clone(), node);
            return true;
        }
        self.stand_ins.remove(name);
        match self.present.get(name) {
            Some(known) if known.node == node => return false,
            Some(known) if known.node.uid != node.uid => self.remove(name, now),
            _ => {}
        }
        let before = self.take(name);
        let count = self.zones.entry(node.zone.clone()).or_default();
        count.down += usize::from(!node.is_ready());
        count.all += 1;
        self.present.insert(name.clone(), TrackedNode::new(node, before, continuity, now));
        true
    }

    /// Takes in a deletion.
    pub fn remove(&mut self, name: &Name, now: Timestamp) {
        self.stand_ins.remove(name);
        if let Some(tracked) = self.take(name) {
            self.deleted.insert(name.clone(), DeletedNode { tracked, time: now });
        }
    }

    fn take(&mut self, name: &str) -> Option<TrackedNode> {
        let tracked = self.present.remove(name)?;
        let count = self.zones.get_mut(&tracked.node.zone)?;
        count.down -= usize::from(!tracked.node.is_ready());
        count.all -= 1;
        Some(tracked)
    }

    /// Drops a deletion that is on record.
    pub fn forget_deleted(&mut self, name: &str) {
        self.deleted.remove(name);
    }

    pub fn get(&self, name: &str) -> Option<&TrackedNode> {
        self.present.get(name)
    }

    pub fn stand_in(&self, name: &str) -> Option<&Node> {
        self.stand_ins.get(name)
    }

    /// Takes `heartbeats` as the baseline of a node that is still as `asked` for.
    pub fn set_baseline(&mut self, name: &str, asked: &TrackedNode, heartbeats: Heartbeats) {
        if let Some(tracked) = self.present.get_mut(name).filter(|tracked| *tracked == asked) {
            tracked.baseline = Some(heartbeats);
        }
    }

    /// Forgets what can only be relied on within one term as leader.
    pub fn forget_baselines(&mut self) {
        for tracked in self.present.values_mut() {
            (tracked.shut_down_at, tracked.baseline) = (None, None);
        }
    }

    /// The nodes that take pods, whichever those are.
    pub fn destinations(&self) -> impl Iterator<Item = (&Name, &Node)> {
        self.present.iter().map(|(name, it)| (name, &it.node)).filter(|(_, node)| node.takes_pods())
    }

    /// Those of them whose taints all of `pods`, which are on the node `from`, tolerate. Where no
    /// pod is left to tell, the taints of that node count as tolerated.
    pub fn destinations_for(&self, from: &str, pods: &[Pod]) -> Vec<&Name> {
        let pods: Vec<_> = pods.iter().filter(|pod| pod.is_to_go(&OutOfService::Absent)).collect();
        let is_tolerated = |taint: &Taint| match pods[..] {
            [] => self.get(from).is_some_and(|it| it.node.reserved_by.contains(taint)),
            _ => pods.iter().all(|pod| pod.tolerations.iter().any(|it| taint.is_tolerated_by(it))),
        };
        let open =
            self.destinations().filter(|(_, node)| node.reserved_by.iter().all(is_tolerated));
        open.map(|(name, _)| name).collect()
    }

    pub fn deletion(&self, name: &str) -> Option<&DeletedNode> {
        self.deleted.get(name)
    }

    /// The names of the nodes, present or deleted.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.present.keys().chain(self.deleted.keys()).chain(self.stand_ins.keys())
    }

    /// Counts the present nodes of `zone`, or of the cluster.
    pub fn count(&self, zone: Option<&str>) -> Count {
        let counts = self.zones.iter().filter(|(name, _)| zone.is_none_or(|zone| zone == &***name));
        counts.fold(Count::default(), |sum, (_, one)| Count {
            down: sum.down + one.down,
            all: sum.all + one.all,
        })
    }
}

#[cfg(test)]
mod tests {
    use Continuity::{AfterGap, Continuous};

    use super::*;
    use crate::node::Health::{self, NotReady, Ready, Unreachable, Unreported};

    /// Health, its transition time, when it is seen, and how.
    type Seen = (Health, Option<i64>, i64, Continuity);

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
        for (case, versions, since) in cases {
            let mut index = NodeIndex::default();
            for &(health, time, now, continuity) in versions {
                let reading = Reading { health, transition_time: time.map(at) };
                index.observe(
                    &"n".into(),
                    Node { reading, ..Node::default() },
                    continuity,
                    at(now),
                );
            }
            assert_eq!(index.get("n").unwrap().since, at(since), "{case}");
        }
    }

    #[test]
    fn a_node_whose_taint_the_pods_do_not_tolerate_is_no_destination() {
        let mut index = NodeIndex::default();
        for (name, ready, key) in [
            ("failed", "Unknown", "pool"),
            ("sibling", "True", "pool"),
            ("master", "True", "node-role.kubernetes.io/control-plane"),
            ("plain", "True", "node.kubernetes.io/disk-pressure"),
        ] {
            let node = serde_json::json!({
                "spec": {"taints": [{"key": key, "effect": "NoSchedule"}]},
                "status": {"conditions": [{"type": "Ready", "status": ready}]},
            });
            let node = Node::from(&serde_json::from_value(node).unwrap());
            index.observe(&name.into(), node, Continuous, Timestamp::UNIX_EPOCH);
        }
        let pod = |key: &str| {
            let toleration = serde_json::json!({"key": key, "operator": "Exists"});
            let tolerations = vec![serde_json::from_value(toleration).unwrap()];
            Pod { holds_volumes: true, tolerations, ..Pod::default() }
        };
        for (pods, expected) in [
            (vec![], "plain sibling"),
            (vec![pod("other")], "plain"),
            (vec![pod("pool")], "plain sibling"),
            (vec![pod("node-role.kubernetes.io/control-plane")], "master plain"),
            (vec![pod("pool"), pod("other")], "plain"),
        ] {
            let mut names: Vec<_> =
                index.destinations_for("failed", &pods).into_iter().map(Name::as_str).collect();
            names.sort_unstable();
            assert_eq!(names.join(" "), expected, "{pods:?}");
        }
    }

    #[test]
    fn a_shutdown_taint_is_fresh_only_if_it_came_while_the_node_was_down() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let node = |health, shut_down| Node {
            reading: Reading { health, transition_time: Some(at(10)) },
            shut_down,
            ..Node::default()
        };
        let (bare, tainted) = (node(Unreachable, false), node(Unreachable, true));
        let cases = [
            ("seen to come", vec![bare.clone(), tainted.clone()], Some(20)),
            ("there from the first", vec![tainted.clone()], None),
            ("left from Ready", vec![bare.clone(), node(Ready, true), tainted.clone()], None),
            ("gone again", vec![bare.clone(), tainted, bare], None),
        ];
        for (case, versions, fresh) in cases {
            let mut index = NodeIndex::default();
            for node in versions {
                index.observe(&"n".into(), node, Continuous, at(20));
            }
            assert_eq!(index.get("n").unwrap().shut_down_at, fresh.map(at), "{case}");
            assert_eq!(index.count(None), Count { down: 1, all: 1 });
        }
    }
}
