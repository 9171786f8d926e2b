//! The reservations of a running service, and the binds that are under way.
//!
//! Whoever needs both takes the cache's lock first, then the store's. Checking and reserving
//! happen under one hold of the store's write lock, which is why racing callers never both win.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use moorage_model::{Key, Name};
use moorage_runtime::cluster::ApiError;
use moorage_runtime::lease::Term;
use moorage_runtime::readiness::Stale;
use moorage_runtime::{Cluster, Host, Part};
use moorage_volume_cache_core::cache::Cache;
use moorage_volume_cache_core::placement::{
    Candidate, Gang, Placement, Reservation, ReservationStore, ReserveError, Rules,
    SchedulingState, Step, Terms,
};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::cache::SharedCache;
use super::handover;

/// How long a reservation lasts if its caller does not say.
pub const DEFAULT_TTL: Duration = Duration::from_secs(60);
/// How often expiry is looked for while nothing changes.
const EXPIRY_PERIOD: Duration = Duration::from_millis(250);
/// The least time between passes over the store, however fast the cluster changes.
const PAUSE: Duration = Duration::from_millis(20);

pub type Outcome = Result<Reservation, BindError>;

/// Why a bind did not finish.
#[derive(Clone, Debug)]
pub enum BindError {
    /// A claim cannot be bound. Each claim comes with how it stood.
    Failed(Vec<(Key, Step)>),
    /// The time ran out, perhaps because of this trouble with the API.
    TimedOut(Vec<(Key, Step)>, Option<ApiError>),
    /// The reservation ended first.
    Ended,
}

/// Why the manager would not take a request.
#[derive(Debug, thiserror::Error)]
pub enum ReservationError {
    #[error(transparent)]
    Reserve(#[from] ReserveError),
    #[error("{0}; it would fit if nothing were reserved for other pods")]
    OnlyReserved(ReserveError),
    #[error("the cache is stale")]
    Stale(Stale),
    #[error("this replica has stopped leading")]
    NotLeading,
    #[error("reservation {0:?} has ended, or was lost with an earlier leader")]
    NoReservation(String),
    #[error("is that of pod {pod} on node {node}")]
    WrongToken { pod: Name, node: Name },
}

pub struct ReservationManager {
    pub live: Arc<SharedCache>,
    /// Absent where the cache is a snapshot, whose manager never opens.
    pub cluster: Option<Cluster>,
    pub host: Host,
    store: RwLock<ReservationStore>,
    /// By token. Changed only under the store's write lock.
    pub(super) binds: Mutex<HashMap<Name, watch::Receiver<Option<Outcome>>>>,
    /// Tells the binds, and those who follow a verdict, to look again.
    pub(super) wakeups: watch::Sender<()>,
    /// Whether this replica leads.
    leading: watch::Sender<bool>,
}

/// Reserves in `store`, and tells a lasting refusal from one that only other reservations cause.
pub fn reserve_in(
    store: &mut ReservationStore,
    cache: &Cache,
    placements: &[Placement],
    terms: Terms,
) -> Result<Vec<Reservation>, ReservationError> {
    let now = Instant::now();
    store.reserve(cache, placements, terms, now).map_err(|error| {
        let fits_alone = matches!(error, ReserveError::DoesNotFit { .. })
            && ReservationStore::default().reserve(cache, placements, terms, now).is_ok();
        if fits_alone { ReservationError::OnlyReserved(error) } else { error.into() }
    })
}

impl ReservationManager {
    pub fn new(part: &Part, cluster: Option<&Cluster>, live: Arc<SharedCache>) -> Arc<Self> {
        let manager = Arc::new(Self {
            live,
            cluster: cluster.cloned(),
            host: part.host().clone(),
            store: RwLock::default(),
            binds: Mutex::default(),
            wakeups: watch::Sender::new(()),
            leading: watch::Sender::new(false),
        });
        let gauge = |name, help, read: fn(&Self) -> usize| {
            let manager = manager.clone();
            part.host()
                .metrics()
                .sample(name, help, move || vec![(Vec::new(), read(&manager) as i64)]);
        };
        gauge("reservations", "Reservations that stand", |manager| {
            manager.store.read().all().len()
        });
        gauge("binds_under_way", "Binds that wait for their claims", |manager| {
            manager.binds.lock().len()
        });
        manager
    }

    /// Opens `term` with the reservations that the last leader handed over, and keeps them current.
    /// Dropping this ends every bind, and leaves the reservations for the next leader.
    pub async fn lead(&self, term: Term) {
        struct Leading<'a>(&'a ReservationManager, Term);
        impl Drop for Leading<'_> {
            fn drop(&mut self) {
                let standing = self.0.reset(false).hand_over(Instant::now());
                self.1.swap_note(handover::pack(&standing));
            }
        }
        self.reset(true);
        match term.swap_note(None).map(|note| handover::unpack(&note)) {
            Some(Ok(all)) => self.edit(|cache, store| store.take_over(cache, all, Instant::now())),
            Some(Err(error)) => {
                tracing::warn!(%error, "cannot read the last leader's reservations")
            }
            None => {}
        }
        term.open();
        let _leading = Leading(self, term);
        let mut changes = self.live.changes();
        loop {
            tokio::time::timeout(EXPIRY_PERIOD, changes.changed()).await.ok();
            if !self.store.read().is_empty() {
                self.edit(|cache, store| store.reconcile(cache, Instant::now()));
                self.wakeups.send_replace(());
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Empties the store, and returns what it had.
    fn reset(&self, leading: bool) -> ReservationStore {
        self.leading.send_replace(leading);
        let old = std::mem::take(&mut *self.store.write());
        self.wakeups.send_replace(());
        old
    }

    /// Signals whenever what is held may have changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.wakeups.subscribe()
    }

    pub fn is_leading(&self) -> bool {
        *self.leading.borrow()
    }

    /// Reads the cluster with what is reserved in it.
    pub fn view<T>(&self, rules: Rules, read: impl FnOnce(SchedulingState<'_>) -> T) -> T {
        let cache = self.live.read();
        read(SchedulingState::new(&cache, rules).with(&self.store.read()))
    }

    /// Reads the store alone.
    pub fn store<T>(&self, read: impl FnOnce(&ReservationStore) -> T) -> T {
        read(&self.store.read())
    }

    pub(super) fn edit<T>(&self, edit: impl FnOnce(&Cache, &mut ReservationStore) -> T) -> T {
        let cache = self.live.read();
        edit(&cache, &mut self.store.write())
    }

    /// Call it under the store's lock, so that nothing changes after a term has ended.
    fn require_leading(&self) -> Result<(), ReservationError> {
        self.is_leading().then_some(()).ok_or(ReservationError::NotLeading)
    }

    /// The same, and the cache is not stale.
    pub fn require_current(&self) -> Result<(), ReservationError> {
        self.require_leading()?;
        self.live.readiness.stale().map_or(Ok(()), |stale| Err(ReservationError::Stale(stale)))
    }

    pub fn reserve(
        &self,
        placements: &[Placement],
        terms: Terms,
    ) -> Result<Vec<Reservation>, ReservationError> {
        self.edit(|cache, store| {
            self.require_current()?;
            self.wakeups.send_replace(());
            reserve_in(store, cache, placements, terms)
        })
    }

    pub fn reserve_gang(
        &self,
        pods: &[Candidate],
        nodes: Option<&[String]>,
        terms: Terms,
    ) -> Result<Gang, ReservationError> {
        self.edit(|cache, store| {
            self.require_current()?;
            self.wakeups.send_replace(());
            Ok(store.reserve_gang(cache, pods, nodes, terms, Instant::now())?)
        })
    }

    /// Renews all of `tokens`, or none.
    pub fn renew(
        &self,
        tokens: &[String],
        ttl: Duration,
    ) -> Result<Vec<Reservation>, ReservationError> {
        let (mut store, now) = (self.store.write(), Instant::now());
        self.require_leading()?;
        if let Some(token) = tokens.iter().find(|token| store.get(token).is_none()) {
            return Err(ReservationError::NoReservation(token.clone()));
        }
        Ok(tokens.iter().filter_map(|token| store.renew(token, ttl, now).cloned()).collect())
    }

    /// Ends the reservations with these tokens and those of these pods, and counts them.
    pub fn release(&self, tokens: &[String], pods: &[String]) -> Result<usize, ReservationError> {
        let mut store = self.store.write();
        self.require_leading()?;
        let of_pods: Vec<_> =
            pods.iter().flat_map(|pod| store.of_pod(pod)).map(|it| it.token.to_string()).collect();
        let released =
            tokens.iter().chain(&of_pods).filter_map(|token| store.release(token)).count();
        self.wakeups.send_replace(());
        Ok(released)
    }

    /// Records the end of a bind, in one step with forgetting that it is under way.
    pub(super) fn conclude(
        &self,
        token: &str,
        record: impl FnOnce(&mut ReservationStore) -> Outcome,
    ) -> Outcome {
        let mut store = self.store.write();
        self.binds.lock().remove(token);
        self.wakeups.send_replace(());
        record(&mut store)
    }
}
