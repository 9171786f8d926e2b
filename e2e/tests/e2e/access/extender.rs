//! The real kube-scheduler, known to the extender by its client certificate.

use anyhow::{Result, ensure};
use moorage_e2e::objects::{self, ZONE};
use moorage_e2e::{With, eventually};
use serde_json::json;

use super::has;
use super::rig::{Rig, user};
use crate::volume_cache::DRIVER;

/// Kubernetes' own roles let this user create Bindings.
const SCHEDULER: &str = "system:kube-scheduler";

#[tokio::test]
async fn the_scheduler_places_and_binds_by_its_certificate_and_with_its_own_permissions()
-> Result<()> {
    let rig = Rig::start().await?;
    for node in ["n1", "n2"] {
        let zoned = objects::node(node).with(json!({"metadata": {"labels": {ZONE: node}}}));
        rig.create_all([zoned, objects::csi_node(node, DRIVER, Some(25))]).await?;
    }
    let in_zone = json!({"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["n2"]}]});
    let affinity =
        json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}}}});
    let pv = objects::bound_pv("pv", DRIVER, "disk", "data").with(affinity);
    rig.create_all([pv, objects::bound_claim("data", "pv"), objects::pending_pod("db", &["data"])])
        .await?;

    let binder = json!([
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["pods/binding"], "verbs": ["create"]},
    ]);
    rig.grant(&user("gateway"), binder).await?;
    let cache = rig.secured("volume-cache", &["--require-audience"]).await?;
    let gateway = rig.gateway(&[("volume-cache", &cache)], &["--client-ca", &rig.ca]).await?;

    // Moorage's permission to bind volumes does not borrow the gateway's permission to bind pods.
    rig.allow(&user("tenant"), "moorage-bind").await?;
    let uid = rig.get("Pod", "db").await?["metadata"]["uid"].clone();
    let bind = json!({"PodName": "db", "PodNamespace": "default", "PodUID": uid, "Node": "n2"});
    let token = rig.token("tenant").await?;
    eventually("the tenant is refused", || async {
        let said = rig.post(&gateway, Some(&token), "/extender/bind", &bind).await?;
        has(&said, "403").and(has(&said, "may not create pods/binding"))
    })
    .await?;

    let [certificate, key] = rig.certify(&rig.authority, SCHEDULER)?;
    let plugins = ["VolumeBinding", "VolumeRestrictions", "VolumeZone", "NodeVolumeLimits"];
    rig.start_scheduler(json!({
        "podMaxBackoffSeconds": 1,
        "profiles": [{"plugins": {"multiPoint": {"disabled": plugins.map(|name| json!({"name": name}))}}}],
        "extenders": [{
            "urlPrefix": format!("https://{}/extender", gateway.address()),
            "enableHTTPS": true,
            "tlsConfig": {"caFile": rig.ca, "certFile": certificate, "keyFile": key},
            "filterVerb": "filter",
            "prioritizeVerb": "prioritize",
            "bindVerb": "bind",
            "weight": 1,
            "nodeCacheCapable": true,
        }],
    }))?;
    for (verb, role) in [("filter", "moorage-place"), ("bind", "moorage-bind")] {
        eventually(&format!("{verb} is refused"), || async {
            let pod = rig.get("Pod", "db").await?;
            ensure!(pod["spec"]["nodeName"].is_null(), "the pod was bound without {role}");
            has(&pod["status"]["conditions"].to_string(), &format!("/extender/{verb}, code 403"))
        })
        .await?;
        rig.allow(SCHEDULER, role).await?;
    }
    eventually("the pod is bound beside its volume", || async {
        let pod = rig.get("Pod", "db").await?;
        ensure!(pod["spec"]["nodeName"] == "n2", "it is {pod}");
        Ok(())
    })
    .await?;
    has(
        &cache.log(),
        &format!("PlacementService/Bind\" user={SCHEDULER:?} via={:?}", user("gateway")),
    )
}
