//! Running the release's pods as processes, in place of kubelet and a container runtime.
//!
//! Everything comes from the Pod as the API server admitted it. Only what loopback forces differs:
//!
//! - a mounted path is moved into a folder of the pod's or the node's;
//! - a listening address becomes a free one on loopback;
//! - a Service's name is given the addresses of the pods that it selects and that their
//!   NetworkPolicies let this pod reach, and is still the name that the certificate must have;
//! - the API server's address, and the mounted token and authority, are named in a kubeconfig.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::ByteString;
use moorage_e2e::objects::{items, text};
use moorage_e2e::{Process, Sandbox, eventually, http_get};
use serde_json::{Value, json};

use super::{has_labels, part};

const ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// A pod, with the loopback address of each of its ports.
pub struct Pod {
    pub object: Value,
    addresses: BTreeMap<u64, SocketAddr>,
}

/// Where `path` of a node's own file system is.
pub fn on_node(sandbox: &Sandbox, node: &str, path: &str) -> PathBuf {
    sandbox.folder().join(format!("{node}{path}"))
}

impl Pod {
    pub fn new(sandbox: &Sandbox, object: Value) -> Result<Self> {
        let mut addresses = BTreeMap::new();
        for port in items(&object["spec"]["containers"][0]["ports"]) {
            let number = port["containerPort"].as_u64().context("a port has no number")?;
            addresses.insert(number, sandbox.free_address()?);
        }
        Ok(Self { object, addresses })
    }

    pub fn part(&self) -> &str {
        part(&self.object)
    }

    pub fn node(&self) -> &str {
        text(&self.object["spec"]["nodeName"])
    }

    fn namespace(&self) -> &str {
        text(&self.object["metadata"]["namespace"])
    }

    fn container(&self) -> &Value {
        &self.object["spec"]["containers"][0]
    }

    fn port(&self, name: &str) -> Result<u64> {
        let port = items(&self.container()["ports"]).iter().find(|port| port["name"] == name);
        port.and_then(|port| port["containerPort"].as_u64()).context(format!("no port {name}"))
    }

    /// The address of the port with this name.
    pub fn address(&self, name: &str) -> Result<SocketAddr> {
        Ok(self.addresses[&self.port(name)?])
    }

    /// Succeeds if both of its probes do.
    pub async fn probe(&self) -> Result<()> {
        for probe in ["livenessProbe", "readinessProbe"] {
            let get = &self.container()[probe]["httpGet"];
            let (status, body) =
                http_get(self.address(text(&get["port"]))?, text(&get["path"])).await?;
            ensure!((status, &*body) == (200, "ok\n"), "{probe}: {status} {body}");
        }
        Ok(())
    }

    /// Whether `policies` let `caller` reach this pod's port of that name.
    pub fn admits(&self, policies: &[Value], caller: &Pod, port: &str) -> Result<bool> {
        let port = self.port(port)?;
        let is_caller = |peer: &Value| {
            peer["namespaceSelector"]["matchLabels"]["kubernetes.io/metadata.name"]
                == caller.namespace()
                && has_labels(&caller.object, &peer["podSelector"]["matchLabels"])
        };
        let allows = |rule: &Value| {
            (rule["ports"].is_null() || items(&rule["ports"]).iter().any(|p| p["port"] == port))
                && (rule["from"].is_null() || items(&rule["from"]).iter().any(is_caller))
        };
        let mut own = policies.iter().filter(|policy| {
            policy["metadata"]["namespace"] == self.namespace()
                && has_labels(&self.object, &policy["spec"]["podSelector"]["matchLabels"])
        });
        let unguarded = own.clone().next().is_none();
        Ok(unguarded || own.any(|policy| items(&policy["spec"]["ingress"]).iter().any(allows)))
    }

    /// Starts its container. `pods` are those that it may dial.
    pub async fn start(&self, sandbox: &Sandbox, pods: &[Pod]) -> Result<Process> {
        ensure!(self.object["spec"]["enableServiceLinks"] == false, "Services would set variables");
        let name = text(&self.object["metadata"]["name"]);
        let root = sandbox.folder().join(name);
        let mounts = self.mount(sandbox, &root).await?;

        let kubeconfig = root.join("kubeconfig");
        if let Some(account) = mounts.get(ACCOUNT) {
            std::fs::write(&kubeconfig, in_cluster(sandbox, account).to_string())?;
        }
        let mut command = sandbox.moorage(&[]).env("KUBECONFIG", kubeconfig);
        for variable in items(&self.container()["env"]) {
            let value = match variable["valueFrom"].is_null() {
                true => text(&variable["value"]),
                false => self.field(&variable["valueFrom"])?,
            };
            command = command.env(text(&variable["name"]), value);
        }
        for arg in items(&self.container()["args"]).iter().map(text) {
            let (flag, value) = arg.split_once('=').unwrap_or((arg, ""));
            command = command.arg(if value.starts_with('/') {
                format!("{flag}={}", moved(&mounts, value)?.display())
            } else if let Some(port) = value.strip_prefix("[::]:") {
                let address = self.addresses.get(&port.parse()?);
                format!("{flag}={}", address.context("the port is not declared")?)
            } else if value.ends_with(".svc") {
                format!("{flag}={}", self.resolve(sandbox, pods, value).await?)
            } else {
                arg.to_owned()
            });
        }
        command.spawn(name).await
    }

    fn field(&self, source: &Value) -> Result<&str> {
        let path = format!("/{}", text(&source["fieldRef"]["fieldPath"]).replace('.', "/"));
        self.object.pointer(&path).and_then(Value::as_str).context(format!("cannot read {source}"))
    }

    async fn resolve(&self, sandbox: &Sandbox, pods: &[Pod], host: &str) -> Result<String> {
        let [name, namespace, _] = host.split('.').collect::<Vec<_>>()[..] else {
            bail!("{host} is no Service's name")
        };
        let service = sandbox.get("Service", &format!("{namespace}/{name}")).await?;
        ensure!(service["spec"]["clusterIP"] == "None", "{host} is not headless");
        let policies = sandbox.list("NetworkPolicy").await?;
        let mut addresses = Vec::new();
        for pod in pods.iter().filter(|pod| has_labels(&pod.object, &service["spec"]["selector"])) {
            ensure!(pod.admits(&policies, self, "grpc")?, "{} cannot reach {host}", self.part());
            // A headless Service maps no ports, so it is the peer flags' default that counts.
            let address = pod.addresses.get(&7470).context("it does not listen on 7470")?;
            addresses.push(format!("{host}={address}"));
        }
        ensure!(!addresses.is_empty(), "{host} selects no pod");
        Ok(addresses.join(","))
    }

    /// Fills a folder for each volume, and returns them by mount path.
    async fn mount(&self, sandbox: &Sandbox, root: &Path) -> Result<BTreeMap<&str, PathBuf>> {
        let mut mounts = BTreeMap::new();
        for mount in items(&self.container()["volumeMounts"]) {
            let mut volumes = items(&self.object["spec"]["volumes"]).iter();
            let volume = volumes.find(|v| v["name"] == mount["name"]).context("no such volume")?;
            let folder = match volume["hostPath"]["path"].as_str() {
                Some(path) => on_node(sandbox, self.node(), path),
                None => root.join(text(&mount["name"])),
            };
            std::fs::create_dir_all(&folder)?;
            for source in items(&volume["projected"]["sources"]) {
                self.project(sandbox, source, &folder).await?;
            }
            mounts.insert(text(&mount["mountPath"]), folder);
        }
        Ok(mounts)
    }

    async fn project(&self, sandbox: &Sandbox, source: &Value, folder: &Path) -> Result<()> {
        let (kind, source) = source.as_object().and_then(|s| s.iter().next()).context("empty")?;
        let write =
            |item: &Value, data: &[u8]| std::fs::write(folder.join(text(&item["path"])), data);
        if kind == "serviceAccountToken" {
            return Ok(write(source, self.token(sandbox, source).await?.as_bytes())?);
        }
        let stored = format!("{}/{}", self.namespace(), text(&source["name"]));
        for item in items(&source["items"]) {
            let entry = async |kind| {
                let object = eventually(&stored, || sandbox.get(kind, &stored)).await?;
                let entry = object["data"].get(text(&item["key"])).cloned();
                entry.with_context(|| format!("{stored} lacks {item}"))
            };
            let data = match kind.as_str() {
                "secret" => serde_json::from_value::<ByteString>(entry("Secret").await?)?.0,
                "configMap" => text(&entry("ConfigMap").await?).into(),
                "downwardAPI" => self.field(item)?.into(),
                _ => bail!("cannot project a {kind}"),
            };
            write(item, &data)?;
        }
        Ok(())
    }

    /// A token that is bound to this pod, as kubelet asks for.
    async fn token(&self, sandbox: &Sandbox, source: &Value) -> Result<String> {
        let (metadata, account) =
            (&self.object["metadata"], &self.object["spec"]["serviceAccountName"]);
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]});
        let request = json!({"spec": {
            "audiences": Vec::from_iter(source.get("audience")),
            "expirationSeconds": source["expirationSeconds"],
            "boundObjectRef": bound,
        }});
        let path = format!(
            "/api/v1/namespaces/{}/serviceaccounts/{}/token",
            self.namespace(),
            text(account)
        );
        let post = http::Request::post(path).header("content-type", "application/json");
        let reply: Value = sandbox.client().request(post.body(request.to_string().into())?).await?;
        Ok(text(&reply["status"]["token"]).to_owned())
    }
}

fn moved(mounts: &BTreeMap<&str, PathBuf>, path: &str) -> Result<PathBuf> {
    let under =
        |(at, folder): (&&str, &PathBuf)| Some(folder.join(Path::new(path).strip_prefix(at).ok()?));
    mounts.iter().find_map(under).with_context(|| format!("{path} is not mounted"))
}

fn in_cluster(sandbox: &Sandbox, account: &Path) -> Value {
    let server = format!("https://{}", sandbox.api_server_address());
    json!({
        "current-context": "pod",
        "contexts": [{"name": "pod", "context": {"cluster": "pod", "user": "pod"}}],
        "users": [{"name": "pod", "user": {"tokenFile": account.join("token")}}],
        "clusters": [{"name": "pod", "cluster": {
            "server": server,
            "certificate-authority": account.join("ca.crt"),
        }}],
    })
}
