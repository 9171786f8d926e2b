//! Placement's errors as statuses.

use std::collections::HashMap;

use moorage_model::Key;
use moorage_model::text::clip;
use moorage_proto::volumecache::v1 as api;
use moorage_runtime::status::{ErrorReason, detailed, failure, invalid};
use moorage_volume_cache_core::placement::{Cause, ReserveError, Step};
use tonic::{Code, Status};
use tonic_types::ErrorDetails;

use crate::controller::reservations::{BindError, ReservationError};

/// A status travels in headers, of which some clients take only 8 KiB.
const MOST_REPORT_BYTES: usize = 2000;

impl From<ReservationError> for Status {
    fn from(error: ReservationError) -> Self {
        let message = error.to_string();
        match error {
            ReservationError::Reserve(error) => not_reserved(error, message, false),
            ReservationError::OnlyReserved(error) => not_reserved(error, message, true),
            ReservationError::Stale(stale) => stale.into(),
            ReservationError::NotLeading => {
                failure(Code::Unavailable, ErrorReason::NotLeader, message)
            }
            ReservationError::NoReservation(_) => {
                failure(Code::NotFound, ErrorReason::ReservationNotFound, message)
            }
            ReservationError::WrongToken { .. } => invalid("token", message),
        }
    }
}

fn not_reserved(error: ReserveError, message: String, reserved: bool) -> Status {
    match error {
        ReserveError::DoesNotFit { cause: Cause::NodeUnknown, .. } => {
            failure(Code::NotFound, ErrorReason::NodeNotFound, message)
        }
        ReserveError::DoesNotFit { pod, node, cause } => {
            let refusal = api::RefusalReason::from(&cause).as_str_name();
            let metadata = [
                ("pod", pod.to_string()),
                ("node", node.to_string()),
                ("refusal", refusal.trim_start_matches("REFUSAL_REASON_").to_owned()),
                ("evictionMayHelp", cause.eviction_may_help().to_string()),
                ("reserved", reserved.to_string()),
            ];
            let metadata = metadata.map(|(key, value)| (key.to_owned(), value)).into();
            detailed(
                Code::FailedPrecondition,
                ErrorReason::DoesNotFit,
                &message,
                metadata,
                ErrorDetails::new(),
            )
        }
        ReserveError::Reserved { .. } | ReserveError::Assigned { .. } => {
            failure(Code::AlreadyExists, ErrorReason::PlacedElsewhere, message)
        }
        ReserveError::Repeated(pod) => invalid("placements", format!("has pod {pod} twice")),
        ReserveError::Full => failure(Code::ResourceExhausted, ErrorReason::LimitExceeded, message),
    }
}

impl From<BindError> for Status {
    fn from(error: BindError) -> Self {
        match error {
            BindError::Failed(steps) => {
                let failed = steps.iter().filter_map(|(claim, step)| match step {
                    Step::Failed(why) => Some(format!("claim {claim} cannot be bound: {why}")),
                    _ => None,
                });
                let message = failed.collect::<Vec<_>>().join("; ");
                detailed(
                    Code::Aborted,
                    ErrorReason::BindFailed,
                    &message,
                    HashMap::new(),
                    report(steps),
                )
            }
            BindError::TimedOut(steps, trouble) => {
                let pending = steps.iter().filter(|(_, step)| !matches!(step, Step::Bound(_)));
                let pending: Vec<_> = pending.map(|(claim, _)| claim.as_str()).collect();
                let trouble = trouble.map(|error| format!(" ({error})")).unwrap_or_default();
                let message =
                    format!("the bind timed out{trouble}; still not bound: {}", pending.join(", "));
                detailed(
                    Code::DeadlineExceeded,
                    ErrorReason::BindTimedOut,
                    &message,
                    HashMap::new(),
                    report(steps),
                )
            }
            BindError::Ended => {
                let message = "the bind was given up: it was released, or the pod was deleted or placed elsewhere";
                failure(Code::Aborted, ErrorReason::BindFailed, message)
            }
        }
    }
}

/// How each claim stood, the failed ones first, for as many as fit.
fn report(mut steps: Vec<(Key, Step)>) -> ErrorDetails {
    steps.sort_by_key(|(_, step)| {
        (!matches!(step, Step::Failed(_)), matches!(step, Step::Bound(_)))
    });
    let (mut details, mut bytes) = (ErrorDetails::new(), 0);
    for (claim, step) in steps {
        let (state, description) = match step {
            Step::Failed(why) => ("FAILED", why),
            Step::Write | Step::Wait => ("PENDING", "not bound yet".to_owned()),
            Step::Bound(volume) => ("BOUND", format!("bound to {volume}")),
        };
        let description = clip(&description, MOST_REPORT_BYTES / 4);
        bytes += state.len() + claim.len() + description.len();
        if bytes > MOST_REPORT_BYTES {
            break;
        }
        details.add_precondition_failure_violation(state, claim.as_str(), description);
    }
    details
}
