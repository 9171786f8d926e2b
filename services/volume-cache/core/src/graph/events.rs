//! Which Events are kept: for each object and topic, the latest.
//!
//! So a storm about one object costs nothing. An Event may arrive before its object, and many are
//! about objects that the cache does not keep; those are dropped whenever there are too many.

use jiff::{SignedDuration, Timestamp};
use moorage_model::Key;

use super::relate::Relate;
use super::store::Graph;
use crate::links::Edit;
use crate::objects::{Event, Kind, Topic};

/// How many Events may be added between two sweeps, at least.
const SPARE_EVENTS: usize = 5000;
/// Twice what the API server keeps an Event by default. This removes one whose deletion was missed.
const EXPIRY: SignedDuration = SignedDuration::from_hours(2);

impl Relate for Event {
    fn relate(&self, edit: Edit, key: &Key, graph: &mut Graph) {
        graph.events_by_object.edit(edit, &self.object, key);
        if let Some(kind) = Kind::named(None, &self.kind) {
            graph.touch_object(kind, &self.object);
        }
    }

    fn admit(&self, key: &Key, graph: &mut Graph) -> bool {
        if graph.has_views && graph.records.events.len() > graph.event_allowance + SPARE_EVENTS {
            graph.sweep_events(None);
        }
        let rival = graph.events_about(&self.object).find(|(other_key, other)| {
            *other_key != key
                && (&other.kind, &other.uid, other.topic) == (&self.kind, &self.uid, self.topic)
        });
        match rival {
            // Within one second, a success is taken to follow a failure.
            Some((other_key, other))
                if (other.last, !other.warning, other_key) > (self.last, !self.warning, key) =>
            {
                false
            }
            Some((other_key, _)) => {
                graph.delete(Kind::Event, other_key.clone());
                true
            }
            None => true,
        }
    }
}

impl Graph {
    /// The Events about objects of any kind and UID that have this key.
    pub(crate) fn events_about<'a>(
        &'a self,
        object: &str,
    ) -> impl Iterator<Item = (&'a Key, &'a Event)> + use<'a> {
        self.events_by_object.of(object).filter_map(|key| self.records.events.get_key_value(key))
    }

    /// Drops the Events of objects that are not in the graph, and those that have expired by `now`.
    #[doc(hidden)]
    pub fn sweep_events(&mut self, now: Option<Timestamp>) {
        let mut workloads = 0;
        let mut keeps = |event: &Event| {
            let is = |uid: &str| event.uid.is_empty() || *event.uid == *uid;
            let key = &event.object;
            match Kind::named(None, &event.kind) {
                _ if now
                    .zip(event.last)
                    .is_some_and(|(now, at)| now.duration_since(at) > EXPIRY) =>
                {
                    false
                }
                Some(Kind::Pod) => self.pod(key).is_some_and(|pod| is(&pod.uid)),
                Some(Kind::Claim) => self.claim(key).is_some_and(|claim| is(&claim.uid)),
                Some(Kind::PersistentVolume) => {
                    self.persistent_volume(key).is_some_and(|it| is(&it.uid))
                }
                Some(Kind::VolumeSnapshot) => {
                    self.records.snapshots.get(key).is_some_and(|it| is(&it.uid))
                }
                // Workloads may not be watched, and then their Events are all that is known.
                _ => {
                    workloads += 1;
                    event.topic == Topic::Create && workloads <= SPARE_EVENTS
                }
            }
        };
        let events = self.records.events.iter();
        let dropped: Vec<_> =
            events.filter(|(_, it)| !keeps(it)).map(|(key, _)| key.clone()).collect();
        dropped.into_iter().for_each(|key| self.delete(Kind::Event, key));
        self.event_allowance = self.records.events.len() * 5 / 4;
    }
}
