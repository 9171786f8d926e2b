//! A CSI driver with instant hardware, as its provisioner and attacher sidecars show it to the API.
//!
//! The attacher's finalizer goes on a VolumeAttachment and on its PV before the attach. It leaves the
//! first after the detach, and the second once the PV is deleted and attached nowhere.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::join_all;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tonic::Status;

use super::mirror::{Mirror, terminating, unchanged};
use crate::kubernetes::cluster::Cluster;
use crate::kubernetes::objects::{self, With, ZONE, items, key, text};

pub(super) const DRIVER: &str = "disk.sandbox.moorage.io";
const FINALIZER: &str = "external-attacher/disk-sandbox-moorage-io";
const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

pub(super) struct Driver {
    cluster: Cluster,
    mirror: Arc<Mirror>,
    pub(super) attach_error: Mutex<Option<Status>>,
    pub(super) detach_error: Mutex<Option<Status>>,
}

impl Driver {
    pub(super) fn new(cluster: Cluster, mirror: Arc<Mirror>) -> Self {
        Self { cluster, mirror, attach_error: Mutex::default(), detach_error: Mutex::default() }
    }

    pub(super) async fn run(self: Arc<Self>) {
        let claims = self.mirror.on_change(|| async {
            let claims = self.mirror.all("PersistentVolumeClaim");
            join_all(claims.iter().map(|claim| self.provision(claim))).await
        });
        let volumes = self.mirror.on_change(|| async {
            join_all(self.mirror.all("PersistentVolume").iter().map(|pv| self.reclaim(pv))).await
        });
        let attachments = self.mirror.on_change(|| async {
            let attachments = self.mirror.all("VolumeAttachment");
            join_all(attachments.iter().map(|attachment| self.attach_or_detach(attachment))).await
        });
        tokio::join!(claims, volumes, attachments);
    }

    async fn provision(&self, claim: &Value) -> Result<()> {
        let (metadata, spec) = (&claim["metadata"], &claim["spec"]);
        let uid = text(&metadata["uid"]);
        let name = format!("pvc-{uid}");
        if metadata["annotations"][PROVISIONER] != DRIVER
            || !text(&spec["volumeName"]).is_empty()
            || terminating(claim)
            || self.mirror.get("PersistentVolume", &name).is_some()
        {
            return Ok(());
        }
        let class = self.mirror.get("StorageClass", text(&spec["storageClassName"]));
        let class = class.with_context(|| format!("the class of {} is missing", key(claim)))?;
        let Some(zone) = self.zone_for(claim, &class) else { return Ok(()) };
        let in_zone =
            json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]});
        let pv =
            objects::bound_pv(&name, DRIVER, &format!("disk-{uid}"), &key(claim)).with(json!({
                "metadata": {"annotations": {PROVISIONED_BY: DRIVER}},
                "spec": {
                    "accessModes": spec["accessModes"],
                    "capacity": {"storage": spec["resources"]["requests"]["storage"]},
                    "claimRef": {"uid": uid},
                    "nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}},
                    "persistentVolumeReclaimPolicy": class["reclaimPolicy"],
                    "storageClassName": spec["storageClassName"],
                    "volumeMode": spec["volumeMode"],
                },
                "status": null,
            }));
        self.cluster.create(&pv).await.map(drop)
    }

    /// The zone of the selected node, or for an Immediate class any zone that it allows.
    fn zone_for(&self, claim: &Value, class: &Value) -> Option<String> {
        let zone_of = |node: &Value| node["metadata"]["labels"][ZONE].as_str().map(str::to_owned);
        if class["volumeBindingMode"] == "WaitForFirstConsumer" {
            let selected = claim["metadata"]["annotations"][SELECTED_NODE].as_str()?;
            return zone_of(&*self.mirror.get("Node", selected)?);
        }
        let allowed: BTreeSet<&str> = items(&class["allowedTopologies"])
            .iter()
            .flat_map(|term| items(&term["matchLabelExpressions"]))
            .filter(|expression| expression["key"] == ZONE)
            .flat_map(|expression| items(&expression["values"]).iter().map(text))
            .collect();
        let nodes = self.mirror.all("Node");
        let zones = nodes.iter().filter_map(|node| zone_of(node));
        let zones = zones.filter(|zone| allowed.is_empty() || allowed.contains(zone.as_str()));
        fastrand::choice(zones.collect::<BTreeSet<_>>())
    }

    async fn reclaim(&self, pv: &Value) -> Result<()> {
        let name = key(pv);
        let released = pv["status"]["phase"] == "Released"
            && pv["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
            && pv["metadata"]["annotations"][PROVISIONED_BY] == DRIVER;
        let attached = || {
            self.mirror.all("VolumeAttachment").iter().any(|attachment| pv_of(attachment) == name)
        };
        if !(released || terminating(pv)) || attached() {
            Ok(())
        } else if terminating(pv) {
            self.set_finalizer("PersistentVolume", pv, false).await
        } else {
            let options = json!({"preconditions": {"uid": pv["metadata"]["uid"]}});
            self.cluster.delete_with("PersistentVolume", &name, options).await
        }
    }

    async fn attach_or_detach(&self, attachment: &Value) -> Result<()> {
        if attachment["spec"]["attacher"] != DRIVER {
            Ok(())
        } else if terminating(attachment) {
            self.detach(attachment).await
        } else if attachment["status"]["attached"] != true {
            self.attach(attachment).await
        } else {
            Ok(())
        }
    }

    async fn attach(&self, attachment: &Value) -> Result<()> {
        if !has_finalizer(attachment) {
            // This write comes back through the watch, and the next pass goes on from it.
            return self.set_finalizer("VolumeAttachment", attachment, true).await;
        }
        let pv = self.mirror.get("PersistentVolume", pv_of(attachment));
        let pv = pv.with_context(|| format!("the PV of {} is missing", key(attachment)))?;
        self.set_finalizer("PersistentVolume", &pv, true).await?;
        let error = self.attach_error.lock().clone();
        match error {
            Some(error) => self.report(attachment, "attachError", &error).await,
            None => {
                self.set_status(attachment, json!({"attached": true, "attachError": null})).await
            }
        }
    }

    async fn detach(&self, attachment: &Value) -> Result<()> {
        let error = self.detach_error.lock().clone();
        match error {
            Some(error) => self.report(attachment, "detachError", &error).await,
            None => self.set_finalizer("VolumeAttachment", attachment, false).await,
        }
    }

    async fn report(&self, attachment: &Value, field: &str, error: &Status) -> Result<()> {
        let message = format!("rpc error: code = {:?} desc = {}", error.code(), error.message());
        if attachment["status"][field]["message"] == message {
            return Ok(());
        }
        let time = objects::time(Timestamp::now());
        let error = json!({"message": message, "time": time, "errorCode": i32::from(error.code())});
        self.set_status(attachment, json!({field: error})).await
    }

    async fn set_status(&self, attachment: &Value, status: Value) -> Result<()> {
        let (name, patch) = (key(attachment), unchanged(attachment, json!({"status": status})));
        self.cluster.patch_subresource("VolumeAttachment", &name, "status", patch).await.map(drop)
    }

    async fn set_finalizer(&self, kind: &str, object: &Value, present: bool) -> Result<()> {
        if has_finalizer(object) == present {
            return Ok(());
        }
        let all = items(&object["metadata"]["finalizers"]).iter().map(text);
        let others = all.filter(|name| *name != FINALIZER);
        let finalizers: Vec<&str> = others.chain(present.then_some(FINALIZER)).collect();
        let patch = unchanged(object, json!({"metadata": {"finalizers": finalizers}}));
        self.cluster.patch(kind, &key(object), patch).await.map(drop)
    }
}

fn has_finalizer(object: &Value) -> bool {
    items(&object["metadata"]["finalizers"]).iter().any(|name| name == FINALIZER)
}

fn pv_of(attachment: &Value) -> &str {
    text(&attachment["spec"]["source"]["persistentVolumeName"])
}
