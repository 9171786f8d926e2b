//! `moorage dump`: what leaves the cluster, and that it answers as the cluster does.

use std::fs;

use anyhow::{Context, Result, ensure};
use moorage_e2e::Sandbox;
use moorage_e2e::objects::{self, With, items};
use serde_json::{Value, json};

use crate::volume_cache::{DRIVER, attached};

const PASSWORD: &str = "hunter2";

/// `db` is on a dead node, `web` cannot mount, and the attachment of `gone` has no pod. Each object
/// has a password wherever people put one.
async fn cluster() -> Result<Sandbox> {
    let sandbox = Sandbox::start().await?;
    sandbox.install_crds().await?;
    let container = json!({
        "name": "main", "image": "db", "command": ["db", PASSWORD], "args": [PASSWORD],
        "env": [{"name": "PASSWORD", "value": PASSWORD}],
        "livenessProbe": {"exec": {"command": [PASSWORD]}},
    });
    let spec = json!({"containers": [container]});
    let plant = |object: Value| {
        let fields = match objects::text(&object["kind"]) {
            "Pod" => json!({"spec": spec}),
            "StatefulSet" => json!({"spec": {"template": {"spec": spec}}}),
            "PersistentVolume" => json!({"spec": {
                "csi": {"volumeAttributes": {"key": PASSWORD}},
                "mountOptions": [format!("password={PASSWORD}")],
            }}),
            "StorageClass" => json!({"parameters": {"key": PASSWORD}}),
            _ => json!({}),
        };
        object.with(fields).with(json!({"metadata": {"annotations": {"note": PASSWORD}}}))
    };
    let [volume, claim, _, attachment] = attached("gone", "b");
    let others = vec![
        objects::node_with_ready("a", "Unknown", "2026-01-01T00:00:00Z".parse()?),
        objects::node("b"),
        objects::csi_node("b", DRIVER, Some(25)),
        objects::storage_class("fast", DRIVER),
        objects::stateful_set("kafka", 1, "fast"),
        objects::object("v1", "Secret", "login", json!({"stringData": {"key": PASSWORD}})),
        volume,
        claim,
        attachment,
    ];
    let all =
        [others, attached("db", "a").into(), attached("web", "b").into(), confined()].concat();
    sandbox.create_all(all.into_iter().map(plant)).await?;
    let web = sandbox.patch_status("Pod", "web", json!({"phase": "Pending"})).await?;
    for (name, reason, message) in
        [("one", "FailedMount", "wrong fs type, bad superblock"), ("two", "Unhealthy", PASSWORD)]
    {
        let about = json!({"kind": "Pod", "namespace": "default", "name": "web", "uid": web["metadata"]["uid"]});
        let event = json!({
            "involvedObject": about, "type": "Warning", "reason": reason, "message": message,
            "lastTimestamp": objects::time(jiff::Timestamp::now()),
        });
        sandbox.create(&objects::object("v1", "Event", name, event)).await?;
    }
    Ok(sandbox)
}

/// `queue` runs on `b`. A taint keeps it off `c`, its affinity off `d`, and the lack of its driver
/// off `e`. The claim `old` is lost, which its owner accepts.
fn confined() -> Vec<Value> {
    let node =
        |name, pool| objects::node(name).with(json!({"metadata": {"labels": {"pool": pool}}}));
    let term =
        json!({"matchExpressions": [{"key": "pool", "operator": "NotIn", "values": ["web"]}]});
    let required =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}});
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Broker", "name": "queue", "uid": "u", "controller": true});
    let [volume, claim, pod, attachment] = attached("queue", "b");
    vec![
        node("c", "db").with(json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}})),
        node("d", "web"),
        node("e", "db"),
        objects::csi_node("c", DRIVER, Some(25)),
        objects::csi_node("d", DRIVER, Some(25)),
        objects::csi_node("e", "other.example.com", None),
        objects::csi_driver(DRIVER).with(json!({"spec": {"preventPodSchedulingIfMissing": true}})),
        objects::bound_claim("old", "no-such-volume").with(json!({
            "metadata": {"annotations": {"moorage.io/ignore": "ClaimLost"}},
            "status": {"phase": "Lost"},
        })),
        pod.with(json!({
            "metadata": {"labels": {"app": "queue"}, "ownerReferences": [owner]},
            "spec": {"affinity": {"nodeAffinity": required}},
        })),
        volume,
        claim,
        attachment,
    ]
}

/// Holds the answers of the dump at `path` against those of the cluster, for the user of `flags`.
async fn compare(
    sandbox: &Sandbox,
    flags: &[&str],
    path: &str,
    commands: &[&str],
) -> Result<String> {
    let mut all = String::new();
    for command in commands {
        let ask = || sandbox.moorage(&command.split(' ').collect::<Vec<_>>()).args(["-o", "json"]);
        // Ages move on, and a grace may run out, so a pair is asked until the two agree.
        all += &moorage_e2e::eventually(&format!("{command} agrees"), || async {
            let live = ask().args(flags).run().await?;
            let mut answer: Value =
                serde_json::from_str(&live.stdout).with_context(|| format!("{live:?}"))?;
            let at = answer["time"].as_str().map(|time| format!("--at={time}"));
            let saved = ask().args(["-f", path]).args(at).run().await?;
            let mut other: Value =
                serde_json::from_str(&saved.stdout).with_context(|| format!("{saved:?}"))?;
            without_source(&mut answer);
            without_source(&mut other);
            ensure!(answer == other && live.status == saved.status, "{answer:#}\n{other:#}");
            Ok(saved.stdout + &saved.stderr)
        })
        .await?;
    }
    Ok(all)
}

/// Suggested commands name the source of the question.
fn without_source(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|key, _| !["command", "kubectlCommand", "nextStep"].contains(&&**key));
            fields.values_mut().for_each(without_source);
        }
        Value::Array(items) => items.iter_mut().for_each(without_source),
        _ => {}
    }
}

#[tokio::test]
async fn a_dump_holds_no_password_and_gives_the_answers_of_the_cluster() -> Result<()> {
    let sandbox = cluster().await?;
    let folder = sandbox.folder().join("dumps");
    fs::create_dir(&folder)?;
    let [plain, packed] =
        ["a.json", "a.json.gz"].map(|name| folder.join(name).display().to_string());
    let saved = sandbox.moorage(&["dump", &plain]).run().await?;
    ensure!(saved.status.success() && saved.stderr.contains("messages of Events"), "{saved:?}");
    let text = fs::read_to_string(&plain)?;
    ensure!(!text.contains(PASSWORD) && text.contains("bad superblock"), "{text}");
    let whole: Value = serde_json::from_str(&text)?;
    let kinds = &items(&whole["items"]).last().context("no manifest")?["kinds"];
    assert_eq!(kinds["CSIStorageCapacity"], json!({"outcome": "Listed", "count": 0}));
    assert_eq!(kinds["VolumeSnapshot"]["outcome"], "NotServed");

    sandbox.moorage(&["dump", &packed]).stdout().await?;
    ensure!(fs::read(&packed)?.starts_with(&[0x1f, 0x8b]), "it is not packed");
    let commands = [
        "audit",
        "why pod/db",
        "why pod/web",
        "why pvc/old",
        "why sts/kafka",
        "why -l app=queue",
        "volumes",
        "nodes",
        "fit queue",
        "plan drain b",
        "plan lose -l pool=db",
    ];
    let answers = compare(&sandbox, &[], &packed, &commands).await?;
    for words in ["HELD_ON_FAILED_NODE", "bad superblock", "\"ignored\": true", "STRANDED", "gpu"] {
        ensure!(answers.contains(words) && !answers.contains("warning: "), "{answers}");
    }
    let piped = sandbox.moorage(&["dump", "-"]).stdout().await?;
    let audit = async |dump: &str| sandbox.moorage(&["audit", "-f", "-"]).stdin(dump).run().await;
    assert_eq!(audit(&piped).await?.status.code(), Some(1));
    let cut = audit(piped.trim_end().rsplit_once('\n').context("one line")?.0).await?;
    ensure!(cut.status.code() == Some(2) && cut.stdout.is_empty(), "{cut:?}");

    // The pods of other namespaces are unknown, so a plan gives no all-clear.
    let part = sandbox.moorage(&["dump", "-", "-n", "kube-system"]).stdout().await?;
    let plan = sandbox.moorage(&["plan", "drain", "b", "-f", "-"]).stdin(part).run().await?;
    ensure!(!plan.status.success() && plan.stderr.contains("kube-system alone"), "{plan:?}");

    // What a user may not list is a gap in the dump, as it is in the cluster.
    let rules = json!([{"apiGroups": [""], "resources": ["*"], "verbs": ["list"]}]);
    sandbox.grant("viewer", rules).await?;
    let viewer = ["--kubeconfig", &sandbox.kubeconfig_for_user("viewer")?];
    sandbox.moorage(&["dump", &packed]).args(viewer).stdout().await?;
    let answers = compare(&sandbox, &viewer, &packed, &["audit"]).await?;
    ensure!(answers.contains("was not allowed to list volumeattachments"), "{answers}");

    // A dump that fails leaves the earlier one as it was, and nothing beside it.
    let nobody = ["--kubeconfig", &sandbox.kubeconfig_for_user("nobody")?];
    let refused = sandbox.moorage(&["dump", &plain]).args(nobody).run().await?;
    ensure!(refused.stderr.contains("nothing to save"), "{refused:?}");
    sandbox.api_server().kill().await?;
    let failed = sandbox.moorage(&["dump", &plain]).run().await?;
    ensure!(
        failed.status.code() == Some(2) && failed.stderr.contains("cannot list pods"),
        "{failed:?}"
    );
    assert_eq!((fs::read_to_string(&plain)?, fs::read_dir(&folder)?.count()), (text, 2));
    Ok(())
}
