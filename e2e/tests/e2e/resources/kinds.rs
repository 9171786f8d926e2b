//! Kinds that a cluster may lack, kinds that the operator lists, and ConfigMaps of several namespaces.

use anyhow::{Context, Result, bail};
use moorage_e2e::objects::{self, object};
use moorage_e2e::{Sandbox, hwameistor};
use moorage_proto::gateway::v1::{WatchRequest, resource};
use moorage_proto::meta::v1::EventType::Added;
use serde_json::{Value, json};
use tonic::Code;

use super::{Client, Subscriber, all, gateway, list};

const FLAGS: [&str; 4] = [
    "--extra-kind=LocalDisk=hwameistor.io/v1alpha1/localdisks",
    "--extra-kind=ServiceAccount=v1/serviceaccounts",
    "--configmap-namespace=left",
    "--configmap-namespace=right",
];

pub async fn more_kinds_are_served_where_the_cluster_has_them(sandbox: &Sandbox) -> Result<()> {
    let (_, mut client) = gateway(sandbox, &FLAGS).await?;
    let has_devices = sandbox.tools().is_at_least(34);
    for (kind, api_version) in [
        ("PodDisruptionBudget", Some("policy/v1")),
        ("ResourceQuota", Some("v1")),
        ("ServiceAccount", Some("v1")),
        ("DeviceClass", has_devices.then_some("resource.k8s.io/v1")),
        ("DeviceTaintRule", has_devices.then_some("resource.k8s.io/v1alpha3")),
        ("LocalDisk", None),
    ] {
        let Some(api_version) = api_version else {
            let refused = client.list(list(kind)).await.expect_err("a refusal");
            assert_eq!(refused.code(), Code::FailedPrecondition, "{refused}");
            assert!(refused.message().contains(&format!("does not serve {kind}")), "{refused}");
            continue;
        };
        let mut subscriber = Subscriber::open(&client, all(kind)).await?;
        let taint = json!({"spec": {"taint": {"key": "a", "effect": "NoSchedule"}}});
        let fields = if kind == "DeviceTaintRule" { taint } else { json!({}) };
        sandbox.create(&object(api_version, kind, "more", fields)).await?;
        let added = subscriber.expect(Added, "more").await?.resource.context("no object")?;
        assert_eq!(added.api_version, api_version);
    }
    for kind in ["ResourceClaim", "ResourceSlice"] {
        assert_eq!(client.list(list(kind)).await.is_ok(), has_devices, "{kind}");
    }
    a_custom_resource_comes_as_json(sandbox, &client).await?;
    configmaps_come_from_each_namespace_and_from_all(sandbox, &client).await
}

async fn a_custom_resource_comes_as_json(sandbox: &Sandbox, client: &Client) -> Result<()> {
    sandbox.apply_crds(hwameistor::CRDS).await?;
    let opening = || Subscriber::open(client, all("LocalDisk"));
    let mut disks = moorage_e2e::eventually("the CRD is served", opening).await?;
    let created = sandbox.create(&hwameistor::disk("disk", "n1", "/dev/<a&b>", 1)).await?;
    let added = disks.expect(Added, "disk").await?;
    let Some(resource::Object::Json(bytes)) = added.resource.and_then(|it| it.object) else {
        bail!("not JSON")
    };
    assert_eq!(serde_json::from_slice::<Value>(&bytes)?["spec"], created["spec"]);

    let (_, mut other) = gateway(sandbox, &FLAGS).await?;
    let resuming = WatchRequest { resume_from: added.revision, ..all("LocalDisk") };
    assert!(Subscriber::open(&other, resuming).await?.snapshot.is_empty());
    let within = WatchRequest { namespace: "default".into(), ..all("LocalDisk") };
    let refused = other.watch(within).await.expect_err("a refusal");
    assert!(refused.message().contains("a LocalDisk has no namespace"), "{refused}");
    Ok(())
}

async fn configmaps_come_from_each_namespace_and_from_all(
    sandbox: &Sandbox,
    client: &Client,
) -> Result<()> {
    let configmap = |key| object("v1", "ConfigMap", key, json!({}));
    sandbox.create_all(["left", "right"].map(objects::namespace)).await?;
    sandbox.create_all(["left/a", "right/b", "default/c"].map(configmap)).await?;
    let right = WatchRequest { namespace: "right".into(), ..all("ConfigMap") };
    assert_eq!(Subscriber::open(client, right).await?.snapshot, ["b"]);
    let mut both = Subscriber::open(client, all("ConfigMap")).await?;
    assert_eq!(both.snapshot, ["a", "b"]);
    sandbox.create(&configmap("left/d")).await?;
    both.expect(Added, "d").await?;
    let resuming = WatchRequest { resume_from: both.revision, ..all("ConfigMap") };
    assert_eq!(Subscriber::open(client, resuming).await?.snapshot, ["d"]);
    Ok(())
}
