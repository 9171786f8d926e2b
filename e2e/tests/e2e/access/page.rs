//! A browser's two ways in to a secured gateway.

use anyhow::Result;
use moorage_e2e::objects::{self, With};
use serde_json::json;

use super::rig::{Rig, user};
use crate::page::{look, open_ui, search};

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

    // A RoleBinding shows that namespace, and nothing of the cluster.
    let lost = |key| objects::bound_claim(key, "gone").with(json!({"status": {"phase": "Lost"}}));
    rig.create_all(["shop", "bank"].map(objects::namespace)).await?;
    rig.create_all([lost("shop/orders"), lost("bank/ledger")]).await?;
    let bind = ["-n", "shop", "create", "rolebinding", "ann", "--clusterrole=moorage-read"];
    rig.kubectl(&bind).args(["--user", &user("ann")]).stdout().await?;
    browser.evaluate("document.getElementById('own').focus()").await?;
    browser.enter("shop").await?;
    browser.press("Enter").await?;
    browser
        .shows("main", &["Claim lost", "shop/orders", "Nothing is known", "whole cluster"])
        .await?;
    browser.shows("#state", &["Live"]).await?;
    search(&browser, "r", &["shop/orders"]).await?;
    browser.press("Enter").await?;
    browser.shows("#detail", &["pvc/shop/orders", "Claim lost"]).await?;
    browser.until("/ledger|worker-7/.test(document.body.textContent)", false).await?;
    look(&browser, "one-namespace").await?;
    browser.open(&format!("https://{}/?namespace=bank", gateway.address())).await?;
    browser.shows("#sign-in", &[&user("ann"), "moorage-read", "RoleBinding"]).await?;
    look(&browser, "refused").await?;

    // `moorage ui` asks with the kubeconfig's credentials.
    rig.allow(&user("bob"), "moorage-read").await?;
    for (account, query, words) in
        [("ann", "?namespace=shop", "shop/orders"), ("bob", "", "worker-7")]
    {
        let kubeconfig = rig.kubeconfig_for_service_account(account).await?;
        let args =
            ["--server", &gateway.address(), "--server-ca", &rig.ca, "--kubeconfig", &kubeconfig];
        let (_ui, url) = open_ui(&rig, &browser, &args).await?;
        browser.open(&format!("{url}{query}")).await?;
        browser.shows("main", &[words]).await?;
    }
    browser.has_no_complaints().await
}
