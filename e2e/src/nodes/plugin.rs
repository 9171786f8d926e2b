//! The driver's node plugin, which a real kubelet registers and calls.
//!
//! It answers from this process, on sockets in the node's own folders, and mounts in the node's
//! namespaces. Every call can be repeated, also after a reboot has taken the mounts away.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};
use http::{Request, Response};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tonic::Status;
use tonic::body::Body;

use super::disks::Disks;
use super::namespaces::Namespaces;
use super::{network, registrar};
use crate::driver::{Call, Driver, claim_of, storage};
use crate::kubernetes::csi::{
    self, Capacity, ExpandRequest, GET_INFO, NODE_GET_INFO, NodeCapabilities, NodeCapability,
    NodeInfo, PluginInfo, PublishRequest, ReleaseRequest, Rpc, StageRequest, Topology,
};
use crate::kubernetes::objects::ZONE;

const REGISTRATION: &str = "/var/lib/kubelet/plugins_registry/disk-reg.sock";
const ENDPOINT: &str = "/var/lib/kubelet/plugins/disk/csi.sock";

/// `STAGE_UNSTAGE_VOLUME` and `EXPAND_VOLUME`.
const CAPABILITIES: [i32; 2] = [1, 3];

const STAGE: &str = r#"mountpoint -q "$2" && exit
    blkid --probe "$1" >/dev/null || mkfs.ext4 -q -m 0 -e remount-ro "$1"
    mount -t ext4 -o "$3" "$1" "$2""#;
const PUBLISH: &str = r#"mountpoint -q "$2" && exit
    if [ -d "$1" ]; then mkdir -p "$2"; else touch "$2"; fi
    mount -o "bind,$3" "$1" "$2""#;
const UNMOUNT: &str = r#"! mountpoint -q "$1" || umount "$1""#;
/// The kernel grows a mounted ext4 only for a caller with CAP_SYS_RESOURCE, bit 24, which root
/// lacks in many containers. There, only the device grows.
const EXPAND: &str = r#"losetup --set-capacity "$1"
    capabilities=0x$(sed -n 's/^CapEff:\s*//p' /proc/self/status)
    if [ $((capabilities >> 24 & 1)) = 1 ] && findmnt -t ext4 --source "$1"; then resize2fs "$1"; fi"#;

pub(super) struct NodePlugin {
    pub(super) node: String,
    pub(super) zone: String,
    pub(super) limit: Arc<AtomicU32>,
    pub(super) inside: Namespaces,
    pub(super) driver: Driver,
    pub(super) disks: Arc<Disks>,
    /// Held while a call changes devices or mounts.
    pub(super) busy: Mutex<()>,
}

impl NodePlugin {
    pub(super) fn start(self, tasks: &mut JoinSet<()>) -> Result<()> {
        let (endpoint, registration) = (self.inside.path(ENDPOINT), self.inside.path(REGISTRATION));
        let plugin = Arc::new(self);
        tasks.spawn(csi::serve(&endpoint, move |call| plugin.clone().answer(call))?);
        let relay = move |caller| registrar::relay(caller, endpoint.clone());
        tasks.spawn(network::serve(csi::listen(&registration)?, relay));
        Ok(())
    }

    async fn answer(self: Arc<Self>, call: Request<Body>) -> Response<Body> {
        let this = &*self;
        match call.uri().path().to_owned().as_str() {
            GET_INFO => {
                csi::reply(call, PluginInfo::new("CSIPlugin", Driver::NAME, ENDPOINT.into())).await
            }
            "/pluginregistration.Registration/NotifyRegistrationStatus" => {
                csi::reply(call, ()).await
            }
            NODE_GET_INFO => csi::unary(call, |()| this.info()).await,
            "/csi.v1.Node/NodeGetCapabilities" => {
                let capabilities =
                    CAPABILITIES.map(|kind| NodeCapability { rpc: Some(Rpc { kind }) });
                csi::reply(call, NodeCapabilities { capabilities: capabilities.into() }).await
            }
            "/csi.v1.Node/NodeStageVolume" => csi::unary(call, |asked| this.stage(asked)).await,
            "/csi.v1.Node/NodeUnstageVolume" => csi::unary(call, |asked| this.unstage(asked)).await,
            "/csi.v1.Node/NodePublishVolume" => csi::unary(call, |asked| this.publish(asked)).await,
            "/csi.v1.Node/NodeUnpublishVolume" => {
                csi::unary(call, |asked| this.unpublish(asked)).await
            }
            "/csi.v1.Node/NodeExpandVolume" => csi::unary(call, |asked| this.expand(asked)).await,
            other => Status::unimplemented(other).into_http(),
        }
    }

    async fn info(&self) -> Result<NodeInfo, Status> {
        self.driver.faults.apply(Call::NodeGetInfo, &self.node).await?;
        let segments = HashMap::from([(ZONE.to_owned(), self.zone.clone())]);
        Ok(NodeInfo {
            node_id: self.node.clone(),
            max_volumes_per_node: self.limit.load(Ordering::Relaxed).into(),
            accessible_topology: Some(Topology { segments }),
        })
    }

    async fn stage(&self, asked: StageRequest) -> Result<(), Status> {
        let volume = &asked.volume_id;
        self.perform(Call::NodeStage, volume, async {
            if self.disks.device(volume, &self.node).is_none() {
                let pv = self.pv(volume).context("no PersistentVolume names it")?;
                let file = self.disks.file(volume, storage(&pv["spec"]["capacity"]))?;
                let device = self.inside.sh(r#"losetup --find --show "$1""#, &[&file]).await?;
                self.disks.opened(volume, &self.node, device.trim());
            }
            if let Some(mount) = asked.volume_capability.and_then(|wanted| wanted.mount) {
                let options = [vec!["defaults".to_owned()], mount.mount_flags].concat().join(",");
                let (device, path) = (self.device(volume)?, &asked.staging_target_path);
                self.inside.sh(STAGE, &[&device, path, &options]).await?;
            }
            Ok(())
        })
        .await
    }

    async fn unstage(&self, asked: ReleaseRequest) -> Result<(), Status> {
        self.perform(Call::NodeUnstage, &asked.volume_id, async {
            self.inside.sh(UNMOUNT, &[&asked.path]).await?;
            if let Some(device) = self.disks.closed(&asked.volume_id, &self.node) {
                self.inside.sh(r#"losetup --detach "$1""#, &[&device]).await?;
            }
            Ok(())
        })
        .await
    }

    async fn publish(&self, asked: PublishRequest) -> Result<(), Status> {
        self.perform(Call::NodePublish, &asked.volume_id, async {
            let device = self.device(&asked.volume_id)?;
            let raw = asked.volume_capability.is_none_or(|wanted| wanted.mount.is_none());
            let source = if raw { &device } else { &asked.staging_target_path };
            let mode = if asked.readonly { "ro" } else { "rw" };
            self.inside.sh(PUBLISH, &[source, &asked.target_path, mode]).await.map(drop)
        })
        .await
    }

    async fn unpublish(&self, asked: ReleaseRequest) -> Result<(), Status> {
        self.perform(Call::NodeUnpublish, &asked.volume_id, async {
            self.inside.sh(&format!(r#"{UNMOUNT}; rm -df "$1""#), &[&asked.path]).await.map(drop)
        })
        .await
    }

    async fn expand(&self, asked: ExpandRequest) -> Result<Capacity, Status> {
        self.perform(Call::NodeExpand, &asked.volume_id, async {
            let capacity = asked.capacity_range.context("no size is given")?;
            self.disks.file(&asked.volume_id, capacity.bytes)?;
            self.inside.sh(EXPAND, &[&self.device(&asked.volume_id)?]).await?;
            Ok(capacity)
        })
        .await
    }

    /// Does `work`, unless a fault is set for this call on this volume's claim.
    async fn perform<T>(
        &self,
        call: Call,
        volume: &str,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T, Status> {
        self.driver.faults.apply(call, &claim_of(&self.pv(volume).unwrap_or_default())).await?;
        let _busy = self.busy.lock().await;
        work.await.map_err(|error| Status::internal(format!("{volume}: {error:#}")))
    }

    fn pv(&self, volume: &str) -> Option<Arc<Value>> {
        let all = self.driver.mirror.all("PersistentVolume");
        all.into_iter().find(|pv| pv["spec"]["csi"]["volumeHandle"] == volume)
    }

    fn device(&self, volume: &str) -> Result<String> {
        self.disks.device(volume, &self.node).context("it is not staged")
    }
}
