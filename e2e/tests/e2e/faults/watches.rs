//! Watches behind a proxy that misbehaves.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use moorage_e2e::{ProxyFault, Sandbox, Service, eventually, objects};
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use moorage_proto::volumecache::v1::{ListVolumesRequest, ListVolumesResponse};

async fn list(cache: &Service) -> Result<ListVolumesResponse> {
    let mut client = VolumeServiceClient::new(cache.channel());
    Ok(client.list_volumes(ListVolumesRequest::default()).await?.into_inner())
}

/// How many times the watch of PersistentVolumes has failed.
async fn failures(cache: &Service) -> Result<u32> {
    let series = r#"moorage_watch_errors_total{part="volume-cache",kind="PersistentVolume"} "#;
    let (_, metrics) = cache.admin("/metrics").await?;
    let count = metrics.lines().find_map(|line| line.strip_prefix(series));
    Ok(count.context("there is no such series")?.parse()?)
}

#[tokio::test]
async fn a_watch_that_is_accepted_and_never_delivers_stays_stale() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    let proxy = sandbox.proxy().await?;
    let cache = sandbox.serve("volume-cache", &["--kubeconfig", proxy.kubeconfig()]).await?;
    cache.ready().await?;

    proxy.cause(ProxyFault::StallWatches);
    sandbox.create(&objects::pv("unseen", "disk.example.com", "unseen")).await?;
    eventually("the stall is noticed", || async {
        ensure!(failures(&cache).await? > 0, "no watch has failed");
        Ok(())
    })
    .await?;
    let unmarked = eventually("the next watch has stalled too", || async {
        let page = list(&cache).await?;
        ensure!(page.stale.is_none() || failures(&cache).await? > 1, "it is still open");
        Ok(page.stale.is_none())
    });
    assert!(!unmarked.await?, "an answer was given as current during the stall");

    proxy.heal();
    let page = eventually("the cache is current", || async {
        Some(list(&cache).await?).filter(|page| page.stale.is_none()).context("it is stale")
    });
    assert_eq!(page.await?.volumes.len(), 1);
    Ok(())
}

#[tokio::test]
async fn a_cache_that_lags_behind_a_watch_is_stale_until_it_has_caught_up() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    let proxy = sandbox.proxy().await?;
    let cache = sandbox.serve("volume-cache", &["--kubeconfig", proxy.kubeconfig()]).await?;
    cache.ready().await?;

    proxy.slow_watches(Duration::from_millis(500));
    for name in (0..100).map(|number| format!("pv-{number}")) {
        sandbox.create(&objects::pv(&name, "disk.example.com", &name)).await?;
    }
    let page = eventually("the lag is noticed", || async {
        Some(list(&cache).await?).filter(|page| page.stale.is_some()).context("it is not stale")
    });
    let ListVolumesResponse { volumes, stale, .. } = page.await?;
    let cause = stale.unwrap_or_default().cause;
    ensure!(cause.starts_with("PersistentVolume lag") && volumes.len() < 100, "{cause}");

    proxy.slow_watches(Duration::ZERO);
    eventually("the cache has caught up", || async {
        let page = list(&cache).await?;
        ensure!(page.stale.is_none() && page.volumes.len() == 100, "it is {:?}", page.stale);
        Ok(())
    })
    .await?;
    assert_eq!(failures(&cache).await?, 0);
    Ok(())
}
