//! The calls of `VolumeService` that answer with findings.

use std::ops::RangeBounds;
use std::sync::Arc;

use moorage_proto::time::timestamp;
use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::explain_request::Subject;
use moorage_runtime::paging::Page;
use moorage_runtime::status::{self, ErrorReason, failure, invalid};
use moorage_volume_cache_core::findings::{self, Gaps, Severity, SubjectKind};
use moorage_volume_cache_core::objects::Kind;
use tonic::{Code, Status};

use super::fields::{CLAIM, NODE, OBSERVED_POD, PERSISTENT_VOLUME};
use crate::controller::cache::SharedCache;
use crate::controller::findings as audit;

/// A volume that is shared can have a chain for every pod of the cluster.
const MOST_CHAINS: usize = 500;

pub async fn explain(
    live: &Arc<SharedCache>,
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
        None => {
            return Err(invalid(
                "subject",
                "is not set: give pod, claim, persistent_volume or node",
            ));
        }
    };
    let found = audit::run(live, Some(findings::subject(kind, key))).await;
    let (facts, chain_count, chains) = live.look(|cluster| {
        let mut chains = cluster.chains(kind, key);
        chains.sort_by_key(|chain| chain.on.is_none_or(|on| on.error.is_none()));
        let listed = chains.iter().take(MOST_CHAINS).map(Into::into).collect();
        (cluster.facts(kind, key), chains.len().try_into().unwrap_or(i32::MAX), listed)
    });
    if found.is_empty() && facts.is_empty() {
        let message = absence(&live.gaps, stored, key);
        return Err(status::aged(failure(Code::NotFound, reason, message), &live.readiness));
    }
    Ok(api::ExplainResponse {
        findings: found.into_iter().map(|(_, finding)| finding).collect(),
        facts,
        chains,
        chain_count,
        gaps: live.gaps.describe(),
        time: Some(timestamp(live.now())),
        stale: live.readiness.staleness(),
    })
}

/// What can be said of an object that was not found.
fn absence(gaps: &Gaps, kind: Kind, key: &str) -> String {
    let noun = kind.spelling().1;
    if !gaps.covers(&[kind]) {
        return format!("{noun} {key:?} cannot be judged: no {noun} was looked at");
    }
    let absent = match kind {
        Kind::Pod => format!("there is no Pod {key:?}, or it has no volumes"),
        _ => format!("there is no {noun} {key:?}"),
    };
    let doubt = gaps.doubt(kind, key);
    if kind.is_namespaced() && !doubt.is_empty() { format!("{absent}.{doubt}") } else { absent }
}

pub async fn list(
    live: &Arc<SharedCache>,
    request: &api::ListFindingsRequest,
) -> Result<api::ListFindingsResponse, Status> {
    let (page, namespace) =
        (Page::parse(request.page_size, &request.page_token)?, &request.namespace);
    let found = audit::run(live, None).await.into_iter().filter(|(rank, finding)| {
        finding.severity() > Severity::Info
            && RangeBounds::<str>::contains(&page.range(), rank.as_str())
            && (namespace.is_empty()
                || findings::involves(finding, |object| object.namespace == *namespace))
    });
    let (findings, next_page_token) = page.fill(found);
    Ok(api::ListFindingsResponse {
        findings,
        next_page_token,
        namespace_unseen: !namespace.is_empty()
            && !live.look(|cluster| cluster.cache.graph.has_storage_in(namespace)),
        gaps: live.gaps.describe(),
        time: Some(timestamp(live.now())),
        stale: live.readiness.staleness(),
    })
}
