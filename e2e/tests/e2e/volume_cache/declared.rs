//! The nine calls, and the records and the Lease behind them.

use futures::future::try_join_all;
use moorage_e2e::objects::With;
use serde_json::json;
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;
use tonic_types::StatusExt;

use super::*;

const TREE: &str = "moorage.volumecache.v1.AttachDetachCacheService";

async fn health(service: &Service, name: &str) -> Result<ServingStatus> {
    let request = HealthCheckRequest { service: name.into() };
    Ok(HealthClient::new(service.channel()).check(request).await?.into_inner().status())
}

#[tokio::test]
async fn grpcurl_sees_the_rules_of_the_nine_calls_and_what_it_wrote_survives_kill_9() -> Result<()>
{
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    sandbox.create_all(attached("db", "a")).await?;
    let cache = leader(&sandbox, &["--lease-duration", "6s"]).await?;
    let expect = async |method: &str, request: &Value, expected: &str| {
        let args = [
            "-emit-defaults",
            "-d",
            &request.to_string(),
            &cache.address(),
            &format!("{TREE}/{method}"),
        ];
        let output = sandbox.grpcurl(&args).run().await?;
        let said = output.stdout + &output.stderr;
        ensure!(said.contains(expected), "{method} {request}: expected {expected:?} in:\n{said}");
        Ok(())
    };
    let odd = "lun/7 \"é\" <b>~1";
    let volume_only = json!({"volume": odd});
    let on_node = volume_only.clone().with(json!({"node": "n.1"}));
    let for_pod = on_node.clone().with(json!({"pod": "ns/p"}));
    let seen = json!({"volume": volume("db"), "node": "a", "pod": "default/db"});
    let (yes, no, done) = (r#""exists": true"#, r#""exists": false"#, "{}");

    let before = [
        ("AddVolume", &json!({}), "InvalidArgument"),
        ("AddNode", &json!({"volume": "v", "node": "n".repeat(254)}), "node is 254 bytes long"),
        ("VolumeExists", &volume_only, no),
        ("AddNode", &on_node, "VOLUME_NOT_FOUND"),
        ("NodeExists", &on_node, "NotFound"),
        ("AddVolume", &volume_only, done),
        ("AddVolume", &volume_only, done),
        ("AddPod", &for_pod, "NODE_NOT_FOUND"),
        ("AddNode", &on_node, done),
        ("PodExists", &for_pod, no),
        ("AddPod", &for_pod, done),
        ("PodExists", &seen, yes),
        ("DeletePod", &seen, "Pod default/db holds it"),
        ("AddPod", &seen, done),
    ];
    for (method, request, expected) in before {
        expect(method, request, expected).await?;
    }
    cache.restart().await?;
    leads(&cache).await?;
    let after = [
        ("PodExists", &for_pod, yes),
        ("PodExists", &seen, r#""declared": true"#),
        ("DeletePod", &seen, done),
        ("PodExists", &seen, yes),
        ("DeleteVolume", &volume_only, "FailedPrecondition"),
        ("DeleteNode", &on_node, "HAS_CHILDREN"),
        ("DeletePod", &for_pod, done),
        ("DeletePod", &for_pod, "POD_NOT_FOUND"),
        ("DeletePod", &for_pod.clone().with(json!({"allow_missing": true})), done),
        ("DeleteNode", &on_node, done),
        ("DeleteVolume", &volume_only, done),
        ("VolumeExists", &volume_only, no),
        ("DeleteVolume", &volume_only, "NotFound"),
    ];
    for (method, request, expected) in after {
        expect(method, request, expected).await?;
    }
    let table = sandbox.kubectl(&["get", "volumedeclarations"]).stdout().await?;
    ensure!(table.lines().count() == 2 && table.contains(&volume("db")), "{table}");
    ensure!(table.contains("system:anonymous"), "{table}");
    Ok(())
}

#[tokio::test]
async fn writes_go_to_the_one_leader_through_a_handover_and_a_freeze_and_none_is_lost() -> Result<()>
{
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    let first = leader(&sandbox, &["--lease-duration", "10m"]).await?;
    let second = sandbox.serve("volume-cache", &["--lease-duration", "9s"]).await?;
    second.ready().await?;
    let both = format!("{},{}", first.address(), second.address());
    let gateway = sandbox.serve("gateway", &["--volume-cache", &both]).await?;
    leads(&gateway).await?;

    let refusal = declare(&second, "v").await.unwrap_err();
    let reason = refusal.get_details_error_info().context("no details")?.reason;
    assert_eq!((refusal.code(), &*reason), (Code::Unavailable, "NOT_LEADER"));
    assert_eq!(health(&first, TREE).await?, ServingStatus::Serving);
    assert_eq!(health(&second, TREE).await?, ServingStatus::NotServing);
    assert_eq!(
        health(&second, "moorage.volumecache.v1.VolumeService").await?,
        ServingStatus::Serving
    );

    declare(&gateway, "v").await?;
    let add_node = async |n: usize| {
        tree(&gateway)
            .add_node(api::AddNodeRequest { volume: "v".into(), node: format!("n{n}") })
            .await
    };
    try_join_all((0..20).map(add_node)).await?;
    let mut events =
        reads(&first).watch_volumes(api::WatchVolumesRequest::default()).await?.into_inner();

    // The Lease would last ten minutes, so only a handover lets the second lead in time.
    ensure!(first.terminate().await?.success());
    let ending = next_of(&mut events, EventType::Deleted).await.unwrap_err();
    ensure!(ending.to_string().contains("shutting down"), "{ending}");
    eventually("a write succeeds", || async { Ok(add_node(20).await?) }).await?;

    first.restart().await?;
    first.ready().await?;
    second.pause()?;
    leads(&first).await?;
    eventually("a write succeeds", || async { Ok(add_node(21).await?) }).await?;
    second.resume()?;
    assert_eq!(
        declare(&second, "w").await.unwrap_err().code(),
        Code::Unavailable,
        "it wakes deposed"
    );
    for replica in [&first, &second] {
        listed(replica, Default::default(), |volumes| {
            volumes.len() == 1 && volumes[0].nodes.len() == 22
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_write_keeps_fields_from_a_newer_version_and_a_stray_record_blocks_nothing() -> Result<()>
{
    let sandbox = Sandbox::start().await?;
    let crds: Vec<Value> =
        serde_saphyr::from_multiple(&sandbox.moorage(&["crds"]).stdout().await?)?;
    let mut crd = crds
        .into_iter()
        .find(|crd| crd["spec"]["names"]["kind"] == "VolumeDeclaration")
        .context("no CRD")?;
    let spec = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    spec["properties"]["newer"] = json!({"type": "string"});
    sandbox.apply_crds(&crd.to_string()).await?;
    let stamp = json!({"user": "someone", "time": "2026-01-01T00:00:00Z"});
    let stray = json!({"spec": {"volume": "stray", "declared": stamp}});
    sandbox
        .create(&objects::object("moorage.io/v1", "VolumeDeclaration", "misnamed", stray))
        .await?;

    let cache = leader(&sandbox, &[]).await?;
    ensure!(cache.log().contains("its name must be volume-"), "{}", cache.log());
    declare(&cache, "abc").await?;
    let name = "volume-ba7816bf8f01cfea414140de5dae2223";
    sandbox.patch("VolumeDeclaration", name, json!({"spec": {"newer": "kept"}})).await?;
    tree(&cache).add_node(api::AddNodeRequest { volume: "abc".into(), node: "a".into() }).await?;
    let stored = sandbox.get("VolumeDeclaration", name).await?;
    ensure!(
        stored["spec"]["newer"] == "kept" && stored["spec"]["nodes"]["a"].is_object(),
        "{stored}"
    );
    Ok(())
}
