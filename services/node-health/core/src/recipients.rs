//! Who hears of an episode, and what they are told.
//!
//! A recipient is first listed in the record, then gets its Event, then is marked as told. The
//! Event's name is fixed by the record, so a crash between the last two repeats nothing; and the
//! mark outlives the Event, which Kubernetes drops after an hour.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ObjectReference;
use moorage_model::name::split_key;
use moorage_runtime::events::{Notice, Severity};

use crate::record::{Cause, Kind, Phase, Recipient, Record, Status};
use crate::survey::Contents;

pub const NODE_FAILED: &str = "NodeFailed";
pub const NODE_RECOVERED: &str = "NodeRecovered";

/// Past this, pods that were told and have left are dropped, to keep the record within etcd's limit.
const ROOMY: usize = 2000;

/// The claims and pods, by UID, of the volumes of `drivers`, or of all if there are none.
pub fn of(contents: &Contents, drivers: &[String]) -> BTreeMap<String, Recipient> {
    let recipient = |kind, key: &str| {
        let (namespace, name) = split_key(key);
        Recipient { kind, namespace: namespace.into(), name: name.into(), ..Recipient::default() }
    };
    let mut audience = BTreeMap::new();
    for volume in contents.values() {
        if drivers.is_empty() || drivers.contains(&volume.driver) {
            for (uid, key) in &volume.claims {
                audience.insert(uid.clone(), recipient(Kind::PersistentVolumeClaim, key));
            }
            for (uid, key) in &volume.pods {
                audience.insert(uid.clone(), recipient(Kind::Pod, key));
            }
        }
    }
    audience
}

/// Lists the members of `audience` that are new.
pub fn enlist(status: &mut Status, audience: &BTreeMap<String, Recipient>) {
    status.surveyed = true;
    for (uid, recipient) in audience {
        status.recipients.entry(uid.clone()).or_insert_with(|| recipient.clone());
    }
    if status.recipients.len() > ROOMY {
        status.recipients.retain(|uid, recipient| {
            recipient.kind != Kind::Pod || !recipient.told_failed || audience.contains_key(uid)
        });
    }
}

/// The reason of the Event that `recipient` is owed next.
fn owed(record: &Record, recipient: &Recipient) -> Option<&'static str> {
    let recovered = record.status.phase == Phase::Recovered;
    match recipient.kind {
        Kind::Other => None,
        _ if !recipient.told_failed => Some(NODE_FAILED),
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
pub fn due(record: &Record) -> Vec<Notice> {
    let notice = |(uid, recipient): (&String, &Recipient)| {
        let (reason, node) = (owed(record, recipient)?, &record.spec.node_name);
        let (kind, harm) = match recipient.kind {
            Kind::Pod => ("Pod", "This pod and its volumes are"),
            _ => ("PersistentVolumeClaim", "This claim's volume is"),
        };
        let (severity, message) = match reason {
            NODE_FAILED => {
                (Severity::Warning, format!("{harm} on node {node}, which {}", why(record)))
            }
            _ => (Severity::Normal, format!("Node {node} has recovered")),
        };
        let about = ObjectReference {
            api_version: Some("v1".into()),
            kind: Some(kind.into()),
            namespace: Some(recipient.namespace.clone()),
            name: Some(recipient.name.clone()),
            uid: Some(uid.clone()),
            ..ObjectReference::default()
        };
        let message = format!("{message} (NodeFailure {})", record.name);
        Some(Notice { about, severity, reason, message, occasion: record.name.clone() })
    };
    record.status.recipients.iter().filter_map(notice).collect()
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
pub fn mark(status: &mut Status, notice: &Notice) {
    let uid = notice.about.uid.as_deref().unwrap_or_default();
    let Some(recipient) = status.recipients.get_mut(uid) else { return };
    if notice.reason == NODE_RECOVERED {
        recipient.told_recovered = true;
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
    use crate::survey::Holding;

    fn contents(volumes: &[(&str, &str, &str)]) -> Contents {
        let object = |name: &str| vec![(name.to_owned(), format!("shop/{name}"))];
        let holding = |&(driver, claim, pod): &(&str, &str, &str)| {
            let (claims, pods) = (object(claim), object(pod));
            (claim.to_owned(), Holding { driver: driver.into(), claims, pods, attachment: None })
        };
        volumes.iter().map(holding).collect()
    }

    fn tell(record: &mut Record) -> Vec<String> {
        let notices = due(record);
        for notice in &notices {
            mark(&mut record.status, notice);
        }
        notices.iter().map(|n| format!("{} {}", n.reason, n.about.name.as_ref().unwrap())).collect()
    }

    #[test]
    fn each_is_told_once_and_only_claims_hear_of_recovery() {
        let contents = contents(&[("a", "c1", "p1"), ("a", "c2", "p1"), ("b", "c3", "p2")]);
        let audience = of(&contents, &["a".into()]);
        let mut record = Record::default();
        enlist(&mut record.status, &audience);
        assert_eq!(tell(&mut record), ["NodeFailed c1", "NodeFailed c2", "NodeFailed p1"]);
        enlist(&mut record.status, &audience);
        assert!(tell(&mut record).is_empty());
        record.status.phase = Phase::Recovered;
        assert_eq!(tell(&mut record), ["NodeRecovered c1", "NodeRecovered c2"]);
        assert!(tell(&mut record).is_empty());
        assert_eq!((record.status.claims_told, record.status.pods_told), (2, 1));
    }

    #[test]
    fn a_claim_listed_just_before_recovery_hears_both_in_order() {
        let mut record = Record::default();
        enlist(&mut record.status, &of(&contents(&[("a", "c", "p")]), &[]));
        record.status.phase = Phase::Recovered;
        assert_eq!(tell(&mut record), ["NodeFailed c", "NodeFailed p"]);
        assert_eq!(tell(&mut record), ["NodeRecovered c"]);
    }

    #[test]
    fn pods_that_come_and_go_do_not_grow_the_record_without_end() {
        let mut status = Status::default();
        for n in 0..ROOMY * 2 {
            let pod = format!("p{n}");
            enlist(&mut status, &of(&contents(&[("a", "c", &pod)]), &[]));
            status.recipients.get_mut(&pod).unwrap().told_failed = true;
        }
        assert!(status.recipients.len() <= ROOMY && status.recipients.contains_key("c"));
    }
}
