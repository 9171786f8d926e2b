//! The allow-list, against the code that reads objects.

use std::collections::BTreeSet;

use moorage_model::object::Encoded;
use moorage_volume_cache::objects::Kind;
use serde_json::{Value, json};
use walkdir::WalkDir;

use super::documents;
use crate::dump::allow_list::{AllowList, Messages, allows_annotation, kind_of};

fn files(folder: &str, extension: &str) -> Vec<String> {
    let root = format!("{}/../{folder}", env!("CARGO_MANIFEST_DIR"));
    let paths = WalkDir::new(root).into_iter().map(|entry| entry.unwrap().into_path());
    let paths = paths.filter(|path| path.extension().is_some_and(|it| it == extension));
    paths.map(|path| std::fs::read_to_string(path).unwrap()).collect()
}

/// The text of all that decodes an object, cut into words at any character but these.
fn words_of_the_decoders(punctuation: &str) -> BTreeSet<String> {
    let sources = [
        files("services/model/wire", "proto"),
        files("services/model/src", "rs"),
        files("services/volume-cache/core/src/objects", "rs"),
    ];
    let is_break = |c: char| !c.is_ascii_alphanumeric() && !punctuation.contains(c);
    sources.iter().flatten().flat_map(|text| text.split(is_break)).map(Into::into).collect()
}

fn camel_case(word: &str) -> String {
    let mut parts = word.split('_').filter(|part| !part.is_empty());
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |all, part| all + &part[..1].to_uppercase() + &part[1..])
}

/// Finds the fields that a kind's decoder reads: it refuses a value of the wrong type in those alone.
struct Probe<'a> {
    kind: Kind,
    names: &'a BTreeSet<String>,
}

impl Probe<'_> {
    fn decodes(&self, object: &Value) -> bool {
        self.kind.decode(&Encoded::Json(object.to_string().into())).is_ok()
    }

    /// The fields that are read and are not on `list`, as JSON pointers.
    fn unlisted(&self, list: &AllowList) -> Vec<String> {
        let volume = json!({"name": "v", "persistentVolumeClaim": {"claimName": "c"}});
        let object = match self.kind {
            // Little is read of a pod without volumes.
            Kind::Pod => json!({"spec": {"volumes": [volume]}}),
            _ => json!({}),
        };
        self.unlisted_at("", list, &object)
    }

    fn unlisted_at(&self, pointer: &str, list: &AllowList, object: &Value) -> Vec<String> {
        let AllowList::Fields(fields) = list else { return Vec::new() };
        assert!(self.decodes(object), "{:?}: {object}", self.kind);
        let with = |names: &[&String], value: &Value| {
            let mut object = object.clone();
            let place = object.pointer_mut(pointer).unwrap();
            for name in names {
                place[name] = value.clone();
            }
            object
        };
        let is_any_read = |names: &[&String]| !self.decodes(&with(names, &json!([0.5])));
        let others: Vec<_> = self.names.iter().filter(|it| !fields.contains_key(*it)).collect();
        let mut found = Vec::new();
        if is_any_read(&others) {
            let read = others.iter().filter(|name| is_any_read(&[name]));
            found.extend(read.map(|name| format!("{pointer}/{name}")));
        }
        for (name, inner) in fields {
            let pointer = format!("{pointer}/{name}");
            let shapes = [object.clone(), with(&[name], &json!({})), with(&[name], &json!([{}]))];
            let fitting =
                shapes.iter().find(|it| it.pointer(&pointer).is_some() && self.decodes(it));
            if let Some(object) = fitting {
                let index = if object.pointer(&pointer).unwrap().is_array() { "/0" } else { "" };
                found.extend(self.unlisted_at(&(pointer + index), inner, object));
            }
        }
        found
    }
}

fn cut(kind: Kind, mut object: Value) -> Value {
    AllowList::of(kind).apply(&mut object);
    object
}

#[test]
fn only_what_is_read_is_kept() {
    let pod = json!({
        "metadata": {
            "name": "db", "labels": {"app": "db"}, "managedFields": [{}],
            "annotations": {"note": "x", "evilmoorage.io/a": "x", "moorage.io/ignore": "ClaimLost"},
        },
        "spec": {
            "containers": [{"name": "c", "env": [{"value": "x"}], "args": ["x"], "command": ["x"]}],
            "volumes": [
                {"name": "a", "csi": {"driver": "d", "volumeAttributes": {"password": "x"}}},
                {"name": "b", "ephemeral": {"volumeClaimTemplate": {}}},
                {"name": "c", "configMap": {"name": "m", "items": []}},
            ],
        },
    });
    let kept = json!({
        "metadata": {"name": "db", "labels": {"app": "db"}, "annotations": {"moorage.io/ignore": "ClaimLost"}},
        "spec": {
            "containers": [{"name": "c"}],
            "volumes": [
                {"name": "a", "csi": {"driver": "d"}},
                {"name": "b", "ephemeral": {}},
                {"name": "c", "configMap": {"name": "m"}},
            ],
        },
    });
    assert_eq!(cut(Kind::Pod, pod), kept);
}

#[test]
fn every_message_belongs_to_a_kind_and_every_kind_has_fields() {
    let messages = Messages::new();
    let unclaimed: Vec<_> = messages.roots().filter(|root| kind_of(root).is_none()).collect();
    assert_eq!(unclaimed, ["Header", "ListMeta", "Status"], "name a message after its kind");
    for &kind in Kind::TABLE {
        let AllowList::Fields(fields) = AllowList::of(kind) else { panic!("{kind:?} is whole") };
        assert!(fields.len() > 1, "nothing of {kind:?} is saved");
    }
}

#[test]
fn every_field_that_a_decoder_reads_is_kept() {
    let words = words_of_the_decoders("_");
    let names = words.iter().filter(|it| it.starts_with(char::is_lowercase));
    let names = &names.map(|it| camel_case(it)).collect();
    // A declaration is kept whole, and has no empty form.
    for &kind in Kind::TABLE.iter().filter(|kind| **kind != Kind::Declaration) {
        assert_eq!(Probe { kind, names }.unlisted(&AllowList::of(kind)), [""; 0], "{kind:?}");
    }

    // Each of these is on the list, and would be missed.
    for (kind, pointer) in [
        (Kind::CsiDriver, "/spec/preventPodSchedulingIfMissing"),
        (Kind::CsiNode, "/status/storageHealth"),
        (Kind::Claim, "/status/healthStatus/healthConditions"),
        (Kind::Pod, "/status/volumeHealth"),
        (Kind::Pod, "/spec/affinity/podAntiAffinity"),
        (Kind::Node, "/spec/taints/0/effect"),
        (Kind::StatefulSet, "/metadata/ownerReferences"),
        (Kind::VolumeSnapshot, "/status/readyToUse"),
    ] {
        let mut list = AllowList::of(kind);
        let (parents, name) = pointer.rsplit_once('/').unwrap();
        let parents = parents.split('/').filter(|it| !matches!(*it, "" | "0"));
        let AllowList::Fields(fields) = parents.fold(&mut list, AllowList::field) else { panic!() };
        fields.remove(name).unwrap();
        assert_eq!(Probe { kind, names }.unlisted(&list), [pointer]);
    }
}

/// Finds each key as a literal, or as a constant of the same file.
#[test]
fn every_annotation_that_is_looked_up_is_kept() {
    let mut keys = Vec::new();
    for source in files("services/volume-cache/core/src", "rs") {
        for call in ["annotations.get(", "annotations.contains_key("] {
            for rest in source.split(call).skip(1) {
                let constant = format!("const {}: &str = ", rest.split(')').next().unwrap());
                let value = source.split_once(&constant).map_or(rest, |(_, value)| value);
                keys.extend(
                    value.strip_prefix('"').and_then(|it| Some(it.split_once('"')?.0.to_owned())),
                );
            }
        }
    }
    assert!(keys.len() >= 5, "{keys:?}");
    keys.retain(|key| !allows_annotation(key));
    assert_eq!(keys, [""; 0]);
}

#[test]
fn every_object_of_the_cases_gives_the_same_record_once_it_is_cut() {
    let snapshot = |kind| {
        json!({
            "kind": kind, "metadata": {"name": "s", "uid": "u", "deletionTimestamp": "2026-01-01T00:00:00Z"},
            "spec": {"source": {"persistentVolumeClaimName": "c", "volumeSnapshotContentName": "d"}},
            "status": {"boundVolumeSnapshotContentName": "e", "readyToUse": true, "error": {"message": "m"}},
        })
        .to_string()
    };
    let texts = [
        files("e2e/tests/stuck-cases", "yaml"),
        files("services/volume-cache", "yaml"),
        vec![snapshot("VolumeSnapshot"), snapshot("VolumeSnapshotContent")],
    ]
    .concat();
    let lists: Vec<_> = Kind::TABLE.iter().map(|kind| AllowList::of(*kind)).collect();
    let documents = texts.iter().flat_map(|text| documents(text).unwrap());
    // Each object also gets every key that a decoder spells, however it is looked up.
    let mut keys = words_of_the_decoders("-./");
    keys.retain(|word| word.split_once('/').is_some_and(|(domain, _)| domain.contains('.')));
    assert!(keys.contains("moorage.io/ignore"), "{keys:?}");
    let mut compared = 0;
    for object in documents.flat_map(|mut it| it.items.take().unwrap_or_else(|| vec![it])) {
        let kind = object.kind.and_then(|name| Kind::named(object.api_version.as_deref(), &name));
        let Some(kind) = kind else { continue };
        let mut value: Value = serde_json::from_slice(&object.json).unwrap();
        for key in &keys {
            let slot = &mut value["metadata"]["annotations"][key];
            *slot = slot.as_str().unwrap_or("1").into();
        }
        let record =
            |it: &Value| format!("{:?}", kind.decode(&Encoded::Json(it.to_string().into())));
        let whole = record(&value);
        lists[kind as usize].apply(&mut value);
        assert_eq!(record(&value), whole);
        compared += 1;
    }
    assert!(compared > 100, "{compared}");
}
