//! What the watches, the leader and the API share.

use std::sync::Arc;

use futures::StreamExt;
use moorage_model::Name;
use moorage_model::object::{Change, DecodeError, Encoded};
use moorage_runtime::readiness::{Condition, Readiness};
use moorage_runtime::watch::Watch;
use moorage_runtime::{Cluster, Part};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::controller::hwameistor::{self, ACTIONS, DISKS, Kind};
use crate::core::inventory::Inventory;
use crate::core::planner::Planner;

#[derive(Default)]
pub struct Model {
    pub inventory: Inventory,
    /// Present while this replica leads.
    pub planner: Option<Planner>,
}

pub struct State {
    pub model: Mutex<Model>,
    /// Wakes the leader after a change to the inventory.
    pub changed: Notify,
    pub readiness: Readiness,
}

impl State {
    /// Starts following the cluster's disks and rules.
    pub fn follow(part: &Part, cluster: &Cluster) -> Arc<Self> {
        let readiness = part.readiness().clone();
        let state = Arc::new(Self { model: Mutex::default(), changed: Notify::new(), readiness });
        state.watch(part, cluster, DISKS, hwameistor::disk, |model, name, disk| {
            match disk {
                Some(disk) => model.inventory.disks.insert(name.clone(), disk),
                None => model.inventory.disks.remove(&name),
            };
            if let Some(planner) = &mut model.planner {
                planner.disk_changed(&model.inventory, &name);
            }
        });
        state.watch(part, cluster, ACTIONS, hwameistor::action, |model, name, action| {
            match action {
                Some(action) => model.inventory.actions.insert(name.clone(), action),
                None => model.inventory.actions.remove(&name),
            };
            if let Some(planner) = &mut model.planner {
                planner.rule_changed(&model.inventory, &name);
            }
        });
        state
    }

    fn watch<T: Send + 'static>(
        self: &Arc<Self>,
        part: &Part,
        cluster: &Cluster,
        kind: Kind,
        decode: fn(&Encoded) -> Result<Option<T>, DecodeError>,
        store: fn(&mut Model, Name, Option<T>),
    ) {
        let mut batches = Watch::new(part, kind.source(cluster)).may_be_undefined().stream(decode);
        let state = self.clone();
        part.host().spawn(async move {
            while let Some(batch) = batches.next().await {
                let mut model = state.model.lock();
                for change in batch.changes {
                    match change {
                        Change::Apply(name, record) => store(&mut model, name, Some(record)),
                        Change::Delete(name) => store(&mut model, name, None),
                    }
                }
                state.changed.notify_one();
            }
        });
    }

    /// The CRDs that the watches are waiting for.
    pub fn missing_crds(&self) -> Vec<String> {
        let conditions = self.readiness.subscribe();
        let is_missing = |kind: &Kind| {
            let guard = format!("{} watch", kind.name);
            matches!(conditions.borrow().get(&guard), Some(Condition::Degraded(_)))
        };
        [DISKS, ACTIONS].into_iter().filter(is_missing).map(Kind::crd).collect()
    }
}
