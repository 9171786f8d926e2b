//! A browser's two ways in to a secured gateway.

use anyhow::Result;
use moorage_e2e::objects;
use serde_json::json;

use super::rig::{Rig, user};
use crate::page::open_ui;

#[tokio::test]
async fn the_page_shows_the_cluster_only_while_its_user_may_read() -> Result<()> {
    let rig = Rig::start().await?;
    rig.create(&objects::node("worker-7")).await?;
    rig.allow(&user("ann"), "moorage-read").await?;
    let cache = rig.secured("volume-cache", &[]).await?;
    // This gateway may relay, and not read.
    let gateway = rig.gateway(&[("volume-cache", &cache)], &[]).await?;

    let browser = rig.browser().await?;
    browser.call("Security.setIgnoreCertificateErrors", json!({"ignore": true})).await?;
    browser.open(&format!("https://{}/", gateway.address())).await?;
    browser.shows("#sign-in", &["Paste a token"]).await?;
    let statuses = "Promise.all(['nodes', 'marks', 'findings', 'history', 'failures', 'search?text=w', 'why?node=worker-7', 'plan?node=worker-7']\
        .map(async (view) => (await fetch(`ui/${view}`)).status))";
    assert_eq!(browser.evaluate(statuses).await?, json!(vec![401; 8]));

    let sign_in = async |account| {
        let token = rig.token_for(account, "moorage", &[]).await?;
        browser.until("document.activeElement.id", "token").await?;
        browser.enter(&token).await?;
        browser.press("Enter").await
    };
    sign_in("nobody").await?;
    browser.shows("#refusal", &[&user("nobody"), "moorage-read"]).await?;
    sign_in("ann").await?;
    browser.shows("#map", &["worker-7"]).await?;
    browser.shows("#failovers", &["Not known: node-health is unavailable"]).await?;

    rig.revoke(&user("ann"), "moorage-read").await?;
    browser.shows("#refusal", &[&user("ann"), "moorage-read"]).await?;
    browser.until("document.body.textContent.includes('worker-7')", false).await?;

    rig.allow(&user("bob"), "moorage-read").await?;
    let kubeconfig = rig.kubeconfig_for_service_account("bob").await?;
    let args =
        ["--server", &gateway.address(), "--server-ca", &rig.ca, "--kubeconfig", &kubeconfig];
    let _ui = open_ui(&rig, &browser, &args).await?;
    browser.shows("#map", &["worker-7"]).await?;
    browser.has_no_complaints().await
}
