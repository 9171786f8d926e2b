//! gRPC failures, each with a `google.rpc.ErrorInfo` that programs can match on.

use std::collections::HashMap;

use moorage_model::text::clip;
pub use moorage_proto::meta::v1::ErrorReason;
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use crate::cluster::ApiError;
use crate::readiness::{Readiness, Stale};

const DOMAIN: &str = "moorage.io";
const REASON_PREFIX: &str = "ERROR_REASON_";

/// A status travels in headers, twice, and some clients take only 8 KiB of those.
const LONGEST_MESSAGE: usize = 1500;

/// A failure with its reason.
pub fn failure(code: Code, reason: ErrorReason, message: impl AsRef<str>) -> Status {
    with_details(code, reason, message.as_ref(), ErrorDetails::new())
}

/// INVALID_ARGUMENT, where `problem` completes a sentence that starts with the field's name.
pub fn invalid(field: &str, problem: impl AsRef<str>) -> Status {
    let problem = clip(problem.as_ref(), LONGEST_MESSAGE / 2);
    let details = ErrorDetails::with_bad_request_violation(field, &*problem);
    let message = format!("{field} {problem}");
    with_details(Code::InvalidArgument, ErrorReason::InvalidField, &message, details)
}

/// Marks a refusal that rests on stale knowledge, as an error has no `stale` field: the message
/// says so, and the ErrorInfo's metadata gets `staleSince`.
pub fn aged(status: Status, readiness: &Readiness) -> Status {
    let (Some(Stale { since, .. }), Some(info)) =
        (readiness.stale(), status.get_details_error_info())
    else {
        return status;
    };
    let metadata = HashMap::from([("staleSince".to_owned(), format!("{since:.0}"))]);
    let message = format!("{} (stale: the cluster was last seen at {since:.0})", status.message());
    Status::with_error_details(
        status.code(),
        message,
        ErrorDetails::with_error_info(info.reason, DOMAIN, metadata),
    )
}

/// The reason in a failure that came from Moorage.
pub fn reason(status: &Status) -> Option<ErrorReason> {
    let info = status.get_details_error_info().filter(|info| info.domain == DOMAIN)?;
    ErrorReason::from_str_name(&format!("{REASON_PREFIX}{}", info.reason))
}

/// A failure with its reason and further `details`.
pub fn with_details(
    code: Code,
    reason: ErrorReason,
    message: &str,
    details: ErrorDetails,
) -> Status {
    detailed(code, reason, message, HashMap::new(), details)
}

/// A failure with `metadata` in its ErrorInfo, and further details. Keep both short.
pub fn detailed(
    code: Code,
    reason: ErrorReason,
    message: &str,
    metadata: HashMap<String, String>,
    mut details: ErrorDetails,
) -> Status {
    let reason = reason.as_str_name().trim_start_matches(REASON_PREFIX);
    details.set_error_info(reason, DOMAIN, metadata);
    Status::with_error_details(code, clip(message, LONGEST_MESSAGE), details)
}

impl From<ApiError> for Status {
    fn from(error: ApiError) -> Self {
        let message = format!("a request to Kubernetes failed: {error}");
        failure(Code::Unavailable, ErrorReason::KubernetesApi, message)
    }
}

impl From<Stale> for Status {
    fn from(Stale { since, cause }: Stale) -> Self {
        let message = format!("refused, as the cluster was last seen at {since:.0} ({cause})");
        failure(Code::Unavailable, ErrorReason::Stale, message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_invalid_field_is_named_in_message_and_details() {
        let status = invalid("volume", "is empty");
        assert_eq!((status.code(), status.message()), (Code::InvalidArgument, "volume is empty"));
        assert_eq!(reason(&status), Some(ErrorReason::InvalidField));
        assert_eq!(status.get_details_bad_request().unwrap().field_violations[0].field, "volume");
    }
}
