//! Why a request is turned away, in gRPC's terms and in HTTP's.

use axum::response::IntoResponse;
use http::StatusCode;
use http::header::WWW_AUTHENTICATE;
use tonic::body::Body;
use tonic::{Code, Status};

use crate::call::Response;
use crate::cluster::ApiError;
use crate::status::{ErrorReason, failure};

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Refusal {
    /// Nobody knows who is calling.
    #[error("{0}")]
    Unknown(String),
    /// The caller lacks a permission.
    #[error("{0}")]
    Forbidden(String),
    /// A web page may have sent the request.
    #[error("{0}")]
    Foreign(String),
    #[error("refused, as Kubernetes cannot say who may call: {0}")]
    Unanswered(#[from] ApiError),
    /// The caller has had too many reviews refused.
    #[error("too many {0} were refused; try again later")]
    Throttled(&'static str),
    #[error("no such call")]
    NoRule,
}

impl Refusal {
    /// Its name in metrics and logs.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Unknown(_) => "unauthenticated",
            Self::Forbidden(_) => "forbidden",
            Self::Foreign(_) => "foreign",
            Self::Unanswered(_) => "unanswered",
            Self::Throttled(_) => "throttled",
            Self::NoRule => "no-such-call",
        }
    }

    pub fn into_response(self, grpc: bool) -> Response {
        if grpc {
            return Status::from(self).into_http();
        }
        let text = format!("{self}\n");
        let response = match self {
            Self::Unknown(_) => {
                (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], text).into_response()
            }
            Self::Forbidden(_) | Self::Foreign(_) => (StatusCode::FORBIDDEN, text).into_response(),
            Self::Unanswered(_) => (StatusCode::SERVICE_UNAVAILABLE, text).into_response(),
            Self::Throttled(_) => (StatusCode::TOO_MANY_REQUESTS, text).into_response(),
            Self::NoRule => (StatusCode::NOT_FOUND, text).into_response(),
        };
        response.map(Body::new)
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let (code, reason) = match refusal {
            Refusal::Unknown(_) => (Code::Unauthenticated, ErrorReason::Unauthenticated),
            Refusal::Forbidden(_) => (Code::PermissionDenied, ErrorReason::Forbidden),
            Refusal::Foreign(_) => (Code::PermissionDenied, ErrorReason::ForeignOrigin),
            Refusal::Unanswered(_) => (Code::Unavailable, ErrorReason::ReviewFailed),
            Refusal::Throttled(_) => (Code::ResourceExhausted, ErrorReason::LimitExceeded),
            Refusal::NoRule => return Self::new(Code::Unimplemented, refusal.to_string()),
        };
        failure(code, reason, refusal.to_string())
    }
}
