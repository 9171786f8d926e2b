//! etcd is restored from a snapshot.

use anyhow::{Context, Result, ensure};
use moorage_e2e::{Sandbox, Service, WAIT_TIMEOUT, eventually, hwameistor, objects};
use moorage_proto::gateway::v1::WatchRequest;
use moorage_proto::gateway::v1::resource_service_client::ResourceServiceClient;
use moorage_proto::meta::v1::EventType;
use moorage_proto::volumecache::v1::ListVolumesRequest;
use serde_json::json;
use tokio::time::timeout;

use crate::access::has;
use crate::volume_cache::{DRIVER, declare, leads, listed, reads};

/// Waits until `moorage` has exactly the volumes of these handles, none declared, and is current.
async fn shows(moorage: &Service, handles: &[&str]) -> Result<()> {
    let expected: Vec<_> = handles.iter().map(|it| objects::volume_name(DRIVER, it)).collect();
    listed(moorage, Default::default(), |volumes| volumes.iter().map(|it| &it.name).eq(&expected))
        .await?;
    eventually("nothing is stale", || async {
        let (_, conditions) = moorage.admin("/readyz").await?;
        ensure!(conditions == "ok\n", "{conditions}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn after_a_restore_every_cache_shows_the_store_and_writes_go_on() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    sandbox.apply_crds(hwameistor::CRDS).await?;
    let rule = hwameistor::rule("all", json!({"devicePath": "/dev/*"}));
    let disk = hwameistor::disk("disk", "n1", "/dev/sdb", 1);
    sandbox.create_all([objects::pv("kept", DRIVER, "kept"), rule, disk]).await?;
    let snapshot = sandbox.snapshot_etcd().await?;
    let moorage = sandbox.serve("all", &["--lease-duration=6s"]).await?;
    leads(&moorage).await?;
    let request = WatchRequest { kind: "PersistentVolume".into(), ..Default::default() };
    let mut shared =
        ResourceServiceClient::new(moorage.channel()).watch(request.clone()).await?.into_inner();
    let mut shared_watch_says = async |kind: EventType| loop {
        let event = timeout(WAIT_TIMEOUT, shared.message()).await??.context("it ended")?;
        if event.r#type() == kind {
            return anyhow::Ok(event);
        }
    };

    for bump in [false, true] {
        eventually("the disk is reserved", || async {
            has(&sandbox.get("LocalDisk", "disk").await?["spec"].to_string(), r#""reserved":true"#)
        })
        .await?;
        sandbox.raise_revision(sandbox.raise_revision(0).await? + 500).await?;
        sandbox.create(&objects::pv("lost", DRIVER, "lost")).await?;
        shows(&moorage, &["kept", "lost"]).await?;
        eventually("a write is stored", || async { Ok(declare(&moorage, "declared").await?) })
            .await?;

        let mut lost = String::new();
        while lost.is_empty() {
            lost = shared_watch_says(EventType::Added).await?.revision;
        }

        sandbox.restore_cluster(&snapshot, bump).await?;
        while shared_watch_says(EventType::StalenessChanged).await?.stale.is_none() {}
        let deleted = shared_watch_says(EventType::Deleted).await?;
        assert_eq!(deleted.resource.context("no object")?.name, "lost");
        shows(&moorage, &["kept"]).await?;
        let resuming = WatchRequest { resume_from: lost, ..request.clone() };
        let resumed = ResourceServiceClient::new(moorage.channel()).watch(resuming).await;
        // After a bump, the loss is one more change.
        let refusal = resumed.err().map(|status| status.code());
        assert_eq!(refusal, (!bump).then_some(tonic::Code::OutOfRange));
    }
    Ok(())
}

#[tokio::test]
async fn an_api_server_that_outlives_a_restore_is_named_until_it_restarts() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    sandbox.create(&objects::pv("kept", DRIVER, "kept")).await?;
    let snapshot = sandbox.snapshot_etcd().await?;
    let running = sandbox.serve("volume-cache", &[]).await?;
    let lost = sandbox.raise_revision(sandbox.raise_revision(0).await? + 500).await?;
    sandbox.create(&objects::pv("lost", DRIVER, "lost")).await?;
    shows(&running, &["kept", "lost"]).await?;

    sandbox.restore_etcd(&snapshot, false).await?;
    let is_stale = async || {
        let page = reads(&running).list_volumes(ListVolumesRequest::default()).await?;
        ensure!(page.get_ref().stale.is_some(), "it answers as if it were current");
        anyhow::Ok(())
    };
    let names_the_cache = async |moorage: &Service| {
        let (_, conditions) = moorage.admin("/readyz").await?;
        let line = conditions.lines().find(|line| line.contains("PersistentVolume watch"));
        has(line.context(conditions.clone())?, "restart every kube-apiserver")
    };
    eventually("the cause is named", || names_the_cache(&running)).await?;
    is_stale().await?;
    let started_later = sandbox.serve("volume-cache", &[]).await?;
    eventually("a new process says so too", || names_the_cache(&started_later)).await?;
    let early = reads(&started_later).list_volumes(ListVolumesRequest::default()).await;
    assert_eq!(early.unwrap_err().code(), tonic::Code::Unavailable);

    // That the store catches up mends nothing.
    sandbox.raise_revision(lost + 100).await?;
    let doubts = async || -> Result<Vec<String>> {
        let (_, metrics) = running.admin("/metrics").await?;
        let is_count = |line: &&str| {
            line.starts_with("moorage_watch_errors") && line.contains(r#""PersistentVolume""#)
        };
        Ok(metrics.lines().filter(is_count).map(str::to_owned).collect())
    };
    let before = doubts().await?;
    eventually("it has listed again, and still doubts", || async {
        ensure!(doubts().await? != before, "not yet");
        Ok(())
    })
    .await?;
    names_the_cache(&running).await?;
    is_stale().await?;

    sandbox.restart_api_server().await?;
    shows(&running, &["kept"]).await?;
    shows(&started_later, &["kept"]).await
}

#[tokio::test]
async fn a_write_heals_a_cache_that_differs_from_the_store() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    let proxy = sandbox.proxy().await?;
    let cache =
        crate::volume_cache::leader(&sandbox, &["--kubeconfig", proxy.kubeconfig()]).await?;
    declare(&cache, "v").await?;
    proxy.cause(moorage_e2e::ProxyFault::StallWatches);
    let name = objects::key(&sandbox.list("VolumeDeclaration").await?[0]);
    sandbox.patch("VolumeDeclaration", &name, json!({"metadata": {"labels": {"a": "b"}}})).await?;
    Ok(declare(&cache, "v").await?)
}
