//! Kubernetes objects that a request spells out.

use moorage_model::object::Encoded;
use moorage_proto::volumecache::v1 as api;
use moorage_proto::volumecache::v1::inline_object::Source;
use moorage_runtime::status::invalid;
use prost::Message;
use prost_types::value::Kind as Field;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tonic::Status;

/// The object of `kind` that the request has at `field`.
pub fn decode<W: Message + Default + DeserializeOwned>(
    field: &str,
    kind: &str,
    object: Option<&api::InlineObject>,
) -> Result<W, Status> {
    let whole = match object.and_then(|object| object.source.as_ref()) {
        None => return Err(invalid(field, "is not set: give json, object or protobuf")),
        Some(Source::Json(text)) => Encoded::Json(text.clone().into()),
        Some(Source::Object(object)) => encode(object),
        Some(Source::Protobuf(bytes)) => Encoded::Protobuf(bytes.clone()),
    };
    let malformed = |problem: String| invalid(field, format!("is not a {kind}: {problem}"));
    let json = whole.json::<Value>().unwrap_or_default();
    match json["kind"].as_str().filter(|other| !["", kind].contains(other)) {
        Some(other) => Err(malformed(format!("its kind is {other:?}"))),
        None => whole.slim().map_err(|error| malformed(error.to_string())),
    }
}

pub fn encode(object: &prost_types::Struct) -> Encoded {
    Encoded::Json(json_of_object(object).to_string().into())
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
