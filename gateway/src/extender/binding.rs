//! Bind: the pod's volumes, and then its Binding.
//!
//! kube-scheduler gives an extender no reserve hook, so PlacementService checks and reserves as it
//! binds. That work outlives the request, and a retry joins it. The Binding does not: the server
//! drops this future when the scheduler hangs up, as the scheduler has then given the node's CPU
//! and memory to other pods.

use kube::core::Request;
use kube::core::params::{GetParams, PostParams};
use moorage_runtime::access::Permission;
use moorage_runtime::cluster::{self, ApiError};
use moorage_runtime::{Cluster, Host};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;

use super::candidates;
use super::failure::Failure;
use super::placement::PlacementClient;
use super::wire::BindingArgs;

/// A pod and its node, in names that are safe in a URL's path.
pub struct Binding(BindingArgs);

/// What is read of the pod.
#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    uid: String,
    deletion_timestamp: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
}

impl TryFrom<BindingArgs> for Binding {
    type Error = Failure;

    fn try_from(args: BindingArgs) -> Result<Self, Failure> {
        let names = [
            ("PodNamespace", &args.pod_namespace),
            ("PodName", &args.pod_name),
            ("Node", &args.node),
        ];
        if let Some((field, _)) = names.iter().find(|(_, name)| !is_name(name)) {
            return Err(Failure::Malformed(format!("{field} is not a Kubernetes name")));
        }
        if args.pod_uid.is_empty() || args.pod_uid.len() > 128 {
            return Err(Failure::Malformed("PodUID is not a UID".into()));
        }
        Ok(Self(args))
    }
}

fn is_name(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253
        && name.starts_with(plain)
        && name.chars().all(|c| plain(c) || c == '-' || c == '.')
}

impl Binding {
    /// The gateway creates the Binding, so only for a caller who could have done that.
    pub fn permission(&self) -> Permission {
        Permission::new("create", "", "pods/binding")
            .within(&self.0.pod_namespace)
            .named(&self.0.pod_name)
    }

    pub async fn carry_out(
        &self,
        placement: &PlacementClient,
        cluster: &Cluster,
        host: &Host,
    ) -> Result<(), Failure> {
        // The request does not carry the pod, and volume-cache may not have seen it yet.
        let Some(pod) = self.unbound_pod(cluster).await? else { return Ok(()) };
        let binding = placement.bind(candidates::inline(Some(pod))?, &self.0.node);
        let token =
            host.draining().run_until_cancelled(binding).await.ok_or(Failure::Draining)??;

        let Err(error) = self.create(cluster).await else { return Ok(()) };
        // An earlier try may have got there first, or this one's answer may have been lost.
        let standing = self.unbound_pod(cluster).await;
        if matches!(standing, Ok(None)) {
            return Ok(());
        }
        // A Binding that may yet be stored keeps its slots, until the reservation expires.
        if error.code().is_some_and(|code| code < 500)
            && let Err(status) = placement.release(token).await
        {
            tracing::warn!(pod = self.pod(), error = status.message(), "cannot release");
        }
        Err(self.failed("create the Binding of", error))
    }

    /// The pod as it is now, or `None` if it is already on the node.
    async fn unbound_pod(&self, cluster: &Cluster) -> Result<Option<Box<RawValue>>, Failure> {
        let reading = async {
            let request = self.pods().get(&self.0.pod_name, &GetParams::default());
            cluster
                .client()
                .request::<Box<RawValue>>(request.map_err(kube::Error::BuildRequest)?)
                .await
        };
        let text = cluster::request(reading).await.map_err(|error| self.failed("read", error))?;
        let Pod { metadata, spec } = serde_json::from_str(text.get())
            .map_err(|error| self.failed("read", ApiError::Unreadable(error.to_string())))?;
        let state = match spec.node_name {
            _ if metadata.uid != self.0.pod_uid => {
                format!("has the UID {}, not {:?}", metadata.uid, self.0.pod_uid)
            }
            Some(node) if node == self.0.node => return Ok(None),
            Some(node) => format!("is already on node {node}"),
            None if metadata.deletion_timestamp.is_some() => "is being deleted".to_owned(),
            None => return Ok(Some(text)),
        };
        Err(Failure::NotBindable { pod: self.pod(), state })
    }

    async fn create(&self, cluster: &Cluster) -> Result<(), ApiError> {
        let BindingArgs { pod_name, pod_namespace, pod_uid, node } = &self.0;
        // The API server takes the UID as a precondition.
        let binding = json!({
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"namespace": pod_namespace, "name": pod_name, "uid": pod_uid},
            "target": {"apiVersion": "v1", "kind": "Node", "name": node},
        });
        let creating = async {
            let (options, body) = (PostParams::default(), binding.to_string().into_bytes());
            let request = self.pods().create_subresource("binding", pod_name, &options, body);
            cluster.client().request_text(request.map_err(kube::Error::BuildRequest)?).await
        };
        cluster::request(creating).await.map(drop)
    }

    fn pods(&self) -> Request {
        Request::new(format!("/api/v1/namespaces/{}/pods", self.0.pod_namespace))
    }

    fn pod(&self) -> String {
        format!("{}/{}", self.0.pod_namespace, self.0.pod_name)
    }

    fn failed(&self, action: &'static str, source: ApiError) -> Failure {
        Failure::Kubernetes { action, pod: self.pod(), source }
    }
}
