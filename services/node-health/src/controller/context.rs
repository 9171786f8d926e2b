//! What the watches, the reconcilers and the calls of one replica share.

use std::sync::Arc;

use moorage_model::Name;
use moorage_node_health_core::episode::NodeView;
use moorage_node_health_core::record::Record;
use moorage_node_health_core::settings::{Policy, Settings};
use moorage_node_health_core::state::State;
use moorage_proto::volumecache::v1::placement_service_client::PlacementServiceClient;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use moorage_runtime::events::Recorder;
use moorage_runtime::feed::{Feed, Subscription};
use moorage_runtime::readiness::{Condition, Guard, Readiness};
use moorage_runtime::{Cluster, Part, Peer};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, Semaphore};

use super::clock::Clock;
use super::metrics::{self, Counters};
use super::webhook::Webhook;

/// How many records, and how many Events, are being written at once.
const WRITES_AT_ONCE: usize = 16;
/// Room for every node of a large cluster to fail at once.
const BACKLOG: usize = 32_768;

pub struct Context {
    pub cluster: Cluster,
    pub clock: Clock,
    pub policy: Policy,
    pub failover: Settings,
    pub webhook: Option<Webhook>,
    /// Held from reading the brake until the failover that it let through is on record.
    pub admission: tokio::sync::Mutex<()>,
    pub readiness: Readiness,
    pub recorder: Recorder,
    pub volumes: VolumeServiceClient<Peer>,
    pub placement: PlacementServiceClient<Peer>,
    pub counters: Counters,
    /// Records and Events queue apart, so that a burst of Events delays no verdict.
    pub record_permits: Semaphore,
    pub event_permits: Semaphore,
    /// The reads that are made for every node that is down, which may be thousands.
    pub read_permits: Semaphore,
    pub failover_guard: Guard,
    pub placement_guard: Guard,
    pub record_guard: Guard,
    pub event_guard: Guard,
    /// Signalled when the state has dirty nodes.
    pub dirty: Notify,
    feed: Feed<Record>,
    state: Arc<Mutex<State>>,
}

impl Context {
    pub fn new(
        part: &Part,
        cluster: &Cluster,
        policy: Policy,
        failover: Settings,
        webhook: Option<Webhook>,
        volume_cache: &Peer,
    ) -> Self {
        let state = Arc::default();
        metrics::sample(part.host().metrics(), &state, failover.installation.clone());
        Self {
            cluster: cluster.clone(),
            clock: Clock::default(),
            policy,
            failover,
            webhook,
            admission: tokio::sync::Mutex::default(),
            readiness: part.readiness().clone(),
            recorder: Recorder::new(cluster, part.name()),
            volumes: VolumeServiceClient::new(volume_cache.clone()),
            placement: PlacementServiceClient::new(volume_cache.clone()),
            counters: Counters::register(part.host().metrics()),
            record_permits: Semaphore::new(WRITES_AT_ONCE),
            event_permits: Semaphore::new(WRITES_AT_ONCE),
            read_permits: Semaphore::new(WRITES_AT_ONCE),
            failover_guard: part.readiness().guard("failover", Condition::Ready),
            placement_guard: part.readiness().guard("placement questions", Condition::Ready),
            record_guard: part.readiness().guard("NodeFailure writes", Condition::Ready),
            event_guard: part.readiness().guard("Event writes", Condition::Ready),
            dirty: Notify::new(),
            feed: Feed::new(BACKLOG),
            state,
        }
    }

    /// The state, to read. Changes go through [`Self::change`].
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Changes the state, and wakes the watchers and the leader.
    pub fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        for (old, new) in std::mem::take(&mut state.failures.changes) {
            self.feed.publish(old.as_ref(), new.as_ref());
        }
        if state.has_dirty() {
            self.dirty.notify_one();
        }
    }

    pub fn view(&self, node: &Name) -> NodeView {
        self.state().view(node)
    }

    /// The records that `wants` accepts, and then their changes.
    pub fn subscribe(
        &self,
        wants: impl Fn(&Record) -> bool + Send + Sync + 'static,
    ) -> Subscription<Record> {
        let state = self.state.lock();
        self.feed.subscribe(state.failures.all().filter(|r| wants(r)).cloned().collect(), wants)
    }
}
