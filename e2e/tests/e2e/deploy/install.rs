//! The release's life on a real API server.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use moorage_e2e::objects::{self, text};
use moorage_e2e::{Cluster, Sandbox};
use serde_json::{Value, json};

use super::{CHART, NAMESPACE, SERVICES, helm, namespace, part, release};

/// The data of each TLS Secret, by name.
async fn certificates(sandbox: &Sandbox) -> Result<BTreeMap<String, Value>> {
    let secrets = sandbox.list("Secret").await?;
    let tls = secrets.iter().filter(|secret| secret["type"] == "kubernetes.io/tls");
    Ok(tls
        .map(|secret| (text(&secret["metadata"]["name"]).into(), secret["data"].clone()))
        .collect())
}

/// Upgrades to `values`, and names the Secrets that changed.
async fn renewed_by(sandbox: &Sandbox, values: &Value) -> Result<Vec<String>> {
    let before = certificates(sandbox).await?;
    release(sandbox, values.clone()).await?;
    let mut after = certificates(sandbox).await?;
    after.retain(|name, data| before.get(name) != Some(data));
    Ok(after.into_keys().collect())
}

#[tokio::test]
async fn a_plain_install_is_restricted_keeps_its_certificates_and_leaves_its_crds() -> Result<()> {
    let sandbox = Sandbox::start().await?;
    sandbox.create(&namespace(NAMESPACE, "restricted")).await?;
    helm(&sandbox, &["install", "moorage", CHART]).stdout().await?;

    let pod_of = |owner: &Value| {
        let fields = json!({"spec": owner["spec"]["template"]["spec"]});
        objects::object("v1", "Pod", &objects::key(owner), fields)
    };
    let deployments = sandbox.list("Deployment").await?;
    assert_eq!(deployments.iter().map(part).collect::<Vec<_>>(), SERVICES);
    sandbox.create_all(deployments.iter().map(pod_of)).await?;
    let agent = pod_of(&sandbox.get("DaemonSet", "moorage/moorage-agent").await?);
    let refusal = sandbox.create(&agent).await.err().context("pod security is not enforced")?;
    assert_eq!(Cluster::status_code(&refusal), Some(403), "{refusal:#}");
    assert!(format!("{refusal:#}").contains("hostPath"), "{refusal:#}");

    let egress = json!([{"ports": [{"port": 6443}]}]);
    let scaled = json!({"gateway": {"replicas": 3}, "networkPolicy": {"egress": egress}});
    assert_eq!(renewed_by(&sandbox, &scaled).await?, [""; 0]);
    let renamed = json!({"gateway": {"extraNames": ["moorage.example"]}});
    sandbox.delete("Secret", "moorage/moorage-node-health-tls").await?;
    assert_eq!(
        renewed_by(&sandbox, &renamed).await?,
        ["moorage-gateway-tls", "moorage-node-health-tls"]
    );
    sandbox.delete("Secret", "moorage/moorage-authority").await?;
    assert_eq!(renewed_by(&sandbox, &renamed).await?.len(), SERVICES.len() + 1);

    helm(&sandbox, &["uninstall", "moorage"]).stdout().await?;
    assert!(certificates(&sandbox).await?.is_empty());
    let crds = sandbox.list("CustomResourceDefinition").await?;
    let kept = crds.iter().filter(|crd| crd["metadata"]["deletionTimestamp"].is_null());
    let kept: Vec<_> = kept.map(objects::key).collect();
    assert_eq!(kept, ["nodefailures.moorage.io", "volumedeclarations.moorage.io"]);
    Ok(())
}
