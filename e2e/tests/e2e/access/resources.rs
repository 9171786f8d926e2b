//! ResourceService answers as far as the caller's own permissions go, whatever the gateway's are.

use anyhow::{Result, ensure};
use moorage_e2e::objects;
use serde_json::json;

use super::has;
use super::rig::{Rig, bearer, user};

const LIST: &str = "moorage.gateway.v1.ResourceService/List";
const WATCH: &str = "moorage.gateway.v1.ResourceService/Watch";
const WAIT: &str = "moorage.gateway.v1.ResourceService/WaitForSync";

#[tokio::test]
async fn a_tenant_sees_the_kinds_of_its_role_in_its_namespace_until_the_role_shrinks() -> Result<()>
{
    let rig = Rig::start().await?;
    rig.create_all([objects::namespace("ours"), objects::namespace("theirs")]).await?;
    rig.create_all(["ours/mine", "theirs/private"].map(|pod| objects::pod(pod, "a", &[]))).await?;
    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch"]}]);
    rig.grant(&user("gateway"), everything).await?;
    let flags = ["--configmap-namespace", "ours", "--extra-kind=Job=batch/v1/jobs"];
    let gateway = rig.gateway(&[], &flags).await?;

    let role = async |verbs: &[&str]| {
        let rules = json!({"rules": [
            {"apiGroups": [""], "resources": ["pods", "configmaps"], "verbs": verbs},
            {"apiGroups": ["apps"], "resources": ["statefulsets"], "verbs": ["list"]},
        ]});
        rig.apply(&objects::object("rbac.authorization.k8s.io/v1", "Role", "ours/tenant", rules))
            .await
    };
    role(&["list", "watch"]).await?;
    let bind = ["-n", "ours", "create", "rolebinding", "tenant", "--role=tenant", "--user"];
    rig.kubectl(&bind).arg(user("tenant")).stdout().await?;
    rig.allow(&user("tenant"), "moorage-read").await?;
    let tenant = bearer(&rig.token("tenant").await?);

    let our_pods = r#"{"kind": "Pod", "namespace": "ours"}"#;
    rig.until(&gateway, &tenant, (LIST, our_pods), "mine").await?;
    ensure!(!rig.call(&gateway, &tenant, LIST, our_pods).await?.contains("private"));
    let cases = [
        (LIST, r#"{"kind": "StatefulSet", "namespace": "ours"}"#, "OK"),
        (LIST, r#"{"kind": "ConfigMap"}"#, "OK"),
        (WAIT, r#"{"kinds": ["ConfigMap"]}"#, "OK"),
        (
            LIST,
            r#"{"kind": "Pod", "namespace": "theirs"}"#,
            r#"list pods in the namespace "theirs""#,
        ),
        (LIST, r#"{"kind": "Pod"}"#, "may not list pods cluster-wide"),
        (WATCH, r#"{"kind": "Pod"}"#, "may not watch pods cluster-wide"),
        (
            WATCH,
            r#"{"kind": "StatefulSet", "namespace": "ours"}"#,
            "may not watch statefulsets.apps",
        ),
        (LIST, r#"{"kind": "Job", "namespace": "ours"}"#, "may not list jobs.batch"),
        (LIST, r#"{"kind": "DeviceTaintRule"}"#, "may not list devicetaintrules.resource.k8s.io"),
        (LIST, r#"{"kind": "Node"}"#, "may not list nodes"),
        (WAIT, r#"{"kinds": ["ConfigMap", "CSINode"]}"#, "may not list csinodes.storage.k8s.io"),
    ];
    for (call, data, expected) in cases {
        has(&rig.call(&gateway, &tenant, call, data).await?, expected)?;
    }
    let wider = rig.gateway(&[], &["--configmap-namespace=ours,theirs"]).await?;
    let our_configmaps = r#"{"kind": "ConfigMap", "namespace": "ours"}"#;
    rig.until(&wider, &tenant, (LIST, our_configmaps), "OK").await?;
    let all_configmaps = rig.call(&wider, &tenant, LIST, r#"{"kind": "ConfigMap"}"#).await?;
    has(&all_configmaps, r#"list configmaps in the namespace "theirs""#)?;
    let metrics = gateway.admin("/metrics").await?.1;
    has(&metrics, r#"kind="Pod""#)?;
    ensure!(!metrics.contains(r#"Node""#), "a refused call started a watch:\n{metrics}");

    let mut events = rig.dial(&gateway, &tenant, WATCH, our_pods)?.lines().await?;
    events.until("SYNCED").await?;
    role(&["list"]).await?;
    has(&events.finish().await?.stderr, r#"may not watch pods in the namespace "ours""#)
}
