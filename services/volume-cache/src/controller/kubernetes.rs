//! Where each kind is in the Kubernetes API.

use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::Api;
use kube::api::{GetParams, ListParams};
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

/// The stored object of a kind, if there is one.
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

/// Whether the cluster has at most `most` objects of `kind`, for the price of reading one.
pub async fn has_at_most(cluster: &Cluster, kind: Kind, most: i64) -> Result<bool, ApiError> {
    #[derive(serde::Deserialize)]
    struct List {
        metadata: ListMeta,
    }
    let list = locate(kind, "").0.list_metadata(&ListParams::default().limit(1));
    let List { metadata } =
        request(cluster.client().request(list.map_err(kube::Error::BuildRequest)?)).await?;
    let is_last = metadata.continue_.is_none_or(|token| token.is_empty());
    Ok(is_last || metadata.remaining_item_count.is_some_and(|more| more < most))
}

/// Whether the namespace exists.
pub async fn has_namespace(cluster: &Cluster, name: &str) -> Result<bool, ApiError> {
    let namespaces = Api::<Namespace>::all(cluster.client());
    Ok(is_name(name) && request(namespaces.get_metadata_opt(name)).await?.is_some())
}

pub fn locate(kind: Kind, key: &str) -> (kube::core::Request, &str) {
    let (version, _, plural) = kind.spelling();
    let root = if version.contains('/') { "apis" } else { "api" };
    let (namespace, name) = name::split_key(key);
    let scope =
        if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
    (kube::core::Request::new(format!("/{root}/{version}{scope}/{plural}")), name)
}

/// Whether `text` can be the name of a pod or a namespace, and so part of a path.
pub fn is_name(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || matches!(c, '-' | '.');
    text.len() <= 253
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(allowed)
}
