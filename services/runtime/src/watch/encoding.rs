//! How the API server frames objects and watch events, in protobuf and in JSON.
//!
//! Objects are cut out but not decoded here, so one that is odd spoils nothing around it.

use bytes::{Buf, Bytes, BytesMut};
use moorage_model::object::{DecodeError, Encoded};
use moorage_model::wire;
use prost::Message;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::cluster::ApiError;

/// What Kubernetes puts in front of a protobuf envelope.
pub(super) const MAGIC: &[u8] = b"k8s\0";

impl From<DecodeError> for ApiError {
    fn from(error: DecodeError) -> Self {
        Self::Unreadable(error.to_string())
    }
}

pub(super) enum Event {
    Apply(Encoded),
    Delete(Encoded),
    Bookmark(Encoded),
}

#[derive(Message)]
struct Envelope {
    #[prost(bytes = "bytes", tag = "2")]
    raw: Bytes,
}

#[derive(Message)]
struct ProtobufEvent {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(message, required, tag = "2")]
    object: RawExtension,
}

#[derive(Message)]
struct RawExtension {
    #[prost(bytes = "bytes", tag = "1")]
    raw: Bytes,
}

#[derive(Deserialize)]
struct JsonEvent<'a> {
    #[serde(rename = "type")]
    kind: String,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// The encoding of one response.
#[derive(Clone, Copy, Debug)]
pub(super) enum Encoding {
    Protobuf,
    Json,
}

impl Encoding {
    /// A response body, or a watch event's payload, that is one object.
    pub fn object(self, bytes: Bytes) -> Result<Encoded, DecodeError> {
        match self {
            Self::Json => Ok(Encoded::Json(bytes)),
            Self::Protobuf if bytes.starts_with(MAGIC) => {
                Ok(Encoded::Protobuf(Envelope::decode(bytes.slice(MAGIC.len()..))?.raw))
            }
            Self::Protobuf => Err(DecodeError::Encoding("Kubernetes' protobuf envelope")),
        }
    }

    /// Cuts the first frame off a watch's `buffer`, if all of it has arrived.
    pub fn frame(self, buffer: &mut BytesMut) -> Option<Bytes> {
        let length = match self {
            Self::Json => buffer.iter().position(|&byte| byte == b'\n')? + 1,
            Self::Protobuf => {
                let length = u32::from_be_bytes(*buffer.first_chunk()?) as usize;
                if buffer.len() - 4 < length {
                    return None;
                }
                buffer.advance(4);
                length
            }
        };
        Some(buffer.split_to(length).freeze())
    }

    pub fn event(self, frame: Bytes) -> Result<Event, ApiError> {
        let (kind, payload) = match self {
            Self::Protobuf => {
                let event = ProtobufEvent::decode(frame).map_err(DecodeError::from)?;
                (event.kind, event.object.raw)
            }
            Self::Json => {
                let event: JsonEvent = serde_json::from_slice(&frame).map_err(DecodeError::from)?;
                (event.kind, frame.slice_ref(event.object.get().as_bytes()))
            }
        };
        let object = self.object(payload)?;
        match kind.as_str() {
            "ADDED" | "MODIFIED" => Ok(Event::Apply(object)),
            "DELETED" => Ok(Event::Delete(object)),
            "BOOKMARK" => Ok(Event::Bookmark(object)),
            _ => {
                let wire::Status { code, message, .. } = object.slim()?;
                Err(ApiError::Refused { code: code.try_into().unwrap_or(500), message })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames_of(encoding: Encoding, stream: &[u8]) -> Vec<Bytes> {
        let (mut buffer, mut frames) = (BytesMut::new(), Vec::new());
        for byte in stream {
            buffer.extend_from_slice(&[*byte]);
            frames.extend(encoding.frame(&mut buffer));
        }
        frames
    }

    #[test]
    fn frames_survive_arriving_a_byte_at_a_time() {
        assert_eq!(frames_of(Encoding::Protobuf, b"\0\0\0\x02ab\0\0\0\x01c\0\0"), ["ab", "c"]);
        assert_eq!(frames_of(Encoding::Json, b"{}\n[]\n{"), ["{}\n", "[]\n"]);
    }

    #[test]
    fn an_error_event_carries_its_code() {
        let frame = r#"{"type":"ERROR","object":{"code":410,"message":"too old"}}"#;
        let error = Encoding::Json.event(frame.into()).err().unwrap();
        assert_eq!(error.to_string(), "too old (HTTP 410)");
    }
}
