//! Making every watch list again.

use std::time::Duration;

use anyhow::{Result, ensure};
use moorage_e2e::{Proxy, ProxyFault, Service, eventually_within};

use crate::fleet::FLEET_TIMEOUT;
use crate::gauges::series;

/// A scrape takes milliseconds of the CPU that is being measured.
const SCRAPE_PERIOD: Duration = Duration::from_secs(2);

/// Expires the watches of `service`, which reaches the API server through `proxy`, until each has
/// listed again, and waits until it is current.
pub async fn force(proxy: &Proxy, service: &Service) -> Result<()> {
    let lists = async || anyhow::Ok(service.admin("/metrics").await?.1);
    let before = lists().await?;
    let before: Vec<_> = series(&before, "moorage_watch_lists_total").collect();
    ensure!(!before.is_empty(), "no list is counted");
    proxy.cause(ProxyFault::Expire);
    eventually_within(FLEET_TIMEOUT, "every kind is listed again", || async {
        tokio::time::sleep(SCRAPE_PERIOD).await;
        let now = lists().await?;
        let behind = series(&now, "moorage_watch_lists_total").find(|it| before.contains(it));
        ensure!(behind.is_none(), "{behind:?} is not");
        Ok(())
    })
    .await?;
    proxy.heal();
    eventually_within(FLEET_TIMEOUT, "nothing is stale", || async {
        let (_, report) = service.admin("/readyz").await?;
        ensure!(!report.contains("stale"), "{report}");
        Ok(())
    })
    .await
}
