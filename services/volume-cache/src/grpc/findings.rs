//! The calls of `VolumeService` that answer with findings.

use moorage_model::Key;
use moorage_model::object::Encoded;
use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::explain_request::Subject;
use moorage_runtime::Cluster;
use moorage_runtime::cluster::ApiError;
use moorage_runtime::feed::Replies;
use moorage_runtime::status::{self, ErrorReason, failure, invalid};
use moorage_volume_cache_core::findings::{Gaps, SubjectKind, mark_stale};
use moorage_volume_cache_core::objects::{Kind, Pod};
use serde_json::value::RawValue;
use tonic::{Code, Status};

use super::fields::{CLAIM, NAMESPACE, NODE, OBSERVED_POD, PERSISTENT_VOLUME};
use crate::controller::findings::Findings;
use crate::controller::kubernetes::{get, is_name};

/// `cluster` is asked for a pod that the cache does not keep.
pub async fn explain(
    findings: &Findings,
    cluster: Option<&Cluster>,
    request: &api::ExplainRequest,
) -> Result<api::ExplainResponse, Status> {
    let (kind, stored, key, reason) = match &request.subject {
        Some(Subject::Pod(key)) => {
            (SubjectKind::Pod, Kind::Pod, OBSERVED_POD.required(key)?, ErrorReason::PodNotFound)
        }
        Some(Subject::Claim(key)) => {
            (SubjectKind::Claim, Kind::Claim, CLAIM.required(key)?, ErrorReason::VolumeNotFound)
        }
        Some(Subject::PersistentVolume(name)) => (
            SubjectKind::PersistentVolume,
            Kind::PersistentVolume,
            PERSISTENT_VOLUME.required(name)?,
            ErrorReason::VolumeNotFound,
        ),
        Some(Subject::Node(name)) => {
            (SubjectKind::Node, Kind::Node, NODE.required(name)?, ErrorReason::NodeNotFound)
        }
        Some(several) => return super::workloads::explain(findings, cluster, several).await,
        None => {
            let kinds = "pod, claim, persistent_volume, node, workload, namespace or selector";
            return Err(invalid("subject", format!("is not set: give {kinds}")));
        }
    };
    let live = &findings.live;
    let cluster = cluster.filter(|_| !live.is_frozen());
    let index = findings.current().await;
    let mut answer = live.with_state(|state| index.explain(state, kind, key));
    drop(index);
    let mut absent = live.with_state(|state| absence(state.gaps, stored, key));
    let mut certain = live.readiness.stale().is_none();
    if let Some(cluster) = cluster
        .filter(|_| answer.is_none() && stored == Kind::Pod && live.readiness.stale().is_none())
    {
        match stored_pod(cluster, key).await {
            Ok(Some(pod)) => {
                let index = findings.current().await;
                answer =
                    Some(live.with_state(|state| index.explain_other(state, &Key::new(key), &pod)));
            }
            Ok(None) => {}
            Err(error) => {
                absent += &format!(" that has volumes, and reading it failed: {error}");
                certain = false;
            }
        }
    } else if cluster.is_some() && stored == Kind::Pod {
        absent += ", or it has no volumes";
    }
    let history = findings.with_history(|history, _| history.involving(kind, key, live.now()));
    if answer.is_none() && history.as_ref().is_some_and(|history| !history.cleared.is_empty()) {
        let verdict = if certain { api::Verdict::Gone } else { api::Verdict::CannotTell };
        answer = Some(api::ExplainResponse {
            verdict: verdict.into(),
            verdict_reasons: Vec::from_iter((!certain).then(|| format!("Now {absent}."))),
            time: Some(moorage_proto::time::timestamp(live.now())),
            ..Default::default()
        });
    }
    let missing = || status::aged(failure(Code::NotFound, reason, absent), &live.readiness);
    let mut answer = api::ExplainResponse { history, ..answer.ok_or_else(missing)? };
    mark_stale(&mut answer, live.readiness.staleness());
    Ok(answer)
}

async fn stored_pod(cluster: &Cluster, key: &str) -> Result<Option<Pod>, ApiError> {
    if !key.split_once('/').is_some_and(|(namespace, name)| is_name(namespace) && is_name(name)) {
        return Ok(None);
    }
    let json: Option<Box<RawValue>> = get(cluster, Kind::Pod, key).await?;
    Ok(json.map(|json| Pod::decode(&Encoded::Json(json.get().to_owned().into()))).transpose()?)
}

/// What can be said of an object that was not found.
fn absence(gaps: &Gaps, kind: Kind, key: &str) -> String {
    let noun = kind.spelling().1;
    if !gaps.covers(&[kind]) {
        return format!("{noun} {key:?} cannot be judged: no {noun} was looked at");
    }
    let absent = format!("there is no {noun} {key:?}");
    let doubt = gaps.doubt(kind, key);
    if kind.is_namespaced() && !doubt.is_empty() { format!("{absent}.{doubt}") } else { absent }
}

pub async fn watch(
    findings: &Findings,
    request: &api::WatchFindingsRequest,
) -> Result<Replies<api::WatchFindingsResponse>, Status> {
    let namespace = NAMESPACE.optional(&request.namespace)?.unwrap_or_default();
    let (subscription, live) = (findings.subscribe(namespace.into()).await, findings.live.clone());
    Ok(subscription.replies(live.readiness.clone(), move |event, stale| {
        let (item, now) = (event.item.as_deref(), live.now());
        api::WatchFindingsResponse {
            r#type: event.kind.into(),
            finding: item.map(|it| it.found.at(now)),
            parent: item.and_then(|it| Some(it.parent.as_ref()?.at(now))),
            gaps: if item.is_none() { live.gaps().describe() } else { Vec::new() },
            stale,
        }
    }))
}
