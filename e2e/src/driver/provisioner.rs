//! external-provisioner. Its finalizer keeps a PV until the volume behind it has been deleted.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::faults::Call;
use super::handle::{Driver, claim_of, has_finalizer, rpc_error};
use crate::kubernetes::events::Recorder;
use crate::kubernetes::mirror::terminating;
use crate::kubernetes::objects::{self, With, ZONE, items, key, text};

const FINALIZER: &str = "external-provisioner.volume.kubernetes.io/finalizer";
const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

pub(super) async fn provision(driver: &Driver, claim: Arc<Value>) -> Result<()> {
    let (metadata, spec) = (&claim["metadata"], &claim["spec"]);
    let uid = text(&metadata["uid"]);
    let name = format!("pvc-{uid}");
    if metadata["annotations"][PROVISIONER] != Driver::NAME
        || !text(&spec["volumeName"]).is_empty()
        || terminating(&claim)
        || driver.mirror.get("PersistentVolume", &name).is_some()
    {
        return Ok(());
    }
    let class = driver.mirror.get("StorageClass", text(&spec["storageClassName"]));
    let class = class.with_context(|| format!("the class of {} is missing", key(&claim)))?;
    let Some(zone) = zone_for(driver, &claim, &class) else { return Ok(()) };

    let events = recorder(driver, &claim);
    let begun = format!("External provisioner is provisioning volume for claim {:?}", key(&claim));
    events.normal("Provisioning", &begun).await;
    if let Err(error) = driver.call(Call::CreateVolume, &key(&claim)).await {
        events.warning("ProvisioningFailed", &rpc_error(&error)).await;
        driver.back_off().await;
        return Ok(());
    }
    let in_zone = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]});
    let finalizers = (class["reclaimPolicy"] == "Delete").then_some([FINALIZER]);
    let pv = objects::bound_pv(&name, Driver::NAME, &format!("disk-{uid}"), &key(&claim));
    let pv = pv.with(json!({
        "metadata": {"annotations": {PROVISIONED_BY: Driver::NAME}, "finalizers": finalizers},
        "spec": {
            "accessModes": spec["accessModes"],
            "capacity": {"storage": spec["resources"]["requests"]["storage"]},
            "claimRef": {"uid": uid},
            "csi": {"fsType": (spec["volumeMode"] != "Block").then_some("ext4")},
            "mountOptions": class["mountOptions"],
            "nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}},
            "persistentVolumeReclaimPolicy": class["reclaimPolicy"],
            "storageClassName": spec["storageClassName"],
            "volumeMode": spec["volumeMode"],
        },
        "status": null,
    }));
    driver.cluster.create(&pv).await?;
    events
        .normal("ProvisioningSucceeded", &format!("Successfully provisioned volume {name}"))
        .await;
    Ok(())
}

/// The zone of the selected node, or for an Immediate class any zone that it allows.
fn zone_for(driver: &Driver, claim: &Value, class: &Value) -> Option<String> {
    let zone_of = |node: &Value| node["metadata"]["labels"][ZONE].as_str().map(str::to_owned);
    if class["volumeBindingMode"] == "WaitForFirstConsumer" {
        let selected = claim["metadata"]["annotations"][SELECTED_NODE].as_str()?;
        return zone_of(&*driver.mirror.get("Node", selected)?);
    }
    let allowed: BTreeSet<&str> = items(&class["allowedTopologies"])
        .iter()
        .flat_map(|term| items(&term["matchLabelExpressions"]))
        .filter(|expression| expression["key"] == ZONE)
        .flat_map(|expression| items(&expression["values"]).iter().map(text))
        .collect();
    let nodes = driver.mirror.all("Node");
    let zones = nodes.iter().filter_map(|node| zone_of(node));
    let zones = zones.filter(|zone| allowed.is_empty() || allowed.contains(zone.as_str()));
    fastrand::choice(zones.collect::<BTreeSet<_>>())
}

pub(super) async fn reclaim(driver: &Driver, pv: Arc<Value>) -> Result<()> {
    if pv["metadata"]["annotations"][PROVISIONED_BY] != Driver::NAME {
        return Ok(());
    }
    if pv["spec"]["persistentVolumeReclaimPolicy"] != "Delete" {
        return driver.set_finalizer(&pv, FINALIZER, false).await;
    }
    if pv["status"]["phase"] != "Released" || (terminating(&pv) && !has_finalizer(&pv, FINALIZER)) {
        return Ok(());
    }
    let (name, events) = (key(&pv), recorder(driver, &pv));
    if let Some(attachment) = driver.attachments(&name).first() {
        let node = text(&attachment["spec"]["nodeName"]);
        let refusal = format!("persistentvolume {name} is still attached to node {node}");
        events.warning("VolumeFailedDelete", &refusal).await;
    } else if let Err(error) = driver.call(Call::DeleteVolume, &claim_of(&pv)).await {
        events.warning("VolumeFailedDelete", &rpc_error(&error)).await;
    } else if terminating(&pv) {
        return driver.set_finalizer(&pv, FINALIZER, false).await;
    } else {
        let options = json!({"preconditions": {"uid": pv["metadata"]["uid"]}});
        return driver.cluster.delete_with("PersistentVolume", &name, options).await;
    }
    driver.back_off().await;
    Ok(())
}

fn recorder<'a>(driver: &'a Driver, object: &'a Value) -> Recorder<'a> {
    Recorder { cluster: &driver.cluster, component: format!("{}_sandbox", Driver::NAME), object }
}
