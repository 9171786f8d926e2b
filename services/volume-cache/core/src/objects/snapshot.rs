//! Volume snapshots, which are custom resources and so arrive as JSON.

use moorage_model::object::{DecodeError, Encoded};
use moorage_model::{Key, Name, name, wire};
use serde::Deserialize;

use super::record::{Message, Record, message};

/// A VolumeSnapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VolumeSnapshot {
    /// Its UID.
    pub uid: Name,
    /// The claim that it is taken of.
    pub claim: Option<Key>,
    /// Its VolumeSnapshotContent.
    pub content: Option<Name>,
    /// A volume can be made from it.
    pub ready: bool,
    /// It is being deleted.
    pub deleting: bool,
    /// Its last error.
    pub error: Option<Message>,
}

/// A VolumeSnapshotContent that has an error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SnapshotContent {
    /// The driver's words.
    pub error: Message,
}

/// The fields of both kinds.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    metadata: wire::ObjectMeta,
    spec: Option<Spec>,
    status: Option<Status>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    source: Source,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    persistent_volume_claim_name: Option<String>,
    volume_snapshot_content_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    bound_volume_snapshot_content_name: Option<String>,
    ready_to_use: Option<bool>,
    error: Option<wire::VolumeError>,
}

impl Record for VolumeSnapshot {
    fn read(object: &Encoded) -> Result<Option<Self>, DecodeError> {
        let Stored { metadata, spec, status } = object.json()?;
        let (source, status) = (spec.unwrap_or_default().source, status.unwrap_or_default());
        let content =
            status.bound_volume_snapshot_content_name.or(source.volume_snapshot_content_name);
        Ok(Some(Self {
            uid: Name::new(&metadata.uid),
            claim: source
                .persistent_volume_claim_name
                .map(|it| name::key(&metadata.namespace, &it)),
            content: content.map(|name| Name::new(&name)),
            ready: status.ready_to_use == Some(true),
            deleting: metadata.deletion_timestamp.get().is_some(),
            error: status.error.map(|error| message(&error.message)),
        }))
    }
}

impl Record for SnapshotContent {
    fn read(object: &Encoded) -> Result<Option<Self>, DecodeError> {
        let error = object.json::<Stored>()?.status.and_then(|status| status.error);
        Ok(error.map(|error| Self { error: message(&error.message) }))
    }
}
