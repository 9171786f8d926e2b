//! What a kubelet tells the API server about its node, its pods and their volumes.
//!
//! As with the real one, a pod starts only after the Node reports each of its attachable volumes
//! both in use (written here) and attached (written by the attach/detach controller).

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::pod_status::{self, Containers};
use crate::driver::{Call, Driver, Fault, claim_of, rpc_error};
use crate::kubernetes::cluster::Cluster;
use crate::kubernetes::events::Recorder;
use crate::kubernetes::mirror::{Mirror, terminating, unchanged};
use crate::kubernetes::objects::{self, With, ZONE, condition, items, key, text};

/// The in-tree plugins that a real kubelet hands over to CSI drivers.
const MIGRATED_PLUGINS: &str = "kubernetes.io/aws-ebs,kubernetes.io/azure-disk,\
    kubernetes.io/azure-file,kubernetes.io/cinder,kubernetes.io/gce-pd,\
    kubernetes.io/portworx-volume,kubernetes.io/vsphere-volume";

pub(super) struct Kubelet {
    cluster: Cluster,
    driver: Driver,
    pub(super) mirror: Arc<Mirror>,
    pub(super) node: String,
    zone: String,
    attach_limit: u32,
}

/// A node and its pods at one moment.
pub(super) struct View {
    node: Arc<Value>,
    /// Each pod, with the volumes that must be attached for it: `None` while a claim is unbound.
    pods: Vec<(Arc<Value>, Option<Vec<String>>)>,
}

impl View {
    fn wanted(&self) -> BTreeSet<&str> {
        let live = self.pods.iter().filter(|(pod, _)| !finished(pod) && !terminating(pod));
        live.flat_map(|(_, volumes)| volumes.iter().flatten()).map(String::as_str).collect()
    }

    fn reported_in_use(&self) -> BTreeSet<&str> {
        items(&self.node["status"]["volumesInUse"]).iter().map(text).collect()
    }

    fn mountable(&self, volume: &str) -> bool {
        let attached = items(&self.node["status"]["volumesAttached"]);
        attached.iter().any(|entry| entry["name"] == volume)
            && self.reported_in_use().contains(volume)
    }

    /// Mounts what is wanted and can be, and unmounts what no pod wants.
    pub(super) fn update_mounts(&self, mounted: &mut BTreeSet<String>) {
        let wanted = self.wanted();
        mounted.retain(|volume| wanted.contains(volume.as_str()));
        mounted.extend(wanted.into_iter().filter(|name| self.mountable(name)).map(str::to_owned));
    }
}

impl Kubelet {
    pub(super) fn new(
        cluster: Cluster,
        driver: Driver,
        node: &str,
        zone: &str,
        attach_limit: u32,
    ) -> Self {
        let mirror = driver.mirror.clone();
        Self { cluster, driver, mirror, node: node.to_owned(), zone: zone.to_owned(), attach_limit }
    }

    /// Creates the Node and its CSINode where they are missing, and posts Ready.
    pub(super) async fn register(&self, boot_id: &str) -> Result<()> {
        let node = match self.cluster.find("Node", &self.node).await? {
            Some(node) if is_current(&node, boot_id) => node,
            Some(_) => self.cluster.patch_status("Node", &self.node, healthy(boot_id)).await?,
            None => {
                let own =
                    json!({"metadata": {"labels": {ZONE: self.zone}}, "status": healthy(boot_id)});
                self.cluster.create(&objects::node(&self.node).with(own)).await?
            }
        };
        // An existing CSINode keeps its limit, which is Moorage's to change, but gets the new owner.
        if self.cluster.find("CSINode", &self.node).await?.is_some() {
            match self.cluster.patch("CSINode", &self.node, owned_by(&node)).await {
                Err(error) if Cluster::status_code(&error) == Some(404) => {}
                outcome => return outcome.map(drop),
            }
        }
        let mut csi_node = objects::csi_node(&self.node, Driver::NAME, Some(self.attach_limit));
        csi_node["spec"]["drivers"][0]["topologyKeys"] = json!([ZONE]);
        csi_node["metadata"]["annotations"] =
            json!({"storage.alpha.kubernetes.io/migrated-plugins": MIGRATED_PLUGINS});
        self.cluster.create(&csi_node.with(owned_by(&node))).await.map(drop)
    }

    pub(super) async fn renew_lease(&self) -> Result<()> {
        let Some(node) = self.mirror.get("Node", &self.node) else { return Ok(()) };
        let spec = json!({"spec": {
            "holderIdentity": self.node,
            "leaseDurationSeconds": 40,
            "renewTime": format!("{:.6}", Timestamp::now()),
        }});
        let key = format!("kube-node-lease/{}", self.node);
        let lease = objects::object("coordination.k8s.io/v1", "Lease", &key, spec);
        self.cluster.apply(&lease.with(owned_by(&node))).await.map(drop)
    }

    /// The node as last seen, unless it has been deleted.
    pub(super) fn view(&self) -> Option<View> {
        let node = self.mirror.get("Node", &self.node)?;
        let pods = self.mirror.all("Pod").into_iter();
        let own = pods.filter(|pod| pod["spec"]["nodeName"] == self.node);
        Some(View { node, pods: own.map(|pod| (pod.clone(), self.attachable(&pod))).collect() })
    }

    /// The PVs of a pod, unless a claim is unbound.
    fn volumes(&self, pod: &Value) -> Option<Vec<Arc<Value>>> {
        let claims = items(&pod["spec"]["volumes"]).iter().filter_map(|volume| {
            match volume["persistentVolumeClaim"]["claimName"].as_str() {
                Some(name) => Some(format!("{}/{name}", text(&pod["metadata"]["namespace"]))),
                None => volume
                    .get("ephemeral")
                    .map(|_| format!("{}-{}", key(pod), text(&volume["name"]))),
            }
        });
        let pv = |claim: String| {
            let claim = self.mirror.get("PersistentVolumeClaim", &claim)?;
            self.mirror.get("PersistentVolume", claim["spec"]["volumeName"].as_str()?)
        };
        claims.map(pv).collect()
    }

    fn attachable(&self, pod: &Value) -> Option<Vec<String>> {
        let name = |pv: &Arc<Value>| {
            let driver = pv["spec"]["csi"]["driver"].as_str()?;
            let declared = self.mirror.get("CSIDriver", driver);
            let attached = declared.is_none_or(|driver| driver["spec"]["attachRequired"] != false);
            attached.then(|| objects::volume_name(driver, text(&pv["spec"]["csi"]["volumeHandle"])))
        };
        Some(self.volumes(pod)?.iter().filter_map(name).collect())
    }

    /// Makes every write that `view` calls for.
    pub(super) async fn sync(&self, view: &View, boot_id: &str) -> Vec<Result<()>> {
        let mut outcomes = vec![self.sync_node(view, boot_id).await];
        for (pod, volumes) in &view.pods {
            let attached =
                volumes.as_ref().is_some_and(|all| all.iter().all(|v| view.mountable(v)));
            if terminating(pod) {
                outcomes.push(self.finish_deleting(pod).await);
            } else if finished(pod) || condition(pod, "Ready") == Some("True") {
                continue;
            } else if attached && self.mount(pod).await {
                outcomes.push(self.report(pod, Containers::Running).await);
            } else if pod["status"]["startTime"].is_null() {
                outcomes.push(self.report(pod, Containers::Waiting).await);
            }
        }
        outcomes
    }

    async fn sync_node(&self, view: &View, boot_id: &str) -> Result<()> {
        let wanted = view.wanted();
        let status = if !is_current(&view.node, boot_id) {
            healthy(boot_id)
        } else if wanted != view.reported_in_use() {
            json!({})
        } else {
            return Ok(());
        };
        let patch = json!({"status": status.with(json!({"volumesInUse": wanted}))});
        let patch = unchanged(&view.node, patch);
        self.cluster.patch_subresource("Node", &self.node, "status", patch).await.map(drop)
    }

    /// Whether the driver mounts the pod's volumes. An error of its becomes an Event on the pod.
    async fn mount(&self, pod: &Value) -> bool {
        for pv in self.volumes(pod).unwrap_or_default() {
            for (call, step) in [(Call::NodeStage, "MountDevice"), (Call::NodePublish, "SetUp")] {
                let error = match self.driver.faults.get(call, &claim_of(&pv)) {
                    Some(Fault::Fail(error)) => rpc_error(&error),
                    Some(Fault::Hang) => return false,
                    Some(Fault::Slow(_)) | None => continue,
                };
                let message =
                    format!("MountVolume.{step} failed for volume {:?} : {error}", key(&pv));
                let events =
                    Recorder { cluster: &self.cluster, component: "kubelet".into(), object: pod };
                events.warning("FailedMount", &message).await;
                return false;
            }
        }
        true
    }

    async fn report(&self, pod: &Value, containers: Containers) -> Result<()> {
        let patch = unchanged(pod, json!({"status": pod_status::status(pod, containers)}));
        self.cluster.patch_subresource("Pod", &key(pod), "status", patch).await.map(drop)
    }

    async fn finish_deleting(&self, pod: &Value) -> Result<()> {
        if pod["status"]["phase"] == "Running" {
            return self.report(pod, Containers::Stopped).await;
        }
        // With no grace left, only a finalizer holds the pod, and that is not the kubelet's.
        if pod["metadata"]["deletionGracePeriodSeconds"] == 0 {
            return Ok(());
        }
        // A StatefulSet's replacement has the same name.
        let options =
            json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}});
        self.cluster.delete_with("Pod", &key(pod), options).await
    }
}

fn finished(pod: &Value) -> bool {
    matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
}

/// Whether the Node already says what this boot of its kubelet would post.
fn is_current(node: &Value, boot_id: &str) -> bool {
    condition(node, "Ready") == Some("True") && node["status"]["nodeInfo"]["bootID"] == boot_id
}

fn healthy(boot_id: &str) -> Value {
    let info = json!({"nodeInfo": {"bootID": boot_id, "kubeletVersion": "simulated"}});
    objects::ready("True", Timestamp::now()).with(info)
}

fn owned_by(node: &Value) -> Value {
    let (name, uid) = (&node["metadata"]["name"], &node["metadata"]["uid"]);
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid});
    json!({"metadata": {"ownerReferences": [owner]}})
}
