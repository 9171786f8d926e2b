//! The CPU and memory that `moorage audit -f` takes for a large dump, as kubectl writes it.
//!
//! The dump is one `List` of a fleet's objects, with what the API server adds to each. One
//! attachment in a hundred has failed.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use moorage_e2e::{With, binary, objects};
use serde_json::{Value, json};

use crate::fleet::{self, DRIVER, VOLUMES_PER_NODE, VolumeOnNode};

const STUCK_ONE_IN: u32 = 100;
/// A day before the nodes' last heartbeat.
const CREATED: &str = "2024-12-31T00:00:00Z";
const SAMPLE_PERIOD: Duration = Duration::from_millis(5);
/// The unit of the times in `/proc`.
const TICKS_PER_SECOND: f64 = 100.0;
const MIB: f64 = (1 << 20) as f64;

#[derive(clap::Args)]
pub struct Args {
    /// The size of the cluster, in nodes with ten volumes each
    #[arg(long, default_value_t = 5_000, value_parser = fleet::size())]
    nodes: u32,
    /// Another `moorage` binary to run on the same dumps, such as an earlier release
    #[arg(long, value_name = "FILE")]
    beside: Option<PathBuf>,
    /// Write the dumps to this folder and leave them there, to profile against
    #[arg(long, value_name = "FOLDER")]
    keep: Option<PathBuf>,
}

pub async fn run(Args { nodes, beside, keep }: Args) -> Result<()> {
    let mut programs = vec![binary::locate().await?];
    programs.extend(beside.map(std::path::absolute).transpose()?);
    let temporary = tempfile::tempdir()?;
    let folder = keep.as_deref().unwrap_or(temporary.path());
    std::fs::create_dir_all(folder)?;

    let stuck: BTreeSet<_> = volumes(nodes).filter(is_stuck).map(VolumeOnNode::pod).collect();
    let (volumes, count) = (nodes * VOLUMES_PER_NODE, stuck.len());
    println!("\n{nodes} nodes and {volumes} volumes, of which {count} are stuck\n");
    println!("| Dump | Size | CPU | Peak memory | Memory / size | Program |");
    println!("| --- | --- | --- | --- | --- | --- |");
    for (format, name) in [(Format::Json, "dump.json"), (Format::Yaml, "dump.yaml")] {
        let dump = folder.join(name);
        write(&dump, format, nodes).with_context(|| format!("writing {}", dump.display()))?;
        let size = dump.metadata()?.len() as f64 / MIB;
        for program in &programs {
            let shown = program.display();
            let Audit { found, cpu, peak } = audit(program, &dump, temporary.path())
                .await
                .with_context(|| format!("running {shown} on {name}"))?;
            ensure!(
                found.iter().eq(&stuck),
                "{shown} has {} findings in {name}, which are not the {count} stuck volumes",
                found.len()
            );
            let ratio = peak / size;
            println!(
                "| {name} | {size:.0} MiB | {cpu:.1} s | {peak:.0} MiB | {ratio:.2} | {shown} |"
            );
        }
    }
    Ok(())
}

fn volumes(nodes: u32) -> impl Iterator<Item = VolumeOnNode> {
    (0..nodes * VOLUMES_PER_NODE).map(move |number| VolumeOnNode { number, nodes })
}

fn is_stuck(volume: &VolumeOnNode) -> bool {
    // The division spreads them over the nodes.
    (volume.number + volume.number / STUCK_ONE_IN).is_multiple_of(STUCK_ONE_IN)
}

#[derive(Clone, Copy)]
enum Format {
    Json,
    Yaml,
}

impl Format {
    /// What goes before the items, between two of them, and after them.
    fn frame(self) -> [&'static str; 3] {
        match self {
            Self::Json => [
                "{\n    \"apiVersion\": \"v1\",\n    \"items\": [\n",
                ",\n",
                "\n    ],\n    \"kind\": \"List\",\n    \"metadata\": {\n        \"resourceVersion\": \"\"\n    }\n}\n",
            ],
            Self::Yaml => {
                ["apiVersion: v1\nitems:\n", "", "kind: List\nmetadata:\n  resourceVersion: \"\"\n"]
            }
        }
    }

    /// `object` as an item of the list, with kubectl's indentation and order of keys.
    fn item(self, mut object: Value) -> Result<String> {
        object.sort_all_objects();
        Ok(match self {
            Self::Json => {
                let indent = |line: &str| {
                    let own = line.len() - line.trim_start().len();
                    " ".repeat(8 + own) + line
                };
                format!("{object:#}").lines().map(indent).collect::<Vec<_>>().join("\n")
            }
            Self::Yaml => {
                let options = serde_saphyr::ser_options! {
                    compact_list_indent: true,
                    prefer_block_scalars: false,
                };
                serde_saphyr::to_string_with_options(&[object], options)?
            }
        })
    }
}

fn write(path: &Path, format: Format, nodes: u32) -> Result<()> {
    let item = |yaml: &str, patch: Value| {
        let stored = json!({"metadata": {
            "creationTimestamp": CREATED, "resourceVersion": "123456789", "uid": "${CLAIM_UID}",
        }});
        format.item(serde_saphyr::from_str::<Value>(yaml)?.with(stored).with(patch))
    };
    let same = |yaml| item(yaml, json!({})).map(|it| [it.clone(), it]);
    let (pod, attachment) =
        (include_str!("fleet/shapes/pod.yaml"), include_str!("fleet/shapes/attachment.yaml"));
    let failed = json!({"status": {
        "attached": false, "attachmentMetadata": null,
        "attachError": {"message": "rpc error: code = Internal", "time": CREATED},
    }});
    let node =
        item(include_str!("fleet/shapes/node.yaml"), json!({"metadata": {"uid": "${NODE_UID}"}}))?;
    let (class, driver) = (objects::storage_class("block", DRIVER), objects::csi_driver(DRIVER));
    let all = nodes * VOLUMES_PER_NODE;
    // Of each kind: how many, and the item for a sound volume and for a stuck one.
    let kinds = [
        (nodes, [node.clone(), node]),
        (nodes, same(include_str!("fleet/shapes/csi-node.yaml"))?),
        (all, same(include_str!("fleet/shapes/volume.yaml"))?),
        (all, same(include_str!("fleet/shapes/claim.yaml"))?),
        (all, [item(attachment, json!({}))?, item(attachment, failed)?]),
        (all, [item(pod, admitted(pod)?)?, item(pod, admitted(pod)?.with(waiting()))?]),
    ];

    let [head, between, tail] = format.frame();
    let mut out = BufWriter::new(File::create(path)?);
    write!(out, "{head}{}{between}{}", format.item(class)?, format.item(driver)?)?;
    for (count, items) in &kinds {
        // Text and placeholders take turns.
        let pieces = items.each_ref().map(|item| {
            let mut parts = item.split("${");
            parts
                .next()
                .into_iter()
                .chain(parts.flat_map(|it| it.splitn(2, '}')))
                .collect::<Vec<_>>()
        });
        for volume in volumes(nodes).take(*count as usize) {
            out.write_all(between.as_bytes())?;
            for pair in pieces[usize::from(is_stuck(&volume))].chunks(2) {
                out.write_all(pair[0].as_bytes())?;
                if let Some(placeholder) = pair.get(1) {
                    let word = volume.word(placeholder).context("a placeholder is unknown")?;
                    out.write_all(word.as_bytes())?;
                }
            }
        }
    }
    out.write_all(tail.as_bytes())?;
    Ok(out.flush()?)
}

/// The defaults and the service account's token that the API server gives the pod in `yaml`.
fn admitted(yaml: &str) -> Result<Value> {
    let mut spec = serde_saphyr::from_str::<Value>(yaml)?["spec"].take();
    let mut push = |pointer, item| {
        let list = spec.pointer_mut(pointer).and_then(Value::as_array_mut);
        list.map(|list| list.push(item)).with_context(|| format!("the pod has no {pointer}"))
    };
    let (token, path) = ("kube-api-access-x7k2p", "/var/run/secrets/kubernetes.io/serviceaccount");
    let namespace = json!({"apiVersion": "v1", "fieldPath": "metadata.namespace"});
    let sources = json!([
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": namespace}]}},
    ]);
    push(
        "/volumes",
        json!({"name": token, "projected": {"defaultMode": 420, "sources": sources}}),
    )?;
    push(
        "/containers/0/volumeMounts",
        json!({"name": token, "mountPath": path, "readOnly": true}),
    )?;
    spec["containers"][0] = spec["containers"][0].take().with(json!({
        "imagePullPolicy": "IfNotPresent",
        "readinessProbe": {
            "failureThreshold": 3, "periodSeconds": 10, "successThreshold": 1, "timeoutSeconds": 1,
        },
        "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
    }));
    let tolerations = ["not-ready", "unreachable"].map(|taint| {
        json!({
            "key": format!("node.kubernetes.io/{taint}"), "operator": "Exists",
            "effect": "NoExecute", "tolerationSeconds": 300,
        })
    });
    let spec = spec.with(json!({
        "dnsPolicy": "ClusterFirst", "enableServiceLinks": true, "priority": 0,
        "preemptionPolicy": "PreemptLowerPriority", "restartPolicy": "Always",
        "schedulerName": "default-scheduler", "serviceAccount": "default",
        "serviceAccountName": "default", "terminationGracePeriodSeconds": 30,
        "tolerations": tolerations,
    }));
    Ok(json!({"spec": spec, "status": {"qosClass": "Burstable"}}))
}

/// The status of a pod whose volume does not attach.
fn waiting() -> Value {
    json!({"status": {
        "phase": "Pending",
        "conditions": [{"type": "PodScheduled", "status": "True", "lastTransitionTime": CREATED}],
        "containerStatuses": [{"name": "app", "state": {"waiting": {"reason": "ContainerCreating"}}}],
    }})
}

struct Audit {
    /// The pod that each finding holds up, in order.
    found: Vec<String>,
    /// User and system time, in seconds.
    cpu: f64,
    /// Resident memory, in MiB.
    peak: f64,
}

async fn audit(program: &Path, dump: &Path, scratch: &Path) -> Result<Audit> {
    let (answer, before) = (scratch.join("answer.json"), cpu_of_children()?);
    let mut child = Command::new(program)
        .args(["audit", "-o", "json", "-f"])
        .arg(dump)
        .env_clear()
        .env("KUBECONFIG", scratch.join("no-cluster"))
        .stdin(Stdio::null())
        .stdout(File::create(&answer)?)
        .spawn()?;
    // The kernel keeps the peak, but only while the process lives.
    let mut peak = 0.0;
    let status = loop {
        peak = peak_memory(child.id()).unwrap_or(peak);
        match child.try_wait()? {
            Some(status) => break status,
            None => tokio::time::sleep(SAMPLE_PERIOD).await,
        }
    };
    ensure!(status.code() == Some(1), "it should have findings, but ended with {status}");
    let answer: Value = serde_json::from_slice(&std::fs::read(answer)?)?;
    let findings = answer["findings"].as_array().context("its answer has no findings")?;
    let pod = |finding: &Value| {
        let related = finding["related"].as_array().into_iter().flatten();
        let pod = related.chain([&finding["subject"]]).find(|it| it["kind"] == "SUBJECT_KIND_POD");
        let pod = pod.filter(|_| finding["reason"] == "FINDING_REASON_ATTACH_ERROR");
        let pod = pod.with_context(|| format!("this is no pod's attach error: {finding}"))?;
        Ok(objects::text(&pod["name"]).into())
    };
    let mut found = findings.iter().map(pod).collect::<Result<Vec<_>>>()?;
    found.sort();
    Ok(Audit { found, cpu: cpu_of_children()? - before, peak })
}

/// The user and system time of the children that have ended, in seconds.
fn cpu_of_children() -> Result<f64> {
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let (_, after_name) = stat.rsplit_once(')').context("stat has no name")?;
    let ticks = after_name.split_whitespace().skip(13).take(2).map(str::parse::<f64>);
    Ok(ticks.sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}

fn peak_memory(pid: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<f64>().ok()? / 1024.0)
}
