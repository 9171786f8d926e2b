//! An operator's requests: fence and unfence. Both are stored before they are answered.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use moorage_model::Name;
use moorage_node_health_core::episode::{Decision, NodeView};
use moorage_node_health_core::failover::status::Step;
use moorage_node_health_core::live::LiveNode;
use moorage_node_health_core::node::OPT_OUT;
use moorage_node_health_core::proof::operator;
use moorage_node_health_core::record::{Record, Status};
use moorage_node_health_core::settings::Mode;
use moorage_node_health_core::taint::{self, OUT_OF_SERVICE, OutOfService};
use moorage_node_health_core::volumes::NodeVolumes;
use moorage_runtime::cluster::ApiError;
use moorage_runtime::readiness::Stale;
use tokio::time::{Instant, sleep};

use super::context::Context;
use super::live;
use super::reconcile::failover::patch_node;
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
        "node {0} is deleted, so it cannot be tainted; Kubernetes itself removes its pods and then detaches its volumes"
    )]
    Deleted(Name),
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

/// Records `user`'s word that `node` is off, declaring it failed first if it is not yet.
pub async fn fence(context: &Context, node: &Name, user: &str) -> Result<Arc<Record>, Refusal> {
    if context.failover.mode == Mode::Off {
        return Err(Refusal::Off);
    }
    check_known(context, node)?;
    let live = live::node_with_lease(&context.cluster, node).await?;
    if live.node.uid.is_empty() {
        return Err(Refusal::Deleted(node.clone()));
    } else if live.ready {
        return Err(Refusal::Ready(node.clone()));
    } else if live.node.opted_out {
        return Err(Refusal::OptedOut(node.clone()));
    }
    let proof = operator::proof(user, &context.failover, &live, Timestamp::now());
    let name = declare_failed(context, node, &live).await?.name.clone();
    let give_proof = |status: &mut Status| {
        if status.end_time.is_none() {
            status.failover =
                Some(status.failover.take().unwrap_or_default().fenced(proof.clone()));
        }
    };
    context.amend_record(&name, give_proof).await?;
    let record = context.state().failures.get(&name).cloned();
    let took = |record: &Arc<Record>| {
        record.is_open() && !matches!(record.step(), None | Some(Step::Untainting | Step::Other))
    };
    let record = record.filter(took).ok_or_else(|| Refusal::Changed(node.clone()))?;
    tracing::warn!(node = &**node, user, record = name, "vouched to be powered off");
    Ok(record)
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
        let next = match view.next(&NodeVolumes::Unavailable, &context.policy, Timestamp::now()) {
            Decision::Wait(until) => Next::Wait(until),
            // The word is about the node as it was seen, not about a later failure.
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
    let now = Timestamp::now();
    for record in unfinished {
        let call_off = |status: &mut Status| {
            status.failover = status.failover.take().map(|failover| failover.unfenced(user, now));
        };
        context.amend_record(&record.name, call_off).await?;
    }
    // The node's reconciler would do this too, but not for a taint whose record someone has deleted.
    let give_up = Instant::now() + WATCH_TIMEOUT;
    while Instant::now() < give_up {
        let object = read().await?;
        if OutOfService::of(&object).owner().is_none()
            || patch_node(context, node, taint::removing(&object)).await? == Written::Stored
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
