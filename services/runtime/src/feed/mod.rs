//! Fans changes out to watchers.
//!
//! Each watcher has a queue of its own, so publishing never waits. A watcher whose queue passes
//! the backlog limit loses the queue and is told so: it never silently misses a change. Subscribe
//! and publish under the lock that guards the items, and snapshot and changes join without a gap.

mod snapshot;

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::Stream;
use moorage_proto::meta::v1::{EventType, Staleness};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tonic::{Code, Status};

use self::snapshot::{Runs, Snapshot};
use crate::readiness::Readiness;
use crate::status::{ErrorReason, failure};

/// A watcher that has read nothing for this long gets only a twentieth of the backlog, so that a
/// thousand that never read cost little.
const STALL: Duration = Duration::from_secs(10);
const STALLED_SHARE: usize = 20;
/// How many changes the queues of all feeds may hold together, of 32 bytes each. Each watcher has an
/// equal part.
const QUEUE_BUDGET: usize = 5_000_000;

/// How many watchers the process has.
static WATCHERS: AtomicUsize = AtomicUsize::new(0);

/// The response stream of a gRPC watch.
pub type Replies<M> = Pin<Box<dyn Stream<Item = Result<M, Status>> + Send>>;

/// One message of a watch, before it is put in the call's own type.
#[derive(Debug)]
pub struct Event<T> {
    /// What happened.
    pub kind: EventType,
    /// The item that it happened to; absent on markers.
    pub item: Option<Arc<T>>,
    /// The item before a modification.
    pub old: Option<Arc<T>>,
}

impl<T> Event<T> {
    fn marker(kind: EventType) -> Self {
        Self { kind, item: None, old: None }
    }

    fn of(kind: EventType, item: Arc<T>) -> Self {
        Self { kind, item: Some(item), old: None }
    }

    /// What a watcher is told when an item, as far as it wants it, goes from `old` to `new`.
    #[doc(hidden)]
    pub fn between(old: Option<Arc<T>>, new: Option<Arc<T>>) -> Option<Self> {
        match (old, new) {
            (None, None) => None,
            (None, Some(new)) => Some(Self::of(EventType::Added, new)),
            (Some(old), None) => Some(Self::of(EventType::Deleted, old)),
            (old, item) => Some(Self { kind: EventType::Modified, item, old }),
        }
    }
}

/// The watchers of one collection.
pub struct Feed<T> {
    backlog: usize,
    weigh: fn(&T) -> usize,
    watchers: Mutex<Vec<Weak<Watcher<T>>>>,
    runs: Mutex<Runs<T>>,
}

struct Watcher<T> {
    wants: Box<dyn Fn(&T) -> bool + Send + Sync>,
    /// Absent once the watcher is cut off.
    queue: Mutex<Option<Queue<T>>>,
    wake: Notify,
}

struct Queue<T> {
    /// Absent once the synced marker is sent.
    snapshot: Option<Snapshot<T>>,
    /// Each with its weight.
    changes: VecDeque<(Event<T>, usize)>,
    weight: usize,
    /// When the watcher last read, or last had nothing to read.
    kept_up_at: Instant,
}

impl<T> Feed<T> {
    /// A feed whose watchers may each fall `backlog` changes behind.
    pub fn new(backlog: usize) -> Self {
        Self::weighing(backlog, |_| 1)
    }

    /// Like [`Self::new`], but a change counts as often as `weigh` says of its item.
    pub fn weighing(backlog: usize, weigh: fn(&T) -> usize) -> Self {
        Self { backlog, weigh, watchers: Mutex::default(), runs: Mutex::default() }
    }

    /// Adds a watcher of the items that `wants` accepts, which at present are `snapshot`.
    pub fn subscribe(
        &self,
        snapshot: Vec<Arc<T>>,
        wants: impl Fn(&T) -> bool + Send + Sync + 'static,
    ) -> Subscription<T> {
        let snapshot = Some(self.runs.lock().share(&snapshot));
        let queue =
            Queue { snapshot, changes: VecDeque::new(), weight: 0, kept_up_at: Instant::now() };
        let watcher = Arc::new(Watcher {
            wants: Box::new(wants),
            queue: Mutex::new(Some(queue)),
            wake: Notify::new(),
        });
        let mut watchers = self.watchers.lock();
        watchers.retain(|watcher| watcher.strong_count() > 0);
        watchers.push(Arc::downgrade(&watcher));
        WATCHERS.fetch_add(1, Ordering::Relaxed);
        Subscription { watcher, backlog: self.backlog }
    }

    /// Tells the watchers that an item went from `old` to `new`.
    pub fn publish(&self, old: Option<&Arc<T>>, new: Option<&Arc<T>>) {
        self.watchers.lock().retain(|watcher| {
            watcher.upgrade().is_some_and(|watcher| watcher.offer(old, new, self))
        });
    }

    /// How many watchers are connected and not cut off.
    pub fn watchers(&self) -> usize {
        self.watchers.lock().iter().filter(|watcher| watcher.strong_count() > 0).count()
    }
}

impl<T> Watcher<T> {
    /// Returns whether the watcher is still keeping up.
    fn offer(&self, old: Option<&Arc<T>>, new: Option<&Arc<T>>, feed: &Feed<T>) -> bool {
        let wanted = |item: Option<&Arc<T>>| item.filter(|item| (self.wants)(item)).cloned();
        let Some(event) = Event::between(wanted(old), wanted(new)) else { return true };
        let mut queue = self.queue.lock();
        match &mut *queue {
            Some(queue) if queue.has_room(feed.backlog, WATCHERS.load(Ordering::Relaxed)) => {
                if queue.snapshot.is_none() && queue.changes.is_empty() {
                    queue.kept_up_at = Instant::now();
                }
                let weight = event.item.as_deref().map_or(1, feed.weigh);
                queue.weight += weight;
                queue.changes.push_back((event, weight));
            }
            _ => *queue = None,
        }
        self.wake.notify_one();
        queue.is_some()
    }
}

impl<T> Queue<T> {
    fn has_room(&self, backlog: usize, watchers: usize) -> bool {
        if self.changes.len() >= QUEUE_BUDGET / watchers.max(1) {
            return false;
        }
        self.weight < backlog / STALLED_SHARE
            || self.weight < backlog && (self.weight == 0 || self.kept_up_at.elapsed() < STALL)
    }
}

/// One watcher's end of a [`Feed`].
pub struct Subscription<T> {
    watcher: Arc<Watcher<T>>,
    backlog: usize,
}

impl<T> Drop for Subscription<T> {
    fn drop(&mut self) {
        WATCHERS.fetch_sub(1, Ordering::Relaxed);
    }
}

impl<T: Send + Sync + 'static> Subscription<T> {
    /// The next event. Cancelling the wait loses nothing.
    pub async fn next(&mut self) -> Result<Event<T>, Status> {
        loop {
            if let Some(event) = self.take()? {
                return Ok(event);
            }
            self.watcher.wake.notified().await;
        }
    }

    fn take(&self) -> Result<Option<Event<T>>, Status> {
        let mut queue = self.watcher.queue.lock();
        let Some(queue) = &mut *queue else {
            let message = format!(
                "this watcher stopped reading, or fell behind by more than its backlog of {}; watch again for a new snapshot",
                self.backlog
            );
            return Err(failure(Code::ResourceExhausted, ErrorReason::WatcherTooSlow, message));
        };
        queue.kept_up_at = Instant::now();
        Ok(match queue.snapshot.as_mut().map(Iterator::next) {
            Some(Some(item)) => Some(Event::of(EventType::Added, item)),
            Some(None) => {
                queue.snapshot = None;
                Some(Event::marker(EventType::Synced))
            }
            None => queue.changes.pop_front().map(|(event, weight)| {
                queue.weight -= weight;
                if queue.changes.is_empty() {
                    queue.changes.shrink_to(64);
                }
                event
            }),
        })
    }

    /// The events as gRPC replies, with a marker whenever `readiness` goes stale or recovers.
    pub fn replies<M: Send + 'static>(
        mut self,
        readiness: Readiness,
        reply: impl Fn(Event<T>, Option<Staleness>) -> M + Send + 'static,
    ) -> Replies<M> {
        Box::pin(async_stream::stream! {
            let mut conditions = readiness.subscribe();
            let mut marked_stale = readiness.stale().is_some();
            loop {
                let event = tokio::select! {
                    // "Current again" must follow the changes that made it so.
                    biased;
                    event = self.next() => event,
                    _ = conditions.changed() => {
                        if readiness.stale().is_some() == marked_stale {
                            continue;
                        }
                        marked_stale = !marked_stale;
                        Ok(Event::marker(EventType::StalenessChanged))
                    }
                };
                let ended = event.is_err();
                yield event.map(|event| reply(event, readiness.staleness()));
                if ended {
                    return;
                }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use EventType::{Added, Deleted, Modified, StalenessChanged, Synced};
    use futures::StreamExt;

    use super::*;
    use crate::readiness::{Condition, Stale};

    fn drain(subscription: &Subscription<u8>) -> Vec<(EventType, Option<u8>)> {
        let events = std::iter::from_fn(|| subscription.take().unwrap());
        events.map(|event| (event.kind, event.item.as_deref().copied())).collect()
    }

    fn change(feed: &Feed<u8>, old: u8, new: u8) {
        feed.publish(Some(&Arc::new(old)), Some(&Arc::new(new)));
    }

    #[test]
    fn entering_or_leaving_the_filter_is_an_add_or_a_delete() {
        let feed = Feed::new(8);
        let even = feed.subscribe(vec![Arc::new(2)], |n| n % 2 == 0);
        for (old, new) in [(2, 4), (4, 5), (5, 7), (7, 8)] {
            change(&feed, old, new);
        }
        let expected = [
            (Added, Some(2)),
            (Synced, None),
            (Modified, Some(4)),
            (Deleted, Some(4)),
            (Added, Some(8)),
        ];
        assert_eq!(drain(&even), expected);
    }

    #[test]
    fn a_slow_watcher_is_cut_off_and_a_quick_one_misses_nothing() {
        let feed = Feed::new(2);
        let [slow, quick] = [(); 2].map(|()| feed.subscribe(Vec::new(), |_| true));
        drain(&quick);
        for n in 0..5 {
            change(&feed, n, n + 1);
            assert_eq!(drain(&quick), [(Modified, Some(n + 1))]);
        }
        assert_eq!(slow.take().unwrap_err().code(), Code::ResourceExhausted);
        assert_eq!(feed.watchers(), 1);
    }

    #[test]
    fn many_watchers_each_have_a_smaller_backlog() {
        let feed = Feed::new(10_000);
        let subscription = feed.subscribe(Vec::new(), |_| true);
        (0..=249).for_each(|n| change(&feed, n, n + 1));
        let queue = subscription.watcher.queue.lock();
        let has_room = |watchers| queue.as_ref().unwrap().has_room(10_000, watchers);
        assert!(has_room(1000) && !has_room(20_000));
    }

    #[test]
    fn heavy_items_fill_the_backlog_sooner() {
        let feed = Feed::weighing(100, |n: &u8| usize::from(*n));
        let watcher = feed.subscribe(Vec::new(), |_| true);
        (0..50).for_each(|_| change(&feed, 1, 2));
        assert_eq!(drain(&watcher).len(), 51);
        (0..3).for_each(|_| change(&feed, 1, 60));
        assert_eq!(watcher.take().unwrap_err().code(), Code::ResourceExhausted);
    }

    #[tokio::test(start_paused = true)]
    async fn a_watcher_that_stops_reading_is_cut_off_early_and_one_that_was_only_idle_is_not() {
        let feed = Feed::new(100);
        let [stopped, idle] = [(); 2].map(|()| feed.subscribe(Vec::new(), |_| true));
        drain(&idle);
        tokio::time::advance(STALL).await;
        (0..50).for_each(|n| change(&feed, n, n + 1));
        assert_eq!(stopped.take().unwrap_err().code(), Code::ResourceExhausted);
        assert_eq!(drain(&idle).len(), 50);
    }

    #[tokio::test]
    async fn an_idle_watcher_hears_when_the_source_goes_stale_and_recovers() {
        let (feed, readiness) = (Feed::<u8>::new(2), Readiness::default());
        let guard = readiness.guard("Pod", Condition::Ready);
        let subscription = feed.subscribe(Vec::new(), |_| true);
        let mut replies =
            subscription.replies(readiness, |event, stale| (event.kind, stale.is_some()));
        assert_eq!(replies.next().await.unwrap().unwrap(), (Synced, false));
        guard.set(Condition::Stale(Stale { since: jiff::Timestamp::now(), cause: "gone".into() }));
        assert_eq!(replies.next().await.unwrap().unwrap(), (StalenessChanged, true));
        guard.set(Condition::Ready);
        assert_eq!(replies.next().await.unwrap().unwrap(), (StalenessChanged, false));
    }
}
