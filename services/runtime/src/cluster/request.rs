//! One request to the Kubernetes API: its deadline, and why it failed.

use std::time::Duration;

use moorage_model::text::causes;

/// How long one read or write may take. kube sets no limit of its own.
pub(super) const DEADLINE: Duration = Duration::from_secs(10);

/// Why a request to the Kubernetes API failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    /// The API server answered with an error.
    #[error("{message} (HTTP {code})")]
    Refused {
        /// The HTTP status.
        code: u16,
        /// The API server's words.
        message: String,
    },
    /// The request or its answer was lost; a write may have been stored.
    #[error("cannot reach the API server: {0}")]
    Unreachable(String),
    /// No answer came in time; a write may have been stored.
    #[error("the API server did not answer in time")]
    TimedOut,
    /// The answer made no sense.
    #[error("cannot read the API server's answer: {0}")]
    Unreadable(String),
}

impl ApiError {
    /// The HTTP status, if the API server answered.
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// The object, its namespace or its kind does not exist.
    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    /// A precondition failed, or the object to create already exists.
    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => {
                Self::Refused { code: status.code, message: status.message }
            }
            kube::Error::SerdeError(error) => Self::Unreadable(error.to_string()),
            kube::Error::Service(error) => Self::Unreachable(causes(&*error)),
            other => Self::Unreachable(causes(&other)),
        }
    }
}

/// Awaits one kube request under a deadline.
pub async fn request<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    Ok(tokio::time::timeout(DEADLINE, call).await.map_err(|_| ApiError::TimedOut)??)
}
