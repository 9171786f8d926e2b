//! What the chart renders, with no cluster.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use moorage_e2e::objects::{items, key, text};
use moorage_e2e::{Tools, With, binary};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{CHART, NAMESPACE, SERVICES, part};

/// The output of `helm VERB` on the chart, or its complaint as an error.
async fn offline(verb: &[&str], values: &Value) -> Result<String> {
    let home = tempfile::tempdir()?;
    std::fs::write(home.path().join("values.json"), values.to_string())?;
    let output = Command::new(Tools::find().await?.path("helm"))
        .env_clear()
        .env("HOME", home.path())
        .current_dir(home.path())
        .args(verb)
        .args([CHART, "--namespace", NAMESPACE, "--kube-version=1.34.0", "--values=values.json"])
        .output()
        .await?;
    let stdout = String::from_utf8(output.stdout)?;
    ensure!(output.status.success(), "{stdout}{}", String::from_utf8_lossy(&output.stderr));
    Ok(stdout)
}

struct Rendered(Vec<Value>);

impl Rendered {
    async fn with(values: Value) -> Result<Self> {
        Ok(Self(serde_saphyr::from_multiple(&offline(&["template", "moorage"], &values).await?)?))
    }

    fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    fn get(&self, kind: &str, name: &str) -> Result<&Value> {
        let found = self.all(kind).find(|object| object["metadata"]["name"] == name);
        found.with_context(|| format!("no {kind} {name}"))
    }

    fn pod(&self, part: &str) -> Result<&Value> {
        let kind = if part == "agent" { "DaemonSet" } else { "Deployment" };
        Ok(&self.get(kind, &format!("moorage-{part}"))?["spec"]["template"]["spec"])
    }

    fn args(&self, part: &str) -> Result<Vec<&str>> {
        Ok(items(&self.pod(part)?["containers"][0]["args"]).iter().map(text).collect())
    }

    /// Each `VERB RESOURCE` that the chart's own roles give `part`, in any namespace.
    fn permissions(&self, part: &str) -> BTreeSet<String> {
        let roles = self.all("ClusterRole").chain(self.all("Role"));
        let own = roles.filter(|role| role["metadata"]["name"] == format!("moorage:{part}"));
        let permissions = own.flat_map(super::permissions::granted_by);
        permissions
            .map(|permission| format!("{} {}", permission.verb, permission.resource))
            .collect()
    }
}

/// Every option that adds a flag, a file or an object.
fn everything() -> Value {
    let webhook = json!({"url": "https://bmc.example/off", "caConfigMap": "a", "tokenSecret": "b"});
    let on = json!({"enabled": true});
    json!({
        "nodeHealth": {
            "drivers": ["a.example", "b.example"],
            "failover": {"enabled": true, "dryRun": true, "shutdownTaint": true, "deletedNodes": true, "webhook": webhook},
        },
        "csiUpdater": {"observeOnly": true},
        "gateway": {
            "clientCAConfigMap": "c",
            "extraIPs": ["10.0.0.9"],
            "configMapNamespaces": ["a", "123"],
            "extraKinds": {"Job": "batch/v1/jobs", "Endpoints": "v1/endpoints"},
        },
        "tls": {"certManager": on},
        "networkPolicy": {"egress": [{"ports": [{"port": 6443}]}]},
        "telemetry": {
            "otlpEndpoint": "http://collector.example:4317",
            "podMonitor": on,
            "prometheusRule": {"enabled": true, "runbookUrl": "https://wiki.example/moorage"},
            "dashboard": on,
        },
    })
}

async fn moorage(args: &[&str]) -> Result<String> {
    let output = Command::new(binary::locate().await?).args(args).output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

#[tokio::test]
async fn the_chart_is_clean_under_lint_and_has_the_version_and_crds_of_the_code() -> Result<()> {
    for values in [json!({}), everything()] {
        offline(&["lint", "--strict"], &values).await?;
    }
    let stored = std::fs::read_to_string(format!("{CHART}/crds.yaml"))?;
    ensure!(stored == moorage(&["crds"]).await?, "run `moorage crds > deploy/crds.yaml`");
    let image = &Rendered::with(json!({})).await?.pod("gateway")?["containers"][0]["image"].clone();
    assert_eq!(image, concat!("moorage:", env!("CARGO_PKG_VERSION")));
    Ok(())
}

#[tokio::test]
async fn wrong_values_are_refused_by_name() -> Result<()> {
    let webhook = |webhook| json!({"nodeHealth": {"failover": {"webhook": webhook}}});
    for (values, named) in [
        (json!({"nodehealth": {}}), "nodehealth"),
        (json!({"gateway": {"replica": 3}}), "replica"),
        (json!({"gateway": {"replicas": -1}}), "/gateway/replicas"),
        (json!({"gateway": {"extraIPs": ["gateway"]}}), "/gateway/extraIPs"),
        (json!({"nodeHealth": {"failover": {"enabled": "false"}}}), "/failover/enabled"),
        (json!({"nodeHealth": {"failureThreshold": "5"}}), "/failureThreshold"),
        (webhook(json!({"url": "http://bmc.example"})), "/webhook/url"),
        (webhook(json!({"tokenSecret": "token"})), "/webhook/tokenSecret"),
        (json!({"volumeCache": {"placementRules": "lax"}}), "/placementRules"),
        (json!({"image": {"repository": "moorage:1"}}), "/image/repository"),
        (json!({"agent": {"kubeletDir": "kubelet"}}), "/agent/kubeletDir"),
        (json!({"runAsUser": 0}), "/runAsUser"),
        (json!({"telemetry": {"otlpEndpoint": "https://a.example"}}), "/otlpEndpoint"),
        (
            json!({"agent": {"namespace": "a"}, "tls": {"certManager": {"enabled": true}}}),
            "issuerRef",
        ),
    ] {
        let error = offline(&["template"], &values).await.err();
        let error = error.with_context(|| format!("{values} was accepted"))?.to_string();
        assert!(error.contains(named), "{values}: {error}");
    }
    Ok(())
}

#[tokio::test]
async fn a_service_that_is_switched_off_leaves_nothing_and_the_others_stay() -> Result<()> {
    let keys = ["csiUpdater", "diskAction", "gateway", "nodeHealth", "volumeCache"];
    for (off, value) in SERVICES.into_iter().zip(keys) {
        let chart = Rendered::with(json!({value: {"enabled": false}})).await?;
        let left: Vec<_> = chart.0.iter().map(key).filter(|key| key.contains(off)).collect();
        assert!(left.is_empty(), "{left:?}");
        let others: Vec<_> = SERVICES.into_iter().filter(|name| *name != off).collect();
        assert_eq!(chart.all("Deployment").map(part).collect::<Vec<_>>(), others);
        assert_eq!(chart.pod("agent").is_ok(), off != "csi-updater");
        assert!(!chart.args("gateway").unwrap_or_default().concat().contains(off));
    }
    Ok(())
}

#[tokio::test]
async fn a_services_own_value_replaces_the_default_for_it_alone() -> Result<()> {
    let values = json!({
        "defaults": {"replicas": 3},
        "gateway": {"replicas": 5, "nodeSelector": {"pool": "edge"}},
        "diskAction": {"replicas": 0},
    });
    let chart = Rendered::with(values).await?;
    let replicas: Value = chart.all("Deployment").map(|d| d["spec"]["replicas"].clone()).collect();
    assert_eq!(replicas, json!([3, 0, 5, 3, 3]));
    assert_eq!(chart.pod("gateway")?["nodeSelector"], json!({"pool": "edge"}));

    // An autoscaler's count is left alone.
    let chart = Rendered::with(json!({"defaults": {"replicas": null}})).await?;
    assert!(chart.all("Deployment").all(|deployment| deployment["spec"]["replicas"].is_null()));
    Ok(())
}

#[tokio::test]
async fn an_options_permissions_are_granted_only_with_it() -> Result<()> {
    let failover = |failover| json!({"nodeHealth": {"failover": failover}});
    let plain = Rendered::with(json!({})).await?;
    for (values, part, difference) in [
        (failover(json!({"enabled": true})), "node-health", "delete pods, list pods, patch nodes"),
        (
            failover(json!({"enabled": true, "deletedNodes": true})),
            "node-health",
            "create nodes, delete nodes, delete pods, list pods, patch nodes",
        ),
        (
            failover(json!({"enabled": true, "dryRun": true, "deletedNodes": true})),
            "node-health",
            "list pods",
        ),
        (json!({"gateway": {"extenderBind": true}}), "gateway", "create pods/binding, get pods"),
        (
            json!({"gateway": {"extraKinds": {"Job": "batch/v1/jobs"}}}),
            "gateway",
            "list jobs, watch jobs",
        ),
    ] {
        let gained = &Rendered::with(values).await?.permissions(part) - &plain.permissions(part);
        assert_eq!(Vec::from_iter(gained).join(", "), difference);
    }
    assert!(plain.all("Role").all(|role| role["metadata"]["namespace"] != "kube-node-lease"));
    for path in ["v1/secrets", "v1/configmaps", "v1/*"] {
        let values = json!({"gateway": {"extraKinds": {"Thing": path}}});
        assert!(Rendered::with(values).await.is_err(), "{path}");
    }

    let least = Rendered::with(json!({
        "csiUpdater": {"observeOnly": true},
        "gateway": {"sharedWatches": false, "clusterClientCA": false},
    }))
    .await?;
    let lost = &plain.permissions("csi-updater") - &least.permissions("csi-updater");
    assert_eq!(Vec::from_iter(lost), ["create events", "patch csinodes"]);
    assert!(least.permissions("gateway").is_empty() && plain.permissions("agent").is_empty());
    Ok(())
}

#[tokio::test]
async fn the_fencer_alone_holds_its_secrets_and_node_health_alone_may_power_off() -> Result<()> {
    let off = offline(&["template"], &json!({})).await?;
    assert!(!off.contains("moorage-fencer") && !off.contains("poweroffs"));

    let target =
        json!({"agent": "fence_redfish", "secrets": {"password": "key"}, "nodes": {"a": {}}});
    let fencer =
        json!({"fencer": {"enabled": true, "secrets": ["bmc-login"], "targets": [target]}});
    let with = |patch| fencer.clone().with(patch);
    let failover = |failover| with(json!({"nodeHealth": {"failover": failover}}));
    let chart = Rendered::with(failover(json!({"enabled": true}))).await?;
    for name in SERVICES.into_iter().chain(["agent", "fencer"]) {
        assert_eq!(chart.pod(name)?.to_string().contains("bmc-login"), name == "fencer");
        assert_eq!(chart.permissions(name).contains("create poweroffs"), name == "node-health");
    }
    assert!(text(&chart.pod("fencer")?["containers"][0]["image"]).starts_with("moorage-fencer:"));
    let ingress = items(&chart.get("NetworkPolicy", "moorage-fencer")?["spec"]["ingress"]).iter();
    let callers = ingress.filter(|rule| rule["ports"][0]["port"] == 7470);
    let callers = callers.map(|rule| &rule["from"][0]["podSelector"]["matchLabels"]);
    let callers: Vec<_> =
        callers.map(|labels| text(&labels["app.kubernetes.io/component"])).collect();
    assert_eq!(callers, ["gateway", "node-health"]);

    for values in [fencer.clone(), failover(json!({"enabled": true, "dryRun": true}))] {
        assert!(!offline(&["template"], &values).await?.contains("poweroffs"));
    }
    let options =
        |options| with(json!({"fencer": {"targets": [{"agent": "a", "options": options}]}}));
    for (values, named) in [
        (with(json!({"fencer": {"targets": []}})), "targets"),
        (options(json!({"password": "inline"})), "password"),
        (options(json!({"plug": 10})), "plug"),
        (failover(json!({"enabled": true, "webhook": {"url": "https://a.example"}})), "only one"),
    ] {
        let error = offline(&["template"], &values).await.err().context("it was accepted")?;
        assert!(error.to_string().contains(named), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn every_optional_flag_exists_and_every_file_is_mounted() -> Result<()> {
    let chart = Rendered::with(everything()).await?;
    for part in SERVICES {
        let help = moorage(&["serve", part, "--help"]).await?;
        let volumes = chart.pod(part)?["volumes"].to_string();
        for arg in &chart.args(part)?[2..] {
            let (flag, value) = arg.split_once('=').unwrap_or((arg, ""));
            assert!(help.split_whitespace().any(|word| word == flag), "{part} has no {flag}");
            if let Some(file) = value.strip_prefix("/etc/moorage/files/") {
                assert!(volumes.contains(&format!(r#""path":"{file}""#)), "{part} lacks {file}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn with_cert_manager_each_mounted_secret_has_a_certificate_and_no_key_is_made() -> Result<()>
{
    let chart = Rendered::with(json!({"tls": {"certManager": {"enabled": true}}})).await?;
    assert_eq!(chart.all("Secret").count(), 0);
    for part in SERVICES.into_iter().chain(["agent"]) {
        let volumes = items(&chart.pod(part)?["volumes"]).iter();
        let sources = volumes.flat_map(|volume| items(&volume["projected"]["sources"]));
        for source in sources.filter(|source| source["serviceAccountToken"].is_null()) {
            let secret = &source["secret"]["name"];
            let made = chart.all("Certificate").find(|c| c["spec"]["secretName"] == *secret);
            let spec = &made.with_context(|| format!("nothing makes {source}"))?["spec"];
            chart.get("Issuer", text(&spec["issuerRef"]["name"]))?;
            let name = if secret == "moorage-ca" { "ca" } else { part };
            assert_eq!(spec["dnsNames"][0], format!("moorage-{name}.{NAMESPACE}.svc"));
        }
    }
    Ok(())
}

#[tokio::test]
async fn other_platforms_get_what_they_ask_of_pods() -> Result<()> {
    let usual = Rendered::with(json!({})).await?;
    assert_eq!(usual.all("ResourceQuota").count(), 0);
    assert!(usual.get("RoleBinding", "moorage:agent:scc").is_err());
    assert_eq!(usual.pod("gateway")?["securityContext"]["runAsUser"], 65532);
    let agent = usual.pod("agent")?;
    assert!(agent["securityContext"]["seLinuxOptions"].is_null());
    assert!(agent["affinity"].to_string().contains("fargate"));
    assert_eq!(agent["volumes"][1]["hostPath"]["type"], "Directory");

    let values =
        json!({"agent": {"namespace": "agents", "priorityClassName": "system-node-critical"}});
    let openshift = ["template", "moorage", "--api-versions=security.openshift.io/v1"];
    let chart = Rendered(serde_saphyr::from_multiple(&offline(&openshift, &values).await?)?);
    assert!(chart.pod("gateway")?["securityContext"]["runAsUser"].is_null());
    assert_eq!(chart.pod("agent")?["securityContext"]["seLinuxOptions"]["type"], "spc_t");
    assert_eq!(key(chart.get("RoleBinding", "moorage:agent:scc")?), "agents/moorage:agent:scc");
    let quotas: Vec<_> = chart.all("ResourceQuota").map(key).collect();
    assert_eq!(quotas, ["agents/moorage-critical-pods"]);
    Ok(())
}
