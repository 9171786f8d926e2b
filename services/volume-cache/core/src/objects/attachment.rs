//! A VolumeAttachment.

use std::sync::Arc;

use jiff::Timestamp;
use moorage_model::object::{DecodeError, Encoded};
use moorage_model::{Name, wire};

use super::ignore::Ignore;
use super::record::Record;
use super::source::Source;

/// A VolumeAttachment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    /// The CSI driver that it is for.
    pub driver: Name,
    /// The node.
    pub node: Name,
    /// What it attaches.
    pub subject: Subject,
    /// The driver has attached the volume.
    pub attached: bool,
    /// It is being deleted, which asks for a detach.
    pub detaching: bool,
    /// When the attach, or else the detach, was asked for.
    pub since: Option<Timestamp>,
    /// The error that holds up what was asked for.
    pub error: Option<Arc<AttachError>>,
    /// The findings that it accepts.
    #[doc(hidden)]
    pub ignore: Ignore,
}

/// What a VolumeAttachment attaches.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The volume behind this PersistentVolume.
    PersistentVolume(Name),
    /// This volume, which a pod has inline.
    Inline(Name),
}

/// A driver's last error.
#[derive(Debug, PartialEq, Eq)]
pub struct AttachError {
    /// It is from a detach.
    pub detach: bool,
    /// The driver's words.
    pub message: String,
    /// The gRPC code, where the cluster keeps it.
    pub code: Option<i32>,
    /// When it was recorded.
    pub time: Option<Timestamp>,
}

impl Attachment {
    /// The record of `attachment`.
    pub fn new(attachment: wire::VolumeAttachment) -> Self {
        let wire::VolumeAttachment { metadata, spec, status } = attachment;
        let deleted = metadata.deletion_timestamp.get();
        let detach = deleted.is_some();
        // The status may keep an error from an attach that has since succeeded or been given up.
        let error = if detach {
            status.detach_error
        } else {
            status.attach_error.filter(|_| !status.attached)
        };
        let subject = match &spec.source.inline_volume_spec {
            Some(inline) => Subject::Inline(Source::of_persistent(&metadata, inline).volume),
            None => Subject::PersistentVolume(Name::new(&spec.source.persistent_volume_name)),
        };
        Self {
            driver: Name::new(&spec.attacher),
            node: Name::new(&spec.node_name),
            subject,
            attached: status.attached,
            detaching: detach,
            ignore: Ignore::of(&metadata),
            since: deleted.or(metadata.creation_timestamp.get()),
            error: error.map(|wire::VolumeError { time, message, error_code }| {
                Arc::new(AttachError { detach, message, code: error_code, time: time.get() })
            }),
        }
    }

    /// The PersistentVolume that it names, if any.
    pub fn persistent_volume(&self) -> Option<&Name> {
        match &self.subject {
            Subject::PersistentVolume(name) => Some(name),
            Subject::Inline(_) => None,
        }
    }
}

impl Record for Attachment {
    fn read(object: &Encoded) -> Result<Option<Self>, DecodeError> {
        Ok(Some(Self::new(object.slim()?)))
    }
}
