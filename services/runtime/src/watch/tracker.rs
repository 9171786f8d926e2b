//! What a watch has delivered, so that it can tell what is new, replaced or gone.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use moorage_model::hash_table::make_room;
use moorage_model::object::{Change, DecodeError, Encoded};
use moorage_model::{Key, name, wire};
use prometheus_client::metrics::counter::Counter;

use super::encoding::Event;

/// UID and content are only ever compared, so their hashes do. The version would not: after a
/// restore of etcd, the same one can be given to other content.
struct Delivered {
    uid: u64,
    content: u64,
    /// The list that last showed the object.
    list: u32,
}

pub(super) struct Tracker<D> {
    kind: &'static str,
    decode: D,
    unreadable: Counter,
    delivered: HashMap<Key, Delivered>,
    list: u32,
    remembers: bool,
}

impl<T, D: Fn(&Encoded) -> Result<Option<T>, DecodeError>> Tracker<D> {
    pub fn new(kind: &'static str, decode: D, unreadable: Counter, remembers: bool) -> Self {
        Self { kind, decode, unreadable, delivered: HashMap::default(), list: 0, remembers }
    }

    pub fn begin_list(&mut self) {
        self.list = self.list.wrapping_add(1);
    }

    /// Deletes what the list since [`Self::begin_list`] did not show.
    pub fn sweep(&mut self) -> Vec<Change<T>> {
        let gone = self.delivered.extract_if(|_, delivered| delivered.list != self.list);
        gone.map(|(key, _)| Change::Delete(key)).collect()
    }

    /// Takes in a watch event, and returns the version to resume from.
    pub fn follow(&mut self, event: &Event, changes: &mut Vec<Change<T>>) -> Option<String> {
        match event {
            Event::Apply(object) => self.apply(object, changes),
            Event::Bookmark(object) => Some(self.identify(object)?.resource_version),
            Event::Delete(object) => {
                let identity = self.identify(object)?;
                self.forget(&name::key_text(&identity.namespace, &identity.name), changes);
                if !self.remembers {
                    changes.push(Change::Delete(name::key(&identity.namespace, &identity.name)));
                }
                Some(identity.resource_version)
            }
        }
    }

    /// Takes in an object that exists, and returns its version.
    pub fn apply(&mut self, object: &Encoded, changes: &mut Vec<Change<T>>) -> Option<String> {
        let identity = self.identify(object)?;
        let key = name::key_text(&identity.namespace, &identity.name);
        let (Encoded::Protobuf(bytes) | Encoded::Json(bytes)) = object;
        let [uid, content] =
            [identity.uid.as_bytes(), bytes].map(|bytes| FixedState::default().hash_one(bytes));
        match self.delivered.get_mut(&*key) {
            Some(known) if known.uid != uid => self.forget(&key, changes),
            Some(known) => {
                known.list = self.list;
                if known.content == content {
                    return Some(identity.resource_version);
                }
            }
            None => {}
        }
        match (self.decode)(object) {
            Ok(Some(record)) => {
                let key = Key::new(&key);
                if self.remembers {
                    let delivered = Delivered { uid, content, list: self.list };
                    make_room(&mut self.delivered).insert(key.clone(), delivered);
                }
                changes.push(Change::Apply(key, record));
            }
            Ok(None) => self.forget(&key, changes),
            Err(error) => self.skip(&key, &error),
        }
        Some(identity.resource_version)
    }

    fn forget(&mut self, key: &str, changes: &mut Vec<Change<T>>) {
        if let Some((key, _)) = self.delivered.remove_entry(key) {
            changes.push(Change::Delete(key));
        }
    }

    fn identify(&self, object: &Encoded) -> Option<wire::Identity> {
        let header = object.slim::<wire::Header>().inspect_err(|error| self.skip("", error));
        Some(header.ok()?.metadata)
    }

    fn skip(&self, object: &str, error: &DecodeError) {
        self.unreadable.inc();
        let error = error.to_string();
        tracing::warn!(kind = self.kind, object, error, "skipped an object that does not decode");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    type Decode = fn(&Encoded) -> Result<Option<u8>, DecodeError>;

    fn tracker() -> Tracker<Decode> {
        #[derive(serde::Deserialize)]
        struct Thing {
            size: Option<u8>,
        }
        Tracker::new("Thing", |object| Ok(object.json::<Thing>()?.size), Counter::default(), true)
    }

    fn list(
        tracker: &mut Tracker<Decode>,
        things: &[(&str, &str, &str, Value)],
    ) -> Vec<Change<u8>> {
        let mut changes = Vec::new();
        tracker.begin_list();
        for (name, uid, version, size) in things {
            let metadata = json!({"name": name, "uid": uid, "resourceVersion": version});
            let text = json!({"metadata": metadata, "size": size}).to_string();
            tracker.apply(&Encoded::Json(text.into()), &mut changes);
        }
        changes.extend(tracker.sweep());
        changes
    }

    #[test]
    fn a_relist_yields_only_the_differences() {
        let mut tracker = tracker();
        let same = ("same", "u1", "1", json!(1));
        list(
            &mut tracker,
            &[same.clone(), ("replaced", "u2", "2", json!(2)), ("gone", "u3", "3", json!(3))],
        );
        let expected = [
            Change::Delete("replaced".into()),
            Change::Apply("replaced".into(), 4),
            Change::Delete("gone".into()),
        ];
        assert_eq!(list(&mut tracker, &[same, ("replaced", "u4", "4", json!(4))]), expected);
    }

    #[test]
    fn other_content_under_a_version_that_was_seen_is_a_change() {
        let mut tracker = tracker();
        list(&mut tracker, &[("a", "u1", "7", json!(1))]);
        assert_eq!(
            list(&mut tracker, &[("a", "u1", "7", json!(2))]),
            [Change::Apply("a".into(), 2)]
        );
    }

    #[test]
    fn an_odd_object_blocks_nothing_and_keeps_its_last_good_state() {
        let mut tracker = tracker();
        list(&mut tracker, &[("odd", "u1", "1", json!(1))]);
        let changes =
            list(&mut tracker, &[("odd", "u1", "2", json!("?")), ("next", "u2", "3", json!(2))]);
        assert_eq!(changes, [Change::Apply("next".into(), 2)]);
        assert_eq!(tracker.unreadable.get(), 1);
    }

    #[test]
    fn an_object_that_stops_being_of_interest_is_deleted_and_forgotten() {
        let mut tracker = tracker();
        list(&mut tracker, &[("a", "u1", "1", json!(1))]);
        assert_eq!(
            list(&mut tracker, &[("a", "u1", "2", Value::Null)]),
            [Change::Delete("a".into())]
        );
        assert!(tracker.delivered.is_empty());
    }
}
