//! Why a request got no answer.

use http::StatusCode;
use moorage_runtime::cluster::ApiError;
use tonic::{Code, Status};

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("malformed request: {0}")]
    Malformed(String),
    #[error("the request is larger than {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("{}", .0.message())]
    Placement(#[from] Status),
    #[error("no node fits yet: {0}")]
    NotYet(String),
    #[error("the gateway has no cluster to create Bindings in; pass --kubeconfig")]
    NoCluster,
    #[error("cannot {action} pod {pod}: {source}")]
    Kubernetes { action: &'static str, pod: String, source: ApiError },
    #[error("pod {pod} {state}")]
    NotBindable { pod: String, state: String },
    #[error("this gateway is shutting down; the bind goes on, and a retry joins it")]
    Draining,
}

impl Failure {
    /// The HTTP status that says it best.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Malformed(_) => StatusCode::BAD_REQUEST,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Placement(status) => match status.code() {
                Code::InvalidArgument => StatusCode::BAD_REQUEST,
                Code::PermissionDenied => StatusCode::FORBIDDEN,
                Code::ResourceExhausted => StatusCode::PAYLOAD_TOO_LARGE,
                _ => StatusCode::SERVICE_UNAVAILABLE,
            },
            _ => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}
