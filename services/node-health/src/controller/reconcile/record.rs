//! Carries out the decisions about a node's episodes.
//!
//! A watch can be dead for a while before it is known to be stale, so each decision is checked
//! against the live Node before it is written.

use std::time::Duration;

use moorage_node_health_core::episode::{Decision, NodeView};
use moorage_node_health_core::node::Node;
use moorage_node_health_core::node_index::TrackedNode;
use moorage_node_health_core::record::{Phase, Record, Status};
use moorage_node_health_core::time::after;
use moorage_runtime::cluster::ApiError;

use crate::controller::context::Context;
use crate::controller::live;
use crate::controller::reconciler::{Next, NodeReconciler};
use crate::controller::store::Written;

/// The watch's catching up wakes the loop, unless the Node changes back meanwhile.
const RECHECK: Duration = Duration::from_secs(1);

pub async fn round(reconciler: &NodeReconciler<'_>) -> Result<Next, ApiError> {
    let context = reconciler.context;
    let decide = || {
        let mut view = context.view(&reconciler.node);
        let trusted = |tracked: &TrackedNode| tracked.shutdown_proof(&context.failover).is_some();
        view.proven_off = view.tracked.as_ref().is_some_and(trusted);
        let decision = view.next(&reconciler.volumes(), &context.policy, context.clock.now());
        (view, decision)
    };
    if let (_, Decision::Wait(until)) = decide() {
        return Ok(Next::Wait(until));
    }
    let _permit = context.record_permits.acquire().await;
    let (view, decision) = decide();
    apply(context, &view, decision).await
}

/// Writes `decision`, if the Node is still as `view` has it.
pub async fn apply(
    context: &Context,
    view: &NodeView,
    decision: Decision,
) -> Result<Next, ApiError> {
    let live = live::node(&context.cluster, &view.name)
        .await?
        .as_ref()
        .map(Node::from)
        .filter(Node::is_real);
    let gist = |node: &Node| (node.uid.clone(), node.reading);
    if live.as_ref().map(gist) != view.tracked.as_ref().map(|tracked| gist(&tracked.node)) {
        return Ok(Next::Wait(Some(after(context.clock.now(), RECHECK))));
    }
    match decision {
        Decision::Wait(until) => return Ok(Next::Wait(until)),
        Decision::Create(record) => {
            if context.create_record(&record).await? == Written::Stored {
                report(context, &record, &record.status);
            }
        }
        Decision::Update(record, status) => {
            let written = context.update_record(&record, &status).await?;
            if written == Written::Stored && status.phase != record.status.phase {
                report(context, &record, &status);
            }
        }
        Decision::Delete(record) => {
            context.delete_record(&record).await?;
        }
    }
    Ok(Next::Again)
}

fn report(context: &Context, record: &Record, status: &Status) {
    let (node, record) = (&record.spec.node_name, &record.name);
    match status.phase {
        Phase::Suspected => {}
        Phase::Failed => {
            context.counters.failed(status.cause);
            tracing::warn!(node, record, cause = ?status.cause, "node failed");
        }
        phase => tracing::info!(node, record, ?phase, "episode ended"),
    }
}
