//! Who gets in, at a service and through the gateway.

use anyhow::{Result, ensure};
use moorage_e2e::{Authority, eventually, objects};
use serde_json::{Value, json};

use super::rig::{Rig, bearer, said, user};
use super::{ADD, LIST, VOLUMES, WATCH, has};
use crate::volume_cache::attached;

/// `{"username":"admin","groups":["system:masters"]}`
const AS_ADMIN: &str =
    "moorage-caller-bin: eyJ1c2VybmFtZSI6ImFkbWluIiwiZ3JvdXBzIjpbInN5c3RlbTptYXN0ZXJzIl19";

#[tokio::test]
async fn a_service_and_the_gateway_each_check_the_caller_and_the_write_is_in_its_name() -> Result<()>
{
    let rig = Rig::start().await?;
    let flags = ["--client-ca", &rig.ca, "--log-level", "trace"];
    let cache = rig.secured("volume-cache", &flags).await?;
    let gateway = rig.gateway(&[("volume-cache", &cache)], &flags).await?;
    rig.allow(&user("reader"), "moorage-read").await?;
    rig.allow("ann", "moorage-declare").await?;
    let (token, misdirected) =
        (rig.token("reader").await?, rig.token_for("reader", "vault", &[]).await?);
    let (reader, ann) = (bearer(&token), rig.certified(&rig.authority, "ann")?);
    let stranger = rig.certified(&Authority::new()?, "mallory")?;
    let posing = [reader.clone(), vec!["-H".into(), AS_ADMIN.into()]].concat();

    for (service, volume) in
        [(&cache, r#"{"volume": "direct"}"#), (&gateway, r#"{"volume": "relayed"}"#)]
    {
        rig.until(service, &reader, (LIST, "{}"), "OK").await?;
        rig.until(service, &ann, (ADD, volume), "OK").await?;
        let refused = [
            (&Vec::new(), LIST, "Unauthenticated"),
            (&bearer("made-up-token"), LIST, "Unauthenticated"),
            (&bearer(&misdirected), LIST, "Unauthenticated"),
            (&stranger, LIST, "from no authority that this port trusts"),
            (&reader, ADD, "the ClusterRole moorage-declare allows it"),
            (&ann, LIST, r#""ann" may not get state.moorage.io"#),
            (&posing, ADD, "may not impersonate callers.moorage.io"),
        ];
        for (caller, call, expected) in refused {
            has(&rig.call(service, caller, call, "{}").await?, expected)?;
        }
        let list = |caller| said(rig.grpcurl_tls(caller).args([&service.address(), "list"]));
        has(&list(&[]).await?, "Unauthenticated")?;
        has(&list(&ann).await?, VOLUMES)?;
        has(
            &service.admin("/metrics").await?.1,
            r#"moorage_access_refusals_total{reason="forbidden"}"#,
        )?;
    }
    let declarations = rig.list("VolumeDeclaration").await?;
    assert_eq!(declarations.len(), 2);
    for declaration in declarations {
        has(&declaration["spec"].to_string(), r#""ann""#)?;
    }

    // The gateway's own token gives no permission to call, and is good at this one service only.
    let own = std::fs::read_to_string(rig.folder().join("tokens/volume-cache"))?;
    has(&rig.call(&cache, &bearer(&own), LIST, "{}").await?, "PermissionDenied")?;
    has(&rig.call(&gateway, &bearer(&own), LIST, "{}").await?, "Unauthenticated")?;

    // A gateway that checks nobody does not lend its permissions either.
    rig.allow(&user("gateway"), "moorage-read").await?;
    rig.until(&cache, &bearer(&own), (LIST, "{}"), "OK").await?;
    let tokens = rig.folder().join("tokens").display().to_string();
    let to_cache =
        ["--volume-cache", &cache.address(), "--peer-ca", &rig.ca, "--peer-token", &tokens];
    let open = rig.serve("gateway", &to_cache).await?;
    eventually("the open gateway's caller is anonymous", || async {
        let posing = rig.grpcurl(&["-H", AS_ADMIN, &open.address(), LIST]);
        has(&said(posing).await?, r#""system:anonymous" may not"#)
    })
    .await?;

    has(&cache.log(), &format!(r#"call="/{ADD}" user="ann" via="{}""#, user("gateway")))?;
    for log in [cache.log(), gateway.log()] {
        let reader = format!("user={:?}", user("reader"));
        ensure!(
            log.lines()
                .any(|line| line.contains(&reader) && line.contains(r#"outcome="forbidden""#))
        );
        for secret in [&token, &misdirected, &own, "made-up-token"] {
            ensure!(
                !log.contains(secret.rsplit('.').next().unwrap_or(secret)),
                "a token is in the log"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn streams_end_with_their_permission_or_token_and_all_is_refused_without_the_api_server()
-> Result<()> {
    let rig = Rig::start().await?;
    let cache = rig.secured("volume-cache", &["--require-audience"]).await?;
    let gateway = rig.gateway(&[("volume-cache", &cache)], &[]).await?;
    let watch = async |service, account: &str| {
        rig.allow(&user(account), "moorage-read").await?;
        let caller = bearer(&rig.token_for(account, "moorage", &[]).await?);
        rig.until(service, &caller, (LIST, "{}"), "OK").await?;
        let mut events = rig.dial(service, &caller, WATCH, "{}")?.lines().await?;
        events.until("SYNCED").await?;
        anyhow::Ok((events, caller))
    };
    let (demoted, _) = watch(&gateway, "demoted").await?;
    let (dismissed, _) = watch(&cache, "dismissed").await?;
    let (mut steady, reader) = watch(&gateway, "steady").await?;

    let for_the_api_server = bearer(&rig.token("steady").await?);
    has(&rig.call(&cache, &for_the_api_server, LIST, "{}").await?, "not valid for the audience")?;

    rig.revoke(&user("demoted"), "moorage-read").await?;
    rig.delete("ServiceAccount", "dismissed").await?;
    has(&demoted.finish().await?.stderr, "PermissionDenied")?;
    has(&dismissed.finish().await?.stderr, "Unauthenticated")?;
    rig.create_all(attached("db", "a")).await?;
    steady.until("disk-db").await?;

    rig.api_server().kill().await?;
    has(&steady.finish().await?.stderr, "Kubernetes cannot say who may call")?;
    for service in [&cache, &gateway] {
        rig.until(service, &reader, (LIST, "{}"), "Kubernetes cannot say who may call").await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_cli_calls_as_the_kubeconfigs_user_and_only_to_a_server_that_it_trusts() -> Result<()> {
    let rig = Rig::start().await?;
    rig.create(&objects::node("a")).await?;
    rig.create_all(attached("db", "a")).await?;
    let all = rig.secured("all", &["--cluster-client-ca"]).await?;
    let server = format!("localhost:{}", all.socket_address().port());
    let volumes = async |kubeconfig: &str, server: &str, ca: &str| {
        let command = rig.moorage(&["volumes", "--server", server, "--server-ca", ca]);
        said(command.env("KUBECONFIG", kubeconfig)).await
    };

    let mut config: Value = serde_json::from_str(&std::fs::read_to_string(rig.kubeconfig())?)?;
    let status = json!({"token": rig.token("plugged").await?});
    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
    let plugin =
        json!({"apiVersion": version, "command": "/bin/echo", "args": [credential.to_string()]});
    config["users"][0]["user"] = json!({"exec": plugin});
    let users = [
        ("ann".to_owned(), rig.kubeconfig_for_user("ann")?),
        (user("robot"), rig.kubeconfig_for_service_account("robot").await?),
        (user("plugged"), rig.write("plugged", &config.to_string())?),
    ];
    for (name, kubeconfig) in &users {
        has(&volumes(kubeconfig, &server, &rig.ca).await?, &format!("{name:?} may not get state"))?;
        rig.allow(name, "moorage-read").await?;
    }
    for (name, kubeconfig) in &users {
        eventually(name, || async {
            has(&volumes(kubeconfig, &server, &rig.ca).await?, "disk-db")
        })
        .await?;
    }

    let (admin, other) = (rig.kubeconfig(), rig.write("other.crt", &Authority::new()?.pem())?);
    has(&volumes(&admin, &server, &other).await?, "UnknownIssuer")?;
    has(&volumes(&admin, &format!("elsewhere={server}"), &rig.ca).await?, "not valid for name")?;
    has(&said(rig.moorage(&["volumes", "--server", &server])).await?, "pass --server-ca")?;
    config["users"][0]["user"]["as"] = json!("ann");
    has(
        &volumes(&rig.write("posing", &config.to_string())?, &server, &rig.ca).await?,
        "impersonates",
    )?;

    // The name also passes from the port to a part in the same process.
    rig.allow(&user("robot"), "moorage-declare").await?;
    rig.until(&all, &bearer(&rig.token("robot").await?), (ADD, r#"{"volume": "v"}"#), "OK").await?;
    has(&rig.list("VolumeDeclaration").await?[0]["spec"].to_string(), &user("robot"))
}
