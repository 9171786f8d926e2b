//! Powers machines off and checks them, by what the inventory says.

pub mod agent;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use moorage_model::object::Change;
use moorage_model::{Name, wire};
use moorage_proto::fencer::v1::{FenceTarget, FenceTargetState as State};
use moorage_runtime::metrics::{Labels, Sample};
use moorage_runtime::readiness::Readiness;
use moorage_runtime::watch::{Source, Watch};
use moorage_runtime::{Cluster, Part};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tokio::sync::Semaphore;

use self::agent::AgentError;
use crate::args::Settings;
use crate::core::inventory::{Check, Inventory, Refusal};
use crate::core::protocol::{Action, Power};
use crate::core::target::Target;

/// Each agent is a Python process. Powering off has slots of its own, so no check delays it.
const CHECKS_AT_ONCE: usize = 4;
const POWER_OFFS_AT_ONCE: usize = 16;
const TICK: Duration = Duration::from_secs(1);

/// Why there is no proof.
#[derive(Debug, thiserror::Error)]
pub enum PowerOffError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("this replica has lost sight of the Nodes ({0})")]
    Stale(String),
    #[error("{POWER_OFFS_AT_ONCE} machines are being powered off already")]
    Busy,
    #[error(transparent)]
    Agent(#[from] AgentError),
    #[error("{0} reported success, but its status says that the machine is on")]
    StillOn(String),
}

pub struct Fencer {
    pub inventory: Mutex<Inventory>,
    pub readiness: Readiness,
    timeout: Duration,
    check_slots: Semaphore,
    power_off_slots: Semaphore,
    power_offs: Family<Labels<1>, Counter>,
}

impl Fencer {
    pub fn start(part: &Part, cluster: &Cluster, settings: Settings) -> Arc<Self> {
        let fencer = Arc::new(Self {
            inventory: Mutex::new(Inventory::new(settings.config)),
            readiness: part.readiness().clone(),
            timeout: settings.timeout,
            check_slots: Semaphore::new(CHECKS_AT_ONCE),
            power_off_slots: Semaphore::new(POWER_OFFS_AT_ONCE),
            power_offs: Family::default(),
        });
        let (host, shared) = (part.host(), fencer.clone());
        host.metrics().register(
            "power_offs",
            "Requests to power off, by result",
            &fencer.power_offs,
        );
        host.metrics()
            .sample("fence_targets", "Nodes, by their last check", move || shared.counts());

        let watch = Watch::new(part, Source::of::<Node>(cluster));
        let batches = watch.stream(|object| Ok(Some(object.slim::<wire::Node>()?.into())));
        let shared = fencer.clone();
        host.spawn(batches.for_each(move |batch| {
            shared.inventory.lock().apply(batch.changes.into_iter().map(|change| match change {
                Change::Apply(name, node) => (name, Some(node)),
                Change::Delete(name) => (name, None),
            }));
            std::future::ready(())
        }));
        host.spawn(fencer.clone().keep_checking(settings.check_period));
        fencer
    }

    fn counts(&self) -> Vec<Sample> {
        let mut counts = BTreeMap::new();
        for state in self.inventory.lock().states() {
            *counts.entry(state.as_str_name()).or_default() += 1;
        }
        let label = |state: &str| state.trim_start_matches("FENCE_TARGET_STATE_").to_lowercase();
        counts.into_iter().map(|(state, count)| (vec![("state", label(state))], count)).collect()
    }

    /// Succeeds once `off` has succeeded, and a separate `status` has then said off.
    pub async fn power_off(
        &self,
        node: &str,
        uid: &str,
        provider_id: &str,
    ) -> Result<(), PowerOffError> {
        let attempt = async {
            if let Some(stale) = self.readiness.stale() {
                return Err(PowerOffError::Stale(stale.cause));
            }
            let target = self.inventory.lock().resolve(node, uid, provider_id)?;
            let _slot = self.power_off_slots.try_acquire().map_err(|_| PowerOffError::Busy)?;
            tracing::warn!(node, agent = target.agent, "powering off");
            agent::run(&target, Action::Off, self.timeout).await?;
            match self.status(node, &target).await? {
                Power::Off => Ok(()),
                Power::On => Err(PowerOffError::StillOn(target.agent.clone())),
            }
        };
        let outcome = attempt.await;
        let result = match &outcome {
            Ok(()) => "off",
            Err(PowerOffError::Agent(_) | PowerOffError::StillOn(_)) => "failed",
            Err(_) => "refused",
        };
        self.power_offs.get_or_create(&[("result", result)]).inc();
        outcome
    }

    /// Runs `status`, and keeps what came of it as the node's last check.
    async fn status(&self, node: &str, target: &Target) -> Result<Power, AgentError> {
        let was_ready = self.inventory.lock().to_check(node).is_some_and(|(_, ready)| ready);
        let power = agent::run(target, Action::Status, self.timeout).await;
        let outcome = power.as_ref().copied().map_err(ToString::to_string);
        let check = Check { outcome, was_ready, ended: Instant::now(), time: Timestamp::now() };
        self.inventory.lock().record(node, target, check);
        power
    }

    /// Checks `nodes`, a few at a time, and gives each as it then is.
    pub fn check(self: Arc<Self>, nodes: Vec<Name>) -> impl Stream<Item = FenceTarget> {
        let checks = stream::iter(nodes).map(move |node| self.clone().check_one(node));
        checks.buffer_unordered(CHECKS_AT_ONCE).filter_map(std::future::ready)
    }

    async fn check_one(self: Arc<Self>, node: Name) -> Option<FenceTarget> {
        let _slot = self.check_slots.acquire().await;
        let found = self.inventory.lock().to_check(&node);
        if let Some((target, _)) = found {
            self.status(&node, &target).await.ok();
        }
        self.inventory.lock().get(&node)
    }

    async fn keep_checking(self: Arc<Self>, period: Duration) {
        loop {
            tokio::time::sleep(TICK).await;
            if self.readiness.pending().is_some() {
                continue;
            }
            let due = self.inventory.lock().due(period, Instant::now());
            let mut checks = std::pin::pin!(self.clone().check(due));
            while let Some(target) = checks.next().await {
                if matches!(target.state(), State::Failing | State::OffButReady) {
                    tracing::warn!(node = target.node, why = target.message, "a check failed");
                }
            }
        }
    }
}
