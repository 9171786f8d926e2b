//! Records and verdicts in the API's terms.

use moorage_node_health_core::episode::NodeView;
use moorage_node_health_core::failover::status::{Failover, Step};
use moorage_node_health_core::proof::evidence::{Proof, Source};
use moorage_node_health_core::record::{Cause, Kind, Phase, Record, Status};
use moorage_node_health_core::settings::Policy;
use moorage_proto::meta::v1::ObjectReference;
use moorage_proto::nodehealth::v1 as api;
use moorage_proto::time::timestamp;

/// How a node stands, without its volumes; nothing if the name is unknown.
pub fn health(view: &NodeView, policy: &Policy) -> Option<api::GetNodeHealthResponse> {
    use api::NodeState::{Failed, NotReady, Ready, Removed};
    let latest = view.open().or(view.records.last());
    let (state, since, deadline) = match (&view.tracked, &view.deletion, latest) {
        (Some(tracked), ..) if tracked.downtime.is_none() => (Ready, Some(tracked.since), None),
        (Some(tracked), ..) => match view.current_failure() {
            Some(_) => (Failed, Some(view.since(tracked)), None),
            None => (NotReady, Some(view.since(tracked)), Some(view.deadline(tracked, policy))),
        },
        (None, _, Some(record)) if record.is_open() => (Failed, Some(record.spec.since), None),
        (None, Some(deletion), _) => (Failed, Some(deletion.time), None),
        (None, None, _) if view.missing => (Failed, None, None),
        (None, None, Some(record)) => (Removed, Some(record.spec.since), None),
        (None, None, None) => return None,
    };
    Some(api::GetNodeHealthResponse {
        node: view.name.to_string(),
        state: state.into(),
        since: since.map(timestamp),
        deadline: deadline.map(timestamp),
        failure: latest.map(|record| failure(record)),
        ..Default::default()
    })
}

pub fn failure(Record { name, spec, status, .. }: &Record) -> api::NodeFailure {
    let phase = match status.phase {
        Phase::Suspected => api::Phase::Suspected,
        Phase::Failed => api::Phase::Failed,
        Phase::Recovered => api::Phase::Recovered,
        Phase::Halted => api::Phase::Halted,
        Phase::Removed => api::Phase::Removed,
        Phase::Superseded => api::Phase::Superseded,
        Phase::Other => api::Phase::Unspecified,
    };
    let cause = match status.cause {
        Cause::NotReady => api::Cause::NotReady,
        Cause::Unreachable => api::Cause::Unreachable,
        Cause::Terminated => api::Cause::Terminated,
        Cause::Deleted => api::Cause::Deleted,
        Cause::Other => api::Cause::Unspecified,
    };
    api::NodeFailure {
        name: name.clone(),
        node: spec.node_name.clone(),
        node_uid: spec.node_uid.clone(),
        boot_id: spec.boot_id.clone(),
        phase: phase.into(),
        cause: cause.into(),
        since: Some(timestamp(spec.since)),
        fail_time: status.fail_time.map(timestamp),
        end_time: status.end_time.map(timestamp),
        claims: recipients(status, Kind::PersistentVolumeClaim),
        pods: recipients(status, Kind::Pod),
        failover: status.failover.as_ref().map(failover),
    }
}

fn failover(failover: &Failover) -> api::Failover {
    let pods = failover.pods.iter().map(|(uid, pod)| ObjectReference {
        namespace: pod.namespace.clone(),
        name: pod.name.clone(),
        uid: uid.clone(),
    });
    let history = failover.history.iter().map(|entry| api::FailoverEntry {
        step: step(entry.step).into(),
        time: Some(timestamp(entry.time)),
    });
    api::Failover {
        step: step(failover.step).into(),
        step_time: Some(timestamp(failover.step_time())),
        message: failover.message.clone(),
        proof: failover.proof.as_ref().map(proof),
        pods: pods.collect(),
        pods_left: failover.pods_left.clone(),
        volume_attachments: failover.attachments.clone(),
        history: history.collect(),
        volumes: failover.volumes.clone(),
        claims: failover.claims.clone(),
        claims_pinned: failover.claims_pinned.clone(),
        volumes_free: failover.volumes_free,
        false_proof: failover.false_proof.clone().unwrap_or_default(),
        power_off_by: failover.power_off.as_ref().map(|it| it.user.clone()).unwrap_or_default(),
        installation: failover.installation.clone().unwrap_or_default(),
        unfenced_by: failover.unfenced_by.clone().unwrap_or_default(),
    }
}

fn step(step: Step) -> api::FailoverStep {
    match step {
        Step::Waiting => api::FailoverStep::Waiting,
        Step::PoweringOff => api::FailoverStep::PoweringOff,
        Step::Tainting => api::FailoverStep::Tainting,
        Step::Releasing => api::FailoverStep::Releasing,
        Step::Detaching => api::FailoverStep::Detaching,
        Step::Fenced => api::FailoverStep::Fenced,
        Step::Halted => api::FailoverStep::Halted,
        Step::Untainting => api::FailoverStep::Untainting,
        Step::Done => api::FailoverStep::Done,
        Step::DryRun => api::FailoverStep::DryRun,
        Step::Other => api::FailoverStep::Unspecified,
    }
}

fn proof(proof: &Proof) -> api::Proof {
    let source = match proof.source {
        Source::Operator => api::ProofSource::Operator,
        Source::Webhook => api::ProofSource::Webhook,
        Source::ShutdownTaint => api::ProofSource::ShutdownTaint,
        Source::Other => api::ProofSource::Unspecified,
    };
    api::Proof {
        source: source.into(),
        user: proof.user.clone().unwrap_or_default(),
        time: Some(timestamp(proof.time)),
        void_reason: proof.void_reason.clone().unwrap_or_default(),
    }
}

fn recipients(status: &Status, kind: Kind) -> Vec<api::Recipient> {
    let mut listed: Vec<_> = status.recipients.iter().filter(|(_, r)| r.kind == kind).collect();
    listed.sort_by_key(|(_, recipient)| (&recipient.namespace, &recipient.name));
    listed
        .into_iter()
        .map(|(uid, recipient)| api::Recipient {
            object: Some(ObjectReference {
                namespace: recipient.namespace.clone(),
                name: recipient.name.clone(),
                uid: uid.clone(),
            }),
            told_failed: recipient.told_failed,
            told_recovered: recipient.told_recovered,
        })
        .collect()
}
