//! Certificates, authorities and tokens that change under running services.

use anyhow::Result;
use moorage_e2e::Authority;

use super::rig::{Rig, bearer, user};
use super::{LIST, WATCH, has};
use crate::volume_cache::attached;

#[tokio::test]
async fn new_certificates_authorities_and_tokens_are_taken_up_without_a_restart() -> Result<()> {
    let rig = Rig::start().await?;
    let cache = rig.secured("volume-cache", &[]).await?;
    let gateway = rig.gateway(&[("volume-cache", &cache)], &["--client-ca", &rig.ca]).await?;
    for name in ["ann", &user("reader")] {
        rig.allow(name, "moorage-read").await?;
    }
    let (reader, ann) =
        (bearer(&rig.token("reader").await?), rig.certified(&rig.authority, "ann")?);
    let list = (LIST, "{}");
    rig.until(&gateway, &reader, list, "OK").await?;
    let mut by_token = rig.dial(&gateway, &reader, WATCH, "{}")?.lines().await?;
    let mut by_certificate = rig.dial(&gateway, &ann, WATCH, "{}")?.lines().await?;
    by_token.until("SYNCED").await?;
    by_certificate.until("SYNCED").await?;

    rig.write("tokens/volume-cache", "outdated")?;
    rig.until(&gateway, &reader, list, "the relay of this call is not accepted").await?;
    rig.write(
        "tokens/volume-cache",
        &rig.token_for("gateway", "moorage-volume-cache", &[]).await?,
    )?;
    rig.until(&gateway, &reader, list, "OK").await?;

    rig.write("gateway.key", "half written")?;
    gateway
        .until("the broken key is noticed", || async {
            has(&rig.call(&gateway, &reader, LIST, "{}").await?, "OK")?;
            has(&gateway.log(), "keeping the last good --tls-cert and --tls-key")
        })
        .await?;

    // One file is what grpcurl trusts, and the gateway's --peer-ca and --client-ca.
    let next = Authority::new()?;
    rig.write("moorage-ca.crt", &next.pem())?;
    rig.certify(&next, "gateway")?;
    rig.until(&gateway, &rig.certified(&next, "ann")?, list, "OK").await?;
    has(&by_certificate.finish().await?.stderr, "from no authority that this port trusts")?;
    rig.create_all(attached("db", "a")).await?;
    by_token.until("disk-db").await?;

    // On a new connection the gateway no longer trusts volume-cache, until that is renewed too.
    cache.restart().await?;
    rig.until(&gateway, &reader, list, "UnknownIssuer").await?;
    rig.certify(&next, "volume-cache")?;
    rig.until(&gateway, &reader, list, "disk-db").await
}
