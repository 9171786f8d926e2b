//! A simulated node's life: running, running without its kubelet, or off.
//!
//! The kubelet writes only while it holds the state for reading. So once a call that stops it has
//! returned, the cluster hears nothing more from that node.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::RwLock;
use tokio::time::sleep;

use super::kubelet::Kubelet;

const HEARTBEAT: Duration = Duration::from_secs(1);

/// A handle to a simulated node. Dropping it leaves the node as it is.
#[derive(Clone)]
pub struct Machine(Arc<Shared>);

struct Shared {
    kubelet: Kubelet,
    state: RwLock<State>,
    mounted: Mutex<BTreeSet<String>>,
}

struct State {
    kubelet_runs: bool,
    boots: u32,
}

impl Machine {
    pub(super) async fn boot(kubelet: Kubelet) -> Result<Self> {
        let state = RwLock::new(State { kubelet_runs: false, boots: 1 });
        let machine = Self(Arc::new(Shared { kubelet, state, mounted: Mutex::default() }));
        machine.resume().await?;
        Ok(machine)
    }

    /// Its Node's name.
    pub fn name(&self) -> &str {
        &self.0.kubelet.node
    }

    /// The volumes that it could be writing to, named as in `volumesAttached`.
    pub fn mounted(&self) -> BTreeSet<String> {
        self.0.mounted.lock().clone()
    }

    /// Cuts its power: it falls silent, and has nothing [mounted](Self::mounted).
    pub async fn power_off(&self) {
        self.stop_kubelet().await;
        self.0.mounted.lock().clear();
    }

    /// Stops only its kubelet. To the cluster this looks like a power cut, but the volumes stay
    /// [mounted](Self::mounted).
    pub async fn stop_kubelet(&self) {
        self.0.state.write().await.kubelet_runs = false;
    }

    /// Starts its kubelet again under the same boot ID. A Node that was deleted is registered anew.
    pub async fn resume(&self) -> Result<()> {
        let mut state = self.0.state.write().await;
        self.0.kubelet.register(&self.boot_id(&state)).await?;
        state.kubelet_runs = true;
        self.0.kubelet.mirror.wake();
        Ok(())
    }

    /// Powers it off, if it is on, and starts it under a new boot ID.
    pub async fn reboot(&self) -> Result<()> {
        self.power_off().await;
        self.0.state.write().await.boots += 1;
        self.resume().await
    }

    fn boot_id(&self, state: &State) -> String {
        format!("{}-boot-{}", self.name(), state.boots)
    }

    pub(super) async fn run(self) {
        // Heartbeats have a loop of their own, so that a burst of pods cannot delay them.
        tokio::join!(self.beat(), self.0.kubelet.mirror.on_change(|| self.sync()));
    }

    async fn beat(&self) {
        loop {
            let state = self.0.state.read().await;
            if state.kubelet_runs
                && let Err(error) = self.0.kubelet.renew_lease().await
            {
                self.0.kubelet.mirror.note(&error);
            }
            drop(state);
            sleep(HEARTBEAT).await;
        }
    }

    async fn sync(&self) -> Vec<Result<()>> {
        let state = self.0.state.read().await;
        if !state.kubelet_runs {
            return Vec::new();
        }
        let Some(view) = self.0.kubelet.view() else { return Vec::new() };
        view.update_mounts(&mut self.0.mounted.lock());
        self.0.kubelet.sync(&view, &self.boot_id(&state)).await
    }
}
