//! All that a replica knows, and which nodes it has news of.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use moorage_model::Name;

use crate::book::Book;
use crate::episode::Case;
use crate::node::Node;
use crate::record::{Cause, Record};
use crate::roster::{Roster, Sighting};

#[derive(Default)]
pub struct State {
    pub roster: Roster,
    pub book: Book,
    /// The nodes that, by volume-cache, do not exist and yet have volumes.
    missing: HashSet<Name>,
    /// The nodes whose case changed since the leader last asked. Only a leader collects them.
    news: Option<HashSet<Name>>,
}

impl State {
    pub fn observe_node(&mut self, name: &Name, node: Node, sighting: Sighting, now: Timestamp) {
        if self.roster.observe(name, node, sighting, now) {
            self.changed(name);
        }
    }

    pub fn remove_node(&mut self, name: &Name, now: Timestamp) {
        self.roster.remove(name, now);
        self.changed(name);
    }

    pub fn put_record(&mut self, record: Arc<Record>) {
        let node = Name::new(&record.spec.node_name);
        if self.book.put(record) {
            self.changed(&node);
        }
    }

    pub fn remove_record(&mut self, name: &str) {
        if let Some(record) = self.book.remove(name) {
            self.changed(&Name::new(&record.spec.node_name));
        }
    }

    pub fn set_missing(&mut self, name: &Name, missing: bool) {
        if if missing { self.missing.insert(name.clone()) } else { self.missing.remove(name) } {
            self.changed(name);
        }
    }

    pub fn forget_missing(&mut self) {
        for name in std::mem::take(&mut self.missing) {
            self.changed(&name);
        }
    }

    fn changed(&mut self, name: &Name) {
        if let Some(departure) = self.roster.departure(name) {
            let covers = |record: &Arc<Record>| {
                record.status.cause == Cause::Deleted
                    && record.spec.node_uid == *departure.member.node.uid
            };
            if self.book.of_node(name).iter().any(covers) {
                self.roster.forget_departure(name);
            }
        }
        if let Some(news) = &mut self.news {
            news.insert(name.clone());
        }
    }

    /// Starts collecting news, with every node as news.
    pub fn begin_term(&mut self) {
        let recorded = self.book.all().map(|record| Name::new(&record.spec.node_name));
        self.news = Some(self.roster.names().cloned().chain(recorded).collect());
    }

    pub fn end_term(&mut self) {
        self.news = None;
        self.missing.clear();
    }

    pub fn has_news(&self) -> bool {
        self.news.as_ref().is_some_and(|news| !news.is_empty())
    }

    pub fn take_news(&mut self) -> HashSet<Name> {
        self.news.as_mut().map(std::mem::take).unwrap_or_default()
    }

    pub fn case(&self, name: &Name) -> Case {
        Case {
            name: name.clone(),
            member: self.roster.member(name).cloned(),
            departure: self.roster.departure(name).cloned(),
            missing: self.missing.contains(name),
            proven_off: false,
            records: self.book.of_node(name),
        }
    }
}
