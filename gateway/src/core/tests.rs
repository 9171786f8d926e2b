//! Replicas of a store, fed from one simulated cluster, and the clients that move between them.

use std::collections::BTreeMap;

use futures::FutureExt;
use moorage_model::object::{Change, Encoded};
use moorage_model::revision::Revision;
use moorage_proto::gateway::v1::{Resource, WatchResponse};
use moorage_proto::meta::v1::EventType;
use moorage_runtime::feed::Subscription;
use moorage_runtime::paging::Page;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::cursor::{Cursor, Lagging};
use super::filter::{Filter, Query};
use super::history::Step;
use super::kind::Kind;
use super::object::Object;
use super::store::{RevisionError, Store, revision_before};

/// Each object's JSON, by name.
type Objects = BTreeMap<String, String>;

fn node() -> &'static Kind {
    Kind::named("Node").unwrap()
}

fn filter(labels: &str) -> Filter {
    Filter::parse(node(), &Query { namespace: "", labels, fields: "" }, &[]).unwrap()
}

fn listed(store: &Store, labels: &str) -> Vec<Resource> {
    store.page(&filter(labels), &Page::parse(0, "").unwrap(), &[]).unwrap().resources
}

/// The objects at each version.
struct Etcd(Vec<Objects>);

impl Etcd {
    fn new() -> Self {
        Self(vec![Objects::new()])
    }

    fn version(&self) -> usize {
        self.0.len() - 1
    }

    /// Sets an object's label, or deletes it.
    fn write(&mut self, name: &str, label: Option<u8>) {
        let (mut objects, version) = (self.0[self.version()].clone(), self.0.len().to_string());
        let old = objects.remove(name).map(|old| read(&old).uid);
        objects.extend(label.map(|label| {
            let metadata = json!({
                "name": name, "uid": old.unwrap_or_else(|| version.clone()),
                "resourceVersion": version, "labels": {"l": label.to_string()},
            });
            (name.to_owned(), json!({"metadata": metadata}).to_string())
        }));
        self.0.push(objects);
    }
}

fn read(text: &str) -> Object {
    Object::read(node(), &Encoded::Json(text.to_owned().into())).unwrap()
}

struct Replica {
    store: Store,
    delivered: Objects,
    /// Where its watch is; absent if it must list first.
    version: Option<usize>,
}

impl Replica {
    fn new(etcd: &Etcd, backlog: usize) -> Self {
        let store = Store::new(1, backlog);
        let mut replica = Self { store, delivered: Objects::new(), version: None };
        replica.list(etcd);
        replica
    }

    /// Stages at most `most` of the differences to `objects`.
    fn stage(&mut self, objects: &Objects, most: usize) {
        let mut names: Vec<_> = self.delivered.keys().chain(objects.keys()).cloned().collect();
        names.retain(|name| self.delivered.get(name) != objects.get(name));
        for name in names.into_iter().take(most) {
            let (key, new) = (name.as_str().into(), objects.get(&name));
            self.delivered.remove(&name);
            self.delivered.extend(new.map(|new| (name, new.clone())));
            let change = match new {
                Some(new) => Change::Apply(key, read(new)),
                None => Change::Delete(key),
            };
            self.store.stage(0, [change]);
        }
    }

    fn go_to(&mut self, etcd: &Etcd, version: usize, is_list: bool) {
        let is_quiet = self.delivered == etcd.0[version];
        self.stage(&etcd.0[version], usize::MAX);
        if is_list || !is_quiet {
            self.store.commit(0, version as u64, is_list);
        }
        self.version = Some(version);
    }

    fn list(&mut self, etcd: &Etcd) {
        self.go_to(etcd, etcd.version(), true);
    }

    fn watch_one(&mut self, etcd: &Etcd) {
        if let Some(version) = self.version.filter(|&version| version < etcd.version()) {
            self.go_to(etcd, version + 1, false);
        }
    }
}

#[derive(Default)]
struct Client {
    labels: &'static str,
    objects: BTreeMap<String, Resource>,
    /// That of its last event.
    revision: Option<Revision>,
    stream: Option<(Subscription<Step>, Cursor)>,
}

impl Client {
    fn resume(&mut self, store: &Store) -> Result<(), RevisionError> {
        self.stream = None;
        self.stream = Some(store.subscribe(filter(self.labels), &[], self.revision)?);
        if self.revision.is_none() {
            self.objects.clear();
        }
        Ok(())
    }

    /// Applies at most `most` events, and returns them. It hangs up if more are waiting.
    fn read(&mut self, most: usize) -> Result<Vec<WatchResponse>, Lagging> {
        let Some((mut subscription, mut cursor)) = self.stream.take() else { return Ok(vec![]) };
        let mut events = Vec::new();
        while let Some(step) = subscription.next().now_or_never() {
            let Ok(step) = step else { return Ok(events) };
            for event in cursor.advance(step, true)? {
                if events.len() == most {
                    return Ok(events);
                }
                self.apply(&event);
                events.push(event);
            }
        }
        self.stream = Some((subscription, cursor));
        Ok(events)
    }

    fn apply(&mut self, event: &WatchResponse) {
        self.revision = event.revision.parse().ok();
        let Some(resource) = event.resource.clone() else { return };
        if event.r#type() == EventType::Deleted {
            assert_eq!(self.objects.remove(&resource.name), Some(resource));
        } else {
            assert_eq!(self.objects.insert(resource.name.clone(), resource), event.old_resource);
        }
    }
}

#[derive(Clone, Debug)]
enum Action {
    Write(u8, Option<u8>),
    Watch(usize),
    List(usize),
    FailList(usize),
    Restart(usize),
    Restore(usize),
    Move(usize),
    Read(usize),
}

fn action() -> impl Strategy<Value = Action> {
    prop_oneof![
        24 => (0..4u8, proptest::option::weighted(0.6, 0..2u8)).prop_map(|(a, b)| Action::Write(a, b)),
        40 => (0..2usize).prop_map(Action::Watch),
        8 => (0..2usize).prop_map(Action::List),
        2 => (0..2usize).prop_map(Action::FailList),
        1 => (0..2usize).prop_map(Action::Restart),
        1 => (1..6usize).prop_map(Action::Restore),
        16 => (0..2usize).prop_map(Action::Move),
        24 => prop_oneof![0..3usize, Just(usize::MAX)].prop_map(Action::Read),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn a_resumed_client_equals_its_replica_or_is_refused_and_only_a_restore_takes_it_back(
        actions in proptest::collection::vec(action(), 200),
        labels in proptest::sample::select(vec!["", "l=1"]),
    ) {
        let (mut etcd, mut client) = (Etcd::new(), Client { labels, ..Client::default() });
        let mut replicas = [8, 100].map(|backlog| Replica::new(&etcd, backlog));
        let (mut at, mut restored) = (0, false);
        for action in actions {
            match action {
                Action::Write(name, label) => etcd.write(&name.to_string(), label),
                Action::Watch(n) => replicas[n].watch_one(&etcd),
                Action::List(n) => replicas[n].list(&etcd),
                Action::FailList(n) => {
                    replicas[n].stage(&etcd.0[etcd.version()], 1);
                    replicas[n].version = None;
                }
                Action::Restart(n) => {
                    client.stream.take_if(|_| at == n);
                    replicas[n] = Replica::new(&etcd, 100);
                }
                Action::Restore(lost) => {
                    etcd.0.truncate(etcd.0.len().saturating_sub(lost).max(1));
                    restored = true;
                    for replica in &mut replicas {
                        replica.version = None;
                    }
                }
                Action::Move(n) => {
                    at = n;
                    if let Err(RevisionError::NotKept(_)) = client.resume(&replicas[n].store) {
                        client.revision = None;
                    }
                }
                Action::Read(most) => {
                    let mut last = client.revision.map_or(0, |it| it.version);
                    for event in client.read(most).unwrap_or_default() {
                        let Ok(revision) = event.revision.parse::<Revision>() else { continue };
                        prop_assert!(restored || revision.version >= last, "{event:?}");
                        last = revision.version;
                    }
                    let held: Vec<_> = client.objects.values().cloned().collect();
                    if client.stream.is_some() {
                        prop_assert_eq!(&held, &listed(&replicas[at].store, labels));
                    }
                    if let Some(revision) = client.revision.filter(|_| !restored) {
                        let then = etcd.0[revision.version as usize].values().map(|it| read(it));
                        let then = then.filter(|it| filter(labels).matches(it));
                        prop_assert_eq!(held, then.map(|it| it.resource()).collect::<Vec<_>>());
                    }
                }
            }
        }
    }
}

/// A client that has all of `store`.
fn synced(store: &Store) -> Client {
    let mut client = Client::default();
    client.resume(store).unwrap();
    client.read(usize::MAX).unwrap();
    client
}

#[test]
fn a_resume_gives_the_changes_since_and_a_relist_has_a_revision_only_at_its_end() {
    let mut etcd = Etcd::new();
    let mut replica = Replica::new(&etcd, 3);
    let (mut client, mut late) = (synced(&replica.store), synced(&replica.store));
    etcd.write("a", Some(0));
    replica.watch_one(&etcd);
    etcd.write("b", Some(0));
    etcd.write("a", None);
    replica.list(&etcd);
    client.resume(&replica.store).unwrap();
    let events = client.read(usize::MAX).unwrap();
    let seen: Vec<_> = events.iter().map(|it| (it.r#type(), it.revision.get(..1))).collect();
    let expected = [
        (EventType::Added, Some("1")),
        (EventType::Deleted, None),
        (EventType::Added, Some("3")),
        (EventType::Synced, Some("3")),
    ];
    assert_eq!(seen, expected);

    etcd.write("c", Some(0));
    replica.watch_one(&etcd);
    assert!(matches!(late.resume(&replica.store), Err(RevisionError::NotKept(_))));
}

#[test]
fn a_replica_that_has_the_state_only_by_lagging_does_not_bring_a_deleted_object_back() {
    let mut etcd = Etcd::new();
    let mut lagging = Replica::new(&etcd, 10);
    etcd.write("brief", Some(0));
    etcd.write("brief", None);
    let mut client = synced(&Replica::new(&etcd, 10).store);
    client.resume(&lagging.store).unwrap();
    lagging.watch_one(&etcd);
    assert!(client.read(usize::MAX).is_err() && client.objects.is_empty());
    assert!(matches!(client.resume(&lagging.store), Err(RevisionError::Behind(_))));
    lagging.watch_one(&etcd);
    client.resume(&lagging.store).unwrap();
}

#[test]
fn other_content_under_the_same_uid_and_version_is_another_revision() {
    let mut etcd = Etcd::new();
    etcd.write("a", Some(0));
    let mut client = synced(&Replica::new(&etcd, 10).store);
    etcd.0.pop();
    etcd.write("a", Some(1));
    let refusal = client.resume(&Replica::new(&etcd, 10).store);
    assert!(matches!(refusal, Err(RevisionError::NotKept(_))));
}

#[test]
fn a_later_page_is_not_taken_from_an_older_replica() {
    let mut etcd = Etcd::new();
    etcd.write("a", Some(0));
    let mut lagging = Replica::new(&etcd, 10);
    etcd.write("a-b", Some(0));
    let first = Replica::new(&etcd, 10).store.page(&filter(""), &Page::parse(1, "").unwrap(), &[]);
    let page = Page::parse(1, &first.unwrap().next_page_token).unwrap();
    let minimums = [revision_before(&page).unwrap()];
    assert!(lagging.store.page(&filter(""), &page, &minimums).is_err());
    lagging.watch_one(&etcd);
    assert_eq!(lagging.store.page(&filter(""), &page, &minimums).unwrap().resources[0].name, "a-b");
}

#[test]
fn a_store_of_two_watches_has_reached_only_what_both_have() {
    let store = Store::new(2, 10);
    store.commit(0, 5, true);
    store.commit(1, 9, true);
    let at =
        |version| store.subscribe(filter(""), &[Revision { version, digest: None }], None).is_ok();
    assert!(at(5) && !at(6) && store.revision().version == 9);
}
