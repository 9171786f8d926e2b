//! NodeFailures for those who read them without a running node-health.

use moorage_model::object::{DecodeError, Encoded};
use moorage_node_health_core::record::NodeFailure;
use moorage_proto::nodehealth::v1 as api;
use moorage_runtime::Cluster;
use moorage_runtime::cluster::ApiError;

use crate::controller::live;
use crate::grpc::reply;

/// A stored NodeFailure, as the API would give it.
pub fn decode_failure(object: &Encoded) -> Result<api::NodeFailure, DecodeError> {
    Ok(reply::failure(&object.json::<NodeFailure>()?.into()))
}

/// Every NodeFailure in `cluster`. Like node-health, it skips one that does not decode.
pub async fn list_failures(cluster: &Cluster) -> Result<Vec<api::NodeFailure>, ApiError> {
    Ok(live::records(cluster).await?.iter().map(reply::failure).collect())
}
