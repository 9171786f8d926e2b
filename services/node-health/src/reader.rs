//! NodeFailures for those who read them without a running node-health.

use moorage_model::object::{DecodeError, Encoded};
use moorage_proto::nodehealth::v1 as api;
use moorage_runtime::Cluster;
use moorage_runtime::cluster::ApiError;
use moorage_runtime::watch::Source;

use crate::record::NodeFailure;
use crate::reply;

pub(crate) fn source(cluster: &Cluster) -> Source {
    Source::custom(cluster, "moorage.io/v1", "NodeFailure", "nodefailures")
}

/// A stored NodeFailure, as the API would give it.
pub fn decode_failure(object: &Encoded) -> Result<api::NodeFailure, DecodeError> {
    Ok(reply::failure(&object.json::<NodeFailure>()?.into()))
}

/// Every NodeFailure in `cluster`. Like node-health, it passes over one that does not decode.
pub async fn list_failures(cluster: &Cluster) -> Result<Vec<api::NodeFailure>, ApiError> {
    let (source, mut failures, mut token) = (source(cluster), Vec::new(), String::new());
    loop {
        let page = source.list(&token).await?;
        failures.extend(page.objects.iter().filter_map(|object| decode_failure(object).ok()));
        token = page.token;
        if token.is_empty() {
            return Ok(failures);
        }
    }
}
