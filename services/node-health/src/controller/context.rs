//! What the watches, the desks and the calls of one replica share.

use std::sync::Arc;

use futures::StreamExt;
use jiff::Timestamp;
use moorage_model::object::Change;
use moorage_model::{Name, wire};
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use moorage_proto::volumecache::v1::volume_service_server::SERVICE_NAME as VOLUME_SERVICE;
use moorage_runtime::events::Recorder;
use moorage_runtime::readiness::{Condition, Guard, Readiness};
use moorage_runtime::watch::{Source, Watch};
use moorage_runtime::{Cluster, Part, Peer};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Notify, Semaphore};

use crate::episode::{Case, Policy};
use crate::failover::{self, Settings, Webhook};
use crate::metrics::Counters;
use crate::node::Node;
use crate::record::{NodeFailure, Record};
use crate::roster::Sighting;
use crate::state::State;

/// How many records, and how many Events, are being written at once.
const WRITES_AT_ONCE: usize = 16;

pub struct Context {
    pub cluster: Cluster,
    pub policy: Policy,
    pub failover: Settings,
    pub webhook: Option<Webhook>,
    /// Held from reading the brake until the failover that it let through is on record.
    pub admission: tokio::sync::Mutex<()>,
    pub readiness: Readiness,
    pub recorder: Recorder,
    pub volumes: VolumeServiceClient<Peer>,
    pub counters: Counters,
    /// Records and Events queue apart, so that a burst of Events delays no verdict.
    pub record_turns: Semaphore,
    pub event_turns: Semaphore,
    pub failover_guard: Guard,
    pub record_guard: Guard,
    pub event_guard: Guard,
    /// Signalled when the state has news.
    pub news: Notify,
    volume_cache: Peer,
    state: Mutex<State>,
}

impl Context {
    pub fn new(
        part: &Part,
        cluster: &Cluster,
        policy: Policy,
        failover: failover::Args,
        volume_cache: Peer,
    ) -> Self {
        Self {
            cluster: cluster.clone(),
            policy,
            failover: failover.settings(),
            webhook: failover.webhook(),
            admission: tokio::sync::Mutex::default(),
            readiness: part.readiness().clone(),
            recorder: Recorder::new(cluster, part.name()),
            volumes: VolumeServiceClient::new(volume_cache.clone()),
            counters: Counters::register(part.host().metrics()),
            record_turns: Semaphore::new(WRITES_AT_ONCE),
            event_turns: Semaphore::new(WRITES_AT_ONCE),
            failover_guard: part.readiness().guard("failover", Condition::Ready),
            record_guard: part.readiness().guard("NodeFailure writes", Condition::Ready),
            event_guard: part.readiness().guard("Event writes", Condition::Ready),
            news: Notify::new(),
            volume_cache,
            state: Mutex::default(),
        }
    }

    /// The state, to read. Changes go through [`Self::change`].
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// Changes the state, and wakes the leader if that is news.
    pub fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        if state.has_news() {
            self.news.notify_one();
        }
    }

    pub fn case(&self, node: &Name) -> Case {
        self.state().case(node)
    }

    pub fn record_source(&self) -> Source {
        crate::reader::source(&self.cluster)
    }

    /// Starts what every replica keeps up, leader or not.
    pub fn follow(self: &Arc<Self>, part: &Part) {
        self.follow_nodes(part);
        self.follow_records(part);
        self.follow_volume_cache(part);
        crate::metrics::sample(part.host().metrics(), self);
    }

    fn follow_nodes(self: &Arc<Self>, part: &Part) {
        let source = Source::of::<k8s_openapi::api::core::v1::Node>(&self.cluster);
        let mut batches = Watch::new(part, source)
            .stream(|object| Ok(Some(Node::from(&object.slim::<wire::Node>()?))));
        let context = self.clone();
        part.host().spawn(async move {
            while let Some(batch) = batches.next().await {
                // A watch is stale from when it breaks until its new list has been applied.
                let sighting = match context.readiness.stale() {
                    Some(_) => Sighting::AfterGap,
                    None => Sighting::Continuous,
                };
                let now = Timestamp::now();
                context.change(|state| {
                    for change in batch.changes {
                        match change {
                            Change::Apply(name, node) => {
                                state.observe_node(&name, node, sighting, now);
                            }
                            Change::Delete(name) => state.remove_node(&name, now),
                        }
                    }
                });
            }
        });
    }

    fn follow_records(self: &Arc<Self>, part: &Part) {
        let mut batches = Watch::new(part, self.record_source())
            .stream(|object| Ok(Some(Record::from(object.json::<NodeFailure>()?))));
        let context = self.clone();
        part.host().spawn(async move {
            while let Some(batch) = batches.next().await {
                context.change(|state| {
                    for change in batch.changes {
                        match change {
                            Change::Apply(_, record) => state.put_record(Arc::new(record)),
                            Change::Delete(name) => state.remove_record(&name),
                        }
                    }
                });
            }
        });
    }

    fn follow_volume_cache(&self, part: &Part) {
        let down = Condition::Degraded(
            "no replica answers; failures are recorded, and their Events wait".into(),
        );
        let guard = part.readiness().guard(self.volume_cache.part(), down.clone());
        part.host().spawn(self.volume_cache.serving(VOLUME_SERVICE).for_each(move |serving| {
            match (serving, guard.set(if serving { Condition::Ready } else { down.clone() })) {
                (true, true) => tracing::info!("volume-cache answers"),
                (false, true) => tracing::warn!("volume-cache does not answer"),
                (_, false) => {}
            }
            std::future::ready(())
        }));
    }
}
