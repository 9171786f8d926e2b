//! The loop of lists and watches, as a state and a step.
//!
//! After a failure the consumer counts as stale until a list is complete or a watch has run to its
//! orderly end. That a watch is accepted proves nothing: it may yet fail, or never deliver.
//!
//! A restore of etcd turns versions back, and a watch from a version in the future just waits. So a
//! watch that brought nothing is checked against the store's version. That cannot tell once the
//! store has caught up, so every lost connection, which a restore needs, leads to a list too.
//! An API server that was left running would replay the lost history from its cache, so until it has
//! dropped that, the loop only lists, and the consumer stays stale.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use jiff::Timestamp;
use moorage_model::object::{DecodeError, Encoded};
use tokio::time::{Instant, sleep_until};

use super::batch::{Batch, Checkpoint};
use super::builder::Watch;
use super::revision;
use super::source::{self, SMALL_PAGE};
use super::tracker::Tracker;
use crate::backoff::Backoff;
use crate::cluster::ApiError;
use crate::readiness::{Condition, Guard, Stale};

/// Why a watch is pending for as long as nothing has gone wrong.
pub const LISTING: &str = "listing";

const WENT_BACK: &str = "resource versions went back, as after a restore of etcd";
const CACHE_OUTLIVED: &str = "resource versions went back, as after a restore of etcd, and the API \
    server still serves the lost history from its cache: restart every kube-apiserver";

/// How long each watch runs, which with the source's grace bounds how long a stall goes unnoticed.
const WATCH_LENGTH: Duration = Duration::from_secs(20);
/// How long the first watch after a failure runs: the least that the API server takes.
const RECOVERY_WATCH_LENGTH: Duration = Duration::from_secs(1);
/// A watch that ends sooner than this has not run its course.
const SHORTEST_WATCH: Duration = Duration::from_millis(500);
/// Dialling a server that is down costs it nothing, so these pauses stay short.
const REDIAL: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(1));

/// A missing CRD or permission is looked for often at first, as it may be part of the same install.
const INSTALL_POLL: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(20));
/// The least time from one list to another that is only requested.
const RELIST_GAP: Duration = Duration::from_secs(5);

impl Watch {
    /// The endless stream of changes. `decode` returns `None` for an object of no interest, which
    /// then costs no memory. The guard turns ready when the consumer asks for the batch after the
    /// list, that is, once it has applied the list.
    pub fn stream<T: Send + 'static>(
        self,
        decode: impl Fn(&Encoded) -> Result<Option<T>, DecodeError> + Send + Sync + 'static,
    ) -> BoxStream<'static, Batch<T>> {
        self.checkpointed(decode).map(|(batch, _)| batch).boxed()
    }

    /// Like [`Self::stream`], with a checkpoint after each event that changes something, and at the
    /// end of each list. Within a list there is none, as its differences have no true order.
    #[doc(hidden)]
    pub fn checkpointed<T: Send + 'static>(
        self,
        decode: impl Fn(&Encoded) -> Result<Option<T>, DecodeError> + Send + Sync + 'static,
    ) -> BoxStream<'static, (Batch<T>, Vec<Checkpoint>)> {
        let guard = self.readiness.guard(&self.name, Condition::Pending(LISTING.into()));
        let unreadable = self.metrics.watch_unreadable.get_or_create(&self.labels).clone();
        // A series that starts at 1 shows Prometheus no increase.
        self.metrics.watch_errors.get_or_create(&self.labels).inc_by(0);
        let mut reflector = Reflector {
            tracker: Tracker::new(self.source.kind(), decode, unreadable, self.remembers),
            relists: self.source.relist_requests(),
            listed_at: Instant::now(),
            doubts_lists: false,
            lost_version: None,
            install_poll: INSTALL_POLL,
            watch: self,
            guard,
            state: State::NEW_LIST,
            checkpoints: Vec::new(),
            current_at: None,
            recovering: false,
            backoff: Backoff::default(),
            redial: REDIAL,
        };
        Box::pin(async_stream::stream! {
            loop {
                if let Some(batch) = reflector.step().await {
                    yield (batch, std::mem::take(&mut reflector.checkpoints));
                }
                if let Some(version) = reflector.state.version() {
                    reflector.watch.applied.send_replace(version);
                }
            }
        })
    }
}

enum State {
    Listing {
        token: String,
        size: u32,
    },
    Paging(Box<source::PageStream>),
    /// A whole list has been handed over.
    Listed {
        version: String,
    },
    Connecting {
        version: String,
    },
    /// The API server's cache holds history that the store has lost.
    Outlived {
        cached: u64,
    },
    Watching(Box<OpenWatch>),
    /// The CRD is missing, and the empty list that stands for it has been handed over.
    Undefined,
}

struct OpenWatch {
    version: String,
    events: source::Events,
    opened: Instant,
    /// It has brought a later version than it began with.
    advanced: bool,
}

impl State {
    const NEW_LIST: Self = Self::Listing { token: String::new(), size: SMALL_PAGE };

    /// The version up to which every change has been handed over, unless a list is under way.
    fn version(&self) -> Option<u64> {
        match self {
            Self::Listed { version } | Self::Connecting { version } => version.parse().ok(),
            Self::Watching(open) => open.version.parse().ok(),
            _ => None,
        }
    }
}

struct Reflector<D> {
    watch: Watch,
    tracker: Tracker<D>,
    guard: Guard,
    state: State,
    /// Those of the batch that is being made.
    checkpoints: Vec<Checkpoint>,
    /// When the consumer was last known to be current; `None` before the first sync.
    current_at: Option<Timestamp>,
    /// Something has failed since then.
    recovering: bool,
    /// Only a watch that ends in order makes the consumer current again. After a stall, the next
    /// watch may stall too. After a restore, an API server may replay the lost history from its cache.
    doubts_lists: bool,
    /// A version that was ahead of the store. A cache that is still at it has not been rebuilt, even
    /// if the store has since caught up.
    lost_version: Option<u64>,
    relists: tokio::sync::watch::Receiver<()>,
    listed_at: Instant,
    install_poll: Backoff,
    backoff: Backoff,
    redial: Backoff,
}

impl<T, D: Fn(&Encoded) -> Result<Option<T>, DecodeError>> Reflector<D> {
    async fn step(&mut self) -> Option<Batch<T>> {
        // Every path that sets no other state starts a new list.
        match std::mem::replace(&mut self.state, State::NEW_LIST) {
            State::Listing { token, size } => return self.list(&token, size).await,
            State::Paging(page) => return self.take(page).await,
            State::Watching(open) => return self.read(open).await,
            State::Listed { version } => {
                (self.listed_at, self.install_poll) = (Instant::now(), INSTALL_POLL);
                match self.outlived_cache().await {
                    Ok(Some(cached)) => {
                        self.doubts_lists = true;
                        self.out_of_sync(CACHE_OUTLIVED.into());
                        self.state = State::Outlived { cached };
                    }
                    Ok(None) => {
                        if !self.doubts_lists {
                            self.current();
                        }
                        self.state = State::Connecting { version };
                    }
                    // Too busy to answer, so ask again: there is no need to list again.
                    Err(error) if error.code() == Some(429) => {
                        self.state = State::Listed { version };
                        self.failed(&error).await;
                    }
                    Err(error) => self.failed(&error).await,
                }
            }
            State::Outlived { cached } => self.await_restart(cached).await,
            State::Connecting { version } => {
                let length = if self.recovering { RECOVERY_WATCH_LENGTH } else { WATCH_LENGTH };
                let opened = Instant::now();
                match self.watch.source.watch(&version, length).await {
                    Ok(events) => {
                        let open = OpenWatch { version, events, opened, advanced: false };
                        self.state = State::Watching(open.into());
                    }
                    Err(error) => self.interrupted(version, &error).await,
                }
            }
            State::Undefined => {
                let why = format!("waiting for the CRD {}", self.watch.source.qualified_name());
                self.current_at = Some(Timestamp::now());
                if self.guard.set(Condition::Degraded(why.clone())) {
                    tracing::info!("{why}");
                }
                self.install_poll.wait().await;
            }
        }
        None
    }

    async fn list(&mut self, token: &str, size: u32) -> Option<Batch<T>> {
        if token.is_empty() {
            self.relists.mark_unchanged();
            self.tracker.begin_list();
        }
        match self.watch.source.open(token, size).await {
            Ok(page) => self.state = State::Paging(page.into()),
            Err(error) if error.is_not_found() && self.watch.may_be_undefined => {
                self.state = State::Undefined;
                self.tracker.begin_list();
                return Some(Batch { changes: self.tracker.sweep(), listed: true });
            }
            Err(error) => self.failed(&error).await,
        }
        None
    }

    async fn take(&mut self, mut page: Box<source::PageStream>) -> Option<Batch<T>> {
        // A list that keeps coming never waits, and the runtime looks for new calls only between tasks.
        tokio::task::yield_now().await;
        let (objects, end) = match page.next().await {
            Ok(arrived) => arrived,
            Err(error) => {
                self.failed(&error).await;
                return None;
            }
        };
        let mut changes = Vec::new();
        for object in &objects {
            self.tracker.apply(object, &mut changes);
        }
        let listed = end.as_ref().is_some_and(|end| end.r#continue.is_empty());
        self.state = match end {
            None => State::Paging(page),
            Some(end) if listed => {
                changes.extend(self.tracker.sweep());
                self.watch.metrics.watch_lists.get_or_create(&self.watch.labels).inc();
                self.checkpoints.push(Checkpoint::after(&changes, &end.resource_version));
                State::Listed { version: end.resource_version }
            }
            Some(end) => State::Listing { token: end.r#continue, size: page.next_size },
        };
        (listed || !changes.is_empty()).then_some(Batch { changes, listed })
    }

    async fn read(&mut self, mut open: Box<OpenWatch>) -> Option<Batch<T>> {
        let requested = async {
            sleep_until(self.listed_at + RELIST_GAP).await;
            self.relists.changed().await
        };
        let read = tokio::select! {
            read = open.events.next() => read,
            Ok(()) = requested => return None,
        };
        let lasted = open.opened.elapsed() >= SHORTEST_WATCH;
        if lasted && !self.doubts_lists {
            self.backoff.reset();
            self.redial.reset();
        }
        match read {
            Ok(Some(arrived)) => {
                let mut changes = Vec::new();
                for event in &arrived {
                    let before = changes.len();
                    if let Some(version) = self.tracker.follow(event, &mut changes) {
                        if changes.len() > before {
                            self.checkpoints.push(Checkpoint::after(&changes, &version));
                        }
                        open.advanced |= version != open.version;
                        open.version = version;
                    }
                }
                if !self.recovering {
                    self.current();
                }
                self.state = State::Watching(open);
                return (!changes.is_empty()).then_some(Batch { changes, listed: false });
            }
            Ok(None) if lasted => self.ended(*open).await,
            Ok(None) => {
                self.failed(&ApiError::Unreachable("it closed the watch at once".into())).await
            }
            Err(error) => self.interrupted(open.version, &error).await,
        }
        None
    }

    /// Goes on after a watch's orderly end, unless the store is behind it.
    async fn ended(&mut self, OpenWatch { version, advanced, .. }: OpenWatch) {
        if (self.recovering || !advanced)
            && let Ok(number) = version.parse()
        {
            match revision::is_ahead(&self.watch.source, number).await {
                Ok(false) => {}
                Ok(true) => {
                    (self.doubts_lists, self.lost_version) = (true, Some(number));
                    self.out_of_sync(WENT_BACK.into());
                    return self.backoff.wait().await;
                }
                Err(error) => return self.interrupted(version, &error).await,
            }
        }
        self.doubts_lists = false;
        self.current();
        self.state = State::Connecting { version };
    }

    /// The version of the API server's cache, if that holds history which the store has lost.
    async fn outlived_cache(&mut self) -> Result<Option<u64>, ApiError> {
        let Some(cached) = revision::cached(&self.watch.source).await? else { return Ok(None) };
        if self.lost_version.is_none_or(|lost| cached < lost) {
            let is_ahead = revision::is_ahead(&self.watch.source, cached).await?;
            self.lost_version = is_ahead.then_some(cached);
        }
        Ok(self.lost_version.and(Some(cached)))
    }

    /// Holds a watch open only to see it cut short. Once the store has caught up, nothing else
    /// shows that the API server has dropped its cache.
    async fn await_restart(&mut self, cached: u64) {
        let opened = Instant::now();
        let watching = async {
            let mut events = self.watch.source.watch(&cached.to_string(), WATCH_LENGTH).await?;
            while events.next().await?.is_some() {}
            Ok(())
        };
        match watching.await {
            Ok(()) if opened.elapsed() + SHORTEST_WATCH < WATCH_LENGTH => {
                self.lost_version = None;
                self.backoff.wait().await;
            }
            Ok(()) => {}
            Err(error) => self.failed(&error).await,
        }
    }

    fn current(&mut self) {
        self.recovering = false;
        self.current_at = Some(Timestamp::now());
        if self.guard.set(Condition::Ready) {
            tracing::info!(kind = self.watch.source.kind(), "in sync");
        }
    }

    /// An API server that is only busy has lost nothing, and must not be given a list to make.
    async fn interrupted(&mut self, version: String, error: &ApiError) {
        if error.code() == Some(429) {
            self.state = State::Connecting { version };
        }
        self.doubts_lists |= matches!(error, ApiError::TimedOut);
        self.failed(error).await;
    }

    async fn failed(&mut self, error: &ApiError) {
        self.out_of_sync(self.watch.source.explain(error));
        // The API server may have been restarted, and the store may have caught up meanwhile.
        if matches!(error, ApiError::Unreachable(_) | ApiError::Refused { code: 502 | 503, .. }) {
            self.lost_version = None;
        }
        // Where only watches fail, each failure leads to a list, so the pauses must grow.
        let just_listed = self.listed_at.elapsed() < SHORTEST_WATCH;
        match error {
            ApiError::Unreachable(_) if !just_listed => self.redial.wait().await,
            ApiError::Refused { code: 403, .. } if self.watch.may_be_undefined => {
                self.install_poll.wait().await
            }
            _ => self.backoff.wait().await,
        }
    }

    fn out_of_sync(&mut self, cause: String) {
        self.recovering = true;
        self.watch.metrics.watch_errors.get_or_create(&self.watch.labels).inc();
        let condition = match self.current_at {
            None => Condition::Pending(cause.clone()),
            Some(since) => Condition::Stale(Stale { since, cause: cause.clone() }),
        };
        if self.guard.set(condition) {
            tracing::warn!(kind = self.watch.source.kind(), cause, "out of sync");
        }
    }
}
