//! `why` and `audit`: from a server, from the cluster itself, and from what kubectl saves.

use anyhow::{Context, Result, ensure};
use moorage_e2e::objects::{self, With, text};
use moorage_e2e::{Output, Sandbox, Simulation, eventually};
use serde_json::{Value, json};

use super::says::says;
use crate::volume_cache::{DRIVER, attached};

const KINDS: &str = "pods,pvc,pv,volumeattachments,nodes,csinodes,csidrivers,storageclasses";

#[tokio::test]
async fn a_rollout_raises_nothing_and_a_stopped_kubelet_is_named_as_what_holds_the_volume()
-> Result<()> {
    let sandbox = Sandbox::builder().controllers().start().await?;
    let simulation = Simulation::start(&sandbox).await?;
    simulation.add_node("a", "east").await?;
    sandbox.create(&objects::stateful_set("db", 1, Simulation::CLASS)).await?;
    // Nothing of Moorage's is installed yet.
    says(&sandbox, &["why", "pod/db-0"], &["No volume trouble", "attached to node a"]).await?;
    let mut watch = sandbox.moorage(&["volumes", "--watch"]).lines().await?;
    watch.until("Attached").await?;
    let leases = sandbox.list("Lease").await?;
    ensure!(!json!(leases).to_string().contains("moorage-"), "reading wrote a Lease");

    sandbox.install_crds().await?;
    let cache = sandbox.serve("volume-cache", &[]).await?;
    cache.ready().await?;
    let server = format!("--server={}", cache.address());
    let b = simulation.add_node("b", "east").await?;
    sandbox.kubectl(&["cordon", "a"]).stdout().await?;
    sandbox.kubectl(&["rollout", "restart", "statefulset/db"]).stdout().await?;
    eventually("db-0 runs on b", || async {
        let audit = sandbox.moorage(&["audit", &server]).run().await?;
        assert_eq!((audit.status.code(), &*audit.stdout), (Some(0), "No findings.\n"));
        let pod = sandbox.get("Pod", "db-0").await?;
        ensure!(pod["spec"]["nodeName"] == "b" && pod["status"]["phase"] == "Running");
        Ok(())
    })
    .await?;
    watch.until(" b ").await?;

    b.stop_kubelet().await;
    sandbox.delete_gracefully("Pod", "db-0").await?;
    let words = [
        "held by terminating pod default/db-0 on node b",
        "Waiting will not help",
        "moorage fence b --powered-off",
    ];
    let volume = format!(
        "pv/{}",
        text(&sandbox.get("PersistentVolumeClaim", "data-db-0").await?["spec"]["volumeName"])
    );
    for object in ["pod/db-0", "pvc/data-db-0", &volume, "node/b"] {
        says(&sandbox, &["why", object, &server], &words).await?;
    }
    says(&sandbox, &["why", "node/a", &server], &["No volume trouble"]).await?;
    assert_eq!(says(&sandbox, &["audit"], &words).await?.status.code(), Some(1));
    sandbox.create(&objects::namespace("other")).await?;
    assert_eq!(
        says(&sandbox, &["audit", "-n", "other"], &["was seen in namespace other"])
            .await?
            .status
            .code(),
        Some(0)
    );
    let unknown = sandbox.moorage(&["why", "pod/db-0", "-n", "other", &server]).run().await?;
    ensure!(
        unknown.status.code() == Some(2) && unknown.stderr.contains("other/db-0"),
        "{unknown:?}"
    );
    eventually("the metric counts it", || async {
        let (_, metrics) = cache.admin("/metrics").await?;
        ensure!(
            metrics.contains(
                r#"moorage_findings{reason="held_on_failed_node",severity="critical"} 1"#
            ),
            "{metrics}"
        );
        Ok(())
    })
    .await
}

#[tokio::test]
async fn every_form_of_dump_gives_the_answer_that_the_cluster_gives() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    let failed = "2026-01-01T00:00:00Z".parse()?;
    sandbox
        .create_all([
            objects::node_with_ready("a", "Unknown", failed),
            objects::node("b"),
            objects::csi_node("a", DRIVER, Some(25)),
        ])
        .await?;
    let zones = json!([{"matchLabelExpressions": [{"key": objects::ZONE, "values": ["east"]}]}]);
    sandbox
        .create_all([
            objects::csi_driver(DRIVER),
            objects::storage_class("fast", DRIVER).with(json!({"allowedTopologies": zones})),
        ])
        .await?;
    sandbox.create_all([attached("db", "a"), attached("web", "b")].concat()).await?;
    let markup = json!({"attached": false, "attachError": {"message": "\u{1b}[2J<b>é</b>"}});
    sandbox
        .patch_status(
            "VolumeAttachment",
            &objects::attachment_name(DRIVER, "disk-web", "b"),
            markup,
        )
        .await?;

    let get = async |args: &[&str]| sandbox.kubectl(&["get", "-A"]).args(args).stdout().await;
    let (json, yaml) = (
        get(&[KINDS, "-o", "json"]).await?,
        get(&[&format!("{KINDS},services,namespaces"), "-o", "yaml", "--show-managed-fields"])
            .await?,
    );
    let (mut appended, mut raw) = (String::new(), String::new());
    for (index, kind) in KINDS.split(',').enumerate() {
        appended += &get(&[kind, "-o", if index == 2 { "json" } else { "yaml" }]).await?;
    }
    appended += &sandbox.kubectl(&["get", "storageclass/fast", "-o", "yaml"]).stdout().await?;
    for plural in ["pods", "persistentvolumeclaims", "persistentvolumes", "nodes"] {
        raw += &sandbox.get_path(&format!("/api/v1/{plural}")).await?;
    }
    for plural in ["volumeattachments", "csinodes", "csidrivers", "storageclasses"] {
        raw += &sandbox.get_path(&format!("/apis/storage.k8s.io/v1/{plural}")).await?;
    }
    let powershell = format!("\u{feff}{}", yaml.replace('\n', "\r\n"));
    let gzip = {
        let path = sandbox.folder().join("packed.json");
        std::fs::write(&path, &json)?;
        sandbox.command("gzip").arg(&path).stdout().await?;
        std::fs::read(path.with_extension("json.gz"))?
    };
    let forms = [
        yaml.into(),
        appended.into(),
        raw.into(),
        powershell.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        gzip,
    ];

    let from_stdin = async |command: &[&str], dump: &[u8]| {
        sandbox.moorage(command).args(["-f", "-"]).stdin(dump).run().await
    };
    let findings = |output: &Output| {
        let answer: Value =
            serde_json::from_str(&output.stdout).with_context(|| format!("{output:?}"))?;
        let reasons = objects::items(&answer["findings"])
            .iter()
            .map(|finding| json!([finding["reason"], finding["subject"], finding["since"]]));
        anyhow::Ok(reasons.collect::<Vec<_>>())
    };
    let direct = findings(&sandbox.moorage(&["audit", "-o", "json"]).run().await?)?;
    assert_eq!(direct.len(), 2, "{direct:?}");
    assert_eq!(findings(&from_stdin(&["audit", "-o", "json"], json.as_bytes()).await?)?, direct);
    let fit = says(&sandbox, &["fit", "db"], &["fit 1 of 2 nodes"]).await?;
    assert_eq!(from_stdin(&["fit", "pod/db"], json.as_bytes()).await?.stdout, fit.stdout);
    let commands = [
        &["audit"][..],
        &["why", "pod/web"],
        &["volumes", "-o", "wide"],
        &["nodes"],
        &["fit", "web"],
    ];
    for command in commands {
        let clean = from_stdin(command, json.as_bytes()).await?;
        ensure!(clean.stderr.is_empty() && !clean.stdout.contains('\u{1b}'), "{clean:?}");
        for form in &forms {
            let output = from_stdin(command, form).await?;
            assert_eq!(
                (&output.stdout, &output.stderr, output.status),
                (&clean.stdout, &clean.stderr, clean.status)
            );
        }
    }
    let left_out = from_stdin(&["audit", "-n", "blog"], json.as_bytes()).await?;
    let unseen = r#"no pod, claim or workload of namespace "blog" was seen"#;
    ensure!(left_out.status.code() == Some(2) && left_out.stderr.contains(unseen), "{left_out:?}");
    let left_out = from_stdin(&["why", "pod/web", "-n", "blog"], json.as_bytes()).await?;
    ensure!(left_out.stderr.contains("The dump has no Pod in namespace blog"), "{left_out:?}");
    let covered = from_stdin(&["audit", "-n", "default", "-o", "json"], json.as_bytes()).await?;
    assert_eq!(findings(&covered)?, direct);
    ensure!(!covered.stdout.contains(r#""namespaceUnseen": true"#), "{covered:?}");
    let later =
        from_stdin(&["why", "pod/db", "--at", "2026-01-01T03:00:00Z"], json.as_bytes()).await?;
    ensure!(later.stdout.contains("has not been Ready for 3h"), "{later:?}");

    // cluster-info dump has pods and nodes, and none of the storage kinds.
    let folder = sandbox.folder().join("cluster-info");
    sandbox
        .kubectl(&["cluster-info", "dump", "--namespaces=kube-system", "--output-directory"])
        .arg(&folder)
        .stdout()
        .await?;
    let partial = sandbox.moorage(&["audit", "-f"]).arg(&folder).run().await?;
    ensure!(
        partial.status.success() && partial.stdout.contains("No VolumeAttachment was seen"),
        "{partial:?}"
    );
    let only_attachments =
        from_stdin(&["audit"], get(&["volumeattachments", "-o", "yaml"]).await?.as_bytes()).await?;
    ensure!(
        only_attachments.stdout.contains("AttachError")
            && !only_attachments.stdout.contains("is an orphan"),
        "{only_attachments:?}"
    );
    let no_claims =
        from_stdin(&["fit", "db"], get(&["pods,nodes", "-o", "json"]).await?.as_bytes()).await?;
    ensure!(no_claims.stdout.contains("No PersistentVolumeClaim was seen"), "{no_claims:?}");
    let no_nodes =
        from_stdin(&["fit", "db"], get(&["pods", "-o", "json"]).await?.as_bytes()).await?;
    ensure!(no_nodes.stderr.contains("no Node was seen"), "{no_nodes:?}");
    let cut = from_stdin(&["audit"], &json.as_bytes()[..json.len() / 2]).await?;
    ensure!(
        cut.status.code() == Some(2) && cut.stderr.starts_with("error: standard input:"),
        "{cut:?}"
    );

    let rules = json!([{"apiGroups": [""], "resources": ["*"], "verbs": ["list"]}]);
    sandbox.grant("viewer", rules).await?;
    let kubeconfig = sandbox.kubeconfig_for_user("viewer")?;
    let viewer = says(
        &sandbox,
        &["audit", "--kubeconfig", &kubeconfig],
        &["held by pod default/db", "No VolumeAttachment was seen"],
    )
    .await?;
    let cause = r#"User "viewer" cannot list resource "volumeattachments""#;
    ensure!(viewer.stderr.contains(cause) && !viewer.stderr.contains("declarations"), "{viewer:?}");
    let nobody = sandbox
        .moorage(&["audit", "--kubeconfig", &sandbox.kubeconfig_for_user("nobody")?])
        .run()
        .await?;
    ensure!(
        nobody.status.code() == Some(2) && nobody.stderr.contains("cannot list pods"),
        "{nobody:?}"
    );
    Ok(())
}
