//! An operator's requests: fence and unfence. Both are stored before they are answered.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use moorage_model::Name;
use moorage_node_health_core::episode::{Decision, NodeView};
use moorage_node_health_core::failover::status::{Failover, PowerOff, Step};
use moorage_node_health_core::live::LiveNode;
use moorage_node_health_core::node::OPT_OUT;
use moorage_node_health_core::proof::operator;
use moorage_node_health_core::record::{Cause, Record, Status};
use moorage_node_health_core::settings::Mode;
use moorage_node_health_core::taint::{self, OUT_OF_SERVICE, OutOfService};
use moorage_node_health_core::volumes::NodeVolumes;
use moorage_runtime::cluster::ApiError;
use moorage_runtime::readiness::Stale;
use tokio::time::{Instant, sleep};

use super::context::Context;
use super::live;
use super::reconcile::record;
use super::reconciler::Next;
use super::store::Written;

/// How long a request waits for the watch to show the Node as it is.
const WATCH_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_millis(10);

/// Why a request was not carried out.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("failover is off; start node-health with --failover")]
    Off,
    #[error("there is no node {0:?}")]
    Unknown(Name),
    #[error(
        "node {0} is Ready, and a Ready node is never fenced; if it has just lost power, wait until Kubernetes notices"
    )]
    Ready(Name),
    #[error("node {0} has opted out of failover with {key}={value}", key = OPT_OUT.0, value = OPT_OUT.1)]
    OptedOut(Name),
    #[error(
        "node {0} is deleted, so it cannot be tainted; start node-health with --failover-deleted-nodes to fence it through a stand-in Node"
    )]
    Deleted(Name),
    #[error("node {0} is deleted, and no volume is left on it")]
    Removed(Name),
    #[error("there is nothing to power a node off with; start node-health with --failover-webhook")]
    NoWebhook,
    #[error(
        "node {0} is already fenced, and was not powered off now; if it may be running, power it off at its BMC or cloud, or unfence it and try again"
    )]
    AlreadyFenced(Name),
    #[error("node {0} has no failover and no taint of Moorage's")]
    NotFenced(Name),
    #[error(
        "Moorage did not add the taint on node {0}; to remove it: kubectl taint node {0} {OUT_OF_SERVICE}-"
    )]
    ForeignTaint(Name),
    #[error("node {0} or its failover changed during the call; check it and try again")]
    Changed(Name),
    #[error("the view of the cluster is stale")]
    Stale(Stale),
    #[error(transparent)]
    Api(#[from] ApiError),
}

/// What an operator says of a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    /// It is off.
    IsOff,
    /// The webhook is to switch it off.
    SwitchOff,
}

/// Records `user`'s proof or request, declaring `node` failed first if it is not yet.
pub async fn fence(
    context: &Context,
    node: &Name,
    user: &str,
    power: Power,
) -> Result<Arc<Record>, Refusal> {
    if context.failover.mode == Mode::Off {
        return Err(Refusal::Off);
    } else if power == Power::SwitchOff && context.webhook.is_none() {
        return Err(Refusal::NoWebhook);
    }
    check_known(context, node)?;
    let live = live::node_with_lease(&context.cluster, node).await?;
    let now = context.clock.now();
    let record = match &live.node {
        real if real.is_real() && live.ready => return Err(Refusal::Ready(node.clone())),
        real if real.opted_out => return Err(Refusal::OptedOut(node.clone())),
        real if real.is_real() => declare_failed(context, node, &live).await?,
        _ if context.failover.deleted_nodes => record_of_deletion(context, node).await?,
        _ => return Err(Refusal::Deleted(node.clone())),
    };
    let name = &record.name;
    let is_late = AtomicBool::new(false);
    let give = |status: &mut Status| {
        if status.end_time.is_none() {
            let failover = status.failover.take().unwrap_or_default();
            is_late.store(!failover.needs_proof(), Ordering::Relaxed);
            status.failover = Some(own(
                context,
                match power {
                    Power::IsOff => {
                        failover.fenced(operator::proof(user, &context.failover, &live, now))
                    }
                    Power::SwitchOff => {
                        failover.asked_to_power_off(PowerOff { user: user.into(), time: now })
                    }
                },
            ));
        }
    };
    // A failover that is past needing this gets no write, which would show that we remember it wrongly.
    context.load_record(name).await?;
    context.amend_record(name, give).await?;
    if power == Power::SwitchOff && is_late.into_inner() {
        return Err(Refusal::AlreadyFenced(node.clone()));
    }
    let took = |record: &Arc<Record>| {
        record.is_open() && !matches!(record.step(), None | Some(Step::Untainting | Step::Other))
    };
    let stored = context.state().failures.get(name).cloned();
    let stored = stored.filter(took).ok_or_else(|| Refusal::Changed(node.clone()))?;
    tracing::warn!(node = &**node, user, record = name, ?power, "fencing");
    Ok(stored)
}

/// An operator's request takes a failover over from another installation, which may be gone.
fn own(context: &Context, failover: Failover) -> Failover {
    Failover { installation: Some(context.failover.installation.clone()), ..failover }
}

/// The open record of a Node that is deleted, which the node's reconciler writes.
async fn record_of_deletion(context: &Context, node: &Name) -> Result<Arc<Record>, Refusal> {
    let give_up = Instant::now() + WATCH_TIMEOUT;
    while Instant::now() < give_up {
        let view = context.view(node);
        match view.open() {
            _ if view.tracked.is_some() || view.deletion.is_some() => {}
            Some(record) if record.status.last_seen.as_ref().is_some_and(|it| it.opted_out) => {
                return Err(Refusal::OptedOut(node.clone()));
            }
            Some(record) if record.status.cause == Cause::Deleted => return Ok(record.clone()),
            None if !view.missing => return Err(Refusal::Removed(node.clone())),
            _ => {}
        }
        sleep(PAUSE).await;
    }
    Err(Refusal::Changed(node.clone()))
}

/// The record of the episode that `live` shows.
async fn declare_failed(
    context: &Context,
    node: &Name,
    live: &LiveNode,
) -> Result<Arc<Record>, Refusal> {
    let give_up = Instant::now() + WATCH_TIMEOUT;
    while Instant::now() < give_up {
        let view = NodeView { proven_off: true, ..context.view(node) };
        let is_as_seen = |record: &&Arc<Record>| {
            record.spec.node_uid == *live.node.uid && record.status.reading == live.node.reading
        };
        if let Some(record) = view.current_failure().filter(is_as_seen) {
            return Ok(record.clone());
        }
        let watched = view.tracked.as_ref().map(|tracked| tracked.node.reading);
        let next = match view.next(&NodeVolumes::Unavailable, &context.policy, context.clock.now())
        {
            Decision::Wait(until) => Next::Wait(until),
            // The request is about the node as it was seen, not about a later failure.
            _ if watched != Some(live.node.reading) => Next::Wait(None),
            decision => record::apply(context, &view, decision).await?,
        };
        if next != Next::Again {
            sleep(PAUSE).await;
        }
    }
    Err(Refusal::Changed(node.clone()))
}

/// Calls off every failover of `node` and removes our taint. Returns the taint as it was found.
pub async fn unfence(context: &Context, node: &Name, user: &str) -> Result<OutOfService, Refusal> {
    let view = check_known(context, node)?;
    let read = || async { live::node(&context.cluster, node).await.map(Option::unwrap_or_default) };
    let found = OutOfService::of(&read().await?);
    let unfinished: Vec<_> = view.records.iter().filter(|r| r.is_failing_over()).collect();
    match (&found, unfinished.is_empty()) {
        (OutOfService::Absent, true) => return Err(Refusal::NotFenced(node.clone())),
        (OutOfService::Foreign(_), true) => return Err(Refusal::ForeignTaint(node.clone())),
        _ => tracing::warn!(node = &**node, user, "unfencing"),
    }
    let now = context.clock.now();
    for record in unfinished {
        let call_off = |status: &mut Status| {
            status.failover =
                status.failover.take().map(|failover| own(context, failover.unfenced(user, now)));
        };
        context.amend_record(&record.name, call_off).await?;
    }
    // The node's reconciler would do this too, but not for a taint whose record someone has deleted.
    let give_up = Instant::now() + WATCH_TIMEOUT;
    while Instant::now() < give_up {
        let object = read().await?;
        if OutOfService::of(&object).owner().is_none()
            || context.patch_node(node, taint::removing(&object)).await? == Written::Stored
        {
            return Ok(found);
        }
    }
    Err(Refusal::Changed(node.clone()))
}

/// Only a name that Kubernetes has shown us goes into a request's path.
fn check_known(context: &Context, node: &Name) -> Result<NodeView, Refusal> {
    if let Some(stale) = context.readiness.stale() {
        return Err(Refusal::Stale(stale));
    }
    let view = context.view(node);
    if view.tracked.is_none() && view.is_idle() {
        return Err(Refusal::Unknown(node.clone()));
    }
    Ok(view)
}
