//! The objects of one kind, and their subscribers.

use std::collections::BTreeMap;
use std::sync::Arc;

use moorage_model::Key;
use moorage_model::object::Change;
use moorage_proto::gateway::v1::Resource;
use moorage_runtime::feed::{Feed, Subscription};
use moorage_runtime::paging::Page;
use parking_lot::Mutex;

use super::filter::Filter;
use super::object::Object;

/// A queued change counts once, and once more for each this many bytes of its object.
const BYTES_PER_CHANGE: usize = 4096;

pub struct Store {
    /// Held while subscribing and publishing, so that a snapshot and its changes join exactly.
    objects: Mutex<BTreeMap<Key, Arc<Object>>>,
    feed: Feed<Object>,
}

impl Store {
    /// A store whose subscribers may each fall `backlog` small changes behind.
    pub fn new(backlog: usize) -> Self {
        let feed = Feed::weighing(backlog, |object: &Object| 1 + object.size() / BYTES_PER_CHANGE);
        Self { objects: Mutex::default(), feed }
    }

    pub fn apply(&self, changes: Vec<Change<Object>>) {
        let mut objects = self.objects.lock();
        for change in changes {
            match change {
                Change::Apply(key, object) => {
                    let new = Arc::new(object);
                    self.feed.publish(objects.insert(key, new.clone()).as_ref(), Some(&new));
                }
                Change::Delete(key) => self.feed.publish(objects.remove(&key).as_ref(), None),
            }
        }
    }

    pub fn subscribe(&self, filter: Filter) -> Subscription<Object> {
        let objects = self.objects.lock();
        let snapshot = objects.values().filter(|object| filter.matches(object)).cloned().collect();
        self.feed.subscribe(snapshot, move |object| filter.matches(object))
    }

    /// One page, and the next one's token.
    pub fn page(&self, filter: &Filter, page: &Page) -> (Vec<Resource>, String) {
        let objects = self.objects.lock();
        let rest = objects.range::<str, _>(page.range());
        let wanted = rest.filter(|(_, object)| filter.matches(object));
        page.fill(wanted.map(|(key, object)| (key.as_str(), object.resource())))
    }

    pub fn objects(&self) -> usize {
        self.objects.lock().len()
    }

    pub fn subscribers(&self) -> usize {
        self.feed.watchers()
    }
}
