//! A RoleBinding in one namespace shows that namespace's findings, and nothing of any other.

use anyhow::{Result, ensure};
use moorage_e2e::{eventually, objects};
use serde_json::{Value, json};

use super::rig::{Rig, bearer, said, user};
use super::{LIST, VOLUMES, has};
use crate::volume_cache::DRIVER;

/// A pod on the dead node, with a volume of the disk `handle`. All is named after `key`.
fn user_of(key: &str, handle: &str) -> [Value; 3] {
    let (pv, name) = (key.replace('/', "-"), key.split('/').next_back().unwrap_or_default());
    let claim = objects::bound_claim(key, &pv);
    [objects::bound_pv(&pv, DRIVER, handle, key), claim, objects::pod(key, "dead", &[name])]
}

#[tokio::test]
async fn a_role_binding_gives_one_namespace_and_no_name_or_count_of_another() -> Result<()> {
    let rig = Rig::start().await?;
    let dead = objects::node_with_ready("dead", "Unknown", "2026-01-01T00:00:00Z".parse()?);
    rig.create_all([dead, objects::namespace("shop"), objects::namespace("bank")]).await?;
    rig.create_all((0..4).flat_map(|n| user_of(&format!("shop/db{n}"), &format!("s{n}")))).await?;
    // The first of these has the same disk as shop/db0.
    let theirs = [user_of("bank/db-vault", "s0"), user_of("bank/db-vault2", "b")];
    rig.create_all(theirs.concat()).await?;
    let bind =
        ["-n", "shop", "create", "rolebinding", "ann", "--clusterrole=moorage-read", "--user"];
    rig.kubectl(&bind).arg(user("ann")).stdout().await?;
    rig.allow(&user("root"), "moorage-read").await?;
    let cache = rig.secured("volume-cache", &[]).await?;
    let gateway = rig.gateway(&[("volume-cache", &cache)], &[]).await?;
    let all = rig.secured("all", &[]).await?;
    let token = rig.token_for("ann", "moorage", &[]).await?;
    let (ann, root) = (bearer(&token), bearer(&rig.token_for("root", "moorage", &[]).await?));

    let is_private = |said: &str| {
        let secrets = ["bank", "vault", "2 namespaces", "6 claims", r#""namespaces": 2"#];
        ensure!(secrets.iter().all(|it| !said.contains(it)), "{said}");
        Ok(())
    };
    let check = async |service, (call, data, expected): (&str, &str, &str)| {
        let call = format!("{VOLUMES}/{call}");
        rig.until(service, &ann, (&call, data), expected).await?;
        is_private(&rig.call(service, &ann, &call, data).await?)
    };
    let explain = format!("{VOLUMES}/Explain");
    rig.until(&gateway, &root, (&explain, r#"{"pod": "shop/db0"}"#), "bank/db-vault").await?;
    for service in [&gateway, &cache, &all] {
        for case in [
            ("Explain", r#"{"pod": "shop/db0"}"#, "HELD_ON_FAILED_NODE"),
            ("Explain", r#"{"namespace": "shop"}"#, "this affects 4 claims and 4 pods"),
            ("ListFindings", r#"{"namespace": "shop", "grouped": true}"#, r#""findingCount": 4"#),
            ("Search", r#"{"text": "db", "namespace": "shop"}"#, r#""matchCount": 8"#),
        ] {
            check(service, case).await?;
        }
        for (call, data) in [
            ("Explain", r#"{"pod": "bank/db-vault"}"#),
            ("Explain", r#"{"node": "dead"}"#),
            ("ListFindings", "{}"),
            ("Search", r#"{"text": "shop/db"}"#),
        ] {
            let said = rig.call(service, &ann, &format!("{VOLUMES}/{call}"), data).await?;
            has(&said, "PermissionDenied")?;
        }
        has(&rig.call(service, &ann, LIST, r#"{"claim": "shop/db0"}"#).await?, "PermissionDenied")?;
    }
    for (view, expected) in [
        ("why?pod=shop/db0", "HELD_ON_FAILED_NODE"),
        ("why?pod=bank/db-vault2&namespace=shop", "403"),
        ("nodes?namespace=shop", "403"),
    ] {
        let get = http::Request::get(format!("/ui/{view}"));
        let said = rig.send(&gateway, Some(&token), get, &json!({})).await?;
        has(&said, expected)?;
        ensure!(!said.contains("vault"), "{said}");
    }
    let kubeconfig = rig.kubeconfig_for_service_account("ann").await?;
    let audit = ["audit", "-n", "shop", "--server", &gateway.address(), "--server-ca", &rig.ca];
    let output = rig.moorage(&audit).env("KUBECONFIG", &kubeconfig).run().await?;
    has(&output.stdout, "NodeDown")?;
    is_private(&output.stdout)?;

    let watch = format!("{VOLUMES}/WatchFindings");
    let mut events = rig.dial(&gateway, &ann, &watch, r#"{"namespace": "shop"}"#)?.lines().await?;
    let mut read_to = async |words: &str| loop {
        let line = events.next().await?.ok_or_else(|| anyhow::anyhow!("the watch ended"))?;
        is_private(&line)?;
        if line.contains(words) {
            return anyhow::Ok(());
        }
    };
    read_to("SYNCED").await?;
    rig.patch_status("Node", "dead", objects::ready("True", jiff::Timestamp::now())).await?;
    for _ in 0..4 {
        read_to("DELETED").await?;
    }
    let cleared = r#"{"namespace": "shop", "cleared_within": "3600s", "grouped": true}"#;
    check(&gateway, ("ListFindings", cleared, r#""clearedCount": 4"#)).await?;
    check(&gateway, ("Explain", r#"{"namespace": "shop"}"#, r#""clearedCount": 4"#)).await?;

    rig.delete("RoleBinding", "shop/ann").await?;
    has(&events.finish().await?.stderr, "PermissionDenied")?;
    eventually("ann is refused", || async {
        has(&said(rig.moorage(&audit).env("KUBECONFIG", &kubeconfig)).await?, "may not")
    })
    .await
}
