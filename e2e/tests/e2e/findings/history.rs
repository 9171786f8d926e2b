//! An outage from start to end: series, Events, logs and the memory, through a change of leader.

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use moorage_e2e::objects::{self, With, items, text};
use moorage_e2e::{Sandbox, Service, eventually};
use serde_json::{Value, json};

use super::says::says;
use crate::volume_cache::{DRIVER, attached, leader, leads};

const VOLUMES: usize = 12;

fn logged(service: &Service, message: &str) -> Vec<Value> {
    let log = service.log();
    let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    lines.filter(|line| line["message"] == message).collect()
}

async fn has_events(sandbox: &Sandbox, reason: &str, count: usize) -> Result<Vec<Value>> {
    eventually(&format!("there are {count} Events {reason}"), || async {
        let events = sandbox.events(reason).await?;
        ensure!(events.len() == count, "there are {}", events.len());
        Ok(events)
    })
    .await
}

async fn exports(service: &Service, parts: &[&str]) -> Result<()> {
    service
        .until(&format!("/metrics has {parts:?}"), || async {
            let (_, metrics) = service.admin("/metrics").await?;
            ensure!(parts.iter().all(|part| metrics.contains(part)), "{metrics}");
            Ok(())
        })
        .await
}

fn lost_claim(name: &str) -> Value {
    objects::bound_claim(name, "gone").with(json!({"status": {"phase": "Lost"}}))
}

#[tokio::test]
async fn an_outage_is_recorded_once_through_a_handover_and_a_stale_view_and_is_remembered()
-> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    sandbox.create_all([objects::node("a"), objects::csi_driver(DRIVER)]).await?;
    sandbox.create_all((0..VOLUMES).flat_map(|n| attached(&format!("db{n}"), "a"))).await?;
    let flags = ["--log-format=json", "--max-finding-series=5"];
    let first = leader(&sandbox, &flags).await?;
    exports(&first, &["moorage_findings_ignored 0"]).await?;
    let set_ready = async |status| {
        let since = Timestamp::now() - SignedDuration::from_mins(10);
        sandbox.patch_status("Node", "a", objects::ready(status, since)).await
    };

    set_ready("Unknown").await?;
    let parent = r#"{reason="node_down",severity="critical",namespace="",kind="Node",object="a""#;
    let child = r#"namespace="default",kind="PersistentVolumeClaim",object="data-db0""#;
    let omitted = r#"moorage_finding_info_omitted{primary="false",severity="critical"} 7"#;
    exports(&first, &[parent, child, omitted]).await?;
    let opened = logged(&first, "finding opened");
    ensure!(opened.len() == VOLUMES && opened[0]["cause"] == "node_down a", "{opened:#?}");
    let events = has_events(&sandbox, "FindingOpened", VOLUMES).await?;
    let times = events.iter().map(|event| text(&event["firstTimestamp"]));
    let times: Vec<_> = times.collect();
    ensure!(
        times.iter().all(|it| times.iter().filter(|other| *other == it).count() <= 5),
        "{times:?}"
    );
    let described = sandbox.kubectl(&["describe", "pvc", "data-db0"]).stdout().await?;
    ensure!(described.contains("HeldOnFailedNode (critical) since"), "{described}");

    // The Event of a later finding shows that the new leader has passed over the others.
    let second = sandbox.serve("volume-cache", &flags).await?;
    first.terminate().await?;
    leads(&second).await?;
    exports(&second, &[parent]).await?;
    sandbox.create(&lost_claim("lost")).await?;
    has_events(&sandbox, "FindingOpened", VOLUMES + 1).await?;
    assert_eq!(logged(&second, "finding was already open").len(), VOLUMES);

    let server = format!("--server={}", second.address());
    sandbox.api_server().kill().await?;
    says(&sandbox, &["audit", "--since=1h", &server], &["has not seen all of the cluster"]).await?;
    exports(&second, &[parent]).await?;
    sandbox.restart_api_server().await?;
    says(&sandbox, &["audit", "--since=1h", &server], &["did not see all of the cluster from"])
        .await?;
    assert_eq!(logged(&second, "finding cleared"), [Value::Null; 0]);

    set_ready("True").await?;
    has_events(&sandbox, "FindingCleared", VOLUMES).await?;
    has_events(&sandbox, "FindingOpened", VOLUMES + 1).await?;
    assert_eq!(logged(&second, "finding cleared").len(), VOLUMES);
    let words =
        ["Cleared in the last 12h: 12 findings", "NodeDown (critical)", "goes back only to"];
    let night =
        says(&sandbox, &["audit", "--since=12h", "--severity=critical", &server], &words).await?;
    ensure!(night.status.success() && night.stdout.contains("1 warning is not shown"), "{night:?}");
    let data = sandbox.moorage(&["audit", "--since=12h", "-o", "json", &server]).run().await?;
    assert_eq!(
        items(&serde_json::from_str::<Value>(&data.stdout)?["history"]["cleared"]).len(),
        VOLUMES
    );
    says(
        &sandbox,
        &["audit", "--since=12h", "-n", "kube-public", &server],
        &["No finding has cleared"],
    )
    .await?;
    says(&sandbox, &["audit", "--since=12h"], &["no memory of cleared findings"]).await?;
    sandbox.delete("Pod", "db0").await?;
    let words = ["no longer exists", "CLEARED", "HeldOnFailedNode"];
    says(&sandbox, &["why", "pod/db0", &server], &words).await?;
    Ok(())
}

#[tokio::test]
async fn an_accepted_warning_is_counted_and_fails_nothing_even_without_the_permission_for_events()
-> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    sandbox.create(&lost_claim("lost")).await?;
    let reads = json!({"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]});
    let writes =
        |resources: &[&str]| json!({"apiGroups": ["*"], "resources": resources, "verbs": ["*"]});
    sandbox.grant("old", json!([reads, writes(&["leases"])])).await?;
    let cache = leader(&sandbox, &["--kubeconfig", &sandbox.kubeconfig_for_user("old")?]).await?;
    let refused = || async {
        ensure!(cache.log().contains("cannot write the Events of findings"));
        Ok(())
    };
    cache.until("the refusal is logged", refused).await?;
    sandbox.grant("old", json!([reads, writes(&["leases", "events"])])).await?;
    has_events(&sandbox, "FindingOpened", 1).await?;

    let server = format!("--server={}", cache.address());
    let audit = async |flags: &[&str], words: &[&str]| {
        anyhow::Ok(says(&sandbox, &[&["audit"], flags].concat(), words).await?.status.code())
    };
    let annotate = async |value: &str| {
        let metadata = json!({"metadata": {"annotations": {"moorage.io/ignore": value}}});
        sandbox.patch("PersistentVolumeClaim", "lost", metadata).await
    };
    assert_eq!(audit(&["--severity", "critical"], &["No critical findings"]).await?, Some(0));
    annotate("ClaimLots").await?;
    assert_eq!(audit(&[&server], &[r#""ClaimLots" is not a reason"#]).await?, Some(1));
    annotate("ResizePending,ClaimLost").await?;
    let dump = sandbox.folder().join("claims.json").display().to_string();
    std::fs::write(&dump, sandbox.kubectl(&["get", "pvc", "-o", "json"]).stdout().await?)?;
    for source in [&[&*server][..], &[], &["-f", &dump]] {
        assert_eq!(audit(source, &["1 finding is ignored"]).await?, Some(0));
    }
    let marked = ["WARNING (ignored): ClaimLost"];
    assert_eq!(audit(&["--show-ignored", &server], &marked).await?, Some(0));
    says(&sandbox, &["why", "pvc/lost", &server], &marked).await?;
    exports(&cache, &["moorage_findings_ignored 1", r#"reason="claim_lost",severity="warning"} 0"#])
        .await
}
