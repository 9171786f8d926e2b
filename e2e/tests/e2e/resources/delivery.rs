//! What a subscriber is sent.

use EventType::{Added, Deleted, Modified};
use anyhow::{Context, Result, bail};
use http::header::CONTENT_TYPE;
use moorage_e2e::objects::{self, object, text};
use moorage_e2e::{Sandbox, Service, Tools};
use moorage_proto::gateway::v1::{ListRequest, Resource, WatchRequest, resource};
use moorage_proto::meta::v1::EventType;
use serde_json::{Value, json};
use tonic::Code;

use super::samples::{collection, samples};
use super::{Client, Subscriber, all, gateway, kinds, revisions, selection};

#[tokio::test]
async fn all_sixteen_kinds_are_delivered_and_filtered_as_kubernetes_does() -> Result<()> {
    let mut builder = Sandbox::builder();
    if Tools::find().await?.is_at_least(34) {
        builder = builder
            .feature_gate("DRADeviceTaints", true)
            .api_server_flag("--runtime-config=resource.k8s.io/v1alpha3=true");
    }
    let sandbox = builder.start().await?;
    let (gateway, client) = gateway(&sandbox, &[]).await?;
    every_kind_is_added_modified_and_deleted(&sandbox, &client).await?;
    grpcurl_needs_only_the_kind(&sandbox, &gateway).await?;
    crossing_a_filter_is_an_add_or_a_delete(&sandbox, &client).await?;
    configmaps_come_from_one_namespace(&sandbox, &client).await?;
    selection::agrees_with_the_api_server(&sandbox).await?;
    revisions::a_client_resumes_elsewhere_and_never_goes_back(&sandbox, &client).await?;
    kinds::more_kinds_are_served_where_the_cluster_has_them(&sandbox).await
}

async fn every_kind_is_added_modified_and_deleted(
    sandbox: &Sandbox,
    client: &Client,
) -> Result<()> {
    sandbox.create_all(samples("old").map(|(_, sample)| sample)).await?;
    let (_, other) = gateway(sandbox, &[]).await?;
    for (plural, sample) in samples("new") {
        let kind = text(&sample["kind"]);
        let request = WatchRequest { include_old: true, ..all(kind) };
        let mut subscriber = Subscriber::open(client, request).await?;
        assert!(subscriber.snapshot.contains(&"old".to_owned()), "{kind}");

        let created = sandbox.create(&sample).await?;
        let added = subscriber.expect(Added, "new").await?.resource.context("no object")?;
        assert_eq!(added.namespace, text(&created["metadata"]["namespace"]));
        assert_eq!(added.uid, created["metadata"]["uid"]);
        let path = collection(plural, &sample, &added.namespace);
        assert_eq!(decoded_in_go(sandbox, &path, &added).await?, created, "{kind}");

        // Without controllers, nothing else would take the finalizers off.
        let change = json!({"metadata": {"labels": {"seen": "yes"}, "finalizers": null}});
        sandbox.patch(kind, "new", change).await?;
        let modified = subscriber.expect(Modified, "new").await?;
        assert_eq!(modified.resource.context("no object")?.labels["seen"], "yes");
        assert_eq!(modified.old_resource, Some(added));
        // A replica that lists the objects computes the revision of one that watched them.
        let resuming = WatchRequest { resume_from: modified.revision, ..all(kind) };
        assert!(Subscriber::open(&other, resuming).await?.snapshot.is_empty(), "{kind}");

        sandbox.delete(kind, "new").await?;
        if kind == "Namespace" {
            subscriber.expect(Modified, "new").await?;
            let finalize = ["replace", "--raw", "/api/v1/namespaces/new/finalize", "-f", "-"];
            sandbox.kubectl(&finalize).stdin(sample.to_string()).stdout().await?;
        } else if kind == "ReplicationController" {
            // Deleting one adds a finalizer that waits for the garbage collector.
            sandbox.patch(kind, "new", json!({"metadata": {"finalizers": null}})).await?;
        }
        let mut last = subscriber.next().await?;
        // Some kinds are marked for deletion before they go.
        while last.r#type() == Modified {
            last = subscriber.next().await?;
        }
        assert_eq!(
            (last.r#type(), last.resource.map(|gone| gone.name)),
            (Deleted, Some("new".into()))
        );
    }
    Ok(())
}

/// The object that kube-apiserver, which decodes into Go's types, makes of the bytes in a dry run.
async fn decoded_in_go(sandbox: &Sandbox, collection: &str, sent: &Resource) -> Result<Value> {
    let Some(resource::Object::Protobuf(bytes)) = &sent.object else { bail!("not protobuf") };
    // Kubernetes' envelope: a magic number, then the object as field 2.
    let mut body = b"k8s\0\x12".to_vec();
    prost::encode_length_delimiter(bytes.len(), &mut body)?;
    body.extend_from_slice(bytes);
    let update = http::Request::put(format!("{collection}/{}?dryRun=All", sent.name))
        .header(CONTENT_TYPE, "application/vnd.kubernetes.protobuf");
    Ok(sandbox.client().request(update.body(body)?).await?)
}

async fn grpcurl_needs_only_the_kind(sandbox: &Sandbox, gateway: &Service) -> Result<()> {
    let (address, method) = (gateway.address(), "moorage.gateway.v1.ResourceService/Watch");
    let mut lines = sandbox.grpcurl(&["-d", r#"{"kind":"Pod"}"#, &address, method]).lines().await?;
    lines.until(r#""name": "old""#).await?;
    lines.until("EVENT_TYPE_SYNCED").await?;
    let secrets = sandbox.grpcurl(&["-d", r#"{"kind":"Secret"}"#, &address, method]).run().await?;
    assert!(secrets.stderr.contains("InvalidArgument"), "{secrets:?}");
    Ok(())
}

async fn crossing_a_filter_is_an_add_or_a_delete(sandbox: &Sandbox, client: &Client) -> Result<()> {
    let request = WatchRequest {
        namespace: "old".into(),
        label_selector: "queue in (a,b)".into(),
        field_selector: "spec.nodeName=".into(),
        ..all("Pod")
    };
    let mut waiting = Subscriber::open(client, request).await?;
    assert!(waiting.snapshot.is_empty());
    sandbox.create(&objects::pending_pod("old/job", &[])).await?;
    for (pod, queue) in [("default/old", "a"), ("old/job", "a"), ("old/job", "b"), ("old/job", "c")]
    {
        sandbox.patch("Pod", pod, json!({"metadata": {"labels": {"queue": queue}}})).await?;
    }
    waiting.expect(Added, "job").await?;
    assert_eq!(waiting.expect(Modified, "job").await?.old_resource, None);
    waiting.expect(Deleted, "job").await?;

    sandbox.patch("Pod", "old/job", json!({"metadata": {"labels": {"queue": "a"}}})).await?;
    sandbox.bind("old/job", "n1").await?;
    waiting.expect(Added, "job").await?;
    waiting.expect(Deleted, "job").await?;
    Ok(())
}

async fn configmaps_come_from_one_namespace(sandbox: &Sandbox, client: &Client) -> Result<()> {
    sandbox.create(&object("v1", "ConfigMap", "old/private", json!({}))).await?;
    assert_eq!(Subscriber::open(client, all("ConfigMap")).await?.snapshot, ["old"]);
    let elsewhere =
        ListRequest { kind: "ConfigMap".into(), namespace: "old".into(), ..Default::default() };
    assert_eq!(
        client.clone().list(elsewhere).await.expect_err("a refusal").code(),
        Code::InvalidArgument
    );

    for flag in ["--lease-namespace=old", "--configmap-namespace=old"] {
        let (_, client) = gateway(sandbox, &[flag]).await?;
        assert_eq!(Subscriber::open(&client, all("ConfigMap")).await?.snapshot, ["private"]);
    }
    Ok(())
}
