//! A running volume-cache, with the Events and conditions of the real controllers and scheduler.

use anyhow::{Context, Result, ensure};
use moorage_e2e::objects::{self, With, text};
use moorage_e2e::{Sandbox, Simulation, eventually};
use moorage_proto::meta::v1::EventType;
use moorage_proto::volumecache::v1::volume_service_client::VolumeServiceClient;
use moorage_proto::volumecache::v1::{FindingReason, ListFindingsRequest, WatchFindingsRequest};
use serde_json::{Value, json};

use super::says::says;
use crate::volume_cache::{DRIVER, attached};

#[tokio::test]
async fn a_quota_and_a_cordoned_zone_are_named_and_the_suggested_commands_run() -> Result<()> {
    let sandbox = Sandbox::builder().controllers().start().await?;
    let simulation = Simulation::start(&sandbox).await?;
    simulation.add_node("a", "east").await?;
    sandbox.install_crds().await?;
    let cache = sandbox.serve("volume-cache", &[]).await?;
    cache.ready().await?;
    let server = format!("--server={}", cache.address());
    sandbox.create(&objects::stateful_set("db", 1, Simulation::CLASS)).await?;
    says(&sandbox, &["why", "pod/db-0", &server], &["No volume trouble"]).await?;

    let hard = json!({"persistentvolumeclaims": "1"});
    sandbox
        .create(&objects::object(
            "v1",
            "ResourceQuota",
            "default/budget",
            json!({"spec": {"hard": hard}}),
        ))
        .await?;
    sandbox
        .patch_status("ResourceQuota", "default/budget", json!({"hard": hard, "used": hard}))
        .await?;
    sandbox.kubectl(&["scale", "statefulset/db", "--replicas=2"]).stdout().await?;
    let words =
        ["CreateFailed", "pod default/db-1", "exceeded quota: budget", "StatefulSet default/db"];
    for question in [
        &["why", "pod/db-1", &server][..],
        &["why", "pvc/data-db-1", &server],
        &["why", "pod/db-1"],
    ] {
        says(&sandbox, question, &words).await?;
    }
    sandbox.kubectl(&["scale", "statefulset/db", "--replicas=1"]).stdout().await?;

    simulation.add_node("b", "west").await?;
    sandbox.kubectl(&["cordon", "a"]).stdout().await?;
    sandbox.delete_gracefully("Pod", "db-0").await?;
    let words = [
        "ConfinedByVolume",
        "default/data-db-0",
        "node a, in zone east",
        "cordoned",
        "node(s) were unschedulable",
    ];
    says(&sandbox, &["why", "pod/db-0", &server], &words).await?;
    let fit = ["None of those takes pods now", "Would fit on 1 node, but cordoned"];
    says(&sandbox, &["fit", "db-0"], &fit).await?;
    let missing = sandbox.moorage(&["why", "pod/db-2", &server]).run().await?;
    ensure!(missing.status.code() == Some(2), "{missing:?}");

    let kubeconfig = sandbox.kubeconfig();
    let answer = says(
        &sandbox,
        &["why", "pod/db-0", "--kubeconfig", &kubeconfig, "-o", "json"],
        &["CONFINED"],
    )
    .await?;
    let answer: Value = serde_json::from_str(&answer.stdout)?;
    let findings = objects::items(&answer["findings"]).iter();
    for command in findings.map(|finding| text(&finding["command"])) {
        let binary = moorage_e2e::binary::locate().await?;
        let path = std::env::join_paths([
            sandbox.tools().folder(),
            binary.parent().context("no folder")?,
        ])?;
        if !command.contains("--watch") {
            let shell =
                sandbox.command("/bin/sh").env("PATH", path).env("KUBECONFIG", "/nonexistent");
            shell.args(["-ec", command]).stdout().await?;
        }
    }
    Ok(())
}

fn failed_mount(pod: &Value, words: &str) -> Value {
    let metadata = &pod["metadata"];
    let about = json!({"kind": "Pod", "namespace": "default", "name": metadata["name"], "uid": metadata["uid"]});
    let now = jiff::Timestamp::now();
    let times = [now - jiff::SignedDuration::from_mins(1), now].map(objects::time);
    let fields = json!({
        "involvedObject": about, "type": "Warning", "reason": "FailedMount", "message": words,
        "firstTimestamp": times[0], "lastTimestamp": times[1],
    });
    objects::object("v1", "Event", &format!("default/{}.mount", text(&metadata["name"])), fields)
}

#[tokio::test]
async fn findings_stream_as_they_open_and_clear_and_an_optional_kind_is_a_named_gap() -> Result<()>
{
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    sandbox
        .create_all([
            objects::node("a"),
            objects::csi_node("a", DRIVER, None),
            objects::csi_driver(DRIVER),
        ])
        .await?;
    let pending = || json!({"status": {"phase": "Pending", "conditions": null}});
    let [volume, claim, db, attachment] = attached("db", "a");
    sandbox.create_all([volume, claim, db.with(pending()), attachment]).await?;
    let secret =
        json!({"spec": {"volumes": [{"name": "tls", "secret": {"secretName": "web-tls"}}]}});
    let web = sandbox.create(&objects::pod("web", "a", &[]).with(secret).with(pending())).await?;
    let db = sandbox.get("Pod", "db").await?;
    sandbox
        .create(&failed_mount(
            &web,
            r#"MountVolume.SetUp failed for volume "tls" : secret "web-tls" not found"#,
        ))
        .await?;

    // The permissions that release 0.1.0 needed.
    let rule = |group, resources: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": ["*"]});
    let rules = json!([
        rule("", &["pods", "nodes", "persistentvolumeclaims", "persistentvolumes"]),
        rule("storage.k8s.io", &["*"]),
        rule("coordination.k8s.io", &["leases"]),
        rule("moorage.io", &["volumedeclarations"]),
    ]);
    sandbox.grant("old", rules).await?;
    let old = sandbox
        .serve("volume-cache", &["--kubeconfig", &sandbox.kubeconfig_for_user("old")?])
        .await?;
    old.ready().await?;
    let words =
        ["Cannot tell", "It needs Secret web-tls", "No Event was seen", "No StatefulSet or"];
    says(&sandbox, &["why", "pod/web", "--server", &old.address()], &words).await?;
    let (_, readyz) = old.admin("/readyz").await?;
    ensure!(readyz.contains("Event watch: degraded: RBAC must allow"), "{readyz}");
    let mut client = VolumeServiceClient::new(old.channel());
    let mut stream = client.watch_findings(WatchFindingsRequest::default()).await?.into_inner();
    let synced = stream.message().await?.context("the stream ended")?;
    ensure!(synced.gaps.iter().any(|gap| gap.kind == "Event"), "{synced:?}");

    let cache = sandbox.serve("volume-cache", &[]).await?;
    cache.ready().await?;
    let (mut client, server) =
        (VolumeServiceClient::new(cache.channel()), format!("--server={}", cache.address()));
    says(&sandbox, &["why", "pod/web", &server], &["CRITICAL: MountFailed", "Secret web-tls"])
        .await?;
    let gaps = client.list_findings(ListFindingsRequest::default()).await?.into_inner().gaps;
    let gaps: Vec<_> = gaps.iter().map(|gap| (&*gap.kind, gap.not_served)).collect();
    assert_eq!(gaps, [("VolumeSnapshot", true), ("VolumeSnapshotContent", true)]);

    let mut stream = client.watch_findings(WatchFindingsRequest::default()).await?.into_inner();
    let mut next = async |expected| {
        let message = tokio::time::timeout(moorage_e2e::WAIT_TIMEOUT, stream.message())
            .await??
            .context("the stream ended")?;
        ensure!(message.r#type() == expected, "{message:?}");
        anyhow::Ok((message.finding.unwrap_or_default(), message.parent))
    };
    let (of_web, _) = next(EventType::Added).await?;
    next(EventType::Synced).await?;
    sandbox
        .create(&failed_mount(
            &db,
            r#"MountVolume.MountDevice failed for volume "pv-db" : bad superblock"#,
        ))
        .await?;
    let (opened, parent) = next(EventType::Added).await?;
    let parent = parent.context("no parent")?;
    assert_eq!(
        (opened.reason(), parent.reason(), &opened.parent_id),
        (FindingReason::MountFailed, FindingReason::DriverFailing, &parent.id)
    );

    let running = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    for (pod, finding) in [("db", opened), ("web", of_web)] {
        sandbox.patch_status("Pod", pod, running.clone()).await?;
        assert_eq!(next(EventType::Deleted).await?.0.id, finding.id);
    }
    says(&sandbox, &["why", "pod/web", &server], &["No volume trouble", "has no claim"]).await?;
    eventually("the metric is back at none", || async {
        let (_, metrics) = cache.admin("/metrics").await?;
        ensure!(
            metrics.contains(r#"moorage_findings{reason="mount_failed",severity="critical"} 0"#),
            "{metrics}"
        );
        Ok(())
    })
    .await
}
