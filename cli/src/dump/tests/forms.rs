//! Folders, archives, and the files that other tools have had their way with.

use std::io::{Read, Write};
use std::path::Path;

use flate2::write::GzEncoder;
use moorage_volume_cache::objects::Kind;
use serde_json::json;

use super::{list, objects, yaml};
use crate::dump::{Dump, read};

const FORMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../e2e/tests/dump-forms");
const NODE: &str = r#"{"apiVersion":"v1","kind":"Node","metadata":{"name":"n1"}}"#;

fn at(path: &Path) -> Result<Dump, String> {
    read(&[path.into()], |_| {}).map_err(|error| format!("{error:#}"))
}

fn form(name: &str) -> Vec<u8> {
    std::fs::read(Path::new(FORMS).join(name)).unwrap()
}

fn file(bytes: &[u8]) -> Result<Dump, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    at(file.path())
}

fn folder(files: &[(&str, &[u8])]) -> Result<Dump, String> {
    let folder = tempfile::tempdir().unwrap();
    for (path, bytes) in files {
        let path = folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }
    at(folder.path())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packed = GzEncoder::new(Vec::new(), flate2::Compression::best());
    packed.write_all(bytes).unwrap();
    packed.finish().unwrap()
}

fn plain_tar() -> Vec<u8> {
    let mut tar = Vec::new();
    flate2::read::GzDecoder::new(&form("bundle.tar.gz")[..]).read_to_end(&mut tar).unwrap();
    tar
}

#[test]
fn the_node_is_read_from_each_form_and_what_was_skipped_is_named() {
    let named = |name| at(&Path::new(FORMS).join(name));
    for (dump, skipped) in [
        (named("redacted-alias"), Some("redacted-alias/replicas.yaml")),
        (named("redacted-duplicate-key"), Some("engines.yaml")),
        (named("bundle.tar.gz"), Some("bundle.tar.gz/redacted-alias/replicas.yaml")),
        (named("bundle.tar.xz"), Some("bundle.tar.xz/redacted-alias/replicas.yaml")),
        (named("bundle.zip"), Some("bundle.zip/redacted-alias/replicas.yaml")),
        (file(&plain_tar()), Some("redacted-alias/replicas.yaml")),
        (named("kindless"), None),
        (named("trailer.txt"), None),
        (named("txt-in-folder"), None),
        (folder(&[("n.json", NODE.as_bytes()), ("._n.json", b"\0\x05\x16\x07")]), None),
        (folder(&[("n.json", NODE.as_bytes()), ("more.zip", b"PK")]), Some("more.zip")),
    ] {
        let dump = dump.unwrap();
        assert_eq!(dump.warnings.len(), skipped.iter().count(), "{:?}", dump.warnings);
        assert!(dump.warnings.concat().contains(skipped.unwrap_or("")), "{:?}", dump.warnings);
        assert!(dump.snapshot.into_cache().nodes().get("n1").is_some(), "{skipped:?}");
    }
    let table = named("table.txt").err().unwrap();
    assert!(table.contains("kubectl's table") && table.contains("moorage dump"), "{table}");
    let nothing = folder(&[("pods.txt", &form("table.txt"))]).err().unwrap();
    assert!(nothing.contains("skipped ") && nothing.contains("pods.txt"), "{nothing}");
}

#[test]
fn a_broken_file_that_may_hold_a_judged_kind_is_refused_or_is_a_gap() {
    let beside_node =
        |path, text: &str| folder(&[("a.json", NODE.as_bytes()), (path, text.as_bytes())]);
    for (path, text) in [
        ("b.yaml", "- kind: Replica\n- kind: Pod\n  ip: ***HIDDEN***\n"),
        ("b.yaml", "- kind: ***HIDDEN***\n"),
        ("b.yaml", "- metadata: {name: *x}\n"),
        ("pods/shop.yaml", "ip: ***HIDDEN***\n"),
        ("b.json", r#"{"kind": "PersistentVolumeList", "items": [***]}"#),
        ("all.json", r#"{"apiVersion": "v1", "items": [{"kind": "Service"}, {"api"#),
        ("all.yaml", "apiVersion: v1\nitems:\n- kind: Service\n"),
        ("b.yaml", "kind: Pod\n\0"),
    ] {
        let error = beside_node(path, text).err().unwrap_or_else(|| panic!("{text} was read"));
        assert!(error.contains(path), "{error}");
    }
    let events = "kind: Event\nmetadata: {name: a}\n---\nkind: Event\ninvolvedObject: {kind: Pod}\nmessage: *x\n";
    let dump = beside_node("events.yaml", events).unwrap();
    assert!(!dump.snapshot.gaps().covers(&[Kind::Event]) && dump.warnings.len() == 1);
}

#[test]
fn a_workload_that_cannot_be_read_is_warned_of() {
    let set = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": {"replicas": "2"}});
    let dump = file(yaml(&list(&[objects(), vec![set]].concat())).as_bytes()).unwrap();
    assert_eq!(dump.warnings, ["some statefulsets cannot be read"]);
}

#[test]
fn a_path_gives_the_kind_only_where_it_ends_in_one() {
    let pod = json!({"metadata": {"name": "nodes", "namespace": "jobs"}}).to_string();
    for (path, text, kind) in [
        ("config/pod/jobs/nodes.json", pod.clone(), Some(Kind::Pod)),
        ("cluster-resources/pvcs/jobs.json", format!("[{pod}]"), Some(Kind::Claim)),
        ("storage-classes.json", format!(r#"{{"items": [{pod}]}}"#), Some(Kind::Class)),
        ("pod/jobs/configmaps/nodes.json", pod.clone(), None),
        ("pods/health.json", r#"{"healthy": true}"#.into(), None),
    ] {
        let dump = folder(&[("a.json", NODE.as_bytes()), (path, text.as_bytes())]).unwrap();
        let kinds: Vec<_> = dump.counts.into_keys().filter(|it| *it != Kind::Node).collect();
        assert_eq!(kinds, Vec::from_iter(kind), "{path}");
    }
}

#[test]
fn an_archive_that_is_cut_short_or_is_a_bomb_is_refused() {
    let tar = plain_tar();
    let used = tar.iter().rposition(|byte| *byte != 0).unwrap() + 1024;
    for whole in
        [form("bundle.tar.gz"), form("bundle.tar.xz"), form("bundle.zip"), tar[..used].into()]
    {
        for cut in (1..whole.len()).step_by(whole.len() / 40).chain([whole.len() - 1]) {
            assert!(file(&whole[..cut]).is_err(), "{cut} of {} bytes were read", whole.len());
        }
    }
    assert!(file(&tar[..3 * 512]).err().unwrap().contains("cut short"));

    // gzip members may follow one another, so one small one is packed once and repeated.
    let mut header = tar::Header::new_gnu();
    header.set_path("kubelet.log").unwrap();
    header.set_size(1 << 30);
    header.set_cksum();
    let bomb = [gzip(header.as_bytes()), gzip(&vec![b' '; 1 << 20]).repeat(70)].concat();
    assert!(file(&bomb).err().unwrap().contains("more than 400 times"));
}

#[test]
fn every_stream_of_an_xz_file_is_read() {
    let (twice, budget) = (form("bundle.tar.xz").repeat(2), crate::packing::Budget::of(0));
    assert_eq!(crate::input::unpack(twice, &budget, 1).unwrap(), plain_tar().repeat(2));
}

#[test]
fn an_in_tree_disk_has_one_name_in_a_cluster_that_has_not_migrated() {
    let text = String::from_utf8(form("in-tree-unmigrated.yaml")).unwrap();
    for (listed, source) in [
        ("vsphere-volume/[ds] a.vmdk", r#"vsphereVolume: {volumePath: "[ds] a.vmdk"}"#),
        ("aws-ebs/aws://z/vol-1", "awsElasticBlockStore: {volumeID: 'aws://z/vol-1'}"),
        ("gce-pd/disk", "gcePersistentDisk: {pdName: disk}"),
    ] {
        let text = (text.replace("vsphere-volume/[ds] a.vmdk", listed))
            .replace(r#"vsphereVolume: {volumePath: "[ds] a.vmdk"}"#, source);
        let cache = file(text.as_bytes()).unwrap().snapshot.into_cache();
        let volume = cache.volume(&format!("kubernetes.io/{listed}")).unwrap();
        let shape = (cache.volumes().total(), volume.backings.len(), volume.nodes.len());
        assert_eq!((shape, volume.takes_slot), ((1, 1, 1), false), "{listed}");
    }
}

#[test]
fn a_manifest_is_believed_only_as_far_as_the_objects_are_those_that_it_counted() {
    let listing = |outcome, count| json!({"outcome": outcome, "count": count});
    let manifest = json!({
        "apiVersion": "moorage.io/v1", "kind": "DumpManifest", "version": "0",
        "time": "2026-03-02T00:00:00Z",
        "kinds": {
            "Pod": listing("Listed", 1), "VolumeAttachment": listing("Listed", 0),
            "CSINode": listing("Forbidden", 0), "Future": listing("Unheard of", 0),
        },
    });
    let all = [objects(), vec![manifest]].concat();
    let without_pod: Vec<_> = all.iter().filter(|it| it["kind"] != "Pod").cloned().collect();
    for (items, is_whole) in [(all, true), (without_pod, false)] {
        let dump = file(yaml(&list(&items)).as_bytes()).unwrap();
        let gaps = dump.snapshot.gaps();
        assert_eq!((!gaps.dump, gaps.covers(&[Kind::Pod])), (is_whole, is_whole));
        assert!(gaps.covers(&[Kind::Attachment]) && !gaps.covers(&[Kind::CsiNode]));
        assert_eq!(dump.snapshot.latest_time().unwrap().to_string(), "2026-03-02T00:00:00Z");
        let warnings = dump.warnings.concat();
        assert!(warnings.contains("was not allowed to list csinodes"), "{warnings}");
        assert_eq!(warnings.contains("0 pods, not 1"), !is_whole, "{warnings}");
    }
}
