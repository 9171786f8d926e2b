//! A question or a view that is at fault is never an all-clear, and a reply has a limit.

use moorage_proto::meta::v1::Staleness;
use prost::Message;

use super::*;
use crate::objects::Kind;

fn old() -> [String; 1] {
    ["old".into()]
}

#[test]
fn a_misspelt_node_and_a_selector_that_matches_nothing_are_errors() {
    let error = |world: &World, nodes| {
        world.input(Disruption::Drain, &nodes).err().map(|it| it.to_string())
    };
    let matching = |text: &'static str| Nodes::Matching(text.parse().unwrap(), text);
    let (mut world, names) = (two_nodes(), ["old".into(), "odl".into()]);
    assert_eq!(error(&world, Nodes::Named(&names)).unwrap(), r#"there is no node "odl""#);
    assert_eq!(
        error(&world, matching("pool=a")).unwrap(),
        r#"no node matches the selector "pool=a""#
    );
    assert_eq!(error(&world, matching("pool!=a")), None);
    world.gaps.kinds.insert(Kind::Pod);
    assert_eq!(
        error(&world, matching("pool!=a")).unwrap(),
        "no Pod was seen, so nothing can be judged"
    );
}

#[test]
fn a_stale_view_cannot_tell() {
    let input = two_nodes().input(Disruption::Drain, &Nodes::Named(&old())).unwrap();
    let plan = input.plan(EVERYTHING, Some(Staleness::default()));
    assert_eq!(plan.summary, "Cannot tell whether draining node old would strand pods.");
    assert_eq!(two_nodes().drain().summary, "Draining node old would move no pod with volumes.");
}

#[test]
fn a_kind_that_bears_on_a_pod_and_was_not_seen_neither_strands_nor_clears_it() {
    for kind in [
        Kind::Claim,
        Kind::PersistentVolume,
        Kind::CsiNode,
        Kind::Class,
        Kind::CsiDriver,
        Kind::Capacity,
    ] {
        let mut world = two_nodes();
        world.pod("db", "old", "", 1).ephemeral("db", "made", 1).gaps.kinds.insert(kind);
        world.objects.retain(|object| object["kind"] != kind.spelling().1);
        let plan = world.drain();
        assert_eq!(
            (plan.verdict(), counts(&plan)),
            (PlanVerdict::CannotTell, [0, 1, 0]),
            "{kind:?}"
        );
        assert_eq!(plan.doubts, [format!("No {} was seen for 1 pod.", kind.spelling().1)]);
    }
}

#[test]
fn a_dump_of_one_namespace_cannot_tell_if_the_nodes_have_volumes_of_another() {
    let volume = with(parts::bound("theirs")[1].clone(), json!({"status": {"phase": "Bound"}}));
    let local = |node| {
        let term = json!({"required": one_of(HOST, &[node])});
        vec![with(
            volume.clone(),
            json!({"spec": {"csi": null, "local": {}, "nodeAffinity": term}}),
        )]
    };
    let attached = |node| vec![volume.clone(), samples::attachment("theirs", "theirs", node)];
    for (objects, verdict) in [
        (local("old"), PlanVerdict::CannotTell),
        (local("a"), PlanVerdict::Clear),
        (attached("old"), PlanVerdict::CannotTell),
        (attached("a"), PlanVerdict::Clear),
    ] {
        let mut world = two_nodes();
        world.add(objects).gaps.dump = true;
        assert_eq!(world.drain().verdict(), verdict);
    }
}

#[test]
fn lists_are_cut_to_fit_and_counts_are_not() {
    let mut world = World::new(&[("old", "east", 9)]);
    for index in 0..8500 {
        world.add([samples::pod(&format!("{index:0>250}"), "old", "data")]);
    }
    let plan = world.drain();
    assert_eq!((plan.pod_count, plan.stranded_count), (8500, 8500));
    assert!(
        (1000..5000).contains(&plan.pods.len()) && (8000..8500).contains(&plan.stranded_pods.len())
    );
    assert!(plan.encoded_len() < 4 << 20);
}
