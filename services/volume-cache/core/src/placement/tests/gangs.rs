//! One call finds and reserves nodes for all of a gang, or for none of it.

use std::time::{Duration, Instant};

use super::*;

const TERMS: Terms = Terms { rules: Rules::Strict, ttl: Duration::from_secs(60), dry_run: false };

/// Reserves for a pod of each claim, and gives each reservation or each pod that does not fit.
fn reserve(
    store: &mut ReservationStore,
    cache: &Cache,
    claims: &[&str],
    nodes: &[&str],
) -> Result<Vec<Reservation>, Vec<String>> {
    let pods: Vec<_> = claims.iter().map(|claim| candidate(&pod(claim, "", &[claim]))).collect();
    let nodes: Vec<_> = nodes.iter().map(ToString::to_string).collect();
    match store.reserve_gang(cache, &pods, Some(&nodes), TERMS, Instant::now()).unwrap() {
        Gang::Reserved(reservations) => Ok(reservations),
        Gang::Short(it) => Err(it.unplaced.iter().map(|(_, why)| why[0].message.clone()).collect()),
    }
}

fn nodes(reservations: &[Reservation]) -> Vec<&str> {
    reservations.iter().map(|it| &*it.node).collect()
}

#[test]
fn a_gang_that_is_one_slot_short_holds_nothing() {
    let cache = cluster(&[&node("a", 1), &node("b", 1), &bound("x"), &bound("y"), &bound("z")]);
    let mut store = ReservationStore::default();
    let short = reserve(&mut store, &cache, &["x", "y", "z"], &["a", "b"]).unwrap_err();
    assert_eq!(short, [format!("the node has too few free attach slots for driver {DRIVER}")]);
    assert!(store.is_empty());
    assert_eq!(nodes(&reserve(&mut store, &cache, &["x", "y"], &["a", "b"]).unwrap()), ["a", "b"]);
    assert_eq!(reserve(&mut store, &cache, &["z"], &["a", "b"]).unwrap_err(), short);
}

#[test]
fn a_repeat_keeps_its_reservations_until_a_node_fails_or_another_pod_needs_it() {
    let pinned = [bound_to(waiting("y", "local", 1), "y"), kept_for(free("y", "b", 1), "y")];
    let mut cache = cluster(&[&node("a", 1), &node("b", 1), &node("c", 1), &bound("x"), &pinned]);
    let (mut store, all) = (ReservationStore::default(), ["a", "b", "c"]);
    let first = reserve(&mut store, &cache, &["x"], &["c"]).unwrap();
    assert_eq!(reserve(&mut store, &cache, &["x"], &all).unwrap()[0].token, first[0].token);

    let down = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    update(&mut cache, &[with(node("c", 1)[0].clone(), down)]);
    assert_eq!(nodes(&reserve(&mut store, &cache, &["x"], &["b", "c"]).unwrap()), ["b"]);
    assert_eq!(nodes(&reserve(&mut store, &cache, &["x", "y"], &all).unwrap()), ["a", "b"]);
    assert_eq!(store.all().len(), 2);
}

#[test]
fn a_pod_follows_a_read_write_once_claim_that_a_scheduled_pod_has() {
    let cache = cluster(&[&node("a", 1), &node("b", 1), &bound("x"), &[pod("real", "b", &["x"])]]);
    let reserved = reserve(&mut ReservationStore::default(), &cache, &["x"], &["a", "b"]).unwrap();
    assert_eq!(nodes(&reserved), ["b"]);
}
