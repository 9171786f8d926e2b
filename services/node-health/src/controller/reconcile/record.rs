//! Carries out the decisions about a node's episodes.
//!
//! A watch can be dead for a while before it is known to be stale, so each decision is checked
//! against the live Node before it is written.

use std::time::Duration;

use jiff::Timestamp;
use moorage_runtime::cluster::ApiError;

use crate::context::Context;
use crate::episode::{Case, Decision, after};
use crate::leader::{Desk, Next};
use crate::live;
use crate::node::Node;
use crate::record::{Phase, Record, Status};
use crate::store::Written;

/// The watch's catching up is news in itself, unless the Node changes back meanwhile.
const RECHECK: Duration = Duration::from_secs(1);

pub async fn round(desk: &Desk<'_>) -> Result<Next, ApiError> {
    let context = desk.context;
    let decide = || {
        let mut case = context.case(&desk.node);
        let trusted = |member| context.failover.shutdown_proof(member).is_some();
        case.proven_off = case.member.as_ref().is_some_and(trusted);
        let decision = case.next(&desk.survey(), &context.policy, Timestamp::now());
        (case, decision)
    };
    if let (_, Decision::Wait(until)) = decide() {
        return Ok(Next::Wait(until));
    }
    let _turn = context.record_turns.acquire().await;
    let (case, decision) = decide();
    carry_out(context, &case, decision).await
}

/// Writes `decision`, if the Node is still as `case` has it.
pub async fn carry_out(
    context: &Context,
    case: &Case,
    decision: Decision,
) -> Result<Next, ApiError> {
    let live = live::node(&context.cluster, &case.name).await?.as_ref().map(Node::from);
    let gist = |node: &Node| (node.uid.clone(), node.reading);
    if live.as_ref().map(gist) != case.member.as_ref().map(|member| gist(&member.node)) {
        return Ok(Next::Wait(Some(after(Timestamp::now(), RECHECK))));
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
