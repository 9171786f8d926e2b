//! An object as it is kept: its bytes, and the little that filters look at.

use std::collections::BTreeMap;

use bytes::Bytes;
use moorage_model::object::{DecodeError, Encoded};
use moorage_model::{Name, wire};
use moorage_proto::gateway::v1::{Resource, resource};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use super::kind::Kind;

#[derive(Debug)]
pub struct Object {
    pub name: String,
    pub namespace: Name,
    pub uid: String,
    version: String,
    api_version: &'static str,
    /// Its part in a revision's digest.
    pub digest: u64,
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
            api_version: kind.api_version,
            digest: digest(encoded)?,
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
            api_version: self.api_version.to_owned(),
            object: Some(self.body.clone()),
        }
    }
}

/// A hash of the whole object, which every replica and release must compute alike. Its UID and
/// version would not do: after a restore of etcd, the same pair can be given to other content.
fn digest(encoded: &Encoded) -> Result<u64, DecodeError> {
    let mut hash = Sha256::new();
    match encoded {
        Encoded::Protobuf(bytes) => hash.update(bytes),
        Encoded::Json(bytes) => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_slice(bytes)?;
            for (name, value) in members {
                // A watch event has these two, and a list's item may not.
                if name != "kind" && name != "apiVersion" {
                    hash.update(name);
                    hash.update(value.get());
                }
            }
        }
    }
    Ok(hash.finalize()[..8].iter().fold(0, |number, &byte| (number << 8) | u64::from(byte)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_is_the_start_of_sha256_and_the_same_from_a_list_as_from_a_watch() {
        assert_eq!(digest(&Encoded::Protobuf("abc".into())).unwrap(), 0xba78_16bf_8f01_cfea);
        let json = |text: &'static str| digest(&Encoded::Json(text.into())).unwrap();
        assert_eq!(json(r#"{"kind":"Pod","apiVersion":"v1","spec":1}"#), json(r#"{"spec":1}"#));
        assert_ne!(json(r#"{"spec":2}"#), json(r#"{"spec":1}"#));
    }
}
