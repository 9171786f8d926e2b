//! The findings that a list asks for, open or cleared: filtered, counted, and grouped by cause.

use std::cmp::Reverse;

use foldhash::HashMap;
use jiff::Timestamp;
use moorage_proto::time::timestamp;
use moorage_proto::volumecache::v1::{Finding, FindingGroup, ListFindingsRequest, Severity};
use prost::Message;

use super::finding::Found;
use super::index::FindingIndex;
use crate::cache::ALL;

/// A cause with more findings than this is shown, and alerted on, in their place.
pub const MOST_UNGROUPED: usize = 3;
/// What the groups of a reply may take, beside a page of 3 MiB.
const MOST_GROUP_BYTES: usize = 768 << 10;

/// A finding in a list.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// Its place in the list.
    pub key: &'a str,
    pub found: &'a Found,
    pub parent: Option<&'a Found>,
    pub(super) opened: Option<Timestamp>,
    pub(super) cleared: Option<Timestamp>,
}

impl Entry<'_> {
    /// The finding as it reads at `now`, or as it read when it cleared.
    pub fn at(&self, now: Timestamp) -> Finding {
        let finding = self.found.at(self.cleared.unwrap_or(now));
        Finding {
            parent_id: self.parent.map_or(finding.parent_id.clone(), |it| it.finding.id.clone()),
            remaining: finding.remaining.filter(|_| self.cleared.is_none()),
            open_time: self.opened.map(timestamp),
            clear_time: self.cleared.map(timestamp),
            ..finding
        }
    }

    fn parent_id(&self) -> &str {
        self.parent.map_or("", |parent| &parent.finding.id)
    }

    fn is_critical(&self) -> bool {
        self.found.finding.severity() == Severity::Critical
    }
}

/// All pages of a list.
#[derive(Default)]
pub struct Selection<'a> {
    /// The findings that are in no group, in order of key.
    pub entries: Vec<Entry<'a>>,
    pub groups: Vec<FindingGroup>,
    pub count: i32,
    pub critical: i32,
    pub ignored: i32,
    pub other_severity: i32,
}

impl<'a> Selection<'a> {
    /// `all` are those of the request's namespace, in order of key.
    pub(super) fn new(
        all: impl Iterator<Item = Entry<'a>>,
        request: &ListFindingsRequest,
        now: Timestamp,
    ) -> Self {
        let mut selection = Self::default();
        for entry in all {
            let finding = &entry.found.finding;
            if !request.parent_id.is_empty() && entry.parent_id() != request.parent_id {
                continue;
            }
            let hidden = finding.ignored && !request.include_ignored;
            if request.severity != 0 && finding.severity != request.severity {
                selection.other_severity += i32::from(!hidden);
                continue;
            }
            selection.ignored += i32::from(finding.ignored);
            if !hidden {
                selection.count += 1;
                selection.critical += i32::from(entry.is_critical());
                selection.entries.push(entry);
            }
        }
        if request.grouped {
            selection.group(now);
        }
        selection
    }

    fn group(&mut self, now: Timestamp) {
        let mut causes: HashMap<&str, Vec<&Entry>> = HashMap::default();
        for entry in self.entries.iter().filter(|entry| entry.parent.is_some()) {
            causes.entry(entry.parent_id()).or_default().push(entry);
        }
        let mut causes: Vec<_> =
            causes.into_iter().filter(|(_, children)| children.len() > MOST_UNGROUPED).collect();
        causes.sort_by_cached_key(|(id, children)| {
            (Reverse((children.iter().any(|it| it.is_critical()), children.len())), *id)
        });
        let mut bytes = 0;
        let groups = causes.iter().filter_map(|(_, children)| group(children, now));
        let fits = |group: &FindingGroup| {
            bytes += group.encoded_len();
            bytes <= MOST_GROUP_BYTES
        };
        self.groups = groups.take_while(fits).collect();
        let parents = self.groups.iter().filter_map(|group| group.parent.as_ref());
        let grouped: foldhash::HashSet<_> = parents.map(|parent| &*parent.id).collect();
        self.entries.retain(|entry| !grouped.contains(entry.parent_id()));
    }
}

fn group(children: &[&Entry], now: Timestamp) -> Option<FindingGroup> {
    let parents = children.iter().filter_map(|child| child.parent);
    let parent = Entry {
        found: parents.max_by_key(|parent| parent.size())?,
        parent: None,
        opened: children.iter().map(|child| child.opened).min()?,
        cleared: children.iter().map(|child| child.cleared).max()?,
        key: "",
    };
    let mut reasons = foldhash::HashSet::default();
    let (first, others): (Vec<&Entry>, Vec<_>) =
        children.iter().partition(|child| reasons.insert(child.found.finding.reason));
    Some(FindingGroup {
        parent: Some(parent.at(now)),
        finding_count: children.len() as i32,
        critical_count: children.iter().filter(|child| child.is_critical()).count() as i32,
        examples: first.iter().chain(&others).take(MOST_UNGROUPED).map(|it| it.at(now)).collect(),
    })
}

impl Found {
    /// How many findings it stands for, if it is a parent.
    pub(super) fn size(&self) -> usize {
        self.finding.totals.map_or(0, |totals| totals.findings as usize)
    }
}

impl FindingIndex {
    /// The open findings that `request` asks for, the worst first.
    pub fn select(&self, request: &ListFindingsRequest, now: Timestamp) -> Selection<'_> {
        let entries = self.list(&request.namespace, ALL).map(|(key, found)| {
            let parent = self.parent(found).map(|parent| &**parent);
            Entry { key, found, parent, opened: None, cleared: None }
        });
        Selection::new(entries, request, now)
    }
}
