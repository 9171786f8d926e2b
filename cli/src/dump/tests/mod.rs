mod allow_list;
mod forms;
mod stream;
mod yaml_values;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;

fn objects() -> Vec<Value> {
    let object = |version, kind, name, mut rest: Value| {
        rest["apiVersion"] = json!(version);
        rest["kind"] = json!(kind);
        rest["metadata"] = json!({"name": name, "creationTimestamp": "2026-03-01T10:00:00Z"});
        rest
    };
    let zones = json!([{"matchLabelExpressions": [{"key": "zone", "values": ["y"]}]}]);
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    vec![
        object("v1", "Node", "a", json!({})),
        object(
            "storage.k8s.io/v1",
            "StorageClass",
            "fast",
            json!({"allowedTopologies": zones, "provisioner": "d"}),
        ),
        object(
            "v1",
            "PersistentVolume",
            "pv",
            json!({"spec": {"csi": {"driver": "d", "volumeHandle": "é"}}}),
        ),
        object("v1", "PersistentVolumeClaim", "data", json!({"spec": {"volumeName": "pv"}})),
        object("v1", "Pod", "db", json!({"spec": {"nodeName": "a", "volumes": volumes}})),
    ]
}

fn yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap()
}

fn list(items: &[Value]) -> Value {
    json!({"apiVersion": "v1", "items": items, "kind": "List"})
}

/// A list as the API server sends it, whose items say neither kind nor version.
fn raw_list(object: &Value) -> Value {
    let mut item = object.as_object().unwrap().clone();
    let (version, kind) = (item.remove("apiVersion"), item.remove("kind").unwrap());
    json!({"apiVersion": version, "kind": format!("{}List", kind.as_str().unwrap()), "items": [item]})
}

/// The documents of `text`, each with all of its items.
fn documents(text: &str) -> Result<Vec<Document>, Fault> {
    let (mut text, mut documents) = (Window::over(text, PIECE), Vec::new());
    while let Some(syntax) = segments::next(&mut text)? {
        documents.push(parse(syntax, &mut text, &mut |_, _| false)?);
    }
    Ok(documents)
}

/// All that was read, in a form that can be compared. It is the same wherever the pieces end.
fn reading(text: &str) -> Result<String, Fault> {
    let whole = reading_in_pieces(text, PIECE);
    for piece in [1, 2, 3, 17] {
        assert_eq!(reading_in_pieces(text, piece), whole, "in pieces of {piece}: {text:.2000}");
    }
    whole
}

fn reading_in_pieces(text: &str, piece: usize) -> Result<String, Fault> {
    let mut dump = Dump::default();
    load(&mut Window::over(text, piece), None, &mut dump)?;
    let (time, cache) = (dump.snapshot.latest_time(), dump.snapshot.into_cache());
    let class = cache.graph.class("fast");
    Ok(format!(
        "{time:?} {:?} {:?} {class:?}",
        cache.volume("kubernetes.io/csi/d^é"),
        cache.nodes().get("a")
    ))
}

#[test]
fn every_way_of_saving_gives_the_same_reading() {
    let objects = objects();
    let expected = reading(&list(&objects).to_string()).unwrap();
    assert!(
        expected.contains("default/db") && expected.contains("2026-03-01T10:00:00Z"),
        "{expected}"
    );

    let each = |write: &dyn Fn(&Value) -> String| objects.iter().map(write).collect::<String>();
    let unrelated = [
        json!({"apiVersion": "longhorn.io/v1beta2", "kind": "Node", "metadata": {"name": "a"}, "status": {"conditions": 1}}),
        json!({"apiVersion": "v1", "kind": "Event", "metadata": {"creationTimestamp": "2030-01-01T00:00:00Z"}}),
        json!({"apiVersion": "example.com/v1", "kind": "AllowList", "items": [1, -2, 0.5, true, "a"]}),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"x": "---\napiVersion: v1\nkind: Pod\n"}}),
    ];
    let logs = "==== START logs for container c of pod a/b ====\n{\"level\": \nkind: Pod==== END logs for container c of pod a/b ====\n";
    let forms = [
        yaml(&list(&objects)),
        yaml(&json!(objects)),
        format!("{:#}", json!(objects)),
        each(&yaml),
        each(&|object| format!("# saved\n--- # next\n{}...\n", yaml(object))),
        each(&|object| yaml(&list(std::slice::from_ref(object))) + "No resources found\n"),
        each(&|object| object.to_string()),
        each(&|object| format!("{:#}\n{logs}", raw_list(object))),
        each(&|object| yaml(&raw_list(object))),
        each(&|object| format!("{}{object:#}\n", yaml(object))),
        yaml(&list(&[objects.clone(), unrelated.to_vec(), vec![list(&objects)]].concat())),
    ];
    for form in forms {
        assert_eq!(
            reading(&form).unwrap_or_else(|fault| panic!("{fault:?} in:\n{form}")),
            expected,
            "{form}"
        );
    }
}

#[test]
fn an_event_that_cannot_be_read_is_a_gap_and_does_not_refuse_the_dump() {
    let event = |time| json!({"apiVersion": "v1", "kind": "Event", "metadata": {"name": "e"}, "lastTimestamp": time});
    for (time, seen) in [("2026-03-01T09:00:00Z", true), ("yesterday", false)] {
        let mut dump = Dump::default();
        let text = list(&[event(time), event("2026-03-01T09:00:00Z")]).to_string();
        load(&mut Window::over(&text, PIECE), None, &mut dump).unwrap();
        assert_eq!(dump.snapshot.gaps().covers(&[Kind::Event]), seen);
    }
}

#[test]
fn of_two_copies_of_an_object_the_later_version_counts() {
    let pod = |version: &str, node: &str| {
        let mut pod = objects().pop().unwrap();
        (pod["metadata"]["resourceVersion"], pod["spec"]["nodeName"]) =
            (json!(version), json!(node));
        pod
    };
    let with =
        |pods: [Value; 2]| reading(&list(&[&objects()[..4], &pods].concat()).to_string()).unwrap();
    assert!(with([pod("10", "new"), pod("9", "old")]).contains("\"new\""));
    assert!(with([pod("9", "old"), pod("10", "new")]).contains("\"new\""));
}

#[test]
fn a_broken_dump_is_refused_with_its_line() {
    let laughs = (1..12)
        .map(|n| format!("k{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9)))
        .collect::<String>();
    let cases = [
        ("\n{\"kind\": \"Pod\",\n \"spec\": [}", 3, "expected value"),
        ("{\"kind\": \"List\", \"items\": [\n{\"kind\": \"Node\"", 2, "EOF"),
        (
            "{\"kind\": \"List\", \"items\": [\n\n{\"kind\": \"Pod\", \"metadata\": {\"name\": \"p\"}, \"spec\": 4}]}",
            3,
            "this Pod cannot be read",
        ),
        ("kind: Secret\n---\nkind: Pod\nspec: [a\n", 4, ""),
        (
            "kind: Secret\n---\nkind: List\nitems:\n- kind: Secret\n- kind: Node\n  metadata: {name: a}\n  status: 4\n",
            6,
            "this Node cannot be read",
        ),
        ("apiVersion: v1\nitems:\n- kind: Node\n  metadata: {name: a}\n", 1, "cut short"),
        ("apiVersion: v1\nitems:\n- {apiVersion: v1, kind: Secret}\nkind: Li", 1, "cut short"),
        ("apiVersion: v1\nitems:\n- {apiVersion: v1, kind: Pod}\n", 1, "cut short"),
        ("{\"kind\": \"Pod\",\n\"kind\": \"Node\"}", 2, "duplicate field `kind`"),
        ("kind: Secret\na: &a\n- *a\n", 3, "inside its own value"),
        ("kind: Secret\n<<: 1\n", 2, "merge value must be"),
        ("kind: Secret\n[a]: 1\n", 2, "a key must be a string"),
        ("kind: Secret\n---\tkind: Node\n", 2, ""),
        (&format!("a:\n{}b", "- ".repeat(100)), 2, "nests more than 100"),
        ("kind: Node\nspec: {}\n", 1, "has no name"),
        ("apiVersion: v1\nkind: pod\nmetadata: {name: a}\n", 1, "no kind \"pod\""),
        ("apiVersion: v1\nkind: Pod.\nmetadata: {name: a}\n", 1, "no kind \"Pod.\""),
        ("NAME   READY\ndb-0   1/1\n", 1, "kubectl's table"),
        ("Name:         db-0\nNamespace:    shop\n", 1, "kubectl describe"),
        ("just words\n", 1, "expected a Kubernetes object"),
        ("\n==== START logs for x\n", 2, "cut short"),
        (
            &format!("{{\"a\":\n{}{}}}", "[".repeat(9999), "]".repeat(9999)),
            2,
            "nests more than 100",
        ),
        (&format!("a: {}{}", "[".repeat(9999), "]".repeat(9999)), 1, ""),
    ];
    for (text, line, cause) in cases {
        let fault = reading(text).expect_err(text);
        assert!(fault.line == line && fault.cause.contains(cause), "{fault:?} for {text:.200}");
    }
    assert_eq!(reading("a: 1\na: 2\n").unwrap_err().cause, "duplicate mapping key: a");
    let fault = reading(&format!("kind: Pod\nk0: &a0 [x]\n{laughs}")).unwrap_err();
    assert!(fault.cause.contains("the aliases expand to more than"), "{fault:?}");
    let wide = format!("a: &a {}\nb: [{}]\n", "x".repeat(1 << 20), "*a,".repeat(300));
    assert!(documents(&wide).unwrap_err().cause.contains("more than 256 MiB"));
}

#[test]
fn a_paged_list_is_refused_until_its_last_page_is_there() {
    let (file, last) = (tempfile::NamedTempFile::new().unwrap(), raw_list(&objects()[0]));
    let mut first = last.clone();
    first["metadata"] = json!({"continue": "token"});
    let read = |text: String| {
        std::fs::write(&file, text).unwrap();
        read(&[file.path().into()], |_| {}).map(drop).map_err(|error| error.to_string())
    };
    for first in [format!("{first}\n"), yaml(&first)] {
        assert!(read(first.clone()).unwrap_err().contains("lacks the last page of nodes"));
        assert_eq!(read(first + &last.to_string()), Ok(()));
    }
}

#[test]
fn a_folder_is_read_to_its_depth_without_its_logs_and_other_files() {
    let folder = tempfile::tempdir().unwrap();
    let write = |path: &str, text: String| {
        let path = folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    };
    write("namespaces/default/core/all.yaml", yaml(&list(&objects())));
    write("namespaces/default/pods/db/logs.txt", "{broken".into());
    write("etcd/health.json", "[{\"healthy\": true}]".into());
    let read = || read(&[folder.path().into()], |_| {});
    assert_eq!(read().unwrap().snapshot.into_cache().volumes().total(), 1);

    write("nodes.json", "{\n\"kind\": nope}".into());
    assert!(read().err().unwrap().to_string().contains("nodes.json:2: "));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_is_read_or_refused_at_one_of_its_lines(
        pieces in prop::collection::vec(prop_oneof![
            prop::sample::select(vec!["{", "}", "[", "]", "\"", "\n", "---", "- ", ": ", "&a ", "*a", "kind: ", "apiVersion: v1\n", "items:\n", "Pod", "List", "allow: 1\n", "==== START logs for ", "==== END logs for "]).prop_map(String::from),
            ".{0,3}",
        ], 0..30),
    ) {
        let text = pieces.concat();
        if let Err(fault) = reading(&text) {
            prop_assert!((1..=text.lines().count() + 2).contains(&fault.line), "{fault:?}");
        }
    }

    #[test]
    fn a_list_that_is_cut_anywhere_in_its_items_is_refused(cut in any::<prop::sample::Index>(), as_yaml: bool) {
        let whole = if as_yaml { yaml(&list(&objects())) } else { format!("{:#}", list(&objects())) };
        let (first, last) = (whole.find("items").unwrap(), whole.rfind("kind").unwrap());
        let text = &whole[..whole.floor_char_boundary(first + cut.index(last - first))];
        prop_assert!(reading(text).is_err(), "{text}");
    }
}
