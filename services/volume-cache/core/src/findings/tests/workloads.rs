//! Questions about a workload, a namespace or a selector.

use moorage_proto::volumecache::v1::explain_request::Subject as Asked;
use moorage_proto::volumecache::v1::{ExplainResponse, PodSelector, Verdict, Workload};
use serde_json::{Value, json};

use super::fixtures::*;
use crate::findings::*;
use crate::objects::Kind;
use crate::samples::*;

fn owned(object: Value, kind: &str, name: &str) -> Value {
    let owner = json!({"kind": kind, "name": name, "controller": true});
    with(object, json!({"metadata": {"ownerReferences": [owner]}}))
}

fn member(pod: Value, name: &str) -> Value {
    let metadata = json!({"name": name, "uid": name, "labels": {"app": "kv", "id": name}});
    owned(with(pod, json!({"metadata": metadata})), "StatefulSet", "kv")
}

fn controller(kind: &str, name: &str, wanted: i32, current: i32) -> Value {
    let spec = json!({"replicas": wanted, "template": {"spec": db()["spec"]}});
    let metadata = json!({"namespace": "ns", "name": name});
    json!({"kind": kind, "metadata": metadata, "spec": spec, "status": {"replicas": current}})
}

fn workload(kind: &str, name: &str) -> Asked {
    Asked::Workload(Workload { kind: kind.into(), namespace: "ns".into(), name: name.into() })
}

fn labelled(labels: &str) -> Asked {
    Asked::Selector(PodSelector { namespace: "ns".into(), labels: labels.into() })
}

fn ask(objects: &[Value], unseen: &[Kind], asked: &Asked) -> Option<ExplainResponse> {
    let gaps = Gaps { kinds: unseen.iter().copied().collect(), ..Gaps::default() };
    let (cache, releases) = (cluster(objects, &[]), Releases::default());
    let state = ClusterState { cache: &cache, gaps: &gaps, releases: &releases, now: NOW };
    FindingIndex::of(state).explain_pods(state, &PodQuery::of(asked).unwrap(), Ok(&[]))
}

fn lines(answer: &ExplainResponse) -> Vec<String> {
    let lines = answer.replicas.iter().map(|it| {
        format!("{} {} {:?}", it.subject.as_ref().unwrap().name, it.status, it.verdict())
    });
    lines.collect()
}

#[test]
fn each_replica_has_a_line_and_the_operators_resource_is_the_owner() {
    let templates =
        json!({"template": null, "volumeClaimTemplates": [{"metadata": {"name": "d"}}]});
    let set = with(controller("StatefulSet", "kv", 3, 2), json!({"spec": templates}));
    let objects =
        [owned(set, "Postgres", "pg"), member(db(), "kv-0"), member(creating(600), "kv-1")];
    let expected =
        ["kv-0 Running Clear", "kv-1 ContainerCreating Findings", "kv-2 Missing CannotTell"];
    for asked in [workload("sts", "kv"), workload("postgres", "pg"), labelled("app=kv")] {
        let answer = ask(&objects, &[], &asked).unwrap();
        assert_eq!(lines(&answer), expected, "{asked:?}");
        let [finding] = &answer.findings[..] else { panic!("{answer:#?}") };
        let kinds = [&finding.workload, &finding.owner].map(|it| &*it.as_ref().unwrap().kind);
        assert_eq!(kinds, ["StatefulSet", "Postgres"]);
    }
    assert_eq!(lines(&ask(&objects, &[], &labelled("id=kv-0")).unwrap()), expected[..1]);
    assert_eq!(ask(&objects, &[], &Asked::Namespace("ns".into())).unwrap().replica_count, 4);
    let wrong = [workload("sts", "kw"), workload("deploy", "kv"), labelled("app=kw")];
    for asked in wrong.into_iter().chain([Asked::Namespace("sn".into())]) {
        assert_eq!(ask(&objects, &[], &asked), None, "{asked:?}");
    }
}

#[test]
fn a_workload_is_clear_only_if_it_was_seen_and_lacks_no_pod() {
    let verdict = |objects: &[Value], unseen: &[Kind]| {
        ask(objects, unseen, &workload("sts", "kv")).unwrap().verdict()
    };
    let with_set = |wanted| [controller("StatefulSet", "kv", wanted, 1), member(db(), "kv-0")];
    assert_eq!(verdict(&with_set(1), &[]), Verdict::Clear);
    assert_eq!(verdict(&with_set(2), &[]), Verdict::CannotTell);
    assert_eq!(verdict(&with_set(1), &[Kind::Event]), Verdict::CannotTell);
    assert_eq!(verdict(&with_set(1)[..1], &[Kind::Pod]), Verdict::CannotTell);
    assert_eq!(verdict(&with_set(1)[1..], &[Kind::StatefulSet]), Verdict::CannotTell);
    assert_eq!(verdict(&[controller("StatefulSet", "kv", 0, 0)], &[]), Verdict::CannotTell);

    let (cache, gaps) = (cluster(&with_set(2), &[]), Gaps::default());
    let state =
        ClusterState { cache: &cache, gaps: &gaps, releases: &Releases::default(), now: NOW };
    let asked = labelled("app=kv");
    let query = PodQuery::of(&asked).unwrap();
    let unread = FindingIndex::of(state).explain_pods(state, &query, Err("no")).unwrap();
    assert_eq!((unread.verdict(), unread.replica_count), (Verdict::CannotTell, 1));
    let unseen = ask(&with_set(1)[1..], &[Kind::StatefulSet], &workload("sts", "kv")).unwrap();
    assert_eq!(unseen.facts[1], "How many pods it should have is not known.");

    let huge = ask(&with_set(i32::MAX), &[], &workload("sts", "kv")).unwrap();
    assert_eq!((huge.replicas.len(), huge.replica_count), (500, i32::MAX));
}

#[test]
fn a_deployment_is_all_of_its_replica_sets() {
    let set = |name, wanted| owned(controller("ReplicaSet", name, wanted, 0), "Deployment", "web");
    let pod = with(db(), json!({"metadata": {"labels": {"pod-template-hash": "old"}}}));
    let objects = [set("web-old", 1), set("web-new", 1), owned(pod, "ReplicaSet", "web-old")];
    let answer = ask(&objects, &[], &workload("deployments.apps", "web")).unwrap();
    assert_eq!(lines(&answer), ["db Running Clear", " Missing CannotTell"]);
    assert_eq!(answer.facts, ["Deployment ns/web has 1 of 2 pods Ready, and 1 missing."]);
    let through_one_set = ask(&objects, &[], &workload("rs", "web-new")).unwrap();
    assert_eq!(lines(&through_one_set), lines(&answer));
}

#[test]
fn a_namesake_of_another_kind_or_namespace_is_no_part_of_a_workload() {
    let elsewhere = |object| with(object, json!({"metadata": {"namespace": "other"}}));
    let objects = [
        controller("StatefulSet", "kv", 1, 1),
        member(db(), "kv-0"),
        elsewhere(controller("StatefulSet", "kv", 3, 1)),
        elsewhere(member(creating(600), "kv-1")),
        controller("Job", "kv", 1, 1),
        owned(member(db(), "kv-backup"), "Job", "kv"),
    ];
    let answer = ask(&objects, &[], &workload("sts", "kv")).unwrap();
    assert_eq!(lines(&answer), ["kv-0 Running Clear"]);
    assert_eq!(answer.findings, []);
}

#[test]
fn an_operators_claim_counts_before_it_has_a_pod() {
    let objects = [owned(fresh(600), "Cluster", "pg"), class(DRIVER, "Immediate")];
    let answer = ask(&objects, &[], &workload("cluster", "pg")).unwrap();
    assert_eq!(answer.findings[0].reason(), FindingReason::ClaimUnbound);
    assert_eq!(answer.findings[0].workload.as_ref().unwrap().name, "pg");
}

#[test]
fn a_workload_without_pods_answers_for_its_claims_and_is_found_by_its_labels() {
    let lost = json!({"status": {"phase": "Lost"}});
    let reasons = |objects: &[Value], asked| {
        Vec::from_iter(ask(objects, &[], &asked).unwrap().findings.iter().map(Finding::reason))
    };
    let templates =
        json!({"template": null, "volumeClaimTemplates": [{"metadata": {"name": "d"}}]});
    let set = with(controller("StatefulSet", "kv", 0, 0), json!({"spec": templates}));
    let objects = [set, with(claim("d-kv-0", "gone"), lost.clone())];
    assert_eq!(reasons(&objects, workload("sts", "kv")), [FindingReason::ClaimLost]);
    let objects = [owned(with(claim("disk", "gone"), lost), "VirtualMachine", "one")];
    assert_eq!(reasons(&objects, workload("vm", "one")), [FindingReason::ClaimLost]);

    let labels = json!({"spec": {"template": {"metadata": {"labels": {"app": "kv"}}}}});
    let podless = with(controller("StatefulSet", "more", 1, 0), labels);
    let objects = [controller("StatefulSet", "kv", 1, 1), member(db(), "kv-0"), podless];
    let answer = ask(&objects, &[], &labelled("app=kv")).unwrap();
    assert_eq!(lines(&answer), ["kv-0 Running Clear", "more-0 Missing CannotTell"]);
}

#[test]
fn a_job_wants_as_many_pods_as_may_run_and_have_work_left() {
    for (completions, succeeded, count) in [(None, 0, 3), (None, 1, 1), (Some(9), 7, 2)] {
        let spec = json!({"parallelism": 3, "completions": completions});
        let fields = json!({"spec": spec, "status": {"active": 1, "succeeded": succeeded}});
        let objects = [with(controller("Job", "run", 0, 0), fields), owned(db(), "Job", "run")];
        assert_eq!(ask(&objects, &[], &workload("job", "run")).unwrap().replica_count, count);
    }
}

#[test]
fn a_node_is_never_clear_in_a_view_of_one_namespace() {
    let gaps = Gaps { extent: Extent::Namespace("ns".into()), ..Gaps::default() };
    for (gaps, verdict) in [(gaps, Verdict::CannotTell), (Gaps::default(), Verdict::Clear)] {
        let answer = explain(&cluster(&[], &[]), &gaps, SubjectKind::Node, "b").unwrap();
        assert_eq!(answer.verdict(), verdict);
    }
}
