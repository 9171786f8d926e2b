//! What the API server holds and what volume-cache says, as sentences that can be compared.
//!
//! The stored side is read from plain lists, and shares no code with the cache.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use moorage_proto::nodehealth::v1::NodeFailure;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use moorage_proto::volumecache::v1::{AttachState, ListVolumesRequest, Volume};
use serde_json::Value;

use crate::fixtures::service::Service;
use crate::kubernetes::cluster::Cluster;
use crate::kubernetes::objects::{self, items, key, text};

pub type Facts = BTreeSet<String>;

/// Succeeds if the two are equal, and otherwise says how they differ.
pub fn same(found: &Facts, expected: &Facts) -> Result<()> {
    let missing: Vec<_> = expected.difference(found).collect();
    let extra: Vec<_> = found.difference(expected).collect();
    ensure!(missing.is_empty() && extra.is_empty(), "missing {missing:?}, extra {extra:?}");
    Ok(())
}

/// `path` is a volume, then perhaps a node, then perhaps a pod.
pub fn declaration(path: &[&str]) -> String {
    format!("declared: {}", path.join(", "))
}

fn backing(volume: &str, pv: &str) -> String {
    format!("{pv} stands for {volume}")
}

fn binding(pv: &str, claim: &str) -> String {
    format!("{claim} is bound to {pv}")
}

fn attachment(pv: &str, node: &str) -> String {
    format!("{pv} is attached to {node}")
}

fn usage(claim: &str, node: &str, pod: &str) -> String {
    format!("{pod} uses {claim} on {node}")
}

/// The entries of the stored VolumeDeclarations.
pub async fn declared(cluster: &Cluster) -> Result<Facts> {
    let mut facts = Facts::new();
    for object in cluster.list("VolumeDeclaration").await? {
        let volume = text(&object["spec"]["volume"]);
        facts.insert(declaration(&[volume]));
        for (node, entry) in members(&object["spec"]["nodes"]) {
            facts.insert(declaration(&[volume, node]));
            facts.extend(members(&entry["pods"]).map(|(pod, _)| declaration(&[volume, node, pod])));
        }
    }
    Ok(facts)
}

fn members(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

/// All that a fresh list says of volumes.
pub async fn stored(cluster: &Cluster) -> Result<Facts> {
    let (mut facts, pvs, claims, attachments, pods) = tokio::try_join!(
        declared(cluster),
        cluster.list("PersistentVolume"),
        cluster.list("PersistentVolumeClaim"),
        cluster.list("VolumeAttachment"),
        cluster.list("Pod"),
    )?;
    for pv in &pvs {
        let csi = &pv["spec"]["csi"];
        let volume = objects::volume_name(text(&csi["driver"]), text(&csi["volumeHandle"]));
        facts.insert(backing(&volume, &key(pv)));
    }
    for claim in claims {
        if let Some(pv) = pvs.iter().map(key).find(|pv| claim["spec"]["volumeName"] == *pv) {
            facts.insert(binding(&pv, &key(&claim)));
        }
    }
    for object in attachments {
        let pv = text(&object["spec"]["source"]["persistentVolumeName"]);
        if object["status"]["attached"] == true {
            facts.insert(attachment(pv, text(&object["spec"]["nodeName"])));
        }
    }
    for pod in pods {
        let volumes = items(&pod["spec"]["volumes"]).iter();
        for claim in volumes.filter_map(|v| v["persistentVolumeClaim"]["claimName"].as_str()) {
            let claim = format!("{}/{claim}", text(&pod["metadata"]["namespace"]));
            facts.insert(usage(&claim, text(&pod["spec"]["nodeName"]), &key(&pod)));
        }
    }
    Ok(facts)
}

/// One replica's volumes by name, unless it is stale.
pub async fn volumes(cache: &Service) -> Result<BTreeMap<String, Volume>> {
    let request = ListVolumesRequest { page_size: 5000, ..Default::default() };
    let page = VolumeServiceClient::new(cache.channel()).list_volumes(request).await?.into_inner();
    ensure!(page.stale.is_none(), "the cache is stale: {:?}", page.stale);
    Ok(page.volumes.into_iter().map(|volume| (volume.name.clone(), volume)).collect())
}

/// All that `volumes` say, in the terms of [`stored`].
pub fn cached(volumes: &BTreeMap<String, Volume>) -> Facts {
    let mut facts = Facts::new();
    for (name, volume) in volumes {
        facts.extend(volume.declared.as_ref().map(|_| declaration(&[name])));
        for on in &volume.nodes {
            facts.extend(on.declared.as_ref().map(|_| declaration(&[name, &on.node])));
            let declared = on.pods.iter().filter(|user| user.declared.is_some());
            facts.extend(declared.map(|user| declaration(&[name, &on.node, &user.pod])));
        }
        for pv in &volume.persistent_volumes {
            facts.insert(backing(name, &pv.name));
            let attached = volume.nodes.iter().filter(|on| on.state() == AttachState::Attached);
            facts.extend(attached.map(|on| attachment(&pv.name, &on.node)));
            for claim in &pv.claims {
                let claim = format!("{}/{}", claim.namespace, claim.name);
                facts.insert(binding(&pv.name, &claim));
                for on in &volume.nodes {
                    facts.extend(on.pods.iter().map(|user| usage(&claim, &on.node, &user.pod)));
                }
            }
        }
    }
    facts
}

/// The stored NodeFailures.
pub async fn episodes(cluster: &Cluster) -> Result<Facts> {
    let records = cluster.list("NodeFailure").await?;
    let fact = |record: &Value| {
        format!("{} is PHASE_{}", key(record), text(&record["status"]["phase"]).to_uppercase())
    };
    Ok(records.iter().map(fact).collect())
}

/// One episode, in the terms of [`episodes`].
pub fn episode(failure: &NodeFailure) -> String {
    format!("{} is {}", failure.name, failure.phase().as_str_name())
}
