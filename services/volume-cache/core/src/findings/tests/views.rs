//! What is said of partial dumps, and of objects that have no findings.

use moorage_proto::volumecache::v1::Verdict;
use serde_json::Value;

use super::fixtures::*;
use crate::findings::*;
use crate::objects::Kind;
use crate::samples::*;

#[test]
fn a_healthy_dump_that_lacks_any_set_of_kinds_or_a_namespace_invents_nothing() {
    let kinds = [
        (Kind::Pod, vec![db(), pod("web", "", "")]),
        (Kind::Claim, vec![data()]),
        (Kind::PersistentVolume, vec![pv()]),
        (Kind::Attachment, vec![va()]),
        (Kind::Node, vec![node("a"), node("b")]),
        (Kind::CsiNode, vec![csi_node("a", 0), csi_node("b", 0)]),
        (Kind::CsiDriver, vec![csi_driver(true)]),
    ];
    for mask in 0..1 << kinds.len() {
        let lacking = || {
            kinds
                .iter()
                .enumerate()
                .filter(|(index, _)| mask >> index & 1 == 1)
                .map(|(_, kind)| kind)
        };
        let gaps = Gaps {
            kinds: lacking().map(|(kind, _)| *kind).collect(),
            dump: true,
            ..Gaps::default()
        };
        let gone: Vec<_> = lacking().flat_map(|(_, objects)| objects.clone()).collect();
        let cache = cluster(&[aged(pod("web", "", "data"), 600)], &gone);
        assert_eq!(found_with(&cache, &gaps, &Releases::default()), [], "{gaps:?}");
    }
    let elsewhere = cluster(&[], &[db(), data()]);
    assert_eq!(
        found_with(&elsewhere, &Gaps { dump: true, ..Gaps::default() }, &Releases::default()),
        []
    );
}

#[test]
fn chains_run_from_pod_to_node_and_show_a_waiting_pod_who_has_its_volume() {
    use SubjectKind::{Claim, Node, PersistentVolume, Pod};
    let others =
        [next("b", 9), pod("unplaced", "", "data"), pod("early", "b", "absent"), claim("idle", "")];
    let (cache, gaps, releases) = (cluster(&others, &[]), Gaps::default(), Releases::default());
    let state = ClusterState { cache: &cache, gaps: &gaps, releases: &releases, now: NOW };
    let line = |chain: Chain| {
        let [pod, claim, pv, node] = [chain.pod, chain.claim, chain.persistent_volume, chain.node]
            .map(|name| name.map_or("-", |name| name.as_str()));
        format!("{pod} {claim} {pv} {node} {:?}", chain.on.map(|on| on.state))
    };
    let (db, next) = ("ns/db ns/data pv a Some(Attached)", "ns/next ns/data pv b Some(Pending)");
    let unplaced = "ns/unplaced ns/data pv - None";
    let cases: [(_, _, &[&str]); 10] = [
        (Pod, "ns/db", &[db]),
        (Pod, "ns/next", &[next, db]),
        (Pod, "ns/unplaced", &[unplaced, db, next]),
        (Pod, "ns/early", &["ns/early ns/absent - b None"]),
        (Pod, "ns/nobody", &[]),
        (Claim, "ns/data", &[db, next, unplaced]),
        (Claim, "ns/idle", &["- ns/idle - - None"]),
        (Claim, "ns/nothing", &[]),
        (PersistentVolume, "pv", &[db, next, unplaced]),
        (Node, "b", &[next]),
    ];
    for (kind, key, expected) in cases {
        let lines: Vec<_> = state.chains(kind, key).into_iter().map(line).collect();
        assert_eq!(lines, expected, "{key}");
    }
}

#[test]
fn what_a_partial_dump_cannot_know_is_not_asserted() {
    let found = |changed: &[Value], gone: &[Value], kinds: &[Kind]| {
        let gaps = Gaps { kinds: kinds.iter().copied().collect(), dump: true, ..Gaps::default() };
        found_with(&cluster(changed, gone), &gaps, &Releases::default())
    };
    let storage = [Kind::Claim, Kind::PersistentVolume, Kind::Attachment];
    let held = found(&[listing(down("a")), deleted(db(), 500)], &[data(), pv(), va()], &storage);
    assert!(held[0].message.starts_with("Pod ns/db, which has claim ns/data, is terminating"));
    assert!(held.iter().all(|it| !it.outlook_message.contains("will help")), "{held:#?}");

    assert!(found(&[], &[db()], &[])[0].message.contains("no Pod in namespace ns"));
    let missing = found(&[pod("web", "", "other")], &[], &[]);
    assert!(missing[0].message.contains("no PersistentVolumeClaim in namespace ns"));
}

#[test]
fn an_all_clear_needs_every_stage_to_have_been_seen() {
    use SubjectKind::{Claim, Node, PersistentVolume, Pod};
    let subjects = [(Pod, "ns/db"), (Claim, "ns/data"), (PersistentVolume, "pv"), (Node, "a")];
    let verdicts = |changed: &[Value], kinds: &[Kind]| {
        let gaps = Gaps { kinds: kinds.iter().copied().collect(), ..Gaps::default() };
        subjects
            .map(|(kind, key)| explain(&cluster(changed, &[]), &gaps, kind, key).unwrap().verdict())
    };
    assert_eq!(verdicts(&[], &[]), [Verdict::Clear; 4]);
    assert_eq!(verdicts(&[], &[Kind::Event]), [Verdict::CannotTell; 4]);
    assert_eq!(verdicts(&[crashing("")], &[]), [Verdict::CannotTell; 4]);
    assert_eq!(verdicts(&[creating(600)], &[]), [Verdict::Findings; 4]);
    assert_eq!(verdicts(&[creating(5)], &[Kind::Event]), [Verdict::Findings; 4]);

    let waiting = cluster(&[fresh(600), class(DRIVER, "WaitForFirstConsumer")], &[]);
    assert_eq!(
        explain(&waiting, &Gaps::default(), Claim, "ns/new").unwrap().verdict(),
        Verdict::CannotTell
    );
    assert_eq!(explain(&waiting, &Gaps::default(), Pod, "ns/nobody"), None);
}

#[test]
fn the_audit_in_two_passes_finds_each_thing_once() {
    let cache = cluster(&[creating(600), fresh(600)], &[]);
    let state = ClusterState {
        cache: &cache,
        gaps: &Gaps::default(),
        releases: &Releases::default(),
        now: NOW,
    };
    let mut survey = Survey::default();
    while survey.advance(state) {}
    let mut found = survey.found;
    found.extend(state.unplaced(&found).iter().filter_map(|pod| state.misfit(pod)));
    found.sort_by_key(rank);
    assert_eq!((found.len(), &found), (2, &found_with(&cache, state.gaps, state.releases)));
}

#[test]
fn a_claim_that_a_thousand_pods_share_is_counted_exactly_and_no_failing_pod_is_missed() {
    let named = |pod, n| {
        with(
            pod,
            serde_json::json!({"metadata": {"name": format!("p{n:04}"), "uid": format!("{n}")}}),
        )
    };
    let mut pods: Vec<_> = (0..1000).map(|n| named(db(), n)).collect();
    pods.push(with(named(db(), 1000), serde_json::json!({"status": {"phase": "Succeeded"}})));
    let answer = |pods: &[Value], kind, key| {
        explain(&cluster(pods, &[]), &Gaps::default(), kind, key).unwrap()
    };
    let claim = answer(&pods, SubjectKind::Claim, "ns/data");
    assert_eq!(
        (claim.verdict(), claim.chains.len(), claim.chain_count),
        (Verdict::Clear, 500, 1002)
    );
    assert_eq!(claim.facts[1], "Pod ns/db, ns/p0000 and 1000 more names it.");
    assert_eq!(answer(&pods, SubjectKind::Pod, "ns/p0999").chain_count, 1);

    pods.push(named(crashing("no"), 1001));
    assert_eq!(answer(&pods, SubjectKind::Claim, "ns/data").verdict(), Verdict::CannotTell);
    let error =
        serde_json::json!({"status": {"attached": false, "attachError": {"message": "no"}}});
    pods.push(with(attachment("pv", "h", "b"), error));
    let [claim, volume] = [(SubjectKind::Claim, "ns/data"), (SubjectKind::PersistentVolume, "pv")]
        .map(|(kind, key)| answer(&pods, kind, key));
    assert!(claim.chains[0].error.is_some() && claim.chains == volume.chains);
    assert_eq!((claim.chain_count, volume.chain_count), (1004, 1004));
}
