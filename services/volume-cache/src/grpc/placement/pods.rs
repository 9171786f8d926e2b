//! The pod that a request names or spells out.
//!
//! A pod without volumes fits everywhere, so anything that merely decodes as one is refused.

use futures::{StreamExt, TryStreamExt};
use moorage_model::object::{DecodeError, Encoded};
use moorage_model::wire;
use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::pod_source::Source;
use moorage_runtime::cluster::ApiError;
use moorage_runtime::status::{ErrorReason, aged, failure, invalid};
use moorage_volume_cache_core::objects::Kind;
use moorage_volume_cache_core::placement::Candidate;
use prost::Message;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tonic::{Code, Status};

use super::inline;
use super::requests::{MOST_VOLUMES, at_most};
use crate::controller::kubernetes::{get, is_name};
use crate::controller::reservations::ReservationManager;

/// How many of one call's pods are read from the API at once.
const READS_AT_ONCE: usize = 8;

/// A pod, with its spec told apart from an empty one.
#[derive(Deserialize, Message)]
struct InlinePod {
    #[prost(message, optional, tag = "1")]
    metadata: Option<wire::ObjectMeta>,
    #[prost(message, optional, tag = "2")]
    spec: Option<wire::PodSpec>,
    /// Only JSON has it. The tag is one that a pod does not use.
    #[prost(string, optional, tag = "1000")]
    kind: Option<String>,
}

/// How much of a pod a call needs.
#[derive(Clone, Copy)]
pub enum Reading {
    Volumes,
    /// Also what it asks of a node apart from those.
    Constraints,
}

impl Reading {
    /// `whole` is the object that `pod` was read from.
    fn candidate(self, pod: &wire::Pod, whole: &Encoded) -> Result<Candidate, DecodeError> {
        Ok(match self {
            Self::Volumes => Candidate::new(pod),
            Self::Constraints => Candidate::with_constraints(pod, &whole.slim()?),
        })
    }
}

pub async fn resolve_all(
    manager: &ReservationManager,
    sources: Vec<(String, Option<&api::PodSource>)>,
    reading: Reading,
) -> Result<Vec<Candidate>, Status> {
    let pods: Vec<_> = sources
        .into_iter()
        .map(|(field, source)| resolve(manager, field, source, reading))
        .collect();
    futures::stream::iter(pods).buffered(READS_AT_ONCE).try_collect().await
}

/// `field` is where the request has `source`.
pub async fn resolve(
    manager: &ReservationManager,
    field: String,
    source: Option<&api::PodSource>,
    reading: Reading,
) -> Result<Candidate, Status> {
    let cached = |source: &api::PodSource| match source.source.as_ref()? {
        Source::Name(key) => Candidate::cached(&manager.live.read(), key),
        _ => None,
    };
    if let Some(pod) = source.and_then(cached) {
        return Ok(pod);
    }
    let whole = whole(manager, &field, source).await?;
    let malformed = |problem: String| invalid(&field, format!("is not a pod: {problem}"));
    let pod = match (source.and_then(|source| source.source.as_ref()), &whole) {
        (Some(Source::Name(_)), _) => whole.slim().map_err(ApiError::from)?,
        (_, Encoded::Json(_)) => {
            let json = whole.json().map_err(|error| error.to_string());
            json.and_then(from_json).and_then(complete).map_err(malformed)?
        }
        (_, Encoded::Protobuf(_)) => {
            whole.slim().map_err(|error| error.to_string()).and_then(complete).map_err(malformed)?
        }
    };
    at_most("volumes in one pod", pod.spec.volumes.len(), MOST_VOLUMES)?;
    reading.candidate(&pod, &whole).map_err(|error| malformed(error.to_string()))
}

/// The whole object that `source` spells out, or that the API has under its name.
pub async fn whole(
    manager: &ReservationManager,
    field: &str,
    source: Option<&api::PodSource>,
) -> Result<Encoded, Status> {
    match source.and_then(|source| source.source.as_ref()) {
        None => Err(invalid(field, "is not set: give name, json, object or protobuf")),
        Some(Source::Json(text)) => Ok(Encoded::Json(text.clone().into())),
        Some(Source::Object(object)) => Ok(inline::encode(object)),
        Some(Source::Protobuf(bytes)) => Ok(Encoded::Protobuf(bytes.clone())),
        Some(Source::Name(key)) => match key.split_once('/') {
            Some((namespace, name)) if is_name(namespace) && is_name(name) => {
                stored(manager, key).await
            }
            _ => Err(invalid(
                &format!("{field}.name"),
                format!("must be namespace/name, not {key:?}"),
            )),
        },
    }
}

/// The cache has no pod that is very new or has no volumes, so only the API can say there is none.
async fn stored(manager: &ReservationManager, key: &str) -> Result<Encoded, Status> {
    let missing = || not_found(format!("there is no pod {key}"));
    let cluster = manager.cluster.as_ref().ok_or_else(missing)?;
    let failed = |error: ApiError| aged(error.into(), &manager.live.readiness);
    let json: Box<RawValue> =
        get(cluster, Kind::Pod, key).await.map_err(failed)?.ok_or_else(missing)?;
    Ok(Encoded::Json(json.get().to_owned().into()))
}

/// Fails unless the API has `pod`, and it is not being deleted.
pub async fn require_stored(manager: &ReservationManager, pod: &Candidate) -> Result<(), Status> {
    let Candidate { key, pod } = pod;
    let wire::Pod { metadata, .. } = stored(manager, key).await?.slim().map_err(ApiError::from)?;
    if !pod.uid.is_empty() && *pod.uid != metadata.uid {
        return Err(not_found(format!("pod {key} has been replaced by another of its name")));
    }
    match metadata.deletion_timestamp.get() {
        Some(_) => Err(not_found(format!("pod {key} is being deleted"))),
        None => Ok(()),
    }
}

fn not_found(message: String) -> Status {
    failure(Code::NotFound, ErrorReason::PodNotFound, message)
}

fn from_json(pod: Value) -> Result<InlinePod, String> {
    if !pod.is_object() {
        return Err("it is not a JSON object".into());
    }
    // A client library's own spelling would decode as volumes without a source, which fit anywhere.
    let volumes =
        pod["spec"]["volumes"].as_array().into_iter().flatten().filter_map(Value::as_object);
    if let Some(field) = volumes.flat_map(|volume| volume.keys()).find(|field| field.contains('_'))
    {
        return Err(format!(
            "its volumes have {field:?}, and Kubernetes spells fields in camelCase"
        ));
    }
    serde_json::from_value(pod).map_err(|error| error.to_string())
}

fn complete(InlinePod { metadata, spec, kind }: InlinePod) -> Result<wire::Pod, String> {
    if let Some(kind) = kind.filter(|kind| !matches!(&**kind, "" | "Pod")) {
        return Err(format!("its kind is {kind:?}"));
    }
    let mut metadata = metadata.ok_or("it has no metadata")?;
    if metadata.namespace.is_empty() {
        metadata.namespace = "default".into();
    }
    for (field, name) in [("name", &metadata.name), ("namespace", &metadata.namespace)] {
        if !is_name(name) {
            return Err(format!("its metadata.{field} is {name:?}, which is not a valid name"));
        }
    }
    if metadata.uid.len() > 253 || metadata.uid.contains('/') {
        return Err("its metadata.uid is not a UID".into());
    }
    let spec = spec.ok_or("it has no spec")?;
    for (index, wire::Volume { name, inline }) in spec.volumes.iter().enumerate() {
        if inline.persistent_volume_claim.as_ref().is_some_and(|claim| claim.claim_name.is_empty())
        {
            return Err(format!("its spec.volumes[{index}] has no claimName"));
        }
        if inline.ephemeral.is_some() && name.is_empty() {
            return Err(format!("its spec.volumes[{index}] has no name"));
        }
    }
    Ok(wire::Pod { metadata, spec, status: Default::default() })
}
