//! Reads from the API server itself, for when a watch that lags would do harm.

use kube::api::{GetParams, ListParams};
use kube::core::Request;
use moorage_model::wire;
use moorage_node_health_core::live::LiveNode;
use moorage_node_health_core::record::{NodeFailure, Record};
use moorage_runtime::Cluster;
use moorage_runtime::cluster::{ApiError, request};
use moorage_runtime::watch::Source;
use serde::Deserialize;
use serde::de::DeserializeOwned;

const NODES: &str = "/api/v1/nodes";
const NODE_LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";

pub async fn node(cluster: &Cluster, name: &str) -> Result<Option<wire::Node>, ApiError> {
    get(cluster, NODES, name).await
}

/// A Node with the Lease that its kubelet renews.
pub async fn node_with_lease(cluster: &Cluster, name: &str) -> Result<LiveNode, ApiError> {
    let (node, lease) = tokio::try_join!(node(cluster, name), get(cluster, NODE_LEASES, name))?;
    Ok(LiveNode::new(node.unwrap_or_default(), lease.unwrap_or_default()))
}

pub fn record_source(cluster: &Cluster) -> Source {
    Source::custom(cluster, "moorage.io/v1", "NodeFailure", "nodefailures")
}

/// Every record that decodes. The watch reports the others.
pub async fn records(cluster: &Cluster) -> Result<Vec<Record>, ApiError> {
    let (source, mut records, mut token) = (record_source(cluster), Vec::new(), String::new());
    loop {
        let page = source.list(&token).await?;
        let decoded = page.objects.iter().filter_map(|object| object.json::<NodeFailure>().ok());
        records.extend(decoded.map(Record::from));
        token = page.token;
        if token.is_empty() {
            return Ok(records);
        }
    }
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
