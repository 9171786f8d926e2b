//! The allow-list, against the code that reads objects.

use moorage_model::object::Encoded;
use moorage_volume_cache::objects::Kind;
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::dump::allow_list::{AllowList, Messages, allows_annotation, kind_of};
use crate::dump::{document, segments};

fn files(folder: &str, extension: &str) -> Vec<String> {
    let root = format!("{}/../{folder}", env!("CARGO_MANIFEST_DIR"));
    let paths = WalkDir::new(root).into_iter().map(|entry| entry.unwrap().into_path());
    let paths = paths.filter(|path| path.extension().is_some_and(|it| it == extension));
    paths.map(|path| std::fs::read_to_string(path).unwrap()).collect()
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
    let documents = texts.iter().flat_map(|text| segments::split(text));
    let documents = documents.flat_map(|segment| document::parse(&segment.unwrap()).unwrap());
    let mut compared = 0;
    for object in documents.flat_map(|mut it| it.items.take().unwrap_or_else(|| vec![it])) {
        let kind = object.kind.and_then(|name| Kind::named(object.api_version.as_deref(), &name));
        let Some(kind) = kind else { continue };
        let mut value: Value = serde_json::from_slice(&object.json).unwrap();
        lists[kind as usize].apply(&mut value);
        let record = |json| format!("{:?}", kind.decode(&Encoded::Json(json)));
        assert_eq!(record(value.to_string().into()), record(object.json));
        compared += 1;
    }
    assert!(compared > 100, "{compared}");
}
