//! Asks the API server whether it has a kind, in which version, and with which scope.

use moorage_runtime::Cluster;
use moorage_runtime::cluster::request;
use moorage_runtime::status::{ErrorReason, failure};
use tonic::{Code, Status};

use crate::core::kind::Kind;

/// `kind` as this cluster serves it.
pub async fn discover(cluster: &Cluster, kind: &Kind) -> Result<Kind, Status> {
    let Some(older) = kind.discovery else { return Ok(*kind) };
    let (client, api_versions) = (cluster.client(), [&[kind.api_version][..], older].concat());
    for &api_version in &api_versions {
        let listed = if kind.group().is_empty() {
            request(client.list_core_api_resources(api_version)).await
        } else {
            request(client.list_api_group_resources(api_version)).await
        };
        let resources = match listed {
            Err(error) if error.is_not_found() => continue,
            listed => listed?.resources,
        };
        let served = resources
            .iter()
            .find(|it| it.name == kind.plural && it.verbs.iter().any(|verb| verb == "watch"));
        if let Some(resource) = served {
            return Ok(Kind { api_version, namespaced: resource.namespaced, ..*kind });
        }
    }
    let message = format!(
        "this cluster does not serve {}: it has no {} to watch in {}",
        kind.name,
        kind.plural,
        api_versions.join(" or ")
    );
    Err(failure(Code::FailedPrecondition, ErrorReason::KindNotSeen, message))
}
