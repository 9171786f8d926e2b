//! Reads what the state machine asks for, and does what it decides.

use std::sync::Arc;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{self as core, ObjectReference};
use kube::Api;
use kube::api::{DeleteParams, PostParams, Preconditions};
use moorage_model::text::{causes, clip, printable};
use moorage_node_health_core::failover::brake::Brake;
use moorage_node_health_core::failover::machine::{self, Action, Need, StateMachine};
use moorage_node_health_core::failover::status::{Failover, Step};
use moorage_node_health_core::live::{LiveNode, Pod};
use moorage_node_health_core::proof::evidence::{Proof, Source};
use moorage_node_health_core::proof::webhook::Target;
use moorage_node_health_core::recipients::FAILOVER_HALTED;
use moorage_node_health_core::record::{Record, Status};
use moorage_node_health_core::settings::Mode;
use moorage_node_health_core::volumes::Mobility;
use moorage_node_health_core::{stand_in, taint};
use moorage_runtime::cluster::{ApiError, request};
use moorage_runtime::events::{Notice, Severity};
use moorage_runtime::readiness::Condition;

use crate::controller::context::Context;
use crate::controller::reconciler::{Next, NodeReconciler};
use crate::controller::store::{Written, written};
use crate::controller::{live, mobility};

const DELETES_AT_ONCE: usize = 8;

pub async fn round(reconciler: &NodeReconciler<'_>) -> Result<Next, ApiError> {
    read_baseline(reconciler).await?;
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

/// Reads the heartbeats of a node that has gone down, so that a later change shows without a clock.
async fn read_baseline(reconciler: &NodeReconciler<'_>) -> Result<(), ApiError> {
    let (context, node) = (reconciler.context, &reconciler.node);
    let tracked =
        context.view(node).tracked.filter(|it| it.downtime.is_some() && it.baseline.is_none());
    if let Some(tracked) = tracked.filter(|_| context.failover.mode != Mode::Off) {
        let _permit = context.read_permits.acquire().await;
        let heartbeats = live::node_with_lease(&context.cluster, node).await?.heartbeats;
        context.change(|state| state.nodes.set_baseline(node, &tracked, heartbeats));
    }
    Ok(())
}

/// The reads of one step.
#[derive(Default)]
struct Reads {
    live: Option<LiveNode>,
    pods: Option<Vec<Pod>>,
    mobility: Option<Mobility>,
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
            Err(Need::Mobility) => {
                // It may take a while, so it holds up no other node, and the Node is read again.
                (admission, reads.live) = (None, None);
                reads.mobility = Some(mobility::ask(context, &record, &reconciler.volumes()).await);
            }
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
    let last_seen = machine::last_seen(&record, &context.view(&reconciler.node));
    let mark = taint::Mark {
        record: &record.name,
        boot_id: if live.node.is_real() { &live.node.boot_id } else { &last_seen.boot_id },
        hold_down: context.failover.hold_down,
        now: context.clock.now(),
    };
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
        Action::PowerOff => power_off(reconciler, &record).await?,
        Action::Taint => {
            context.patch_node(node, taint::adding(&live.object, &mark)).await?;
        }
        Action::CreateStandIn => {
            let manifest = stand_in::manifest(node, &mark);
            let manifest = serde_json::from_value(manifest).map_err(kube::Error::SerdeError)?;
            let nodes = Api::<core::Node>::all(context.cluster.client());
            if written(request(nodes.create(&PostParams::default(), &manifest)).await)?
                == Written::Stored
            {
                tracing::warn!(node, "created a stand-in for the deleted Node");
            }
        }
        Action::Release(pods) => release(context, &record, pods).await?,
        Action::Untaint => {
            context.patch_node(node, taint::removing(&live.object)).await?;
        }
    }
    Ok(Next::Again)
}

fn may_be_admitted(record: &Record) -> bool {
    matches!(record.step(), None | Some(Step::Waiting | Step::DryRun))
}

fn decide(reconciler: &NodeReconciler<'_>, record: &Record, reads: &Reads) -> Result<Action, Need> {
    let (context, now) = (reconciler.context, reconciler.context.clock.now());
    let view = context.view(&reconciler.node);
    let zone = machine::last_seen(record, &view).zone;
    let (brake, seen) = {
        let state = context.state();
        (Brake::read(&state, &zone, now), state.failures.seen(&record.name))
    };
    let machine = StateMachine {
        settings: &context.failover,
        record,
        seen,
        view: &view,
        threshold: context.policy.threshold,
        volumes: &reconciler.volumes(),
        brake,
        live: reads.live.as_ref(),
        pods: reads.pods.as_deref(),
        mobility: reads.mobility.as_ref(),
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
    let was_false = record.status.failover.as_ref().is_some_and(|it| it.false_proof.is_some());
    if record.step() != Some(step) || (failover.false_proof.is_some() && !was_false) {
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
        Step::Halted => (Severity::Warning, FAILOVER_HALTED, &*failover.message),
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
    let occasion =
        format!("{}{}", failover.step_time(), failover.false_proof.as_deref().unwrap_or_default());
    let message = format!("{message} (NodeFailure {})", record.name);
    Some(Notice { about, severity, reason, message, occasion })
}

async fn power_off(reconciler: &NodeReconciler<'_>, record: &Record) -> Result<(), ApiError> {
    let (context, node) = (reconciler.context, &*reconciler.node);
    let Some(webhook) = &context.webhook else { return Ok(()) };
    let is_asking =
        |other: &Arc<Record>| other.name == record.name && other.step() == Some(Step::PoweringOff);
    let target = Target {
        node: node.into(),
        node_uid: record.spec.node_uid.clone(),
        provider_id: machine::last_seen(record, &context.view(&reconciler.node)).provider_id,
        failure: record.name.clone(),
    };
    tracing::warn!(node, machine = target.identity(), "asking the webhook to power off");
    let answer = tokio::select! {
        answer = webhook.power_off(&target) => answer,
        // An operator's fence does not wait for a webhook that hangs.
        () = reconciler.until(|view| !view.records.iter().any(is_asking)) => return Ok(()),
    };
    let answer = match answer {
        // What the kubelet sent before it lost power is no sign of life, so look only now.
        Ok(()) => {
            let live = live::node_with_lease(&context.cluster, node).await?;
            Ok(Proof::new(Source::Webhook, context.clock.now(), &live))
        }
        Err(error) => {
            let cause = clip(&printable(&causes(&error)), 300).into_owned();
            tracing::warn!(node, cause, "the webhook gave no proof");
            context.counters.webhook_failures.inc();
            Err(cause)
        }
    };
    let now = context.clock.now();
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
    if written(request(pods.delete(&pod.name, &params)).await)? == Written::Stored {
        context.counters.pods_deleted.inc();
        tracing::warn!(node, namespace = pod.namespace, pod = pod.name, "force-deleted a pod");
    }
    Ok(())
}
