//! Where each kind is in the Kubernetes API.

use kube::api::GetParams;
use moorage_model::name;
use moorage_runtime::Cluster;
use moorage_runtime::cluster::{ApiError, request};
use moorage_runtime::watch::Source;
use moorage_volume_cache_core::objects::Kind;
use serde::de::DeserializeOwned;

pub fn source(cluster: &Cluster, kind: Kind) -> Source {
    let (api_version, name, plural) = kind.spelling();
    Source::custom(cluster, api_version, name, plural)
}

/// The stored object of a kind of the core API, if there is one.
pub async fn get<W: DeserializeOwned>(
    cluster: &Cluster,
    kind: Kind,
    key: &str,
) -> Result<Option<W>, ApiError> {
    let (collection, name) = locate(kind, key);
    let get = collection.get(name, &GetParams::default()).map_err(kube::Error::BuildRequest)?;
    match request(cluster.client().request(get)).await {
        Err(error) if error.is_not_found() => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub fn locate(kind: Kind, key: &str) -> (kube::core::Request, &str) {
    let (_, _, plural) = kind.spelling();
    let (namespace, name) = name::split_key(key);
    let scope =
        if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    (kube::core::Request::new(format!("/api/v1{scope}/{plural}")), name)
}

/// Whether `text` can be the name of a pod or a namespace, and so part of a path.
pub fn is_name(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || matches!(c, '-' | '.');
    text.len() <= 253
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(allowed)
}
