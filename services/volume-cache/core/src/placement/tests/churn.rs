//! An index that is kept up through any changes must answer as one that is built afresh.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

/// Few names, so that objects keep meeting.
fn object() -> impl Strategy<Value = Value> {
    let pick = |names: &'static [&'static str]| select(names);
    let names = (
        pick(&["a", "b", "c"]),
        pick(&["c1", "c2", "c3"]),
        pick(&["pv1", "pv2", "pv3"]),
        pick(&["p1", "p2"]),
    );
    (0..15, names, pick(&["made", "local"]), 1..4_u32).prop_map(
        |(shape, (on, claim, volume, user), class, size)| {
            let of_class = json!({"spec": {"storageClassName": class}});
            match shape {
                0 => node(on, 0)[0].clone(),
                1 => with(samples::node(on), json!({"metadata": {"labels": {HOST: "a"}}})),
                2 => samples::csi_node(on, size as i32 - 1),
                3 => classes()[size as usize % 2].clone(),
                4 => metered_driver(),
                5 => pool(on, size),
                6 => waiting(claim, class, size),
                7 => selected(waiting(claim, class, size), on),
                8 => bound_to(waiting(claim, class, size), volume),
                9 | 10 => with(free(volume, on, size), of_class),
                11 => with(kept_for(free(volume, on, size), claim), of_class),
                12 => pod(user, on, &[claim]),
                13 => pod(user, "", &[claim]),
                _ => samples::attachment(volume, volume, on),
            }
        },
    )
}

/// Each node's score or cause, for several pods under both rules.
fn answers(cache: &Cache) -> BTreeMap<String, String> {
    let mut answers = BTreeMap::new();
    for claims in [&["c1"][..], &["c2", "c3"], &["probe-made"], &["probe-local"]] {
        let pod = candidate(&pod("new", "", claims));
        for rules in BOTH {
            let state = SchedulingState::new(cache, rules);
            let refusals = state.filter(&pod, None, &Victims::default()).refusals.into_iter();
            let ranks =
                state.score(&pod, None).into_iter().map(|it| (it.nodes, it.score.to_string()));
            for (nodes, answer) in refusals.map(|it| (it.nodes, it.cause.to_string())).chain(ranks)
            {
                answers.extend(
                    nodes
                        .iter()
                        .map(|node| (format!("{claims:?} {rules:?} {node}"), answer.clone())),
                );
            }
        }
    }
    answers
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_index_that_is_kept_up_answers_as_a_new_one_and_empties_with_the_cluster(
        events in prop::collection::vec((object(), prop::bool::weighted(0.85)), 1..40),
    ) {
        let probes = ["made", "local"].map(|class| waiting(&format!("probe-{class}"), class, 2));
        let start = [&node("a", 1)[..], &node("b", 2), &probes];
        let mut kept_up = cluster(&start);
        let mut afresh = Cache::default();
        start.concat().iter().chain(&classes()).for_each(|object| afresh.put(object));
        for (object, applied) in &events {
            for cache in [&mut kept_up, &mut afresh] {
                if *applied { cache.put(object) } else { cache.take(object) }
            }
            kept_up.settle();
        }
        afresh.settle();
        prop_assert_eq!(answers(&kept_up), answers(&afresh));

        start.concat().iter().chain(events.iter().map(|(object, _)| object)).for_each(|object| kept_up.take(object));
        kept_up.settle();
        prop_assert!(kept_up.placement().is_empty());
    }
}
