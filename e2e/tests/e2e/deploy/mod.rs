//! The Helm chart in `deploy/`: what it renders, what the API server makes of it, and its pods at work.

mod install;
mod permissions;
mod pods;
mod prometheus;
mod rendering;
mod story;

use anyhow::Result;
use moorage_e2e::objects::{self, With};
use moorage_e2e::{Command, Sandbox};
use serde_json::{Value, json};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");
const NAMESPACE: &str = "moorage";
const SERVICES: [&str; 5] =
    ["csi-updater", "disk-action", "gateway", "node-health", "volume-cache"];

/// `helm ARGS` in the release's namespace, as the administrator.
fn helm<'a>(sandbox: &'a Sandbox, args: &[&str]) -> Command<'a> {
    sandbox.command(sandbox.tools().path("helm")).args(args).args(["--namespace", NAMESPACE])
}

/// Installs or upgrades the release.
async fn release(sandbox: &Sandbox, values: Value) -> Result<()> {
    let args = ["upgrade", "--install", "--reset-values", "moorage", CHART, "--values", "-"];
    helm(sandbox, &args).stdin(values.to_string()).stdout().await.map(drop)
}

/// A namespace that admits only pods of this Pod Security level.
fn namespace(name: &str, level: &str) -> Value {
    let labels = json!({"pod-security.kubernetes.io/enforce": level});
    objects::namespace(name).with(json!({"metadata": {"labels": labels}}))
}

/// Whether `object` has each of the labels in `wanted`.
fn has_labels(object: &Value, wanted: &Value) -> bool {
    let mut wanted = wanted.as_object().into_iter().flatten();
    wanted.all(|(label, value)| object["metadata"]["labels"][label] == *value)
}

/// The part that an object belongs to.
fn part(object: &Value) -> &str {
    objects::text(&object["metadata"]["labels"]["app.kubernetes.io/component"])
}
