//! Reads from the API server itself, for when a watch that lags would do harm.

use kube::api::GetParams;
use kube::core::Request;
use moorage_runtime::cluster::{ApiError, request};
use moorage_runtime::{Cluster, wire};
use serde::de::DeserializeOwned;

const NODES: &str = "/api/v1/nodes";

pub async fn node(cluster: &Cluster, name: &str) -> Result<Option<wire::Node>, ApiError> {
    get(cluster, NODES, name).await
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
