//! Lost nodes and zones, and what their findings have in common.

use FindingReason::*;
use Severity::{Critical, Info, Warning};
use prost::Message;
use serde_json::{Value, json};

use super::fixtures::*;
use crate::cache::{ALL, Cache};
use crate::findings::*;
use crate::objects::OUT_OF_SERVICE;
use crate::samples::*;

const ZONE: &str = "topology.kubernetes.io/zone";

/// `nodes` nodes of zone `east` are down, each with `each` zonal volumes in use.
pub fn lost_zone(nodes: usize, each: usize) -> Cache {
    let name = |n| format!("ip-10-0-143-{n:03}.eu-central-1.compute.internal");
    let mut objects = vec![zoned(node("b"), "west")];
    objects.extend((0..nodes).map(|n| zoned(down(&name(n)), "east")));
    for n in 0..nodes * each {
        let (id, node) = (format!("v{n}"), name(n % nodes));
        let own = json!({"metadata": {"name": id}, "spec": {"csi": {"volumeHandle": id}, "claimRef": {"name": id}}});
        objects.push(with(pinned_to(ZONE, "east"), own));
        objects.push(with(data(), json!({"metadata": {"name": id}, "spec": {"volumeName": id}})));
        objects.push(with(pod(&id, &node, &id), json!({"status": {"phase": "Running"}})));
        objects.push(attachment(&id, &id, &node));
    }
    Cache::of(objects)
}

#[test]
fn a_lost_zone_is_one_cause_with_one_piece_of_advice_exact_counts_and_bounded_answers() {
    for (nodes, each) in [(100, 10), (2, 500)] {
        let cache = lost_zone(nodes, each);
        let state = ClusterState {
            cache: &cache,
            gaps: &Gaps::default(),
            releases: &Releases::default(),
            now: NOW,
        };
        let index = FindingIndex::of(state);
        assert_eq!(
            (index.totals(""), index.totals("ns"), index.totals("other")),
            ((1000, 1000), (1000, 1000), (0, 0))
        );
        let parents = index.parents_of(state, index.list("", ALL).map(|(_, it)| &**it));
        let [parent] = &parents[..] else { panic!("{parents:#?}") };
        let totals = parent.totals.unwrap();
        assert_eq!(
            (parent.reason(), totals.claims, totals.pods, totals.nodes),
            (ZoneDown, 1000, 1000, nodes as i32)
        );
        for finding in index.list("", ALL).map(|(_, it)| it.at(NOW)) {
            assert_eq!((&finding.parent_id, &finding.next_step), (&parent.id, &parent.next_step));
        }
        let node = index
            .explain(state, SubjectKind::Node, "ip-10-0-143-000.eu-central-1.compute.internal")
            .unwrap();
        assert!(
            node.finding_count as usize == each
                && node.findings.len() == each.min(200)
                && node.encoded_len() < 1 << 20
        );
    }
}

#[test]
fn no_answer_outgrows_a_reply_however_long_the_drivers_words() {
    let error =
        json!({"status": {"attached": false, "attachError": {"message": "x".repeat(200_000)}}});
    let failing =
        (0..40).map(|n| with(attachment(&format!("pv{n}"), &format!("h{n}"), "a"), error.clone()));
    let answer =
        explain(&Cache::of(failing.chain([node("a")])), &Gaps::default(), SubjectKind::Node, "a")
            .unwrap();
    assert!(
        answer.encoded_len() < 4 << 20 && answer.chain_count == 40 && answer.findings.len() == 40
    );
}

#[test]
fn a_zone_without_nodes_has_time_to_get_one() {
    let (zonal, gone) = (pinned_to(ZONE, "east"), [db(), va()]);
    let with_pod =
        |seconds, more: &[Value]| [&[zonal.clone(), node("a"), next("", seconds)], more].concat();
    let (coming, lost) = ([(PinnedToLostNodes, Info)], [(PinnedToLostNodes, Critical)]);
    expect(&with_pod(60, &[]), &gone, &coming, &["autoscaler"]);
    expect(&with_pod(600, &[]), &gone, &lost, &[]);
    expect(
        &with_pod(600, &[normal(&next("", 0), "TriggeredScaleUp", "", 500)]),
        &gone,
        &coming,
        &[],
    );
    expect(&with_pod(600, &[aged(zoned(down("c"), "east"), 20)]), &gone, &coming, &[]);
}

#[test]
fn a_volume_that_is_not_attached_is_not_held_by_a_lost_node() {
    let second = with(next("b", 600), json!({"status": {"phase": "Running"}}));
    expect(&[csi_driver(false), node("a"), second.clone()], &[va()], &[], &[]);
    let found = found_with(
        &cluster(&[csi_driver(false), down("a"), second], &[va()]),
        &Gaps::default(),
        &Releases::default(),
    );
    assert!(
        found.len() == 1
            && found[0].severity() == Info
            && found[0].command.starts_with("kubectl describe"),
        "{found:#?}"
    );
    expect(&[csi_driver(false), node("a"), next("", 600), down("b")], &[va()], &[], &[]);
    let owner = json!({"kind": "StatefulSet", "name": "db", "controller": true});
    let stateful = with(db(), json!({"metadata": {"ownerReferences": [owner]}}));
    expect(
        &[csi_driver(false), down("a"), stateful],
        &[va()],
        &[(HeldOnFailedNode, Critical)],
        &["moorage fence a"],
    );
}

#[test]
fn a_ready_node_that_is_said_to_be_off_is_found_except_in_its_hold_down() {
    let tainted = |node: Value, notes: Value, boot: &str, ready_for| {
        let ready =
            json!({"type": "Ready", "status": "True", "lastTransitionTime": ago(ready_for)});
        with(
            node,
            json!({
                "metadata": {"annotations": notes},
                "spec": {"taints": [{"key": OUT_OF_SERVICE}]},
                "status": {"conditions": [ready], "nodeInfo": {"bootID": boot}},
            }),
        )
    };
    let ours = || json!({"moorage.io/fenced-by": "r 1", "moorage.io/fenced-boot-id": "one"});
    expect(
        &[tainted(node("b"), json!({}), "one", 5)],
        &[],
        &[(ReadyButOutOfService, Warning)],
        &["out-of-service-"],
    );
    expect(
        &[tainted(listing(node("a")), json!({}), "one", 5)],
        &[],
        &[(ReadyButOutOfService, Critical)],
        &["claim ns/data"],
    );
    expect(&[tainted(node("b"), ours(), "two", 60)], &[], &[(ReadyButOutOfService, Info)], &[]);
    expect(&[tainted(node("b"), ours(), "two", 600)], &[], &[(ReadyButOutOfService, Warning)], &[]);
    let alive = [(FencedNodeAlive, Critical)];
    expect(
        &[tainted(listing(node("a")), ours(), "one", 5)],
        &[],
        &alive,
        &["two writers: claim ns/data"],
    );
    let record = |step| {
        let failover =
            json!({"step": step, "falseProof": "its Lease was renewed", "volumes": [csi("h")]});
        json!({"kind": "NodeFailure", "metadata": {"name": "r"}, "spec": {"nodeName": "b"}, "status": {"failover": failover}})
    };
    expect(
        &[record("Halted")],
        &[],
        &alive,
        &["Node b", "Lease was renewed", "two writers: claim ns/data"],
    );
    expect(&[record("Done")], &[], &[], &[]);
}
