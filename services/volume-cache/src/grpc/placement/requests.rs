//! Checks of the plain fields in placement requests.

use std::collections::HashSet;
use std::time::Duration;

use moorage_proto::volumecache::v1 as api;
use moorage_runtime::status::{ErrorReason, failure, invalid};
use moorage_volume_cache_core::placement::Rules;
use tonic::{Code, Status};

pub const MOST_PODS: usize = 1_000;
pub const MOST_PAIRS: usize = 1_000_000;
pub const MOST_VOLUMES: usize = 1_000;
const MOST_VICTIMS: usize = 10_000;
const LONGEST_SPAN: Duration = Duration::from_secs(3600);

pub fn at_most(what: &str, count: usize, most: usize) -> Result<(), Status> {
    if count <= most {
        return Ok(());
    }
    let message = format!("the request has {count} {what}; the limit is {most}");
    Err(failure(Code::ResourceExhausted, ErrorReason::LimitExceeded, message))
}

/// The rules that are asked for, if any are.
pub fn rules(asked: i32) -> Result<Option<Rules>, Status> {
    match api::PlacementRules::try_from(asked) {
        Ok(api::PlacementRules::Unspecified) => Ok(None),
        Ok(api::PlacementRules::Strict) => Ok(Some(Rules::Strict)),
        Ok(api::PlacementRules::Upstream) => Ok(Some(Rules::Upstream)),
        Err(_) => Err(invalid("rules", format!("is {asked}, which this server does not know"))),
    }
}

pub fn span(
    field: &str,
    given: Option<prost_types::Duration>,
    default: Duration,
) -> Result<Duration, Status> {
    let Some(given) = given else { return Ok(default) };
    let span =
        Duration::try_from(given).ok().filter(|span| !span.is_zero() && *span <= LONGEST_SPAN);
    span.ok_or_else(|| invalid(field, "must be more than 0 and at most 1 hour"))
}

pub fn check_victims(lists: &[api::Victims]) -> Result<(), Status> {
    at_most("victims", lists.iter().map(|list| list.pods.len().max(1)).sum(), MOST_VICTIMS)?;
    let mut nodes = HashSet::new();
    match lists.iter().position(|list| !nodes.insert(&list.node)) {
        Some(index) => Err(invalid(&format!("victims[{index}].node"), "has a list already")),
        None => Ok(()),
    }
}
