//! Records the Events that a node's episodes owe.

use futures::future::join_all;
use k8s_openapi::api::core::v1::ObjectReference;
use moorage_node_health_core::recipients::{self, DueEvent, NODE_RECOVERED};
use moorage_node_health_core::record::{Kind, Record};
use moorage_node_health_core::volumes::NodeVolumes;
use moorage_runtime::cluster::ApiError;
use moorage_runtime::events::{Notice, Severity};
use moorage_runtime::readiness::Condition;

use crate::controller::context::Context;
use crate::controller::reconciler::{Next, NodeReconciler};

pub async fn round(reconciler: &NodeReconciler<'_>) -> Result<Next, ApiError> {
    let context = reconciler.context;
    if let (Some(record), NodeVolumes::Known(on_node)) =
        (context.view(&reconciler.node).current_failure(), reconciler.volumes())
    {
        let present = recipients::of(&on_node, &context.policy.drivers);
        let _permit = context.record_permits.acquire().await;
        context
            .amend_record(&record.name, |status| {
                if status.end_time.is_none() {
                    recipients::add(status, &present);
                }
            })
            .await?;
    }
    // Oldest first, so that a recovery comes before the next failure. An Event that is refused
    // holds up no other. Each write to a record brings the next round.
    let mut outcome = Ok(Next::Wait(None));
    for record in context.view(&reconciler.node).records {
        if let Err(error) = send_due(context, &record).await {
            outcome = Err(error);
        }
    }
    outcome
}

async fn send_due(context: &Context, record: &Record) -> Result<(), ApiError> {
    let events = recipients::due(record);
    let outcomes = join_all(events.iter().map(|event| send(context, record, event))).await;
    let sent: Vec<_> = events.iter().zip(&outcomes).filter(|(_, sent)| sent.is_ok()).collect();
    if !sent.is_empty() {
        let _permit = context.record_permits.acquire().await;
        context
            .amend_record(&record.name, |status| {
                for (event, _) in &sent {
                    recipients::mark(status, event);
                }
            })
            .await?;
    }
    outcomes.into_iter().collect()
}

async fn send(context: &Context, record: &Record, event: &DueEvent<'_>) -> Result<(), ApiError> {
    let DueEvent { uid, recipient, reason, ref message } = *event;
    let kind = if recipient.kind == Kind::Pod { "Pod" } else { "PersistentVolumeClaim" };
    let about = ObjectReference {
        api_version: Some("v1".into()),
        kind: Some(kind.into()),
        namespace: Some(recipient.namespace.clone()),
        name: Some(recipient.name.clone()),
        uid: Some(uid.into()),
        ..ObjectReference::default()
    };
    let severity = if reason == NODE_RECOVERED { Severity::Normal } else { Severity::Warning };
    let (message, occasion) = (message.clone(), record.name.clone());
    let notice = &Notice { about, severity, reason, message, occasion };
    let _permit = context.event_permits.acquire().await;
    let outcome = context.recorder.record(notice).await;
    match &outcome {
        Ok(()) => {
            context.counters.event_recorded(notice.reason);
            context.event_guard.set(Condition::Ready)
        }
        Err(error) => context.event_guard.set(Condition::Degraded(error.to_string())),
    };
    outcome
}
