//! Reads from the API server itself, for when a watch that lags would do harm.

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{GetParams, ListParams};
use kube::core::Request;
use moorage_model::wire;
use moorage_runtime::Cluster;
use moorage_runtime::cluster::{ApiError, request};
use serde::Deserialize;
use serde::de::DeserializeOwned;

const NODES: &str = "/api/v1/nodes";
const NODE_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

pub async fn node(cluster: &Cluster, name: &str) -> Result<Option<wire::Node>, ApiError> {
    get(cluster, NODES, name).await
}

/// The Lease that a node's kubelet renews.
pub async fn lease(cluster: &Cluster, node: &str) -> Result<Option<Lease>, ApiError> {
    get(cluster, NODE_LEASES, node).await
}

/// The pods that are bound to a node.
pub async fn pods(cluster: &Cluster, node: &str) -> Result<Vec<wire::Pod>, ApiError> {
    #[derive(Deserialize)]
    struct List {
        items: Option<Vec<wire::Pod>>,
    }
    let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
    let list = Request::new("/api/v1/pods").list(&on_node).map_err(kube::Error::BuildRequest)?;
    let list: List = request(cluster.client().request(list)).await?;
    Ok(list.items.unwrap_or_default())
}

async fn get<T: DeserializeOwned>(
    cluster: &Cluster,
    collection: &str,
    name: &str,
) -> Result<Option<T>, ApiError> {
    let get = Request::new(collection).get(name, &GetParams::default());
    match request(cluster.client().request(get.map_err(kube::Error::BuildRequest)?)).await {
        Err(error) if error.is_not_found() => Ok(None),
        outcome => outcome.map(Some),
    }
}
