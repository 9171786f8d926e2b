//! Messages in protobuf's standard JSON mapping, which is also what grpcurl prints.

use prost_reflect::{DynamicMessage, SerializeOptions};
use serde_json::Value;
use serde_json::value::Serializer;

use crate::catalog;

/// `message` as JSON. Fields at their default are there too, so that a reader finds `false`, `0`
/// and `[]` rather than nothing.
pub fn to_value<M: prost::Name>(message: &M) -> serde_json::Result<Value> {
    let invalid = |cause: String| serde_json::Error::io(std::io::Error::other(cause));
    let descriptor = catalog::pool().get_message_by_name(&M::full_name());
    let descriptor = descriptor.ok_or_else(|| invalid(format!("{} is unknown", M::NAME)))?;
    let message = DynamicMessage::decode(descriptor, &*message.encode_to_vec());
    let options = SerializeOptions::new().skip_default_fields(false);
    message
        .map_err(|error| invalid(error.to_string()))?
        .serialize_with_options(Serializer, &options)
}
