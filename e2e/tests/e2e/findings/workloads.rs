//! `why` for workloads, from each source, and how much of a cluster it reads.

use anyhow::{Result, ensure};
use moorage_e2e::objects::{self, With};
use moorage_e2e::{Call, Fault, Sandbox, Simulation};
use serde_json::json;
use tonic::Status;

use super::says::says;
use crate::access::has;
use crate::volume_cache::{DRIVER, attached};

#[tokio::test]
async fn a_workload_gets_a_line_a_replica_from_a_server_a_dump_and_the_cluster() -> Result<()> {
    let sandbox = Sandbox::builder().controllers().start().await?;
    let simulation = Simulation::start(&sandbox).await?;
    simulation.add_node("a", "east").await?;
    sandbox.install_crds().await?;
    let cache = sandbox.serve("volume-cache", &[]).await?;
    let damage = Fault::Fail(Status::internal("mount failed: bad superblock"));
    simulation.driver().inject(Call::NodeStage, "shop/data-kafka-1", damage);
    // The garbage collector leaves alone what has an owner of a kind that it does not know.
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Kafka", "name": "events", "uid": "1", "controller": true});
    let kafka = objects::stateful_set("shop/kafka", 2, Simulation::CLASS);
    let plain = json!({"kind": "Deployment", "spec": {"podManagementPolicy": null, "volumeClaimTemplates": null, "template": {"spec": {"containers": [{"name": "app", "image": objects::APP_IMAGE}]}}}});
    let all = [
        objects::namespace("shop"),
        kafka.with(json!({"metadata": {"ownerReferences": [owner]}})),
        objects::stateful_set("shop/web", 2, "").with(plain),
    ];
    sandbox.create_all(all).await?;
    cache.ready().await?;
    let server = format!("--server={}", cache.address());
    let failing = ["1 of 2 pods Ready", "MountFailed", "bad superblock", "Kafka/events"];
    says(&sandbox, &["why", "sts/shop/kafka", &server], &failing).await?;
    says(&sandbox, &["why", "deploy/shop/web", &server], &["No volume trouble", "2 of 2"]).await?;
    let dump = sandbox.folder().join("dump.json").display().to_string();
    sandbox.moorage(&["dump", &dump]).stdout().await?;

    for source in [&*server, &format!("-f{dump}"), "--context=sandbox"] {
        let why = async |line: &str| {
            sandbox.moorage(&["-n", "shop", "why", source]).args(line.split(' ')).run().await
        };
        for line in ["statefulset.apps kafka", "kafka/events", "-l app=kafka", "ns/shop"] {
            let said = why(line).await?.stdout;
            failing.iter().try_for_each(|words| has(&said, words))?;
        }
        let rows = why("pod/kafka-0 pvc/data-kafka-1 deploy/web --no-headers").await?.stdout;
        let rows: Vec<_> = rows.lines().take_while(|row| !row.is_empty()).collect();
        ensure!(rows.len() == 4 && rows[0].ends_with(" ok"), "{source}: {rows:#?}");
        has(rows[1], "MountFailed")?;
        assert_eq!(why("sts/kafka -o name").await?.stdout, "pod/kafka-0\npod/kafka-1\n");
        for (line, words) in [
            ("sts/kafak", r#"there is no StatefulSet "shop/kafak""#),
            ("stz/kafka", "the kinds are pod"),
            ("-l app=kafak", "matches"),
            ("ns/shpo", r#"namespace "shpo""#),
            ("deploy/web pod/typo", r#"there is no Pod "shop/typo""#),
        ] {
            let output = why(line).await?;
            ensure!(output.status.code() == Some(2), "{source} {line}: {output:?}");
            ensure!(!output.stdout.contains("No volume trouble"), "{source} {line}: {output:?}");
            has(&output.stderr, words)?;
        }
    }
    simulation.driver().heal(Call::NodeStage, "shop/data-kafka-1");
    says(&sandbox, &["why", "sts/shop/kafka", &server], &["No volume trouble"]).await.map(drop)
}

#[tokio::test]
async fn one_namespace_is_enough_and_a_question_about_a_pod_lists_no_cluster() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.create_all([objects::node("a"), objects::csi_driver(DRIVER)]).await?;
    sandbox.create_all([attached("db", "a"), attached("web", "a")].concat()).await?;
    let long_ago = "2026-01-01T00:00:00Z";
    let scheduled =
        json!([{"type": "PodScheduled", "status": "True", "lastTransitionTime": long_ago}]);
    let status = json!({"phase": "Pending", "conditions": scheduled});
    let web = sandbox.patch_status("Pod", "web", status).await?;
    let event = json!({
        "involvedObject": {"kind": "Pod", "namespace": "default", "name": "web", "uid": web["metadata"]["uid"]},
        "type": "Warning", "reason": "FailedMount", "firstTimestamp": long_ago, "lastTimestamp": long_ago,
        "message": r#"MountVolume.SetUp failed for volume "pv-web" : no such device"#,
    });
    sandbox.create(&objects::object("v1", "Event", "default/web.1", event)).await?;
    let others = (0..101).map(|n| objects::pod(&format!("kube-public/p{n}"), "b", &[]));
    sandbox.create_all(others).await?;

    let proxy = sandbox.proxy().await?;
    proxy.take_requests();
    for (pod, words) in [("pod/db", "No volume trouble"), ("pod/web", "no such device")] {
        says(&sandbox, &["why", pod, "--kubeconfig", proxy.kubeconfig()], &[words]).await?;
    }
    let requests = proxy.take_requests();
    ensure!(requests.iter().any(|it| it.uri.path() == "/api/v1/nodes/a"), "{requests:?}");
    for uri in requests.iter().map(|request| &request.uri) {
        let (path, query) = (uri.path(), uri.query().unwrap_or_default());
        let large = ["pods", "claims", "volumes", "attachments", "nodes", "events", "sets"];
        let is_list = large.iter().any(|it| path.ends_with(it)) && !path.contains("/namespaces/");
        let is_narrow =
            query.split('&').any(|it| it == "limit=1" || it.starts_with("fieldSelector"));
        ensure!(!is_list || is_narrow, "{uri} was listed");
    }

    let role = ["create", "role", "dev", "--verb=get,list", "--resource=pods,pvc,events"];
    sandbox.kubectl(&role).stdout().await?;
    sandbox.kubectl(&["create", "rolebinding", "dev", "--role=dev", "--user=dev"]).stdout().await?;
    let dev = format!("--kubeconfig={}", sandbox.kubeconfig_for_user("dev")?);
    let told = ["CRITICAL: MountFailed", "no such device", "No Node was seen", "outside namespace"];
    for question in [&["why", "pod/web"][..], &["why", "ns/default"], &["audit"]] {
        let output = says(&sandbox, &[question, &[&dev]].concat(), &told).await?;
        has(&output.stderr, "warning: you may not list persistentvolumes, ")?;
    }
    says(&sandbox, &["why", "pod/db", &dev], &["Cannot tell", "no Node and no Persistent"]).await?;
    for question in [&["audit", "-A"][..], &["audit", "-n", "kube-public"], &["why", "node/a"]] {
        let output = sandbox.moorage(question).arg(&dev).run().await?;
        ensure!(output.status.code() == Some(2), "{output:?}");
        has(&output.stderr, "cannot list pods")?;
    }
    Ok(())
}
