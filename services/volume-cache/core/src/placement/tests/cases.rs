//! The clusters in `placement-cases/`, whose verdicts are the real kube-scheduler's.

use std::collections::BTreeMap;
use std::fs::read_to_string;

use serde::Deserialize;
use serde_json::Value;

use super::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/placement-cases");

/// Every case in which strict rules leave other nodes than kube-scheduler does.
const STRICT: [(&str, &[&str]); 15] = [
    ("quirk-affinity-match-fields-mixed", &["node-b"]),
    ("quirk-affinity-match-fields-only", &["node-a"]),
    ("quirk-capacity-not-summed", &["node-b"]),
    ("quirk-limit-own-attachment", &["node-a", "node-b", "node-c"]),
    ("quirk-rwo-attached-elsewhere", &["node-a"]),
    ("quirk-static-claim-listed-twice", &["node-a", "node-b"]),
    ("quirk-static-greedy-matching", &["node-a", "node-b"]),
    ("quirk-zone-ephemeral-volume", &["node-a"]),
    ("quirk-zone-unbound-volume", &["node-a"]),
    // Nodes that do not list the driver, where others do.
    ("limit-absent-or-zero", &["node-c", "node-d"]),
    ("dynamic-anywhere", &["node-a"]),
    ("migration-gce-zone-label", &["node-a"]),
    ("migration-limit-without-annotation", &["node-c"]),
    // A pod on node-b has the same ReadWriteOnce disk.
    ("migration-ebs-limit", &["node-b"]),
    // An attachment holds its slot even if its PersistentVolume is gone.
    ("limit-lingering-attachment", &["node-c"]),
];

#[derive(Deserialize)]
struct Expected {
    pod: String,
    feasible: Vec<String>,
    #[serde(default)]
    message: String,
}

fn cases() -> impl Iterator<Item = (String, Cache, Candidate, Expected)> {
    let expected = read_to_string(format!("{FOLDER}/expected.json")).unwrap();
    let expected: BTreeMap<String, Expected> = serde_json::from_str(&expected).unwrap();
    assert_eq!(expected.len(), 72);
    expected.into_iter().map(|(name, expected)| {
        let yaml = read_to_string(format!("{FOLDER}/{name}.yaml")).unwrap();
        let mut objects: Vec<Value> = serde_saphyr::from_multiple(&yaml).unwrap();
        objects.retain(|object| object["kind"] != "Namespace");
        let pods = objects.iter().filter(|object| object["kind"] == "Pod");
        let pod = pods.map(candidate).find(|pod| *pod.key == expected.pod).unwrap();
        (name, Cache::of(objects), pod, expected)
    })
}

/// What kube-scheduler says for the same cause.
fn upstream_words(cause: &Cause) -> &'static str {
    match cause {
        Cause::ClaimMissing { .. } | Cause::VolumeMissing { .. } => "not found",
        Cause::EphemeralClaimMissing { .. } => "waiting for ephemeral volume controller",
        Cause::ClaimTerminating { .. } => "is being deleted",
        Cause::ClaimLost { .. } => "bound to non-existent persistentvolume",
        Cause::ClaimNotOwned { .. } => "pod is not owner",
        Cause::ClaimUnbound { .. } | Cause::ClassMissing { .. } => "unbound immediate",
        Cause::NodeAffinity { .. } => "node affinity",
        Cause::Zone { .. } => "no available volume zone",
        Cause::NoVolume { .. } | Cause::ClassTopology { .. } | Cause::OtherNodeSelected { .. } => {
            "didn't find available persistent volumes"
        }
        Cause::Capacity { .. } => "enough free storage",
        Cause::DiskConflict { .. } => "no available disk",
        Cause::ReadWriteOncePod { .. } => "ReadWriteOncePod",
        Cause::AttachLimit { .. } => "max volume count",
        other => panic!("kube-scheduler would not say: {other}"),
    }
}

#[test]
fn upstream_rules_give_kube_schedulers_nodes_and_reasons() {
    for (name, cache, pod, expected) in cases() {
        let fit =
            SchedulingState::new(&cache, Rules::Upstream).filter(&pod, None, &Victims::default());
        assert_eq!(sorted(&fit.feasible), expected.feasible, "{name}: {fit:#?}");
        let refused: usize = fit.refusals.iter().map(|refusal| refusal.nodes.len()).sum();
        assert_eq!(fit.feasible.len() + refused, cache.nodes().total(), "{name}");
        for Refusal { cause, .. } in &fit.refusals {
            assert!(expected.message.contains(upstream_words(cause)), "{name}: {cause}");
        }
    }
}

#[test]
fn strict_rules_fix_every_quirk_and_differ_only_where_listed() {
    let mut wrong = Vec::new();
    for (name, cache, pod, expected) in cases() {
        let fit =
            SchedulingState::new(&cache, Rules::Strict).filter(&pod, None, &Victims::default());
        let upstream: Vec<_> = expected.feasible.iter().map(String::as_str).collect();
        let listed = STRICT.iter().find(|(case, _)| *case == name).map(|(_, nodes)| *nodes);
        assert!(listed.is_some() || !name.starts_with("quirk-"), "{name} is not fixed");
        assert_ne!(listed, Some(&*upstream), "{name}");
        if sorted(&fit.feasible) != listed.unwrap_or(&upstream) {
            wrong.push(format!("{name}: {fit:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn score_and_plan_accept_exactly_the_nodes_that_filter_does() {
    for (name, cache, pod, _) in cases() {
        for rules in [Rules::Strict, Rules::Upstream] {
            let state = SchedulingState::new(&cache, rules);
            let fit = state.filter(&pod, None, &Victims::default());
            let ranked: Vec<_> =
                state.score(&pod, None).into_iter().flat_map(|rank| rank.nodes).collect();
            assert_eq!(sorted(&ranked), sorted(&fit.feasible), "{name}");
            for node in fit.feasible {
                assert_eq!(
                    state.plan(&pod, &node.into()).unwrap().len(),
                    state.claims(&pod).len(),
                    "{name}"
                );
            }
            for Refusal { cause, nodes } in fit.refusals {
                assert!(
                    nodes
                        .into_iter()
                        .all(|node| state.plan(&pod, &node.into()) == Err(cause.clone())),
                    "{name}"
                );
            }
        }
    }
}
