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
use prost_types::value::Kind as Field;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use tonic::{Code, Status};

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
    /// `whole` gives the object that `pod` was read from.
    fn candidate(
        self,
        pod: &wire::Pod,
        whole: impl FnOnce() -> Encoded,
    ) -> Result<Candidate, DecodeError> {
        Ok(match self {
            Self::Volumes => Candidate::new(pod),
            Self::Constraints => Candidate::with_constraints(pod, &whole().slim()?),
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
    let unset = || invalid(&field, "is not set: give name, json, object or protobuf");
    let json = |text: String| Encoded::Json(text.into());
    let (decoded, whole): (_, &(dyn Fn() -> Encoded + Sync)) =
        match source.and_then(|source| source.source.as_ref()).ok_or_else(unset)? {
            Source::Name(key) => return named(manager, &field, key, reading).await,
            Source::Json(text) => (
                serde_json::from_str(text).map_err(|error| error.to_string()).and_then(from_json),
                &move || json(text.clone()),
            ),
            Source::Object(object) => (from_json(json_of_object(object)), &move || {
                json(json_of_object(object).to_string())
            }),
            Source::Protobuf(bytes) => {
                (InlinePod::decode(&bytes[..]).map_err(|error| error.to_string()), &move || {
                    Encoded::Protobuf(bytes.clone())
                })
            }
        };
    let malformed = |problem: String| invalid(&field, format!("is not a pod: {problem}"));
    let pod = decoded.and_then(complete).map_err(malformed)?;
    at_most("volumes in one pod", pod.spec.volumes.len(), MOST_VOLUMES)?;
    reading.candidate(&pod, whole).map_err(|error| malformed(error.to_string()))
}

/// The cache has no pod that is very new or has no volumes, so only the API can say there is none.
async fn named(
    manager: &ReservationManager,
    field: &str,
    key: &str,
    reading: Reading,
) -> Result<Candidate, Status> {
    if !key.split_once('/').is_some_and(|(namespace, name)| is_name(namespace) && is_name(name)) {
        return Err(invalid(
            &format!("{field}.name"),
            format!("must be namespace/name, not {key:?}"),
        ));
    }
    if let Some(pod) = Candidate::cached(&manager.live.read(), key) {
        return Ok(pod);
    }
    let missing =
        || failure(Code::NotFound, ErrorReason::PodNotFound, format!("there is no pod {key}"));
    let cluster = manager.cluster.as_ref().ok_or_else(missing)?;
    let failed = |error: ApiError| aged(error.into(), &manager.live.readiness);
    let json: Box<RawValue> =
        get(cluster, Kind::Pod, key).await.map_err(failed)?.ok_or_else(missing)?;
    let whole = Encoded::Json(json.get().to_owned().into());
    whole
        .slim()
        .and_then(|pod| reading.candidate(&pod, || whole))
        .map_err(|error| failed(error.into()))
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

fn json_of_object(object: &prost_types::Struct) -> Value {
    object.fields.iter().map(|(name, value)| (name.clone(), json_of(value))).collect()
}

fn json_of(value: &prost_types::Value) -> Value {
    match &value.kind {
        None | Some(Field::NullValue(_)) => Value::Null,
        Some(Field::BoolValue(flag)) => (*flag).into(),
        // A Struct has only floats, and a pod only integers.
        Some(Field::NumberValue(number)) if number.fract() == 0.0 => (*number as i64).into(),
        Some(Field::NumberValue(number)) => (*number).into(),
        Some(Field::StringValue(text)) => text.as_str().into(),
        Some(Field::ListValue(list)) => list.values.iter().map(json_of).collect(),
        Some(Field::StructValue(object)) => json_of_object(object),
    }
}
