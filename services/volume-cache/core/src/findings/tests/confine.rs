//! What someone who may read only the namespace `ns` is shown of the namespace `bank`: nothing.

use moorage_model::Name;
use moorage_proto::volumecache::v1::{ExplainResponse, Verdict};
use serde_json::{Value, json};

use super::fixtures::*;
use crate::findings::rules::drivers::without_pods;
use crate::findings::*;
use crate::objects::Kind;
use crate::samples::*;

fn in_bank(object: Value) -> Value {
    with(object, json!({"metadata": {"namespace": "bank"}}))
}

/// Bank's pod on `node`, with a claim for the disk `handle`.
fn vault(node: &str, handle: &str) -> Vec<Value> {
    let spec = json!({"claimRef": {"namespace": "bank"}, "accessModes": ["ReadWriteOnce"]});
    let running = json!({"status": {"phase": "Running"}});
    vec![
        with(persistent_volume("bank-pv", handle, "bank-data"), json!({"spec": spec})),
        in_bank(claim("bank-data", "bank-pv")),
        in_bank(with(pod("bank-pod", node, "bank-data"), running)),
    ]
}

/// The confined answer, having checked that the whole one tells of bank and that it does not.
#[track_caller]
fn confined(objects: &[Value], kind: SubjectKind, key: &str, secret: &str) -> ExplainResponse {
    let (cache, gaps, releases) = (cluster(objects, &[]), Gaps::default(), Releases::default());
    let state = ClusterState { cache: &cache, gaps: &gaps, releases: &releases, now: NOW };
    let index = FindingIndex::of(state);
    let mut answer = index.explain(state, kind, key).unwrap();
    assert!(format!("{answer:?}").contains(secret), "{answer:#?}");
    // A rank is a page's token.
    assert!(answer.findings.iter().all(|it| !rank(it).contains("bank")));
    answer.confine(Confinement { namespace: "ns", state, index: Some(&index) });
    let all = format!("{answer:#?}");
    assert!(!all.contains(secret) && !all.contains("bank"), "{all}");
    answer
}

#[test]
fn a_disk_that_another_namespace_holds_keeps_its_reason_and_loses_their_names() {
    let moved = with(creating(600), json!({"spec": {"nodeName": "b"}}));
    let objects = [vault("a", "h"), vec![moved]].concat();
    let answer = confined(&objects, SubjectKind::Pod, "ns/db", "bank-pod");
    let [finding] = &answer.findings[..] else { panic!("{answer:#?}") };
    assert_eq!(finding.reason(), FindingReason::MultiAttachStuck);
    assert_eq!((finding.related_count as usize, answer.chain_count), (finding.related.len(), 1));
}

#[test]
fn a_parent_counts_only_the_namespaces_findings() {
    let objects = [vault("a", "other"), vec![listing(down("a"))]].concat();
    let answer = confined(&objects, SubjectKind::Pod, "ns/db", "2 namespaces");
    let totals = answer.parents[0].totals.unwrap();
    assert_eq!((totals.findings, totals.claims, totals.pods, totals.namespaces), (1, 1, 1, 1));
}

#[test]
fn a_volume_that_is_given_as_an_example_or_asked_for_does_not_show_whose_it_is() {
    let released = json!({"spec": {"storageClassName": "fast"}, "status": {"phase": "Released"}});
    let theirs = with(vault("a", "other").remove(0), released);
    confined(&[theirs.clone(), fresh(600)], SubjectKind::Claim, "ns/new", "bank-pv");
    let theirs = with(theirs, json!({"metadata": {"name": "guess"}}));
    let probe = with(fresh(600), json!({"spec": {"volumeName": "guess"}}));
    confined(&[theirs, probe], SubjectKind::Claim, "ns/new", "bank-data");
}

#[test]
fn a_drivers_pod_is_not_named_or_quoted() {
    let broken = crashing(r#"pulling "x". The secret is wrong"#);
    let fields = json!({"metadata": {"name": "disk-csi-controller"}, "spec": {"volumes": []}});
    let objects = [in_bank(with(broken, fields)), fresh(600), class(DRIVER, "Immediate")];
    let answer = confined(&objects, SubjectKind::Claim, "ns/new", "secret");
    let message = &answer.findings[0].message;
    assert!(message.ends_with("like the driver's controller is not Ready."), "{message}");

    let sentence = " Pod a/b, which looks like the driver's controller, is not Ready: with ";
    assert!(
        !without_pods(&format!("It says \"{sentence}\".{sentence}\"x. secret\"."))
            .contains("secret")
    );
}

#[test]
fn a_view_of_one_namespace_takes_no_other_ones_attachment_for_an_orphan() {
    let bound = with(vault("a", "other").remove(0), json!({"status": {"phase": "Bound"}}));
    let cache = cluster(&[bound, aged(attachment("bank-pv", "other", "a"), 9000)], &[]);
    let mut gaps = Gaps { extent: Extent::Namespace(Name::new("ns")), ..Gaps::default() };
    assert_eq!(found_with(&cache, &gaps, &Releases::default()), []);
    gaps.kinds.extend([Kind::Node, Kind::PersistentVolume]);
    let answer = explain(&cache, &gaps, SubjectKind::Pod, "ns/db").unwrap();
    assert_eq!((answer.verdict(), answer.gaps.len()), (Verdict::CannotTell, 3));
}
