//! What opens and clears as a cluster changes, and the Events that are then due.

use jiff::{SignedDuration, Timestamp};
use moorage_proto::time::timestamp;
use moorage_proto::volumecache::v1::ListFindingsRequest;
use serde_json::{Value, json};

use self::Transition::*;
use super::fixtures::*;
use super::outage::lost_zone;
use crate::cache::Cache;
use crate::findings::*;
use crate::objects::Kind;
use crate::samples::*;

struct Replica {
    cache: Cache,
    gaps: Gaps,
    stale_since: Option<Timestamp>,
    now: Timestamp,
    index: FindingIndex,
    history: History,
}

impl Replica {
    fn new(cache: Cache) -> Self {
        let (gaps, index, history) = Default::default();
        Self { cache, gaps, stale_since: None, now: NOW, index, history }
    }

    /// A round, `seconds` later and with `changed` applied.
    fn after(&mut self, seconds: i64, changed: &[Value]) -> Vec<Transition> {
        self.now += SignedDuration::from_secs(seconds);
        changed.iter().for_each(|object| self.cache.put(object));
        let touched = self.cache.settle().touched;
        let (cache, gaps, releases) = (&self.cache, &self.gaps, &Releases::default());
        let changes =
            self.index.update(ClusterState { cache, gaps, releases, now: self.now }, touched);
        let visibility = Visibility { stale_since: self.stale_since, unseen: gaps.kinds.clone() };
        let transitions = self.history.observe(&self.index, &changes, visibility, self.now);
        transitions.into_iter().map(|(transition, _)| transition).collect()
    }

    fn cleared(&self) -> Vec<Finding> {
        self.history.involving(SubjectKind::Pod, "ns/db", self.now).cleared
    }

    fn lead(&self, stored: Option<Vec<FindingEvent>>) -> EventDeduplicator {
        EventDeduplicator::resume(stored, &self.history, &self.cache.graph, self.now)
    }

    fn due(&self, ledger: &mut EventDeduplicator, most: usize) -> Vec<FindingEvent> {
        let (cache, gaps, releases) = (&self.cache, &self.gaps, &Releases::default());
        ledger.due(&self.history, ClusterState { cache, gaps, releases, now: self.now }, most)
    }

    fn write(&self, ledger: &mut EventDeduplicator, most: usize) -> Vec<FindingEvent> {
        let due = self.due(ledger, most);
        due.iter().for_each(|event| ledger.wrote(event, self.now));
        due
    }
}

fn fails() -> [Value; 1] {
    [listing(down("a"))]
}

fn recovers() -> [Value; 1] {
    [listing(node("a"))]
}

#[test]
fn a_finding_clears_once_it_stays_away_and_is_remembered_with_its_times() {
    let mut replica = Replica::new(cluster(&[], &[]));
    assert_eq!(replica.after(0, &[]), []);
    assert_eq!(replica.after(10, &fails()), [Opened]);
    assert_eq!([replica.after(10, &recovers()), replica.after(1, &fails())], [[], []]);
    assert_eq!((replica.after(60, &[]), replica.cleared()), (vec![], vec![]));
    assert_eq!((replica.after(19, &recovers()), replica.cleared().len()), (vec![], 1));
    assert_eq!(replica.after(5, &[]), [Cleared]);

    replica.cache.take(&db());
    replica.after(-3600, &[]);
    let at = |seconds| NOW + SignedDuration::from_secs(seconds);
    let [finding] = &replica.cleared()[..] else { panic!("{:#?}", replica.cleared()) };
    assert_eq!(
        [finding.open_time, finding.clear_time],
        [10, 100].map(|it| Some(timestamp(at(it))))
    );
    let count = |namespace: &str, from| {
        let request = ListFindingsRequest { namespace: namespace.into(), ..Default::default() };
        replica.history.select(&request, at(from), replica.now).count
    };
    assert_eq!([count("", 100), count("ns", 0), count("", 101), count("other", 0)], [1, 1, 0, 0]);
}

#[test]
fn nothing_clears_or_opens_in_a_stale_view_or_while_a_kind_is_lost() {
    let mut replica = Replica::new(cluster(&fails(), &[]));
    assert_eq!(replica.after(0, &[]), [AlreadyOpen]);
    replica.stale_since = Some(NOW);
    assert_eq!([replica.after(1, &recovers()), replica.after(600, &[])], [[], []]);
    assert!(replica.cleared().is_empty());
    replica.stale_since = None;
    assert_eq!([replica.after(1, &fails()), replica.after(600, &[])], [[], []]);

    replica.gaps.kinds.insert(Kind::Event);
    assert_eq!([replica.after(1, &recovers()), replica.after(600, &[])], [[], []]);
    assert!(replica.cleared().is_empty());
    let lengths = |replica: &Replica| -> Vec<_> {
        let all = replica.history.extent(Timestamp::MIN, replica.now).interruptions;
        all.iter().map(|it| Some(it.end_time?.seconds - it.start_time?.seconds)).collect()
    };
    assert_eq!(lengths(&replica), [Some(602), None]);
    replica.gaps.kinds.clear();
    assert_eq!((replica.after(1, &[]), replica.after(5, &[])), (vec![], vec![Cleared]));
    assert_eq!(replica.cleared()[0].open_time, None);
}

#[test]
fn the_memory_is_bounded_and_says_how_far_back_it_goes() {
    let broken: Vec<_> = (0..101).map(|n| aged(pod(&format!("p{n}"), "", "typo"), 600)).collect();
    let mut replica = Replica::new(Cache::of(broken));
    let typo = with(data(), json!({"metadata": {"name": "typo"}}));
    replica.gaps.kinds.extend([Kind::PersistentVolume, Kind::Node]);
    for _ in 0..100 {
        replica.cache.take(&typo);
        assert_eq!(replica.after(10, &[]).len(), 101);
        replica.after(10, std::slice::from_ref(&typo));
        assert_eq!(replica.after(10, &[]), [Cleared; 101]);
    }
    let (history, now) = (&replica.history, replica.now);
    assert_eq!(history.select(&Default::default(), Timestamp::MIN, now).count, 10_000);
    let of_pod = |n| history.involving(SubjectKind::Pod, &format!("ns/p{n}"), now).cleared_count;
    assert_eq!((0..101).map(of_pod).sum::<i32>(), 10_000);
    let start = history.extent(Timestamp::MIN, now).start_time;
    assert_eq!(start, Some(timestamp(NOW + SignedDuration::from_secs(20))));
}

#[test]
fn a_zone_that_recovers_is_remembered_as_one_cause_and_its_events_wait_for_others() {
    let mut replica = Replica::new(lost_zone(2, 50));
    replica.after(0, &[]);
    let mut ledger = replica.lead(Some(Vec::new()));
    let lost = with(
        data(),
        json!({"metadata": {"name": "lost"}, "spec": {"volumeName": "none"}, "status": {"phase": "Lost"}}),
    );
    replica.after(10, &[lost]);
    let first = replica.write(&mut ledger, 5);
    assert_eq!((first.len(), &*first[0].claim), (5, "ns/lost"));

    let refused = replica.due(&mut ledger, 1).remove(0);
    ledger.failed(&refused, replica.now);
    assert!(replica.write(&mut ledger, 5).iter().all(|event| event.claim != refused.claim));

    let back = |n| zoned(node(&format!("ip-10-0-143-00{n}.eu-central-1.compute.internal")), "east");
    replica.after(10, &[back(0), back(1)]);
    assert_eq!(replica.after(10, &[]), [Cleared; 100]);
    let rest = replica.write(&mut ledger, 1000);
    assert!(rest.len() == 9 && rest.iter().all(|event| !event.opens()), "{rest:#?}");
    let request = ListFindingsRequest { grouped: true, ..Default::default() };
    let list = replica.history.select(&request, NOW, replica.now);
    let [group] = &list.groups[..] else { panic!("{:#?}", list.groups) };
    let parent = group.parent.as_ref().unwrap();
    assert_eq!((parent.reason(), group.finding_count), (FindingReason::ZoneDown, 100));
    assert!(list.entries.is_empty() && parent.clear_time.is_some());
}

#[test]
fn the_events_of_an_outage_are_each_written_once_and_a_new_finding_goes_first() {
    let mut replica = Replica::new(lost_zone(2, 50));
    replica.after(0, &[]);
    let (mut ledger, mut claims) = (replica.lead(Some(Vec::new())), Vec::new());
    let lost = json!({"metadata": {"name": "lost"}, "spec": {"volumeName": "none"}, "status": {"phase": "Lost"}});
    for round in 0..25 {
        let changed = Vec::from_iter((round == 3).then(|| with(data(), lost.clone())));
        replica.after(0, &changed);
        claims.extend(replica.write(&mut ledger, 5).into_iter().map(|event| event.claim));
    }
    assert_eq!((claims.len(), &*claims[15]), (101, "ns/lost"));
    assert_eq!(std::collections::BTreeSet::from_iter(claims).len(), 101);
}

#[test]
fn a_new_leader_writes_only_the_events_that_are_missing_and_a_flapping_finding_waits() {
    let mut replica = Replica::new(cluster(&fails(), &[]));
    replica.after(0, &[]);
    let opened = replica.write(&mut replica.lead(Some(Vec::new())), 5);
    let start = format!("HeldOnFailedNode (critical) since {}: ", ago(900));
    assert!(opened.len() == 1 && opened[0].message.starts_with(&start), "{opened:#?}");
    let forged = FindingEvent { claim: "other/data".into(), ..opened[0].clone() };
    assert_eq!(replica.write(&mut replica.lead(Some(vec![forged])), 5).len(), 1);
    assert!(replica.write(&mut replica.lead(None), 5).is_empty());
    let mut ledger = replica.lead(Some(opened));
    assert!(replica.write(&mut ledger, 5).is_empty());
    replica.after(3600, &[]);
    assert!(replica.write(&mut replica.lead(Some(Vec::new())), 5).is_empty(), "it has expired");

    let mut reasons = |seconds, changed: &[Value]| -> Vec<_> {
        replica.after(seconds, changed);
        replica.write(&mut ledger, 5).iter().map(|event| event.reason).collect()
    };
    assert_eq!((reasons(1, &recovers()), reasons(5, &[])), (vec![], vec!["FindingCleared"]));
    assert_eq!((reasons(1, &fails()), reasons(299, &[])), (vec![], vec!["FindingOpened"]));
}

#[test]
fn an_ignored_finding_gets_no_event_and_our_own_events_are_no_evidence() {
    let [down] = fails();
    let mut replica = Replica::new(cluster(&[down, ignoring(data(), "HeldOnFailedNode")], &[]));
    assert_eq!(replica.after(0, &[]), [AlreadyOpen]);
    assert!(replica.write(&mut replica.lead(Some(Vec::new())), 5).is_empty());
    replica.after(1, &[warning(&data(), "FindingOpened", "ClaimUnbound", (1, 1))]);
    assert!(replica.cache.graph.records.events.is_empty());
}

#[test]
fn an_event_names_nothing_of_another_namespace() {
    let theirs = json!({"spec": {"claimRef": {"namespace": "bank", "name": "vault"}}});
    let volume = with(persistent_volume("taken", "other", "vault"), theirs);
    let wish = with(fresh(600), json!({"spec": {"volumeName": "taken"}}));
    let mut replica = Replica::new(cluster(&[volume, wish], &[]));
    replica.after(0, &[]);
    assert!(format!("{:?}", replica.history.open()).contains("bank/vault"));
    let events = replica.write(&mut replica.lead(Some(Vec::new())), 5);
    assert!(!events.is_empty() && !format!("{events:?}").contains("bank"), "{events:#?}");
}
