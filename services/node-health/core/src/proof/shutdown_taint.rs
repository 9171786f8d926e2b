//! The cloud provider's shutdown taint as a proof.
//!
//! The taint can outlast the shutdown that it was added for. So it counts only if it came while the
//! node was down, and the kubelet has been silent since.

use std::ops::RangeInclusive;

use jiff::Timestamp;

use super::evidence::{Proof, RENEWED, REPORTED};
use crate::live::LiveNode;
use crate::node::Node;
use crate::settings::{Mode, Settings};

/// Whether the taint is taken as proof for `node`.
pub fn is_trusted(settings: &Settings, node: &Node) -> bool {
    settings.mode != Mode::Off && settings.shutdown_taint && !node.opted_out
}

/// When the watch showed the taint arrive, given the Node's previous version and its answer.
pub fn arrival(
    before: Option<(&Node, Option<Timestamp>)>,
    node: &Node,
    now: Timestamp,
) -> Option<Timestamp> {
    let (before, arrival) = before.filter(|_| node.shut_down)?;
    let silent = node.reading.follows_in_silence(&before.reading) && before.boot_id == node.boot_id;
    if before.shut_down { arrival.filter(|_| silent) } else { Some(now) }
}

/// When the taint came, if that was during the node's `downtime`.
pub fn fresh_since(
    node: &Node,
    arrival: Option<Timestamp>,
    downtime: RangeInclusive<Timestamp>,
) -> Option<Timestamp> {
    node.shutdown_time.or(arrival).filter(|time| !node.is_ready() && downtime.contains(time))
}

/// What voids this kind of proof alone.
pub(super) fn fault(proof: &Proof, live: &LiveNode) -> Option<&'static str> {
    // The taint is older than our first look at the node, so here clocks must be compared.
    let is_later = |time: Option<Timestamp>| time.is_some_and(|time| time > proof.time);
    if !live.node.shut_down {
        Some("the cloud provider's shutdown taint is gone")
    } else if is_later(live.renewal) {
        Some(RENEWED)
    } else {
        is_later(live.heartbeat).then_some(REPORTED)
    }
}
