//! The tests' CSI driver, as its sidecars show it to the API server.
//!
//! The provisioner, the attacher and the resizer are tasks of this process. They write the statuses,
//! finalizers and Events that kubernetes-csi's sidecars do. The hardware behind them answers at
//! once, unless a [`Fault`] is set. On real nodes the driver also has a node plugin.

mod attacher;
mod faults;
mod handle;
mod provisioner;
mod resizer;

use std::sync::Arc;

use anyhow::Result;
use serde_json::json;
use tokio::task::JoinSet;

pub use self::faults::{Call, Fault};
pub use self::handle::Driver;
pub(crate) use self::handle::{claim_of, rpc_error, storage};
use crate::kubernetes::cluster::Cluster;
use crate::kubernetes::mirror::Mirror;
use crate::kubernetes::objects::{self, With};

impl Driver {
    /// Installs the CSIDriver and its two classes, and starts the sidecars in `tasks`.
    pub(crate) async fn start(cluster: &Cluster, tasks: &mut JoinSet<()>) -> Result<Self> {
        let class = |name| {
            objects::storage_class(name, Self::NAME).with(json!({"allowVolumeExpansion": true}))
        };
        let immediate =
            class(Self::IMMEDIATE_CLASS).with(json!({"volumeBindingMode": "Immediate"}));
        cluster
            .create_all([objects::csi_driver(Self::NAME), class(Self::CLASS), immediate])
            .await?;

        let mirror = Mirror::start(cluster, tasks).await?;
        let driver = Self { cluster: cluster.clone(), mirror, faults: Arc::default() };
        tasks.spawn(driver.clone().run());
        Ok(driver)
    }

    async fn run(self) {
        let mirror = &self.mirror;
        tokio::join!(
            mirror.for_each("PersistentVolumeClaim", |claim| provisioner::provision(&self, claim)),
            mirror.for_each("PersistentVolume", |pv| provisioner::reclaim(&self, pv)),
            mirror.for_each("VolumeAttachment", |attachment| attacher::sync(&self, attachment)),
            mirror.for_each("PersistentVolume", |pv| attacher::release(&self, pv)),
            mirror.for_each("PersistentVolumeClaim", |claim| resizer::expand(&self, claim)),
        );
    }
}
