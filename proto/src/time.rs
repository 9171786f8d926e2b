//! Conversions between protobuf's well-known time types and Rust's.

use std::time::Duration;

use jiff::Timestamp;

/// `time` as protobuf has it, with nanoseconds that count forward also before 1970.
pub fn timestamp(time: Timestamp) -> prost_types::Timestamp {
    prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() }
        .normalized()
}

/// The instant that `time` names, unless it is out of range.
pub fn from_timestamp(time: prost_types::Timestamp) -> Option<Timestamp> {
    Timestamp::new(time.seconds, time.nanos).ok()
}

/// `span` as protobuf has it, capped at the 10,000 years that protobuf allows.
pub fn duration(span: Duration) -> prost_types::Duration {
    const LONGEST: u64 = 315_576_000_000;
    prost_types::Duration {
        seconds: span.as_secs().min(LONGEST).cast_signed(),
        nanos: span.subsec_nanos().cast_signed(),
    }
}
