//! The cloud provider's shutdown taint as a proof.
//!
//! The taint can outlast the shutdown that it was added for. So it counts only if this leader saw
//! it come while the node was down, and the kubelet has been silent since. Its `timeAdded` is by
//! another machine's clock, and is not read.

use jiff::Timestamp;

use super::evidence::{Proof, Source};
use crate::live::{Heartbeats, LiveNode};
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
    let (before, arrival) = before.filter(|_| node.shut_down && !node.is_ready())?;
    let silent = node.reading.follows_in_silence(&before.reading) && before.boot_id == node.boot_id;
    if before.shut_down { arrival.filter(|_| silent) } else { Some(now) }
}

/// The proof by a taint that came at `arrival`, when the kubelet's heartbeats were `baseline`.
pub fn proof(
    arrival: Timestamp,
    baseline: Heartbeats,
    settings: &Settings,
    live: &LiveNode,
) -> Proof {
    Proof {
        dry_run: settings.mode == Mode::DryRun,
        heartbeat_time: baseline.status,
        lease_renew_time: baseline.lease,
        ..Proof::new(Source::ShutdownTaint, arrival, live)
    }
}

/// What voids this kind of proof alone.
pub(super) fn fault(live: &LiveNode) -> Option<&'static str> {
    (!live.node.shut_down).then_some("the cloud provider's shutdown taint is gone")
}
