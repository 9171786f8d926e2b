//! volume-cache before it can see the cluster, and after it has lost sight of it.

use serde_json::json;
use tonic::Code;
use tonic_types::StatusExt;

use super::*;

async fn says(service: &Service, status: u16, text: &str) -> Result<()> {
    service
        .until(&format!("/readyz says {text:?}"), || async {
            let (got, body) = service.admin("/readyz").await?;
            ensure!(got == status && body.contains(text), "{got}: {body}");
            Ok(())
        })
        .await
}

#[tokio::test]
async fn until_it_has_synced_it_refuses_calls_and_says_what_is_missing() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let rule = |resources: Value| json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["list", "watch"]}]);
    sandbox.grant("limited", rule(json!(["volumedeclarations"]))).await?;
    let kubeconfig = sandbox.kubeconfig_for_user("limited")?;
    let cache = sandbox
        .serve("volume-cache", &["--kubeconfig", &kubeconfig, "--log-format", "json"])
        .await?;

    says(&cache, 503, "RBAC must allow list and watch on volumeattachments.storage.k8s.io").await?;
    says(&cache, 503, "the CRD volumedeclarations.moorage.io is missing").await?;
    assert_eq!(cache.admin("/healthz").await?.0, 200);
    let refusal = reads(&cache).list_volumes(api::ListVolumesRequest::default()).await.unwrap_err();
    assert_eq!(refusal.code(), Code::Unavailable);
    assert_eq!(refusal.get_details_error_info().context("no details")?.reason, "NOT_SYNCED");

    sandbox.install_crds().await?;
    sandbox.grant("limited", rule(json!(["*"]))).await?;
    says(&cache, 200, "RBAC must allow get, create and update on leases").await?;
    listed(&cache, Default::default(), <[_]>::is_empty).await?;
    let (_, metrics) = cache.admin("/metrics").await?;
    for line in [
        r#"moorage_ready{part="volume-cache"} 1"#,
        r#"method="ListVolumes",code="UNAVAILABLE"} 1"#,
        "\nmoorage_volumes 0\n",
    ] {
        ensure!(metrics.contains(line), "no {line} in:\n{metrics}");
    }
    for line in cache.log().lines() {
        ensure!(serde_json::from_str::<Value>(line)?["message"].is_string(), "{line}");
    }
    Ok(())
}

#[tokio::test]
async fn without_the_api_server_reads_are_marked_stale_and_what_was_missed_is_swept_after()
-> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    sandbox.create_all([attached("stays", "a"), attached("goes", "a")].concat()).await?;
    let cache = leader(&sandbox, &[]).await?;
    declare(&cache, "declared").await?;
    let mut events =
        reads(&cache).watch_volumes(api::WatchVolumesRequest::default()).await?.into_inner();
    next_of(&mut events, EventType::Synced).await?;

    sandbox.api_server().kill().await?;
    ensure!(next_of(&mut events, EventType::StalenessChanged).await?.stale.is_some());
    let reply = reads(&cache).list_volumes(on_node("a")).await?.into_inner();
    ensure!(reply.volumes.len() == 2 && reply.stale.is_some_and(|stale| stale.age.is_some()));
    says(&cache, 200, "stale since").await?;
    let delete = api::DeleteVolumeRequest { volume: "declared".into(), allow_missing: false };
    assert_eq!(tree(&cache).delete_volume(delete).await.unwrap_err().code(), Code::Unavailable);
    let table = sandbox.moorage(&["volumes", "--server", &cache.address()]).run().await?;
    ensure!(
        table.stderr.contains("warning: stale") && table.stdout.contains("data-goes"),
        "{table:?}"
    );

    // A restarted API server has no history, so only a new list can show these deletes.
    cache.pause()?;
    sandbox.restart_api_server().await?;
    for object in attached("goes", "a") {
        sandbox.delete(objects::text(&object["kind"]), &objects::key(&object)).await?;
    }
    sandbox.create_all(attached("comes", "a")).await?;
    sandbox.restart_api_server().await?;
    cache.resume()?;

    ensure!(next_of(&mut events, EventType::StalenessChanged).await?.stale.is_none());
    let reply = reads(&cache).list_volumes(api::ListVolumesRequest::default()).await?.into_inner();
    let names: Vec<_> = reply.volumes.into_iter().map(|volume| volume.name).collect();
    assert_eq!(names, ["declared".into(), volume("comes"), volume("stays")]);
    leads(&cache).await?;
    Ok(declare(&cache, "again").await?)
}
