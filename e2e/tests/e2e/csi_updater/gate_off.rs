//! Where the API server refuses to change a CSINode's count.

use moorage_proto::csiupdater::v1::Publication;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use moorage_proto::volumecache::v1::{GetNodeRequest, Slots};

use super::*;

fn annotated(seconds: impl Into<Value>) -> Value {
    let annotations = json!({"moorage.io/node-allocatable-update-period-seconds": seconds.into()});
    json!({"metadata": {"annotations": annotations}})
}

/// volume-cache's slots of `DRIVER` on `n1`, once they are as `wanted`.
pub async fn slots(service: &Service, wanted: impl Fn(&Slots) -> bool) -> Result<Slots> {
    eventually("the slots are as expected", || async {
        let mut client = VolumeServiceClient::new(service.channel());
        let node = client.get_node(GetNodeRequest { node: "n1".into() }).await?.into_inner().node;
        let slots = node.into_iter().flat_map(|node| node.slots).find(|it| it.driver == DRIVER);
        let slots = slots.context("the driver has none")?;
        ensure!(wanted(&slots), "they are {slots:?}");
        Ok(slots)
    })
    .await
}

#[tokio::test]
async fn annotations_carry_the_period_and_the_live_limit() -> Result<()> {
    let sandbox = sandbox(false).await?;
    sandbox.create(&objects::csi_driver(DRIVER).with(period(10))).await?;
    sandbox.create_all(node("n1", 27)).await?;
    let original = sandbox.get("CSINode", "n1").await?;
    let cache = sandbox.serve("volume-cache", &[]).await?;
    let updater = sandbox.serve("csi-updater", &["--volume-cache", &cache.address()]).await?;
    let plugin = sandbox.plugin("n1", DRIVER, 26)?;
    sandbox.agent("n1", &updater.address()).await?;

    assert!(state_becomes(&updater, "n1", RefreshState::GateOff).await?.detail.contains(GATE));
    sandbox.patch("CSIDriver", DRIVER, annotated("soon")).await?;
    let invalid = state_becomes(&updater, "n1", RefreshState::InvalidPeriod).await?;
    assert!(invalid.detail.contains(r#"is "soon""#), "{invalid:?}");
    assert_eq!(plugin.polls(), 0);
    assert_eq!(sandbox.get("CSINode", "n1").await?, original);

    sandbox.patch("CSIDriver", DRIVER, annotated(NEVER.to_string())).await?;
    let corrected = slots(&cache, |it| it.allowed == Some(26)).await?;
    assert_eq!((corrected.published, corrected.live), (Some(27), Some(26)));
    limit(&updater, "n1", |it| it.publication() == Publication::Annotation).await?;
    let written = sandbox.get("CSINode", "n1").await?;
    assert_eq!(written["spec"], original["spec"]);
    assert_eq!(
        written["metadata"]["annotations"],
        json!({LIVE_LIMIT: r#"{"live":26,"published":27}"#})
    );

    // The attach error has lost its code, and comes while volume-cache is down.
    cache.kill().await?;
    limit(&updater, "n1", |it| it.used.is_none()).await?;
    plugin.set_limit(0);
    exhaust(&sandbox, "n1", "one-more").await?;
    cache.restart().await?;
    assert_eq!(slots(&cache, |it| it.live == Some(0)).await?.allowed, None);
    limit(&updater, "n1", |it| it.used == Some(1)).await?;

    // With nobody to remove it, the annotation stops counting when the period goes.
    updater.terminate().await?;
    sandbox.patch("CSIDriver", DRIVER, annotated(Value::Null)).await?;
    assert_eq!(slots(&cache, |it| it.live.is_none()).await?.allowed, Some(27));
    updater.restart().await?;
    eventually("the annotation is removed", || async {
        let annotations = &sandbox.get("CSINode", "n1").await?["metadata"]["annotations"];
        ensure!(annotations.is_null(), "{annotations}");
        Ok(())
    })
    .await
}
