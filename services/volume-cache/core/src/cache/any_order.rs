//! Watches have no mutual order, so every interleaving of the same events must end alike.

use std::collections::{BTreeMap, VecDeque};

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::*;
use crate::objects::Kind;
use crate::samples::*;

/// An object, and whether it is applied or deleted.
type Event = (Value, bool);

/// Few names, so that objects keep meeting.
fn object() -> impl Strategy<Value = Value> {
    let pick = |names: &'static [&'static str]| select(names);
    let names = (
        pick(&["a", "b"]),
        pick(&["pv1", "pv2"]),
        pick(&["h1", "h2", "h3"]),
        pick(&["c1", "c2"]),
        pick(&["p1", "p2"]),
    );
    (0..14, names, any::<bool>()).prop_map(|(shape, (on, pv, handle, pvc, user), flag)| match shape {
        0 => node(on),
        1 => with(node(on), json!({"status": {"volumesAttached": [{"name": csi(handle)}], "volumesInUse": flag.then(|| [csi("h1")])}})),
        2 => csi_node(on, flag.into()),
        3 => csi_driver(flag),
        4 | 5 => persistent_volume(pv, handle, pvc),
        6 => claim(pvc, pv),
        7 => with(pod(user, on, pvc), json!({"status": {"phase": if flag { "Running" } else { "Failed" }}})),
        8 => pod(user, on, pvc),
        9 => with(pod(user, on, pvc), json!({"spec": {"volumes": [{"name": "v", "cinder": {"volumeID": handle}}]}})),
        10 => attachment(pv, handle, on),
        11 => with_live_limit(csi_node(on, flag.into()), 5, 1),
        12 => with_period_annotation(csi_driver(flag)),
        _ => with(attachment(pv, handle, on), json!({"status": {"attached": false, "attachError": flag.then(|| json!({"message": "no"}))}})),
    })
}

fn feed(cache: &mut Cache, (object, applied): &Event) {
    if *applied { cache.put(object) } else { cache.take(object) }
}

/// Merges the kinds in the order that `choices` gives; each kind keeps its own order.
fn interleave(events: &[Event], choices: &[Index]) -> Vec<Event> {
    let mut queues = BTreeMap::<Kind, VecDeque<&Event>>::new();
    for event in events {
        queues.entry(identify(&event.0).0).or_default().push_back(event);
    }
    let mut queues: Vec<_> = queues.into_values().collect();
    let mut next = |choice: &Index| {
        queues.retain(|queue| !queue.is_empty());
        choice.get_mut(&mut queues).pop_front().cloned()
    };
    choices[..events.len()].iter().filter_map(&mut next).collect()
}

fn all<V: View>(table: &Table<V>) -> Vec<Arc<V>> {
    table.find(&Filter::default(), ALL).cloned().collect()
}

/// Applies changes as a watcher would, checking that each starts from what the watcher has.
fn mirror<V: View + std::fmt::Debug>(held: &mut BTreeMap<Name, Arc<V>>, changes: Vec<Change<V>>) {
    for Change { old, new } in changes {
        let name = old.as_ref().or(new.as_ref()).unwrap().name().clone();
        assert_eq!(held.remove(&name), old);
        held.extend(new.map(|new| (name, new)));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_order_of_events_gives_the_same_views_indexes_and_changes(
        events in prop::collection::vec((object(), prop::bool::weighted(0.75)), 1..40),
        choices in prop::collection::vec(any::<Index>(), 40),
    ) {
        let mut at_once = Cache::default();
        events.iter().for_each(|event| feed(&mut at_once, event));
        at_once.settle();

        let mut stepwise = Cache::default();
        let (mut volumes, mut nodes) = (BTreeMap::new(), BTreeMap::new());
        for event in interleave(&events, &choices) {
            feed(&mut stepwise, &event);
            let changes = stepwise.settle();
            mirror(&mut volumes, changes.volumes);
            mirror(&mut nodes, changes.nodes);
        }
        let expected = all(at_once.volumes());
        prop_assert_eq!(&all(stepwise.volumes()), &expected);
        prop_assert_eq!(&volumes.into_values().collect::<Vec<_>>(), &expected);
        prop_assert_eq!(nodes.into_values().collect::<Vec<_>>(), all(at_once.nodes()));

        for (facet, name) in expected.iter().flat_map(|volume| volume.terms()) {
            let scanned = expected.iter().filter(|volume| volume.terms().any(|term| term == (facet, name)));
            prop_assert!(scanned.eq(stepwise.volumes().under(facet, name)));
        }

        events.iter().for_each(|(object, _)| stepwise.take(object));
        stepwise.settle();
        stepwise.graph.sweep_departed();
        stepwise.graph.sweep_departed();
        prop_assert!(stepwise.graph.is_empty() && stepwise.placement().is_empty());
        prop_assert_eq!((stepwise.volumes().total(), stepwise.nodes().total()), (0, 0));
    }
}
