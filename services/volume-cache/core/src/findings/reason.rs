//! The spellings of a finding's reason.

use moorage_proto::volumecache::v1::FindingReason;

const PREFIX: &str = "FINDING_REASON_";

pub fn all() -> impl Iterator<Item = FindingReason> {
    (1..).map_while(|number| FindingReason::try_from(number).ok())
}

pub fn is_parent(reason: FindingReason) -> bool {
    use FindingReason::*;
    matches!(reason, ZoneDown | NodeDown | DriverFailing | ProvisionerFailing)
}

/// As metrics and logs have it, such as `mount_failed`.
pub fn label(reason: FindingReason) -> String {
    reason.as_str_name().trim_start_matches(PREFIX).to_lowercase()
}

/// Reads a reason as a table, a metric or JSON spells it.
pub fn parse(word: &str) -> Option<FindingReason> {
    fn letters(text: &str) -> impl Iterator<Item = u8> {
        let bytes = text.trim_start_matches(PREFIX).bytes();
        bytes.filter(|byte| !b"_-".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    all().find(|reason| letters(reason.as_str_name()).eq(letters(word)))
}
