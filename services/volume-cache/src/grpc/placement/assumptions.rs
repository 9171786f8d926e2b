//! The claims and nodes that a request takes as existing, and the cluster that it is judged in.

use std::sync::Arc;

use moorage_model::wire;
use moorage_proto::volumecache::v1 as api;
use moorage_runtime::status::invalid;
use moorage_volume_cache_core::cache::Cache;
use moorage_volume_cache_core::objects::PodVolume;
use moorage_volume_cache_core::placement::{
    Assumptions, Candidate, ReservationStore, Rules, SchedulingState,
};
use prost::Message;
use serde::Deserialize;
use tokio::sync::{Semaphore, SemaphorePermit};
use tonic::Status;

use super::requests::at_most;
use super::{inline, pods};
use crate::controller::kubernetes::is_name;
use crate::controller::reservations::ReservationManager;

const MOST_OBJECTS: usize = 1_000;
const MOST_TEMPLATES: usize = 100;

/// A copy is as large as the cache, so there is one at a time.
static COPIES: Semaphore = Semaphore::const_new(1);

/// The cluster that a question is judged in.
pub enum Scope {
    Live(Arc<ReservationManager>),
    Assumed(Box<AssumedCluster>),
}

pub struct AssumedCluster {
    pub cache: Cache,
    pub store: ReservationStore,
    _permit: SemaphorePermit<'static>,
}

impl Scope {
    /// `pods`, which were read from `sources`, get the claims of any templates.
    pub async fn new(
        manager: &Arc<ReservationManager>,
        assume: Option<&api::Assumptions>,
        sources: &[api::PodSource],
        pods: &mut [Candidate],
    ) -> Result<Self, Status> {
        let manager = manager.clone();
        let Some(assume) = assume else { return Ok(Self::Live(manager)) };
        let mut assumptions = read(assume, pods)?;
        for (index, (pod, source)) in pods.iter().zip(sources).enumerate() {
            if pod.pod.volumes.iter().any(|it| matches!(it, PodVolume::Ephemeral(_))) {
                let field = format!("pods[{index}]");
                let whole = pods::whole(&manager, &field, Some(source)).await?;
                add_ephemeral(
                    &mut assumptions,
                    pod,
                    &whole.slim().map_err(|error| {
                        invalid(
                            &field,
                            format!("has an ephemeral volume that does not decode: {error}"),
                        )
                    })?,
                );
            }
        }
        let permit = COPIES.acquire().await.map_err(|error| Status::internal(error.to_string()))?;
        let copy = tokio::task::spawn_blocking(move || {
            let (mut cache, store) = manager.view(Rules::Strict, |state| {
                (assumptions.added_to(&state.cache.graph), state.store.clone())
            });
            cache.settle();
            Self::Assumed(Box::new(AssumedCluster { cache, store, _permit: permit }))
        });
        copy.await.map_err(|error| Status::internal(error.to_string()))
    }

    pub fn view<T>(&self, rules: Rules, read: impl FnOnce(SchedulingState<'_>) -> T) -> T {
        match self {
            Self::Live(manager) => manager.view(rules, read),
            Self::Assumed(it) => read(SchedulingState::new(&it.cache, rules).with(&it.store)),
        }
    }

    /// Answers for each pod under a lock of its own, so that a large call does not hold up the watch.
    pub async fn for_each<T>(
        &self,
        pods: &[Candidate],
        rules: Rules,
        answer: impl for<'a> Fn(SchedulingState<'a>, &'a Candidate) -> T,
    ) -> Vec<T> {
        let mut answers = Vec::with_capacity(pods.len());
        for pod in pods {
            if !answers.is_empty() {
                tokio::task::yield_now().await;
            }
            answers.push(self.view(rules, |state| answer(state, pod)));
        }
        answers
    }
}

fn read(assume: &api::Assumptions, pods: &mut [Candidate]) -> Result<Assumptions, Status> {
    let api::Assumptions { claims, claim_templates, nodes } = assume;
    at_most("assumed claims", claims.len(), MOST_OBJECTS)?;
    at_most("claim templates", claim_templates.len(), MOST_TEMPLATES)?;
    at_most("assumed nodes", nodes.len(), MOST_OBJECTS)?;
    let mut assumptions = Assumptions::default();
    for (index, object) in claims.iter().enumerate() {
        assumptions.add_claim(&claim(&format!("assume.claims[{index}]"), object)?);
    }
    for (index, object) in claim_templates.iter().enumerate() {
        let template = claim(&format!("assume.claim_templates[{index}]"), object)?;
        pods.iter_mut().for_each(|pod| assumptions.add_template(pod, &template));
    }
    for (index, api::AssumedNode { node, drivers }) in nodes.iter().enumerate() {
        let field = format!("assume.nodes[{index}].node");
        let node: wire::Node = inline::decode(&field, "Node", node.as_ref())?;
        require_name(&field, &node.metadata.name)?;
        assumptions.add_node(node, drivers);
    }
    Ok(assumptions)
}

/// A claim without a size or a mode would fit anything, so it is refused as Kubernetes would.
fn claim(field: &str, object: &api::InlineObject) -> Result<wire::PersistentVolumeClaim, Status> {
    let mut claim: wire::PersistentVolumeClaim =
        inline::decode(field, "PersistentVolumeClaim", Some(object))?;
    require_name(field, &claim.metadata.name)?;
    if claim.metadata.namespace.is_empty() {
        claim.metadata.namespace = "default".into();
    }
    let size = claim.spec.resources.requests.get("storage");
    if !size.is_some_and(|size| moorage_model::quantity::parse(&size.text).is_ok_and(|it| it > 0)) {
        return Err(invalid(field, "has no size in spec.resources.requests.storage"));
    }
    if claim.spec.access_modes.is_empty() {
        return Err(invalid(field, "has no spec.accessModes"));
    }
    Ok(claim)
}

fn require_name(field: &str, name: &str) -> Result<(), Status> {
    let problem = || invalid(field, format!("has the metadata.name {name:?}, which is not valid"));
    is_name(name).then_some(()).ok_or_else(problem)
}

fn add_ephemeral(assumptions: &mut Assumptions, pod: &Candidate, templates: &TemplatedPod) {
    for TemplatedVolume { name, source } in &templates.spec.volumes {
        if let Some(ephemeral) = &source.ephemeral {
            assumptions.add_ephemeral(pod, name, &ephemeral.volume_claim_template);
        }
    }
}

/// A pod's ephemeral volumes with their templates, which the cache does not keep.
#[derive(Deserialize, Message)]
struct TemplatedPod {
    #[prost(message, required, tag = "2")]
    spec: TemplatedSpec,
}

#[derive(Deserialize, Message)]
struct TemplatedSpec {
    #[prost(message, repeated, tag = "1")]
    volumes: Vec<TemplatedVolume>,
}

#[derive(Deserialize, Message)]
struct TemplatedVolume {
    #[prost(string, tag = "1")]
    #[serde(default)]
    name: String,
    #[prost(message, required, tag = "2")]
    #[serde(flatten)]
    source: TemplatedSource,
}

#[derive(Deserialize, Message)]
struct TemplatedSource {
    #[prost(message, optional, tag = "29")]
    ephemeral: Option<Ephemeral>,
}

#[derive(Deserialize, Message)]
#[serde(rename_all = "camelCase")]
struct Ephemeral {
    /// A template has a claim's metadata and spec, under the same numbers.
    #[prost(message, required, tag = "1")]
    volume_claim_template: wire::PersistentVolumeClaim,
}
