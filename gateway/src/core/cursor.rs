//! Turns the steps of a kind into one subscriber's events, and knows the revision that it is at.

use std::sync::Arc;

use moorage_model::revision::Revision;
use moorage_proto::gateway::v1::WatchResponse;
use moorage_proto::meta::v1::EventType;
use moorage_runtime::feed::Event;

use super::filter::Filter;
use super::history::{Step, Transition};
use super::object::Object;

/// The replica had the caller's state, and now delivers a change from before it.
#[derive(Debug, thiserror::Error)]
#[error(
    "this replica's watch is at version {version}, behind the {floor} that the stream began at"
)]
pub struct Lagging {
    version: u64,
    floor: u64,
}

pub struct Cursor {
    filter: Arc<Filter>,
    /// What SYNCED carries.
    start: Revision,
    /// After SYNCED, no step may be earlier than this version.
    floor: u64,
    /// Absent before SYNCED.
    current: Option<Revision>,
}

impl Cursor {
    pub fn new(filter: Arc<Filter>, start: Revision, floor: u64) -> Self {
        Self { filter, start, floor, current: None }
    }

    /// What to send for one event of the feed. Only the last reply has a revision, as the states
    /// within a step never existed.
    pub fn advance(
        &mut self,
        event: Event<Step>,
        include_old: bool,
    ) -> Result<impl Iterator<Item = WatchResponse> + use<>, Lagging> {
        let (events, revision) = if let Some(step) = event.item {
            if let Some((stamp, current)) = step.stamp.zip(self.current.as_mut()) {
                if stamp.version < self.floor {
                    return Err(Lagging { version: stamp.version, floor: self.floor });
                }
                *current = stamp.after;
            }
            let events = step.changes.iter().filter_map(|change| self.seen(change));
            (events.collect(), step.stamp.map(|stamp| stamp.after))
        } else {
            if event.kind == EventType::Synced {
                self.current = Some(self.start);
            }
            (vec![Event { kind: event.kind, item: None, old: None }], self.current)
        };
        let count = events.len();
        Ok(events.into_iter().zip(1..).map(move |(event, number): (Event<Object>, usize)| {
            let revision = revision.filter(|_| number == count);
            WatchResponse {
                r#type: event.kind.into(),
                resource: event.item.map(|object| object.resource()),
                old_resource: event.old.filter(|_| include_old).map(|object| object.resource()),
                stale: None,
                revision: revision.map(|it| it.to_string()).unwrap_or_default(),
            }
        }))
    }

    fn seen(&self, change: &Transition) -> Option<Event<Object>> {
        let wanted = |it: &Option<Arc<Object>>| it.clone().filter(|it| self.filter.matches(it));
        Event::between(wanted(&change.old), wanted(&change.new))
    }
}
