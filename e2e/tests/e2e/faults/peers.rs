//! Calls through the gateway while a replica is frozen.

use anyhow::Result;
use futures::future::try_join_all;
use moorage_e2e::{Sandbox, eventually};
use moorage_proto::volumecache::v1::ListVolumesRequest;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;

#[tokio::test]
async fn a_read_that_meets_a_frozen_replica_is_answered_by_the_other() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    let frozen = sandbox.serve("volume-cache", &[]).await?;
    let other = sandbox.serve("volume-cache", &[]).await?;
    let both = format!("--volume-cache={},{}", frozen.address(), other.address());
    let gateway = sandbox.serve("gateway", &[&both]).await?;
    let client = VolumeServiceClient::new(gateway.channel());
    let list = || async { client.clone().list_volumes(ListVolumesRequest::default()).await };
    for replica in [&frozen, &other] {
        eventually("the gateway uses the replica", || async {
            list().await?;
            let (_, metrics) = replica.admin("/metrics").await?;
            anyhow::ensure!(metrics.contains(r#"method="ListVolumes",code="OK""#), "not yet");
            Ok(())
        })
        .await?;
    }

    frozen.pause()?;
    try_join_all((0..8).map(|_| list())).await?;

    // The frozen process's port still takes connections, but no call may wait on one.
    other.kill().await?;
    let refusal = list().await.unwrap_err();
    let silent = format!("{}: ", frozen.address());
    assert!(refusal.message().contains(&silent), "{refusal}");
    Ok(())
}
