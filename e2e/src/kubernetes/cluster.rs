//! Reading and writing Kubernetes objects of any kind, as JSON.
//!
//! An object is addressed by its kind, as Kubernetes spells it, and a key: `NAME` or
//! `NAMESPACE/NAME`. Where a namespaced object is given no namespace, it is `default`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request};
use kube::core::ApiResource;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::kubernetes::objects::{self, items, text};
use crate::wait::{WAIT_TIMEOUT, eventually, eventually_within};

const JSON: &str = "application/json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const APPLY_PATCH: &str = "application/apply-patch+yaml";
const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// Discovery lags behind a new CRD, so an unknown kind is looked for this long.
const DISCOVERY_LAG: Duration = Duration::from_secs(20);

/// The administrator's connection to a sandbox's API server. Clones share it.
#[derive(Clone)]
pub struct Cluster {
    client: kube::Client,
    kinds: Arc<Mutex<Vec<Kind>>>,
}

/// Where the API server keeps one kind.
#[derive(Clone)]
pub(crate) struct Kind {
    pub(crate) resource: ApiResource,
    namespaced: bool,
    has_status: bool,
}

impl Kind {
    fn collection(&self, namespace: Option<&str>) -> String {
        let ApiResource { group, api_version, plural, .. } = &self.resource;
        let root = if group.is_empty() { "api" } else { "apis" };
        match namespace.filter(|_| self.namespaced) {
            Some(namespace) => format!("/{root}/{api_version}/namespaces/{namespace}/{plural}"),
            None => format!("/{root}/{api_version}/{plural}"),
        }
    }

    fn path(&self, key: &str) -> String {
        let (namespace, name) = objects::split_key(key);
        format!("{}/{name}", self.collection(Some(namespace)))
    }
}

impl Cluster {
    pub(crate) fn connect(address: SocketAddr, authority: Vec<u8>, token: &str) -> Result<Self> {
        let mut config = kube::Config::new(format!("https://{address}").parse()?);
        config.root_cert = Some(vec![authority]);
        config.auth_info.token = Some(token.into());
        Ok(Self { client: config.try_into()?, kinds: Arc::default() })
    }

    /// The underlying client, for watches and typed access.
    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    /// Creates `object`, with its status where it has one, and returns it as stored.
    pub async fn create(&self, object: &Value) -> Result<Value> {
        let kind = self.kind(text(&object["kind"])).await?;
        let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
        let made = self.send(Method::POST, &kind.collection(Some(namespace)), JSON, object).await?;
        // Most kinds drop the status on creation. A Node keeps it.
        if !kind.has_status || object["status"].is_null() || object["kind"] == "Node" {
            return Ok(made);
        }
        self.patch_status(&kind.resource.kind, &objects::key(&made), object["status"].clone()).await
    }

    /// Creates each of `objects`, in order.
    pub async fn create_all(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        for object in objects {
            self.create(&object).await?;
        }
        Ok(())
    }

    /// Creates or updates `object` by server-side apply.
    pub async fn apply(&self, object: &Value) -> Result<Value> {
        let path = self.kind(text(&object["kind"])).await?.path(&objects::key(object));
        let path = format!("{path}?fieldManager=sandbox&force=true");
        self.send(Method::PATCH, &path, APPLY_PATCH, object).await
    }

    /// [Applies](Self::apply) each document in `yaml`, in order.
    pub async fn apply_yaml(&self, yaml: &str) -> Result<()> {
        for object in serde_saphyr::from_multiple::<Value>(yaml)? {
            self.apply(&object).await?;
        }
        Ok(())
    }

    /// Asks for a claim to have this size, such as `2Gi`.
    pub async fn resize(&self, claim: &str, size: &str) -> Result<()> {
        let patch = json!({"spec": {"resources": {"requests": {"storage": size}}}});
        self.patch("PersistentVolumeClaim", claim, patch).await.map(drop)
    }

    /// The object. It is an error if there is none.
    pub async fn get(&self, kind: &str, key: &str) -> Result<Value> {
        self.send(Method::GET, &self.kind(kind).await?.path(key), JSON, &Value::Null).await
    }

    /// The object, if there is one.
    pub async fn find(&self, kind: &str, key: &str) -> Result<Option<Value>> {
        match self.get(kind, key).await {
            Err(error) if Self::status_code(&error) == Some(404) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Every object of a kind, in all namespaces.
    pub async fn list(&self, kind: &str) -> Result<Vec<Value>> {
        self.list_path(&self.kind(kind).await?.collection(None)).await
    }

    /// Every Event with this reason, in all namespaces, in its `v1` form.
    pub async fn events(&self, reason: &str) -> Result<Vec<Value>> {
        self.list_path(&format!("/api/v1/events?fieldSelector=reason%3D{reason}")).await
    }

    /// Applies a JSON merge patch, in which a list replaces the old one and `null` removes a field.
    pub async fn patch(&self, kind: &str, key: &str, patch: Value) -> Result<Value> {
        self.send(Method::PATCH, &self.kind(kind).await?.path(key), MERGE_PATCH, &patch).await
    }

    /// Merges `status` into the object's status.
    pub async fn patch_status(&self, kind: &str, key: &str, status: Value) -> Result<Value> {
        self.patch_subresource(kind, key, "status", json!({"status": status})).await
    }

    pub(crate) async fn patch_subresource(
        &self,
        kind: &str,
        key: &str,
        subresource: &str,
        patch: Value,
    ) -> Result<Value> {
        let path = format!("{}/{subresource}", self.kind(kind).await?.path(key));
        self.send(Method::PATCH, &path, MERGE_PATCH, &patch).await
    }

    /// Deletes the object with no grace period. Finalizers still hold it.
    pub async fn delete(&self, kind: &str, key: &str) -> Result<()> {
        self.delete_with(kind, key, json!({"gracePeriodSeconds": 0})).await
    }

    /// Deletes the object as kubectl does: a pod on a node stays until its kubelet lets it go.
    pub async fn delete_gracefully(&self, kind: &str, key: &str) -> Result<()> {
        self.delete_with(kind, key, json!({})).await
    }

    pub(crate) async fn delete_with(&self, kind: &str, key: &str, options: Value) -> Result<()> {
        self.send(Method::DELETE, &self.kind(kind).await?.path(key), JSON, &options).await?;
        Ok(())
    }

    /// Binds a pod to a node, as a scheduler does.
    pub async fn bind(&self, pod: &str, node: &str) -> Result<()> {
        let path = format!("{}/binding", self.kind("Pod").await?.path(pod));
        let binding = objects::object("v1", "Binding", pod, json!({"target": {"name": node}}));
        self.send(Method::POST, &path, JSON, &binding).await?;
        Ok(())
    }

    /// Waits until a node is Ready and has no taint.
    pub async fn node_schedulable(&self, name: &str) -> Result<()> {
        eventually(&format!("{name} is Ready and untainted"), || async {
            let node = self.get("Node", name).await?;
            ensure!(objects::condition(&node, "Ready") == Some("True"), "it is not Ready");
            ensure!(items(&node["spec"]["taints"]).is_empty(), "it has {}", node["spec"]["taints"]);
            Ok(())
        })
        .await
    }

    /// A day's token for the ServiceAccount `[NAMESPACE/]NAME`, which is made if it is missing.
    pub async fn token(&self, account: &str) -> Result<String> {
        self.apply(&objects::object("v1", "ServiceAccount", account, json!({}))).await?;
        let path = format!("{}/token", self.kind("ServiceAccount").await?.path(account));
        let request = json!({"spec": {"expirationSeconds": 86_400}});
        let reply = self.send(Method::POST, &path, JSON, &request).await?;
        Ok(reply["status"]["token"].as_str().context("the reply has no token")?.to_owned())
    }

    /// Gives `user` these RBAC rules in all namespaces, in place of any earlier grant.
    ///
    /// A ServiceAccount is the user `system:serviceaccount:NAMESPACE:NAME`.
    pub async fn grant(&self, user: &str, rules: Value) -> Result<()> {
        let (version, name) = ("rbac.authorization.k8s.io/v1", format!("sandbox:{user}"));
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": name},
            "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": user}],
        });
        self.apply(&objects::object(version, "ClusterRole", &name, json!({"rules": rules})))
            .await?;
        self.apply(&objects::object(version, "ClusterRoleBinding", &name, binding)).await?;
        Ok(())
    }

    /// The body of a `GET` of any path, such as `/metrics`.
    pub async fn get_path(&self, path: &str) -> Result<String> {
        self.exchange(Request::get(path).body(Vec::new())?).await
    }

    /// The HTTP status with which the API server refused a call, if that is what `error` is.
    pub fn status_code(error: &anyhow::Error) -> Option<u16> {
        match error.downcast_ref()? {
            kube::Error::Api(status) => Some(status.code),
            _ => None,
        }
    }

    async fn list_path(&self, path: &str) -> Result<Vec<Value>> {
        Ok(items(&self.send(Method::GET, path, JSON, &Value::Null).await?["items"]).to_vec())
    }

    async fn send(&self, method: Method, path: &str, media: &str, body: &Value) -> Result<Value> {
        let body = if body.is_null() { Vec::new() } else { serde_json::to_vec(body)? };
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, media);
        Ok(serde_json::from_str(&self.exchange(request.body(body)?).await?)?)
    }

    async fn exchange(&self, request: Request<Vec<u8>>) -> Result<String> {
        let title = format!("{} {}", request.method(), request.uri());
        let reply = timeout(WAIT_TIMEOUT, self.client.request_text(request)).await;
        reply.with_context(|| format!("{title}: no answer"))?.context(title)
    }

    pub(crate) async fn kind(&self, name: &str) -> Result<Kind> {
        let known = || self.kinds.lock().iter().find(|kind| kind.resource.kind == name).cloned();
        if let Some(kind) = known() {
            return Ok(kind);
        }
        eventually_within(DISCOVERY_LAG, &format!("the kind {name:?} is served"), || async {
            let kinds = self.discover().await?;
            *self.kinds.lock() = kinds;
            known().context("discovery does not list it")
        })
        .await
    }

    /// Every kind, with the core group and preferred versions first.
    async fn discover(&self) -> Result<Vec<Kind>> {
        let mut kinds = Vec::new();
        for root in ["/api", "/apis"] {
            let request = Request::get(root).header(ACCEPT, DISCOVERY).body(Vec::new())?;
            let groups: Value = serde_json::from_str(&self.exchange(request).await?)?;
            for group in items(&groups["items"]) {
                for version in items(&group["versions"]) {
                    kinds.extend(items(&version["resources"]).iter().map(|resource| {
                        let gvk = kube::core::GroupVersionKind::gvk(
                            text(&group["metadata"]["name"]),
                            text(&version["version"]),
                            text(&resource["responseKind"]["kind"]),
                        );
                        let plural = text(&resource["resource"]);
                        let subresources = items(&resource["subresources"]);
                        Kind {
                            resource: ApiResource::from_gvk_with_plural(&gvk, plural),
                            namespaced: resource["scope"] == "Namespaced",
                            has_status: subresources.iter().any(|s| s["subresource"] == "status"),
                        }
                    }));
                }
            }
        }
        Ok(kinds)
    }
}
