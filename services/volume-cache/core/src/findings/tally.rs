//! What the findings of one cause add up to, kept in step as they come and go.

use std::collections::BTreeMap;
use std::hash::Hash;

use foldhash::HashMap;
use jiff::Timestamp;
use moorage_model::name::key;
use moorage_model::{Key, Name};
use moorage_proto::time::from_timestamp;
use moorage_proto::volumecache::v1::{FindingReason, FindingTotals, Severity, SubjectKind};

use super::finding::Found;
use crate::links::Edit;

/// Each map has how many findings there are of each of its keys.
#[derive(Debug, Default)]
pub struct Tally {
    pub findings: i32,
    critical: i32,
    pub ignored: i32,
    /// Those whose data is only on the lost nodes.
    pub pinned: i32,
    /// Those that fencing would free.
    pub movable: i32,
    claims: HashMap<Key, i32>,
    pods: HashMap<Key, i32>,
    nodes: HashMap<Name, i32>,
    namespaces: HashMap<Name, i32>,
    beginnings: BTreeMap<Timestamp, i32>,
}

fn count<K: Clone + Eq + Hash>(counts: &mut HashMap<K, i32>, key: K, step: i32) {
    let count = counts.entry(key.clone()).or_default();
    *count += step;
    if *count == 0 {
        counts.remove(&key);
    }
}

impl Tally {
    pub fn of<'a>(children: impl IntoIterator<Item = &'a Found>) -> Self {
        let mut tally = Self::default();
        children.into_iter().for_each(|child| tally.edit(Edit::Link, child));
        tally
    }

    pub fn edit(&mut self, edit: Edit, child: &Found) {
        let (finding, step) = (&child.finding, if edit == Edit::Link { 1 } else { -1 });
        for (total, counts) in [
            (&mut self.findings, true),
            (&mut self.critical, finding.severity() == Severity::Critical),
            (&mut self.ignored, finding.ignored),
            (&mut self.pinned, finding.reason() == FindingReason::PinnedToLostNodes),
            (&mut self.movable, !finding.kubectl_command.is_empty()),
        ] {
            *total += step * i32::from(counts);
        }
        for object in child.objects() {
            if let Some(namespace) = Name::non_empty(&object.namespace) {
                count(&mut self.namespaces, namespace, step);
            }
            let counts = match object.kind() {
                SubjectKind::Claim => &mut self.claims,
                SubjectKind::Pod => &mut self.pods,
                SubjectKind::Node => &mut self.nodes,
                _ => continue,
            };
            count(counts, key(&object.namespace, &object.name), step);
        }
        if let Some(since) = finding.since.and_then(from_timestamp) {
            let count = self.beginnings.entry(since).or_default();
            *count += step;
            if *count == 0 {
                self.beginnings.remove(&since);
            }
        }
    }

    /// When the oldest began.
    pub fn since(&self) -> Option<Timestamp> {
        self.beginnings.keys().next().copied()
    }

    pub fn totals(&self) -> FindingTotals {
        FindingTotals {
            findings: self.findings,
            critical: self.critical,
            claims: self.claims.len() as i32,
            pods: self.pods.len() as i32,
            nodes: self.nodes.len() as i32,
            namespaces: self.namespaces.len() as i32,
            ignored: self.ignored,
        }
    }
}
