//! An object as it is kept: its bytes, and the little that filters look at.

use bytes::Bytes;
use moorage_model::object::{DecodeError, Encoded};
use moorage_model::{Name, wire};
use moorage_proto::gateway::v1::{Resource, resource};

use super::kind::Kind;

#[derive(Debug)]
pub struct Object {
    pub name: String,
    pub namespace: Name,
    uid: String,
    version: String,
    labels: Box<[(Name, Name)]>,
    /// A value for each of its kind's field paths.
    pub fields: Box<[Name]>,
    /// Every subscriber is sent these same bytes.
    body: resource::Object,
}

impl Object {
    pub fn read(kind: &Kind, encoded: &Encoded) -> Result<Self, DecodeError> {
        let wire::Labelled { metadata } = encoded.slim()?;
        let labels = metadata.labels.iter().map(|(key, value)| (Name::new(key), Name::new(value)));
        // A copy, as a slice would keep the whole response alive.
        let body = match encoded {
            Encoded::Protobuf(bytes) => resource::Object::Protobuf(Bytes::copy_from_slice(bytes)),
            Encoded::Json(bytes) => resource::Object::Json(Bytes::copy_from_slice(bytes)),
        };
        Ok(Self {
            labels: labels.collect(),
            fields: (kind.fields.read)(encoded)?.iter().map(|value| Name::new(value)).collect(),
            namespace: Name::new(&metadata.namespace),
            name: metadata.name,
            uid: metadata.uid,
            version: metadata.resource_version,
            body,
        })
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.iter().find(|(name, _)| name.as_str() == key).map(|(_, value)| value.as_str())
    }

    /// The length of its bytes.
    pub fn size(&self) -> usize {
        let (resource::Object::Protobuf(bytes) | resource::Object::Json(bytes)) = &self.body;
        bytes.len()
    }

    pub fn resource(&self) -> Resource {
        let labels = self.labels.iter().map(|(key, value)| (key.to_string(), value.to_string()));
        Resource {
            name: self.name.clone(),
            namespace: self.namespace.to_string(),
            uid: self.uid.clone(),
            resource_version: self.version.clone(),
            labels: labels.collect(),
            object: Some(self.body.clone()),
        }
    }
}
