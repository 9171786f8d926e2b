//! An object as a watch or a dump delivers it.

use bytes::Bytes;
use prost::Message;
use serde::de::DeserializeOwned;

use crate::Key;

/// What happened to one object.
#[derive(Debug, PartialEq, Eq)]
pub enum Change<T> {
    /// It is new or has changed.
    Apply(Key, T),
    /// It is gone, or is no longer of interest.
    Delete(Key),
}

/// Why bytes did not decode.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// They are not the expected protobuf message.
    #[error(transparent)]
    Protobuf(#[from] prost::DecodeError),
    /// They are not the expected JSON.
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    /// They are in another encoding.
    #[error("expected {0}")]
    Encoding(&'static str),
}

/// One object as it arrived. The bytes are a slice of the whole response: copy what you keep.
#[derive(Clone, Debug)]
pub enum Encoded {
    /// The object's protobuf message, without Kubernetes' envelope.
    Protobuf(Bytes),
    /// The object's JSON.
    Json(Bytes),
}

impl Encoded {
    /// Decodes a built-in kind into its struct from [`crate::wire`].
    pub fn slim<W: Message + Default + DeserializeOwned>(&self) -> Result<W, DecodeError> {
        match self {
            Self::Protobuf(bytes) => Ok(W::decode(&bytes[..])?),
            Self::Json(_) => self.json(),
        }
    }

    /// Decodes a custom resource.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, DecodeError> {
        match self {
            Self::Json(bytes) => Ok(serde_json::from_slice(bytes)?),
            Self::Protobuf(_) => Err(DecodeError::Encoding("JSON")),
        }
    }
}
