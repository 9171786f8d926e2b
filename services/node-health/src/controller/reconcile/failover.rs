//! Reads what the state machine asks for, and does what it decides.

use std::sync::Arc;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, ObjectReference};
use kube::Api;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use moorage_model::text::{causes, clip, printable};
use moorage_node_health_core::failover::brake::Brake;
use moorage_node_health_core::failover::machine::{self, Action, Need, StateMachine};
use moorage_node_health_core::failover::status::{Failover, Step};
use moorage_node_health_core::live::{LiveNode, Pod};
use moorage_node_health_core::proof::evidence::{Proof, Source};
use moorage_node_health_core::record::{Record, Status};
use moorage_node_health_core::taint;
use moorage_runtime::cluster::{ApiError, request};
use moorage_runtime::events::{Notice, Severity};
use moorage_runtime::readiness::Condition;
use serde_json::Value;

use crate::controller::context::Context;
use crate::controller::live;
use crate::controller::reconciler::{Next, NodeReconciler};
use crate::controller::store::Written;

const DELETES_AT_ONCE: usize = 8;

pub async fn round(reconciler: &NodeReconciler<'_>) -> Result<Next, ApiError> {
    let mut soonest = None;
    for record in reconciler.context.view(&reconciler.node).records {
        let outcome = step(reconciler, &record.name).await;
        match &outcome {
            Err(error) => {
                reconciler.context.failover_guard.set(Condition::Degraded(error.to_string()))
            }
            Ok(Next::Again) => reconciler.context.failover_guard.set(Condition::Ready),
            Ok(Next::Wait(_)) => false,
        };
        match outcome? {
            Next::Again => return Ok(Next::Again),
            Next::Wait(until) => soonest = soonest.into_iter().chain(until).min(),
        }
    }
    Ok(Next::Wait(soonest))
}

/// The live reads of one step.
#[derive(Default)]
struct Reads {
    live: Option<LiveNode>,
    pods: Option<Vec<Pod>>,
}

async fn step(reconciler: &NodeReconciler<'_>, name: &str) -> Result<Next, ApiError> {
    let (context, node) = (reconciler.context, &*reconciler.node);
    let (mut reads, mut admission, mut basis) = (Reads::default(), None, None);
    let (record, action) = loop {
        let Some(record) = context.state().failures.get(name).cloned() else {
            return Ok(Next::Wait(None));
        };
        // A proof must be checked against reads that are later than it.
        if basis.replace(record.status.failover.clone()).as_ref() != Some(&record.status.failover) {
            reads = Reads::default();
        }
        match decide(reconciler, &record, &reads) {
            Ok(action) => break (record, action),
            Err(_) if admission.is_none() && may_be_admitted(&record) => {
                admission = Some(context.admission.lock().await);
            }
            Err(need) => {
                if need == Need::Pods {
                    let pods = live::pods(&context.cluster, node).await?;
                    reads.pods = Some(pods.into_iter().map(Pod::from).collect());
                }
                reads.live = Some(live::node_with_lease(&context.cluster, node).await?);
            }
        }
    };
    let live = reads.live.unwrap_or_default();
    match action {
        Action::Wait(until) => return Ok(Next::Wait(until)),
        Action::Record(failover) => {
            // Many nodes may be noting that they are held, which must not delay one that is not.
            let _permit = if failover.step == Step::Waiting {
                drop(admission);
                Some(context.record_permits.acquire().await)
            } else {
                None
            };
            write(context, &record, *failover).await?;
        }
        Action::PowerOff => power_off(reconciler, &record, &live).await?,
        Action::Taint => {
            let patch = taint::adding(&live.object, &record.name, Timestamp::now());
            patch_node(context, node, patch).await?;
        }
        Action::Release(pods) => release(context, &record, pods).await?,
        Action::Untaint => {
            patch_node(context, node, taint::removing(&live.object)).await?;
        }
    }
    Ok(Next::Again)
}

fn may_be_admitted(record: &Record) -> bool {
    matches!(record.step(), None | Some(Step::Waiting | Step::DryRun))
}

fn decide(reconciler: &NodeReconciler<'_>, record: &Record, reads: &Reads) -> Result<Action, Need> {
    let (context, now) = (reconciler.context, Timestamp::now());
    let view = context.view(&reconciler.node);
    let tracked = view.tracked.as_ref();
    let brake = Brake::read(&context.state(), now);
    let machine = StateMachine {
        settings: &context.failover,
        record,
        tracked,
        deadline: tracked.map_or(Timestamp::MAX, |tracked| view.deadline(tracked, &context.policy)),
        volumes: &reconciler.volumes(),
        brake,
        live: reads.live.as_ref(),
        pods: reads.pods.as_deref(),
        now,
    };
    machine.next()
}

async fn write(context: &Context, record: &Record, failover: Failover) -> Result<(), ApiError> {
    let status = Status { failover: Some(failover.clone()), ..record.status.clone() };
    if context.update_record(record, &status).await? == Written::Conflict {
        return Ok(());
    }
    let (node, step) = (&record.spec.node_name, failover.step);
    tracing::info!(node, record = record.name, ?step, note = failover.message, "failover");
    if record.step() != Some(step) {
        context.counters.stepped(step);
        if let Some(notice) = notice(record, &failover)
            && let Err(error) = context.recorder.record(&notice).await
        {
            tracing::warn!(node, %error, "cannot record the failover's Event on the Node");
        }
    }
    Ok(())
}

/// The Event on the Node for a step that has just been recorded. The record is the full account.
fn notice(record: &Record, failover: &Failover) -> Option<Notice> {
    let (severity, reason, message) = match failover.step {
        Step::Releasing => {
            (Severity::Warning, "FailoverStarted", "proven to be off; its volumes are being moved")
        }
        Step::Halted => (Severity::Warning, "FailoverHalted", &*failover.message),
        Step::Done => (Severity::Normal, "FailoverEnded", &*failover.message),
        Step::DryRun => (Severity::Normal, "FailoverDryRun", &*failover.message),
        _ => return None,
    };
    let about = ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Node".into()),
        name: Some(record.spec.node_name.clone()),
        uid: Some(record.spec.node_uid.clone()),
        ..ObjectReference::default()
    };
    let message = format!("{message} (NodeFailure {})", record.name);
    Some(Notice { about, severity, reason, message, occasion: failover.step_time().to_string() })
}

async fn power_off(
    reconciler: &NodeReconciler<'_>,
    record: &Record,
    live: &LiveNode,
) -> Result<(), ApiError> {
    let (context, node) = (reconciler.context, &*reconciler.node);
    let Some(webhook) = &context.webhook else { return Ok(()) };
    let is_asking =
        |other: &Arc<Record>| other.name == record.name && other.step() == Some(Step::PoweringOff);
    tracing::warn!(node, provider_id = &*live.node.provider_id, "asking the webhook to power off");
    let answer = tokio::select! {
        answer = webhook.power_off(record, &live.node.provider_id) => answer,
        // An operator's fence does not wait for a webhook that hangs.
        () = reconciler.until(|view| !view.records.iter().any(is_asking)) => return Ok(()),
    };
    let answer = match answer {
        // What the kubelet sent before it lost power is no sign of life, so look only now.
        Ok(()) => {
            let live = live::node_with_lease(&context.cluster, node).await?;
            Ok(Proof::new(Source::Webhook, Timestamp::now(), &live))
        }
        Err(error) => {
            let cause = clip(&printable(&causes(&error)), 300).into_owned();
            tracing::warn!(node, cause, "the webhook gave no proof");
            context.counters.webhook_failures.inc();
            Err(cause)
        }
    };
    let now = Timestamp::now();
    let note = |status: &mut Status| {
        status.failover = status.failover.take().map(|old| old.answered(answer.clone(), now));
    };
    context.amend_record(&record.name, note).await
}

/// One pod that cannot be deleted holds up no other.
async fn release(context: &Context, record: &Record, pods: Vec<Pod>) -> Result<(), ApiError> {
    let deletions = stream::iter(pods).map(|pod| force_delete(context, record, pod));
    deletions.buffer_unordered(DELETES_AT_ONCE).collect::<Vec<_>>().await.into_iter().collect()
}

/// Deletes `pod`, unless the proof or the taint has gone; the next step then records that.
async fn force_delete(context: &Context, record: &Record, pod: Pod) -> Result<(), ApiError> {
    let node = &record.spec.node_name;
    let live = live::node_with_lease(&context.cluster, node).await?;
    let latest = context.state().failures.get(&record.name).cloned();
    if !latest.is_some_and(|latest| machine::may_release(&latest, &live)) {
        return Ok(());
    }
    let only_this = Preconditions { uid: Some(pod.uid), resource_version: None };
    let params = DeleteParams::default().grace_period(0).preconditions(only_this);
    let pods = Api::<core::Pod>::namespaced(context.cluster.client(), &pod.namespace);
    match request(pods.delete(&pod.name, &params)).await {
        Ok(_) => {
            context.counters.pods_deleted.inc();
            tracing::warn!(node, namespace = pod.namespace, pod = pod.name, "force-deleted a pod");
            Ok(())
        }
        Err(error) if error.is_not_found() || error.is_conflict() => Ok(()),
        Err(error) => Err(error),
    }
}

/// Sends a patch from [`taint`].
pub async fn patch_node(context: &Context, node: &str, patch: Value) -> Result<Written, ApiError> {
    let nodes = Api::<core::Node>::all(context.cluster.client());
    match request(nodes.patch(node, &PatchParams::default(), &Patch::Merge(patch))).await {
        Ok(_) => Ok(Written::Stored),
        Err(error) if error.is_not_found() || error.is_conflict() => Ok(Written::Conflict),
        Err(error) => Err(error),
    }
}
