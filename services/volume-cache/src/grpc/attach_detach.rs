//! `AttachDetachCacheService`: the nine calls.

use std::sync::Arc;

use moorage_proto::meta::v1::Staleness;
use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::attach_detach_cache_service_server::AttachDetachCacheService;
use moorage_runtime::server::Caller;
use moorage_runtime::status::{self, ErrorReason, failure};
use moorage_volume_cache_core::declaration::Stamp;
use moorage_volume_cache_core::declaration::rules::{self, Entry, Layers, Refusal};
use tonic::{Code, Request, Response, Status};

use super::fields::{NODE, POD, VOLUME};
use crate::controller::cache::SharedCache;
use crate::controller::declarations::{DeclarationStore, WriteError};

type Reply<T> = Result<Response<T>, Status>;

pub struct AttachDetach {
    live: Arc<SharedCache>,
    store: Arc<DeclarationStore>,
}

impl AttachDetach {
    pub fn new(live: Arc<SharedCache>, store: Arc<DeclarationStore>) -> Self {
        Self { live, store }
    }

    async fn add<T: Default>(&self, entry: Entry<'_>, caller: Caller) -> Reply<T> {
        let Caller { user, client } = caller;
        let stamp = Stamp { user, client, time: jiff::Timestamp::now() };
        self.store.add(checked(entry)?, &stamp).await?;
        tracing::info!(user = stamp.user, ?entry, "declared");
        Ok(Response::new(T::default()))
    }

    async fn delete<T: Default>(
        &self,
        entry: Entry<'_>,
        allow_missing: bool,
        caller: Caller,
    ) -> Reply<T> {
        self.store.delete(checked(entry)?, allow_missing).await?;
        tracing::info!(user = caller.user, ?entry, "withdrawn");
        Ok(Response::new(T::default()))
    }

    fn look_up(&self, entry: Entry) -> Result<(Layers, Option<Staleness>), Status> {
        let view = self.live.read().volume(checked(entry)?.volume());
        match rules::look_up(view.as_deref(), entry) {
            Ok(layers) => Ok((layers, self.live.readiness.staleness())),
            Err(refusal) => Err(status::aged(refused(refusal), &self.live.readiness)),
        }
    }
}

fn checked(entry: Entry<'_>) -> Result<Entry<'_>, Status> {
    VOLUME.required(entry.volume())?;
    entry.node().map(|node| NODE.required(node)).transpose()?;
    entry.pod().map(|pod| POD.required(pod)).transpose()?;
    Ok(entry)
}

#[tonic::async_trait]
impl AttachDetachCacheService for AttachDetach {
    async fn add_volume(
        &self,
        request: Request<api::AddVolumeRequest>,
    ) -> Reply<api::AddVolumeResponse> {
        let api::AddVolumeRequest { volume } = request.get_ref();
        self.add(Entry::Volume(volume), Caller::of(&request)).await
    }

    async fn add_node(&self, request: Request<api::AddNodeRequest>) -> Reply<api::AddNodeResponse> {
        let api::AddNodeRequest { volume, node } = request.get_ref();
        self.add(Entry::Node(volume, node), Caller::of(&request)).await
    }

    async fn add_pod(&self, request: Request<api::AddPodRequest>) -> Reply<api::AddPodResponse> {
        let api::AddPodRequest { volume, node, pod } = request.get_ref();
        self.add(Entry::Pod(volume, node, pod), Caller::of(&request)).await
    }

    async fn delete_volume(
        &self,
        request: Request<api::DeleteVolumeRequest>,
    ) -> Reply<api::DeleteVolumeResponse> {
        let api::DeleteVolumeRequest { volume, allow_missing } = request.get_ref();
        self.delete(Entry::Volume(volume), *allow_missing, Caller::of(&request)).await
    }

    async fn delete_node(
        &self,
        request: Request<api::DeleteNodeRequest>,
    ) -> Reply<api::DeleteNodeResponse> {
        let api::DeleteNodeRequest { volume, node, allow_missing } = request.get_ref();
        self.delete(Entry::Node(volume, node), *allow_missing, Caller::of(&request)).await
    }

    async fn delete_pod(
        &self,
        request: Request<api::DeletePodRequest>,
    ) -> Reply<api::DeletePodResponse> {
        let api::DeletePodRequest { volume, node, pod, allow_missing } = request.get_ref();
        self.delete(Entry::Pod(volume, node, pod), *allow_missing, Caller::of(&request)).await
    }

    async fn volume_exists(
        &self,
        request: Request<api::VolumeExistsRequest>,
    ) -> Reply<api::VolumeExistsResponse> {
        let api::VolumeExistsRequest { volume } = request.get_ref();
        let (layers @ Layers { observed, declared }, stale) =
            self.look_up(Entry::Volume(volume))?;
        Ok(Response::new(api::VolumeExistsResponse {
            exists: layers.exists(),
            observed,
            declared,
            stale,
        }))
    }

    async fn node_exists(
        &self,
        request: Request<api::NodeExistsRequest>,
    ) -> Reply<api::NodeExistsResponse> {
        let api::NodeExistsRequest { volume, node } = request.get_ref();
        let (layers @ Layers { observed, declared }, stale) =
            self.look_up(Entry::Node(volume, node))?;
        Ok(Response::new(api::NodeExistsResponse {
            exists: layers.exists(),
            observed,
            declared,
            stale,
        }))
    }

    async fn pod_exists(
        &self,
        request: Request<api::PodExistsRequest>,
    ) -> Reply<api::PodExistsResponse> {
        let api::PodExistsRequest { volume, node, pod } = request.get_ref();
        let (layers @ Layers { observed, declared }, stale) =
            self.look_up(Entry::Pod(volume, node, pod))?;
        Ok(Response::new(api::PodExistsResponse {
            exists: layers.exists(),
            observed,
            declared,
            stale,
        }))
    }
}

fn refused(refusal: Refusal) -> Status {
    let (code, reason) = match refusal {
        Refusal::NoVolume { .. } => (Code::NotFound, ErrorReason::VolumeNotFound),
        Refusal::NotOnNode { .. } => (Code::NotFound, ErrorReason::NodeNotFound),
        Refusal::NotUsed { .. } => (Code::NotFound, ErrorReason::PodNotFound),
        Refusal::HasNodes { .. } | Refusal::HasPods { .. } => {
            (Code::FailedPrecondition, ErrorReason::HasChildren)
        }
        Refusal::OnlyObserved { .. } => (Code::FailedPrecondition, ErrorReason::OnlyObserved),
        Refusal::Full { .. } | Refusal::TooMany(_) => {
            (Code::ResourceExhausted, ErrorReason::LimitExceeded)
        }
    };
    failure(code, reason, refusal.to_string())
}

impl From<WriteError> for Status {
    fn from(error: WriteError) -> Self {
        match error {
            WriteError::Refused(refusal) => refused(refusal),
            WriteError::Api(error) => error.into(),
            WriteError::Stale(stale) => stale.into(),
            WriteError::Behind(_) | WriteError::Unconfirmed => {
                failure(Code::Unavailable, ErrorReason::KubernetesApi, error.to_string())
            }
        }
    }
}
