//! The ledger of a running service, and the binds that are under way.
//!
//! Whoever needs both takes the cache's lock first, then the ledger's. Checking and reserving
//! happen under one hold of the ledger's write lock, which is why racing callers never both win.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use moorage_model::Name;
use moorage_runtime::readiness::Stale;
use moorage_runtime::{Cluster, Host, Part};
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use super::binder::{BindError, Binder};
use super::{Ledger, Placement, Reservation, ReserveError, Rules, Scene, Stage, Terms};
use crate::cache::Cache;
use crate::live::Live;

/// How long a reservation lasts if its caller does not say.
pub const DEFAULT_TTL: Duration = Duration::from_secs(60);
/// How often expiry is looked for while nothing changes.
const EXPIRY_PERIOD: Duration = Duration::from_millis(250);
/// The least time between passes over the ledger, however fast the cluster changes.
const PAUSE: Duration = Duration::from_millis(20);

type Outcome = Result<Reservation, BindError>;

/// Why the desk would not take a request.
#[derive(Debug, thiserror::Error)]
pub enum DeskError {
    #[error(transparent)]
    Reserve(#[from] ReserveError),
    #[error("the cache is stale")]
    Stale(Stale),
    #[error("this replica has stopped leading")]
    NotLeading,
    #[error("reservation {0:?} has ended, or was made by an earlier leader")]
    NoReservation(String),
    #[error("is that of pod {pod} on node {node}")]
    WrongToken { pod: Name, node: Name },
}

pub struct Desk {
    pub live: Arc<Live>,
    /// Absent where the cache is a snapshot, whose desk never opens.
    pub cluster: Option<Cluster>,
    pub host: Host,
    ledger: RwLock<Ledger>,
    /// By token. Changed only under the ledger's write lock.
    binds: Mutex<HashMap<Name, watch::Receiver<Option<Outcome>>>>,
    /// Tells the binds to look again.
    pub(super) stirred: watch::Sender<()>,
    /// Whether this replica leads.
    leading: watch::Sender<bool>,
}

impl Desk {
    pub fn new(part: &Part, cluster: Option<&Cluster>, live: Arc<Live>) -> Arc<Self> {
        let desk = Arc::new(Self {
            live,
            cluster: cluster.cloned(),
            host: part.host().clone(),
            ledger: RwLock::default(),
            binds: Mutex::default(),
            stirred: watch::Sender::new(()),
            leading: watch::Sender::new(false),
        });
        let gauge = |name, help, read: fn(&Self) -> usize| {
            let desk = desk.clone();
            part.host()
                .metrics()
                .sample(name, help, move || vec![(Vec::new(), read(&desk) as i64)]);
        };
        gauge("reservations", "Reservations that stand", |desk| desk.ledger.read().all().len());
        gauge("binds_under_way", "Binds that wait for their claims", |desk| {
            desk.binds.lock().len()
        });
        desk
    }

    /// Opens the desk for one term, with an empty ledger, and returns the work of keeping that
    /// current. Dropping the work ends every reservation and bind.
    pub fn open(self: Arc<Self>) -> impl Future<Output = ()> {
        struct Term(Arc<Desk>);
        impl Drop for Term {
            fn drop(&mut self) {
                self.0.reset(false);
            }
        }
        self.reset(true);
        let term = Term(self);
        async move {
            let desk = &term.0;
            let mut changes = desk.live.changes();
            loop {
                tokio::time::timeout(EXPIRY_PERIOD, changes.changed()).await.ok();
                if !desk.ledger.read().is_empty() {
                    desk.edit(|cache, ledger| ledger.reconcile(cache, Instant::now()));
                    desk.stirred.send_replace(());
                }
                tokio::time::sleep(PAUSE).await;
            }
        }
    }

    fn reset(&self, leading: bool) {
        self.leading.send_replace(leading);
        *self.ledger.write() = Ledger::default();
        self.stirred.send_replace(());
    }

    pub fn is_leading(&self) -> bool {
        *self.leading.borrow()
    }

    /// Reads the cluster with what is reserved in it.
    pub fn view<T>(&self, rules: Rules, read: impl FnOnce(Scene<'_>) -> T) -> T {
        let cache = self.live.read();
        read(Scene::new(&cache, rules).with(&self.ledger.read()))
    }

    /// Reads the ledger alone.
    pub fn ledger<T>(&self, read: impl FnOnce(&Ledger) -> T) -> T {
        read(&self.ledger.read())
    }

    pub(super) fn edit<T>(&self, edit: impl FnOnce(&Cache, &mut Ledger) -> T) -> T {
        let cache = self.live.read();
        edit(&cache, &mut self.ledger.write())
    }

    /// Call it under the ledger's lock, so that nothing is entered after a term has ended.
    fn require_current(&self) -> Result<(), DeskError> {
        if !self.is_leading() {
            return Err(DeskError::NotLeading);
        }
        self.live.readiness.stale().map_or(Ok(()), |stale| Err(DeskError::Stale(stale)))
    }

    pub fn reserve(
        &self,
        placements: &[Placement],
        terms: Terms,
    ) -> Result<Vec<Reservation>, DeskError> {
        self.edit(|cache, ledger| {
            self.require_current()?;
            Ok(ledger.reserve(cache, placements, terms, Instant::now())?)
        })
    }

    /// Renews all of `tokens`, or none.
    pub fn renew(&self, tokens: &[String], ttl: Duration) -> Result<Vec<Reservation>, DeskError> {
        let (mut ledger, now) = (self.ledger.write(), Instant::now());
        if let Some(token) = tokens.iter().find(|token| ledger.get(token).is_none()) {
            return Err(DeskError::NoReservation(token.clone()));
        }
        Ok(tokens.iter().filter_map(|token| ledger.renew(token, ttl, now).cloned()).collect())
    }

    /// Ends the reservations with these tokens and those of these pods, and counts them.
    pub fn release(&self, tokens: &[String], pods: &[String]) -> usize {
        let mut ledger = self.ledger.write();
        let of_pods: Vec<_> =
            pods.iter().flat_map(|pod| ledger.of_pod(pod)).map(|it| it.token.to_string()).collect();
        let released =
            tokens.iter().chain(&of_pods).filter_map(|token| ledger.release(token)).count();
        self.stirred.send_replace(());
        released
    }

    /// Starts the bind of a pod, or joins the one under way, and returns its outcome to come. The
    /// bind goes on whether or not that is awaited.
    pub fn bind(
        self: &Arc<Self>,
        placement: Placement,
        token: Option<&str>,
        rules: Rules,
        timeout: Duration,
    ) -> Result<impl Future<Output = Outcome> + use<>, DeskError> {
        let cluster = self.cluster.clone().ok_or(DeskError::NotLeading)?;
        let mut outcome = self.edit(|cache, ledger| {
            self.require_current()?;
            if let Some(token) = token {
                let held =
                    ledger.get(token).ok_or_else(|| DeskError::NoReservation(token.into()))?;
                if !held.is_for(&placement.pod) || held.node != placement.node {
                    return Err(DeskError::WrongToken {
                        pod: held.pod.key.clone(),
                        node: held.node.clone(),
                    });
                }
            }
            let own = ledger.of_pod(&placement.pod.key).find(|it| it.is_for(&placement.pod));
            let terms = Terms { rules, ttl: own.map_or(DEFAULT_TTL, |it| it.ttl), dry_run: false };
            let reservation =
                ledger.reserve(cache, &[placement], terms, Instant::now())?.swap_remove(0);
            let mut binds = self.binds.lock();
            if let Some(outcome) =
                binds.get(&reservation.token).filter(|_| reservation.stage == Stage::Binding)
            {
                return Ok(outcome.clone());
            }
            ledger.begin_bind(&reservation.token);
            let (report, outcome) = watch::channel(None);
            binds.insert(reservation.token.clone(), outcome.clone());
            let binder = Binder::new(self.clone(), cluster, reservation);
            self.host
                .spawn(async move { drop(report.send_replace(Some(binder.run(timeout).await))) });
            Ok(outcome)
        })?;
        Ok(async move {
            let finished = outcome.wait_for(Option::is_some).await.ok();
            finished.and_then(|outcome| outcome.clone()).unwrap_or(Err(BindError::Ended))
        })
    }

    /// Records the end of a bind, in one step with forgetting that it is under way.
    pub(super) fn conclude(
        &self,
        token: &str,
        record: impl FnOnce(&mut Ledger) -> Outcome,
    ) -> Outcome {
        let mut ledger = self.ledger.write();
        self.binds.lock().remove(token);
        record(&mut ledger)
    }
}
