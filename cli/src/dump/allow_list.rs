//! The fields that a dump may hold, which are those that Moorage reads.
//!
//! They come from the descriptors that the decoders in `moorage_model::wire` are generated from, so
//! a field is saved exactly if it is read. A message that is no other's field belongs to the kind that
//! its name starts with, as `PodDetail` does to Pod. Only annotations and custom resources are
//! listed by hand, and the tests hold those against the code that reads them.

use std::collections::{BTreeMap, BTreeSet};

use moorage_model::wire;
use moorage_volume_cache::objects::Kind;
use prost::Message;
use prost_types::{DescriptorProto, FileDescriptorSet};
use serde_json::Value;

/// Its messages are for the gateway's selectors, which never read a dump.
const NOT_FOR_DUMPS: &str = "selectable.proto";

/// Kubernetes' annotations that are read. Moorage's own are saved too.
const ANNOTATIONS: [&str; 8] = [
    "kubernetes.io/azure-file-resource-group",
    "kubernetes.io/config.mirror",
    "pv.kubernetes.io/bind-completed",
    "storage.alpha.kubernetes.io/migrated-plugins",
    "storageclass.beta.kubernetes.io/is-default-class",
    "storageclass.kubernetes.io/is-default-class",
    "volume.beta.kubernetes.io/storage-class",
    "volume.kubernetes.io/selected-node",
];

/// The fields of the kinds that have no protobuf form, beside their metadata.
fn custom_fields(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::VolumeSnapshot | Kind::SnapshotContent => &[
            "spec.source.persistentVolumeClaimName",
            "spec.source.volumeSnapshotContentName",
            "status.boundVolumeSnapshotContentName",
            "status.readyToUse",
            "status.error",
        ],
        // Moorage wrote these, and their schemas let nothing else in.
        Kind::Declaration | Kind::FalseProof => &["spec", "status"],
        _ => &[],
    }
}

pub(super) fn allows_annotation(key: &str) -> bool {
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    ANNOTATIONS.contains(&key) || domain == "moorage.io" || domain.ends_with(".moorage.io")
}

/// What is kept of a value. Of an array, it applies to each element.
#[derive(Debug)]
pub enum AllowList {
    Whole,
    Annotations,
    Fields(BTreeMap<String, AllowList>),
}

impl AllowList {
    /// The list for objects of `kind`.
    pub fn of(kind: Kind) -> Self {
        let (messages, mut list) = (Messages::new(), Self::Fields(BTreeMap::new()));
        for root in messages.roots().filter(|root| kind_of(root) == Some(kind)).chain(["Header"]) {
            list.allow(&messages, root);
        }
        for path in custom_fields(kind) {
            list.field("metadata").allow(&messages, "ObjectMeta");
            *path.split('.').fold(&mut list, Self::field) = Self::Whole;
        }
        list
    }

    pub(super) fn field(&mut self, name: &str) -> &mut Self {
        match self {
            Self::Fields(fields) => {
                fields.entry(name.into()).or_insert(Self::Fields(BTreeMap::new()))
            }
            other => other,
        }
    }

    fn allow(&mut self, messages: &Messages, name: &str) {
        // Scalars and maps have no message of their own, and JSON spells these two as strings.
        let Some(message) = messages.0.get(name).filter(|_| !matches!(name, "Time" | "Quantity"))
        else {
            return *self = Self::Whole;
        };
        for field in &message.field {
            let inner = field.type_name().trim_start_matches(".wire.");
            match field.name() {
                "inline" => self.allow(messages, inner),
                "annotations" => *self.field("annotations") = Self::Annotations,
                name => self.field(name).allow(messages, inner),
            }
        }
    }

    /// Removes from `value` all that is not on the list.
    pub fn apply(&self, value: &mut Value) {
        match (self, value) {
            (Self::Whole, _) => {}
            (_, Value::Array(items)) => items.iter_mut().for_each(|item| self.apply(item)),
            (Self::Annotations, Value::Object(map)) => map.retain(|key, _| allows_annotation(key)),
            (Self::Fields(fields), Value::Object(map)) => {
                map.retain(|key, value| fields.get(key).map(|list| list.apply(value)).is_some());
            }
            (_, other) => *other = Value::Null,
        }
    }
}

/// The messages of `wire`, by name.
pub(super) struct Messages(BTreeMap<String, DescriptorProto>);

impl Messages {
    pub fn new() -> Self {
        let files = FileDescriptorSet::decode(wire::DESCRIPTORS).expect("the build wrote them");
        let files = files.file.into_iter().filter(|file| file.name() != NOT_FOR_DUMPS);
        Self(files.flat_map(|file| file.message_type).map(|it| (it.name().into(), it)).collect())
    }

    /// Those that whole objects are decoded as.
    pub fn roots(&self) -> impl Iterator<Item = &str> {
        let fields = self.0.values().flat_map(|message| &message.field);
        let nested: BTreeSet<_> =
            fields.map(|field| field.type_name().trim_start_matches(".wire.")).collect();
        let is_kind = |name: &str| Kind::named(None, name).is_some();
        self.0.keys().map(String::as_str).filter(move |it| !nested.contains(it) || is_kind(it))
    }
}

/// The kind with the longest name, Kubernetes' or its record's, that `message` starts with.
pub(super) fn kind_of(message: &str) -> Option<Kind> {
    let names = Kind::TABLE
        .iter()
        .flat_map(|&kind| [kind.spelling().1.into(), format!("{kind:?}")].map(|name| (name, kind)));
    let message = message.to_lowercase();
    let matching = names.filter(|(name, _)| message.starts_with(&name.to_lowercase()));
    matching.max_by_key(|(name, _)| name.len()).map(|(_, kind)| kind)
}
