//! The field numbers in `services/model/wire`, against the API server's own two encodings.
//!
//! Each field of each kind is set in an object of its own, so no two can be mixed up. The objects go
//! straight into etcd, past validation. The protobuf must then say what the JSON says.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use moorage_e2e::objects::items;
use moorage_e2e::{Sandbox, With};
use moorage_model::object::Encoded;
use moorage_model::wire;
use moorage_runtime::Cluster;
use moorage_runtime::cluster::ClusterArgs;
use moorage_runtime::watch::Source;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, FieldDescriptor, Kind, MessageDescriptor};
use serde_json::{Value, json};

const STORAGE: &str = "storage.k8s.io/v1";

/// The API version, kind and plural; the folder in etcd; the messages that read the kind.
const KINDS: &[(&str, &str, &str, &str, &[&str])] = &[
    ("v1", "Pod", "pods", "pods/default", &["Pod", "PodFields", "PodDetail", "Header", "Labelled"]),
    ("v1", "Node", "nodes", "minions", &["Node", "NodeFields"]),
    ("v1", "PersistentVolume", "persistentvolumes", "persistentvolumes", &["PersistentVolume"]),
    (
        "v1",
        "PersistentVolumeClaim",
        "persistentvolumeclaims",
        "persistentvolumeclaims/default",
        &["PersistentVolumeClaim", "ClaimDetail"],
    ),
    ("v1", "Namespace", "namespaces", "namespaces", &["NamespaceFields"]),
    ("v1", "Service", "services", "services/specs/default", &["ServiceFields"]),
    (
        "v1",
        "ReplicationController",
        "replicationcontrollers",
        "controllers/default",
        &["ReplicatorFields"],
    ),
    ("v1", "Event", "events", "events/default", &["Event"]),
    ("v1", "ResourceQuota", "resourcequotas", "resourcequotas/default", &["ResourceQuota"]),
    ("apps/v1", "StatefulSet", "statefulsets", "statefulsets/default", &["StatefulSet"]),
    ("apps/v1", "ReplicaSet", "replicasets", "replicasets/default", &["ReplicaSet"]),
    ("apps/v1", "DaemonSet", "daemonsets", "daemonsets/default", &["DaemonSet"]),
    ("batch/v1", "Job", "jobs", "jobs/default", &["Job"]),
    (STORAGE, "VolumeAttachment", "volumeattachments", "volumeattachments", &["VolumeAttachment"]),
    (STORAGE, "CSINode", "csinodes", "csinodes", &["CsiNode"]),
    (STORAGE, "CSIDriver", "csidrivers", "csidrivers", &["CsiDriver"]),
    (STORAGE, "StorageClass", "storageclasses", "storageclasses", &["StorageClass"]),
    (
        STORAGE,
        "CSIStorageCapacity",
        "csistoragecapacities",
        "csistoragecapacities/default",
        &["CsiStorageCapacity"],
    ),
];
/// No object has these. Every list and every refusal reads them.
const NOT_STORED: [&str; 2] = ["ListMeta", "Status"];
/// Times that JSON must give to the microsecond.
const MICRO_TIMES: [&str; 2] = ["eventTime", "lastObservedTime"];

type Path = Vec<FieldDescriptor>;

/// A field that only JSON has, or whose comment says that it came after this Kubernetes.
fn is_exempt(field: &FieldDescriptor, minor: u32) -> bool {
    let file = field.parent_file();
    let mut locations =
        file.file_descriptor_proto().source_code_info.iter().flat_map(|it| &it.location);
    let comment =
        locations.find(|it| it.path == field.path()).map_or("", |it| it.leading_comments());
    let since =
        comment.split_once("Since Kubernetes 1.").and_then(|(_, rest)| rest.get(..2)?.parse().ok());
    field.number() > 1000 || since > Some(minor)
}

/// The way to each value below `message`.
fn leaves(message: &MessageDescriptor, skip: &impl Fn(&FieldDescriptor) -> bool) -> Vec<Path> {
    let below = |field: FieldDescriptor| match field.kind() {
        Kind::Message(inner) if !field.is_map() && inner.fields().len() > 0 => leaves(&inner, skip)
            .into_iter()
            .map(|rest| [vec![field.clone()], rest].concat())
            .collect(),
        _ => vec![vec![field]],
    };
    message.fields().filter(|field| !skip(field)).flat_map(below).collect()
}

fn sample(kind: &Kind) -> Value {
    match kind {
        Kind::String => json!("sample"),
        Kind::Bool => json!(true),
        Kind::Message(entry) if entry.is_map_entry() => {
            json!({"key": sample(&entry.map_entry_value_field().kind())})
        }
        Kind::Message(message) if message.name() == "Time" => json!("2020-01-02T03:04:05Z"),
        Kind::Message(message) if message.name() == "Quantity" => json!("5Gi"),
        Kind::Message(_) => json!({}),
        _ => json!(77),
    }
}

/// JSON that has only the value at the end of `path`.
fn filled(path: &[FieldDescriptor]) -> Value {
    let value = match path {
        [field] if MICRO_TIMES.contains(&field.name()) => json!("2020-01-02T03:04:05.000000Z"),
        [field] => sample(&field.kind()),
        _ => filled(&path[1..]),
    };
    match path[0].name() {
        "inline" => value,
        name if path[0].is_list() => json!({name: [value]}),
        name => json!({name: value}),
    }
}

fn in_json(object: &Value, path: &[FieldDescriptor]) -> Value {
    let found = path.iter().fold(object, |value, field| match field.name() {
        "inline" => value,
        name if field.is_list() => &value[name][0],
        name if field.is_map() => &value[name]["key"],
        name => &value[name],
    });
    match found {
        Value::Object(_) => json!({}),
        Value::String(text) => json!(text.replace(".000000Z", "Z")),
        other => other.clone(),
    }
}

fn in_protobuf(message: &DynamicMessage, path: &[FieldDescriptor]) -> Option<Value> {
    use prost_reflect::{MapKey, ReflectMessage, Value as Field};
    let field = message.has_field(&path[0]).then(|| message.get_field(&path[0]))?;
    let field = match &*field {
        Field::List(list) => list.first()?,
        Field::Map(map) => map.get(&MapKey::String("key".into()))?,
        single => single,
    };
    Some(match field {
        Field::Message(inner) if path.len() > 1 => in_protobuf(inner, &path[1..])?,
        Field::Message(inner) => match (inner.descriptor().name(), &*inner.encode_to_vec()) {
            ("Time", bytes) => json!(wire::Time::decode(bytes).ok()?.get()),
            ("Quantity", bytes) => json!(wire::Quantity::decode(bytes).ok()?.text),
            _ => json!({}),
        },
        Field::String(text) => json!(text),
        Field::Bool(flag) => json!(flag),
        number => json!(number.as_i64().or(number.as_i32().map(i64::from))),
    })
}

#[tokio::test]
async fn every_field_has_the_number_that_kubernetes_gives_it() -> Result<()> {
    let sandbox = Sandbox::builder().api_server_flag("--watch-cache=false").start().await?;
    let version: Value = serde_json::from_str(&sandbox.get_path("/version").await?)?;
    let minor = version["minor"].as_str().context("no version")?.trim_end_matches('+').parse()?;
    let skip = |field: &FieldDescriptor| is_exempt(field, minor);
    let args = ClusterArgs { kubeconfig: Some(sandbox.kubeconfig().into()), context: None };
    let (cluster, pool) =
        (Cluster::connect(&args).await?, DescriptorPool::decode(wire::DESCRIPTORS)?);

    let mut confirmed = BTreeSet::new();
    for &(api_version, kind, plural, folder, messages) in KINDS {
        let messages =
            messages.iter().filter_map(|name| pool.get_message_by_name(&format!("wire.{name}")));
        let paths: Vec<_> = messages.flat_map(|message| leaves(&message, &skip)).collect();
        for (number, path) in paths.iter().enumerate() {
            let object = json!({"apiVersion": api_version, "kind": kind}).with(filled(path));
            // A list is in the order of the keys, so these come before any others.
            sandbox
                .etcd_put(&format!("/registry/{folder}/{number:04}"), &object.to_string())
                .await?;
        }
        let root = if api_version == "v1" { "api" } else { "apis" };
        let json: Value = serde_json::from_str(
            &sandbox.get_path(&format!("/{root}/{api_version}/{plural}")).await?,
        )?;
        let protobuf = Source::custom(&cluster, api_version, kind, plural).list("").await?;
        for ((path, json), protobuf) in
            paths.iter().zip(items(&json["items"])).zip(protobuf.objects)
        {
            let Encoded::Protobuf(bytes) = protobuf else { bail!("{kind} came as JSON") };
            let names: Vec<_> = path.iter().map(|field| field.full_name().to_owned()).collect();
            let decoded =
                DynamicMessage::decode(path[0].parent_message().clone(), bytes).context(kind)?;
            let expected = in_json(json, path);
            // Kinds share some messages, and not every kind has all of their fields.
            if !expected.is_null() {
                assert_eq!(in_protobuf(&decoded, path), Some(expected), "{names:?}");
                confirmed.extend(names);
            }
        }
    }

    let fields = || pool.all_messages().flat_map(|message| message.fields().collect::<Vec<_>>());
    let exempt = fields().filter(skip).filter_map(|field| field.kind().as_message().cloned());
    let exempt: Vec<_> =
        exempt.flat_map(|message| leaves(&message, &|_| false)).flatten().collect();
    let unconfirmed = fields().filter(|field| {
        let owner = field.parent_message();
        let is_excused =
            skip(field) || exempt.contains(field) || NOT_STORED.contains(&owner.name());
        !is_excused && !owner.is_map_entry() && !confirmed.contains(field.full_name())
    });
    let unconfirmed: Vec<_> = unconfirmed.map(|field| field.full_name().to_owned()).collect();
    assert!(
        unconfirmed.is_empty(),
        "misspelt, or read by a message that KINDS lacks: {unconfirmed:?}"
    );
    println!("{} fields are confirmed", confirmed.len());
    Ok(())
}
