//! The gateway and the client commands, with the real grpcurl.

use anyhow::{Context, Result, ensure};
use moorage_e2e::{Sandbox, Service, eventually, objects};
use moorage_proto::meta::v1::EventType;
use moorage_proto::volumecache::v1 as api;
use serde_json::Value;

use crate::volume_cache::{DRIVER, attached, leader, leads, next_of, reads, volume};

const VOLUMES: &str = "moorage.volumecache.v1.VolumeService";

async fn cluster() -> Result<Sandbox> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    sandbox.create_all([objects::node("a"), objects::csi_node("a", DRIVER, Some(25))]).await?;
    sandbox.create_all(attached("db", "a")).await?;
    Ok(sandbox)
}

/// All that `grpcurl [-d REQUEST] ADDRESS WORDS` prints.
async fn grpcurl(
    sandbox: &Sandbox,
    service: &Service,
    request: &str,
    words: &[&str],
) -> Result<String> {
    let data = if request.is_empty() { Vec::new() } else { vec!["-d", request] };
    let output = sandbox.grpcurl(&data).arg(service.address()).args(words).run().await?;
    Ok(output.stdout + &output.stderr)
}

#[tokio::test]
async fn one_address_lists_describes_and_passes_everything_and_names_a_service_that_is_down()
-> Result<()> {
    let sandbox = cluster().await?;
    let cache = leader(&sandbox, &[]).await?;
    let health = sandbox.serve("node-health", &["--volume-cache", &cache.address()]).await?;
    let gateway = sandbox
        .serve("gateway", &["--volume-cache", &cache.address(), "--node-health", &health.address()])
        .await?;
    leads(&gateway).await?;
    let says = async |request: &str, words: &[&str], expected: &[&str]| {
        let said = grpcurl(&sandbox, &gateway, request, words).await?;
        ensure!(
            expected.iter().all(|text| said.contains(text)),
            "{words:?}: expected {expected:?} in:\n{said}"
        );
        Ok(())
    };
    let (list, get) = (format!("{VOLUMES}/ListVolumes"), format!("{VOLUMES}/GetVolume"));
    let node_health = "moorage.nodehealth.v1.NodeHealthService";
    let list_health = format!("{node_health}/ListNodeFailures");

    says(
        "",
        &["list"],
        &[VOLUMES, "AttachDetachCacheService", node_health, "grpc.health.v1.Health"],
    )
    .await?;
    says("", &["describe", VOLUMES], &["rpc WatchVolumes", "// Returns one volume"]).await?;
    says("", &["grpc.health.v1.Health/Check"], &["\"SERVING\""]).await?;
    says(r#"{"node": "a"}"#, &[&list], &["ATTACH_STATE_ATTACHED", "default/db"]).await?;
    says(
        r#"{"claim": "x"}"#,
        &[&get],
        &["InvalidArgument", "google.rpc.BadRequest", r#""field": "claim""#],
    )
    .await?;
    let mut stream =
        sandbox.grpcurl(&[&gateway.address(), &format!("{VOLUMES}/WatchVolumes")]).lines().await?;
    stream.until("EVENT_TYPE_SYNCED").await?;
    sandbox.create_all(attached("web", "a")).await?;
    stream.until("default/web").await?;

    let mut events =
        reads(&gateway).watch_volumes(api::WatchVolumesRequest::default()).await?.into_inner();
    cache.kill().await?;
    let ending =
        next_of(&mut events, EventType::Deleted).await.unwrap_err().downcast::<tonic::Status>()?;
    ensure!(
        ending.code() == tonic::Code::Unavailable && ending.message().contains("volume-cache"),
        "{ending}"
    );
    says("", &[&list], &["Unavailable", "volume-cache is unavailable", "SERVICE_DOWN"]).await?;
    says("", &["list"], &[VOLUMES]).await?;
    eventually("node-health answers", || async {
        sandbox.grpcurl(&[&gateway.address(), &list_health]).stdout().await
    })
    .await?;

    cache.restart().await?;
    eventually("volume-cache answers again", || async {
        says("", &[&list], &["default/web"]).await
    })
    .await
}

#[tokio::test]
async fn the_client_commands_print_tables_data_and_changes_from_serve_all() -> Result<()> {
    let sandbox = cluster().await?;
    let all = sandbox.serve("all", &[]).await?;
    all.ready().await?;
    let moorage = |args: &[&str]| sandbox.moorage(args).env("MOORAGE_SERVER", all.address());
    let cells = |table: String, row: usize| -> Vec<String> {
        table.lines().nth(row).unwrap_or_default().split_whitespace().map(Into::into).collect()
    };

    let row = cells(moorage(&["volumes"]).stdout().await?, 1);
    assert_eq!(row[..5], [&volume("db"), "default/data-db", "a", "Attached", "default/db"]);
    let row = cells(moorage(&["nodes"]).stdout().await?, 1);
    assert_eq!([&row[0], &row[1], &row[5]], ["a", "Ready", &format!("{DRIVER}=1/25")]);
    let json: Value = serde_json::from_str(&moorage(&["volumes", "-o", "json"]).stdout().await?)?;
    let yaml: Value = serde_saphyr::from_str(&moorage(&["volumes", "-o", "yaml"]).stdout().await?)?;
    assert_eq!(json["volumes"][0]["nodes"][0]["state"], "ATTACH_STATE_ATTACHED");
    assert_eq!(json, yaml);
    let none = moorage(&["volumes", "--node", "a", "--failing"]).run().await?;
    assert_eq!(
        (none.status.code(), &*none.stdout, &*none.stderr),
        (Some(0), "", "No volumes found.\n")
    );

    let (mut volumes, mut nodes) = (
        moorage(&["volumes", "--watch", "-o", "wide"]).lines().await?,
        moorage(&["nodes", "-w"]).lines().await?,
    );
    volumes.until("default/db").await?;
    nodes.until("=1/25").await?;
    let status =
        serde_json::json!({"attached": false, "attachError": {"message": "\u{1b}[2Jwiped"}});
    sandbox
        .patch_status("VolumeAttachment", &objects::attachment_name(DRIVER, "disk-db", "a"), status)
        .await?;
    ensure!(volumes.until("Failing").await?.ends_with(r"\u{1b}[2Jwiped"));
    sandbox.create_all(attached("web", "a")).await?;
    ensure!(nodes.until("=2/25").await?.starts_with("MODIFIED"));

    ensure!(all.terminate().await?.success());
    let ended = nodes.finish().await?;
    ensure!(ended.status.code() == Some(2) && ended.stderr.contains("shutting down"), "{ended:?}");
    let unreachable = moorage(&["nodes"]).run().await?;
    ensure!(
        unreachable.stderr.contains(&format!("cannot reach Moorage at {}", all.address())),
        "{unreachable:?}"
    );

    let exposed = sandbox.moorage(&["serve", "gateway", "--listen", "0.0.0.0:0"]).run().await?;
    exposed.stderr.find("--insecure").context("the refusal does not name the flag")?;
    assert_eq!(exposed.status.code(), Some(2));
    Ok(())
}
