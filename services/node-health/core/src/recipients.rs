//! Which claims and pods get Events of an episode, and what those say.
//!
//! A recipient is first listed in the record, then gets its Event, then is marked. The
//! Event's name is fixed by the record, so a crash between the last two repeats nothing; and the
//! mark outlives the Event, which Kubernetes drops after an hour.

use std::collections::BTreeMap;

use moorage_model::name::split_key;

use crate::failover::status::Step;
use crate::record::{Cause, Kind, Phase, Recipient, Record, Status};
use crate::volumes::Volumes;

pub const NODE_FAILED: &str = "NodeFailed";
pub const NODE_RECOVERED: &str = "NodeRecovered";
pub const FAILOVER_HALTED: &str = "FailoverHalted";

/// Past this, pods that have their Event and have left are dropped, to keep the record within etcd's limit.
const MOST_RECIPIENTS: usize = 2000;

/// The claims and pods, by UID, of the volumes of `drivers`, or of all if there are none.
pub fn of(on_node: &Volumes, drivers: &[String]) -> BTreeMap<String, Recipient> {
    let recipient = |kind, key: &str| {
        let (namespace, name) = split_key(key);
        Recipient { kind, namespace: namespace.into(), name: name.into(), ..Recipient::default() }
    };
    let mut present = BTreeMap::new();
    for volume in on_node.values() {
        if drivers.is_empty() || drivers.contains(&volume.driver) {
            for (uid, key) in &volume.claims {
                present.insert(uid.clone(), recipient(Kind::PersistentVolumeClaim, key));
            }
            for (uid, key) in &volume.pods {
                present.insert(uid.clone(), recipient(Kind::Pod, key));
            }
        }
    }
    present
}

/// Lists those of `present` that are new.
pub fn add(status: &mut Status, present: &BTreeMap<String, Recipient>) {
    status.surveyed = true;
    for (uid, recipient) in present {
        status.recipients.entry(uid.clone()).or_insert_with(|| recipient.clone());
    }
    if status.recipients.len() > MOST_RECIPIENTS {
        status.recipients.retain(|uid, recipient| {
            recipient.kind != Kind::Pod || !recipient.told_failed || present.contains_key(uid)
        });
    }
}

/// An Event that a claim or pod has yet to get.
pub struct DueEvent<'a> {
    pub uid: &'a str,
    pub recipient: &'a Recipient,
    pub reason: &'static str,
    pub message: String,
}

/// The reason of the Event that `recipient` is owed next.
fn owed(record: &Record, recipient: &Recipient) -> Option<&'static str> {
    let failover = record.status.failover.as_ref();
    let two_writers =
        failover.is_some_and(|it| it.step == Step::Halted && it.false_proof.is_some());
    // A node that is Ready under the taint has not recovered yet, and may never have been off.
    let tainted = record.is_failing_over() && failover.is_some_and(|it| it.has_tainted());
    let recovered = record.status.phase == Phase::Recovered && !tainted;
    match recipient.kind {
        Kind::Other => None,
        _ if !recipient.told_failed => Some(NODE_FAILED),
        Kind::PersistentVolumeClaim if two_writers && !recipient.told_halted => {
            Some(FAILOVER_HALTED)
        }
        Kind::PersistentVolumeClaim if recovered && !recipient.told_recovered => {
            Some(NODE_RECOVERED)
        }
        _ => None,
    }
}

/// How many Events are [`due`].
pub fn count_due(record: &Record) -> usize {
    record.status.recipients.values().filter_map(|recipient| owed(record, recipient)).count()
}

/// The Events that are owed now, at most one for each recipient.
pub fn due(record: &Record) -> Vec<DueEvent<'_>> {
    let (node, name) = (&record.spec.node_name, &record.name);
    let events = record.status.recipients.iter().filter_map(|(uid, recipient)| {
        let reason = owed(record, recipient)?;
        let message = match (reason, recipient.kind) {
            (NODE_FAILED, Kind::Pod) => {
                format!("This pod and its volumes are on node {node}, which {}", why(record))
            }
            (NODE_FAILED, _) => {
                format!("This claim's volume is on node {node}, which {}", why(record))
            }
            (FAILOVER_HALTED, _) => format!(
                "This claim's volume may have two writers: it was released from node {node}, which \
                 has shown life without a reboot. Power that machine off, and check the data"
            ),
            _ => format!("Node {node} has recovered"),
        };
        Some(DueEvent {
            uid,
            recipient,
            reason,
            message: format!("{message} (NodeFailure {name})"),
        })
    });
    events.collect()
}

fn why(record: &Record) -> String {
    let since = record.spec.since;
    match record.status.cause {
        Cause::Deleted => "was deleted".into(),
        Cause::Terminated => "is Terminated".into(),
        Cause::Unreachable => format!("is unreachable and has not been Ready since {since:.0}"),
        Cause::NotReady | Cause::Other => format!("has not been Ready since {since:.0}"),
    }
}

/// Notes that an Event from [`due`] is recorded.
pub fn mark(status: &mut Status, event: &DueEvent) {
    let Some(recipient) = status.recipients.get_mut(event.uid) else { return };
    if event.reason == NODE_RECOVERED {
        recipient.told_recovered = true;
    } else if event.reason == FAILOVER_HALTED {
        recipient.told_halted = true;
    } else if !std::mem::replace(&mut recipient.told_failed, true) {
        match recipient.kind {
            Kind::Pod => status.pods_told += 1,
            _ => status.claims_told += 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::volumes::VolumeUse;

    fn on_node(volumes: &[(&str, &str, &str)]) -> Volumes {
        let object = |name: &str| vec![(name.to_owned(), format!("shop/{name}"))];
        let volume = |&(driver, claim, pod): &(&str, &str, &str)| {
            let (claims, pods) = (object(claim), object(pod));
            (
                claim.to_owned(),
                VolumeUse { driver: driver.into(), claims, pods, ..VolumeUse::default() },
            )
        };
        volumes.iter().map(volume).collect()
    }

    fn send(record: &mut Record) -> Vec<String> {
        let stored = record.clone();
        let events = due(&stored);
        for event in &events {
            mark(&mut record.status, event);
        }
        events.iter().map(|n| format!("{} {}", n.reason, n.recipient.name)).collect()
    }

    #[test]
    fn each_gets_one_event_and_only_claims_get_one_of_recovery() {
        let on_node = on_node(&[("a", "c1", "p1"), ("a", "c2", "p1"), ("b", "c3", "p2")]);
        let present = of(&on_node, &["a".into()]);
        let mut record = Record::default();
        add(&mut record.status, &present);
        assert_eq!(send(&mut record), ["NodeFailed c1", "NodeFailed c2", "NodeFailed p1"]);
        add(&mut record.status, &present);
        assert!(send(&mut record).is_empty());
        record.status.phase = Phase::Recovered;
        assert_eq!(send(&mut record), ["NodeRecovered c1", "NodeRecovered c2"]);
        assert!(send(&mut record).is_empty());
        assert_eq!((record.status.claims_told, record.status.pods_told), (2, 1));
    }

    #[test]
    fn a_claim_listed_just_before_recovery_gets_both_in_order() {
        let mut record = Record::default();
        add(&mut record.status, &of(&on_node(&[("a", "c", "p")]), &[]));
        record.status.phase = Phase::Recovered;
        assert_eq!(send(&mut record), ["NodeFailed c", "NodeFailed p"]);
        assert_eq!(send(&mut record), ["NodeRecovered c"]);
    }

    #[test]
    fn pods_that_come_and_go_do_not_grow_the_record_without_end() {
        let mut status = Status::default();
        for n in 0..MOST_RECIPIENTS * 2 {
            let pod = format!("p{n}");
            add(&mut status, &of(&on_node(&[("a", "c", &pod)]), &[]));
            status.recipients.get_mut(&pod).unwrap().told_failed = true;
        }
        assert!(status.recipients.len() <= MOST_RECIPIENTS && status.recipients.contains_key("c"));
    }
}
