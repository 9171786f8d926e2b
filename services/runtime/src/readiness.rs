//! What a service is waiting for, and whether what it knows is current.
//!
//! Each thing that a service depends on holds a named [`Guard`]. The service is ready when no guard is
//! pending. A guard that was once ready never becomes pending again: it goes stale instead, so a
//! lost API server leaves reads working and marks them.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use moorage_proto::meta::v1 as api;
use moorage_proto::time;
use tokio::sync::watch;

/// How one dependency stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// It has never been in order, for this reason.
    Pending(String),
    /// It is in order.
    Ready,
    /// It was in order, and what came from it is ageing.
    Stale(Stale),
    /// The service works without it, less well, for this reason.
    Degraded(String),
}

/// Since when, and why, a service's knowledge is not current.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stale {
    /// When it was last known to be current.
    pub since: Timestamp,
    /// What is failing.
    pub cause: String,
}

impl From<Stale> for api::Staleness {
    fn from(stale: Stale) -> Self {
        let age = Timestamp::now().duration_since(stale.since).try_into().unwrap_or_default();
        Self {
            since: Some(time::timestamp(stale.since)),
            age: Some(time::duration(age)),
            cause: stale.cause,
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pending(why) => write!(out, "pending: {why}"),
            Self::Ready => write!(out, "ok"),
            Self::Stale(Stale { since, cause }) => write!(out, "stale since {since:.0}: {cause}"),
            Self::Degraded(why) => write!(out, "degraded: {why}"),
        }
    }
}

/// Every guard's condition, by name.
pub type Conditions = BTreeMap<String, Condition>;

/// A set of guards.
#[derive(Clone, Debug, Default)]
pub struct Readiness(watch::Sender<Conditions>);

impl Readiness {
    /// Adds a guard, which must have a name of its own.
    pub fn guard(&self, name: impl Into<String>, condition: Condition) -> Guard {
        let guard = Guard { name: name.into(), readiness: self.clone() };
        guard.set(condition);
        guard
    }

    /// What is pending, in words, or nothing once the service is ready.
    pub fn pending(&self) -> Option<String> {
        let conditions = self.0.borrow();
        let pending = conditions.iter().filter_map(|(name, condition)| match condition {
            Condition::Pending(why) => Some(format!("{name}: {why}")),
            _ => None,
        });
        pending.reduce(|all, next| format!("{all}; {next}"))
    }

    /// The guard that has been stale for longest, if any is.
    pub fn stale(&self) -> Option<Stale> {
        let conditions = self.0.borrow();
        let stale = conditions.iter().filter_map(|(name, condition)| match condition {
            Condition::Stale(stale) => Some((name, stale)),
            _ => None,
        });
        let (name, stale) = stale.min_by_key(|(_, stale)| stale.since)?;
        Some(Stale { since: stale.since, cause: format!("{name}: {}", stale.cause) })
    }

    /// The `stale` field for an answer given now.
    pub fn staleness(&self) -> Option<api::Staleness> {
        self.stale().map(Into::into)
    }

    /// Waits until nothing is pending.
    pub async fn ready(&self) {
        let mut changes = self.subscribe();
        while self.pending().is_some() && changes.changed().await.is_ok() {}
    }

    /// Follows every guard's condition.
    pub fn subscribe(&self) -> watch::Receiver<Conditions> {
        self.0.subscribe()
    }
}

/// One dependency's say in a service's readiness. Dropping it withdraws the say.
#[derive(Debug)]
pub struct Guard {
    name: String,
    readiness: Readiness,
}

impl Guard {
    /// Reports the dependency's condition, and returns whether that is a change.
    pub fn set(&self, condition: Condition) -> bool {
        self.readiness.0.send_if_modified(|conditions| {
            conditions.insert(self.name.clone(), condition.clone()) != Some(condition)
        })
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.readiness.0.send_modify(|conditions| {
            conditions.remove(&self.name);
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stale(second: i64) -> Condition {
        let since = Timestamp::from_second(second).unwrap();
        Condition::Stale(Stale { since, cause: "cut off".into() })
    }

    #[test]
    fn only_pending_guards_hold_readiness_back() {
        let readiness = Readiness::default();
        let pods = readiness.guard("Pod", Condition::Pending("listing".into()));
        let _peer = readiness.guard("peer", Condition::Degraded("down".into()));
        assert_eq!(readiness.pending().as_deref(), Some("Pod: listing"));
        pods.set(stale(5));
        assert_eq!(readiness.pending(), None);
    }

    #[test]
    fn the_oldest_stale_guard_gives_the_age() {
        let readiness = Readiness::default();
        let _nodes = readiness.guard("Node", stale(9));
        let pods = readiness.guard("Pod", stale(5));
        assert_eq!(readiness.stale().unwrap().cause, "Pod: cut off");
        drop(pods);
        assert_eq!(readiness.stale().unwrap().since.as_second(), 9);
    }
}
