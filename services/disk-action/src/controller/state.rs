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

use crate::hwameistor::{self, ACTIONS, DISKS, Kind};
use crate::inventory::Inventory;
use crate::planner::Planner;

#[derive(Default)]
pub struct Core {
    pub inventory: Inventory,
    /// Present while this replica leads.
    pub planner: Option<Planner>,
}

pub struct State {
    pub core: Mutex<Core>,
    /// Wakes the leader after a change to the inventory.
    pub changed: Notify,
    pub readiness: Readiness,
}

impl State {
    /// Starts following the cluster's disks and rules.
    pub fn follow(part: &Part, cluster: &Cluster) -> Arc<Self> {
        let readiness = part.readiness().clone();
        let state = Arc::new(Self { core: Mutex::default(), changed: Notify::new(), readiness });
        state.watch(part, cluster, DISKS, hwameistor::disk, |core, name, disk| {
            match disk {
                Some(disk) => core.inventory.disks.insert(name.clone(), disk),
                None => core.inventory.disks.remove(&name),
            };
            if let Some(planner) = &mut core.planner {
                planner.disk_changed(&core.inventory, &name);
            }
        });
        state.watch(part, cluster, ACTIONS, hwameistor::action, |core, name, action| {
            match action {
                Some(action) => core.inventory.actions.insert(name.clone(), action),
                None => core.inventory.actions.remove(&name),
            };
            if let Some(planner) = &mut core.planner {
                planner.rule_changed(&core.inventory, &name);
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
        store: fn(&mut Core, Name, Option<T>),
    ) {
        let mut batches = Watch::new(part, kind.source(cluster)).may_be_undefined().stream(decode);
        let state = self.clone();
        part.host().spawn(async move {
            while let Some(batch) = batches.next().await {
                let mut core = state.core.lock();
                for change in batch.changes {
                    match change {
                        Change::Apply(name, record) => store(&mut core, name, Some(record)),
                        Change::Delete(name) => store(&mut core, name, None),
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
