//! What the adapters share: the core behind its lock, and the ways out of the process.

use std::collections::HashMap;

use k8s_openapi::api::storage::v1::CSINode;
use kube::api::{Patch, PatchParams};
use moorage_proto::csiupdater::v1 as api;
use moorage_runtime::cluster::{ApiError, MANAGER, request};
use moorage_runtime::metrics::{Labels, Metrics};
use moorage_runtime::{Cluster, Part};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tokio::sync::{Notify, mpsc};

use crate::args::Args;
use crate::core::action::{Now, WriteOutcome};
use crate::core::csi_node::Write;
use crate::core::fleet::Fleet;

pub struct State {
    pub part: Part,
    pub cluster: Cluster,
    pub args: Args,
    pub fleet: Mutex<Fleet>,
    /// Wakes the leader's loop.
    pub changed: Notify,
    /// The way to each connected agent, by session.
    pub agents: Mutex<HashMap<u64, mpsc::Sender<api::Poll>>>,
    pub counters: Counters,
}

impl State {
    pub fn new(part: &Part, cluster: &Cluster, args: Args) -> Self {
        let fleet = Fleet::new(args.observe_only, args.plugin_timeout, fastrand::Rng::new());
        Self {
            part: part.clone(),
            cluster: cluster.clone(),
            args,
            fleet: Mutex::new(fleet),
            changed: Notify::new(),
            agents: Mutex::default(),
            counters: Counters::register(part.host().metrics()),
        }
    }

    /// Gives the core an input.
    pub fn update<T>(&self, input: impl FnOnce(&mut Fleet, Now) -> T) -> T {
        let outcome = input(&mut self.fleet.lock(), Now::read());
        self.changed.notify_one();
        outcome
    }

    /// Sends `write` to the API server, which stores nothing in a `dry_run`.
    pub async fn patch(&self, write: &Write, dry_run: bool) -> WriteOutcome {
        let nodes = kube::Api::<CSINode>::all(self.cluster.client());
        let params =
            PatchParams { dry_run, field_manager: Some(MANAGER.into()), ..Default::default() };
        match request(nodes.patch(&write.node, &params, &Patch::Strategic(write.patch()))).await {
            Ok(_) => WriteOutcome::Stored,
            Err(error) if error.is_conflict() || error.is_not_found() => WriteOutcome::Outdated,
            // An admission policy refuses with 422 too, and says nothing of the gate.
            Err(ApiError::Refused { code: 422, message })
                if write.changes_count() && message.contains("field is immutable") =>
            {
                WriteOutcome::CountIsFixed
            }
            Err(error) => WriteOutcome::Failed(error.to_string()),
        }
    }
}

#[derive(Default)]
pub struct Counters {
    readings: Family<Labels<1>, Counter>,
    writes: Family<Labels<1>, Counter>,
}

impl Counters {
    pub fn register(metrics: &Metrics) -> Self {
        let counters = Self::default();
        metrics.register("attach_limit_readings", "Polls that agents answered", &counters.readings);
        metrics.register("attach_limit_writes", "Patches of CSINodes", &counters.writes);
        counters
    }

    pub fn count_reading(&self, good: bool) {
        self.readings.get_or_create(&[("result", if good { "ok" } else { "failed" })]).inc();
    }

    pub fn count_write(&self, outcome: &WriteOutcome) {
        let result = match outcome {
            WriteOutcome::Stored => "ok",
            WriteOutcome::Outdated => "conflict",
            WriteOutcome::CountIsFixed => "gate_off",
            WriteOutcome::Failed(_) => "failed",
        };
        self.writes.get_or_create(&[("result", result)]).inc();
    }
}
