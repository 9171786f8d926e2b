//! Arithmetic on times.

use std::time::Duration;

use jiff::Timestamp;

/// `time` plus `span`, or the end of time.
pub fn after(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}
