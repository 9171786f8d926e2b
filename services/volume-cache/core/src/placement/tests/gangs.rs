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

/// A pod of a database whose replicas must not share a node.
fn replica(name: &str, node: &str, claims: &[&str]) -> Value {
    let term = json!({"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "db"}}});
    let apart = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
    let spec = json!({"affinity": {"podAntiAffinity": apart}});
    with(pod(name, node, claims), json!({"metadata": {"labels": {"app": "db"}}, "spec": spec}))
}

fn gang(store: &mut ReservationStore, cache: &Cache, pods: &[Value]) -> Result<Gang, ReserveError> {
    let constrained = |pod: &Value| {
        let detail = from_value(pod.clone()).unwrap();
        Candidate::with_constraints(&from_value(pod.clone()).unwrap(), &detail)
    };
    let pods: Vec<_> = pods.iter().map(constrained).collect();
    store.reserve_gang(cache, &pods, None, TERMS, Instant::now())
}

fn held(gang: Result<Gang, ReserveError>) -> Vec<Reservation> {
    let Ok(Gang::Reserved(reservations)) = gang else { panic!("{gang:?}") };
    reservations
}

fn short(gang: Result<Gang, ReserveError>) -> Shortage {
    let Ok(Gang::Short(shortage)) = gang else { panic!("{gang:?}") };
    shortage
}

#[test]
fn a_repeat_moves_only_the_pods_that_an_anti_affinity_now_keeps_off_their_nodes() {
    let mut cache = cluster(&[&node("a", 9), &node("b", 9), &node("c", 9), &bound("x")]);
    let mut store = ReservationStore::default();
    let together = ["one", "two"]
        .map(|name| Placement { pod: candidate(&pod(name, "", &[])), node: "a".into() });
    let first = store.reserve(&cache, &together, TERMS, Instant::now()).unwrap();
    let pods = [replica("one", "", &[]), replica("two", "", &[])];
    let apart = held(gang(&mut store, &cache, &pods));
    assert_eq!((nodes(&apart), &apart[0].token), (vec!["a", "b"], &first[0].token));

    update(&mut cache, &[replica("running", "a", &["x"])]);
    let moved = held(gang(&mut store, &cache, &pods));
    assert_eq!((nodes(&moved), &moved[1].token), (vec!["c", "b"], &apart[1].token));
}

#[test]
fn a_shortage_says_whether_only_the_reservations_of_others_cause_it() {
    let cache = cluster(&[&node("a", 2), &bound("x"), &bound("y"), &bound("z")]);
    let [x, y, z] = ["x", "y", "z"].map(|claim| pod(claim, "", &[claim]));
    let mut store = ReservationStore::default();
    held(gang(&mut store, &cache, std::slice::from_ref(&x)));
    assert!(short(gang(&mut store, &cache, &[y.clone(), z.clone()])).reserved);
    assert!(!short(gang(&mut store, &cache, &[x, y, z])).reserved);
}

#[test]
fn a_pod_without_volumes_that_has_a_node_gets_no_other() {
    let (cache, mut store) = (cluster(&[&node("a", 1), &node("b", 1)]), Default::default());
    let launcher = pod("launcher", "a", &[]);
    let assigned = ReserveError::Assigned { pod: "ns/launcher".into(), node: "a".into() };
    let elsewhere = [Placement { pod: candidate(&launcher), node: "b".into() }];
    assert_eq!(gang(&mut store, &cache, &[launcher]).unwrap_err(), assigned);
    assert_eq!(store.reserve(&cache, &elsewhere, TERMS, Instant::now()).unwrap_err(), assigned);
}

#[test]
fn an_assumed_node_takes_one_of_the_pods_that_must_not_share_a_host() {
    let mut assumptions = Assumptions::default();
    assumptions.add_node(from_value(json!({"metadata": {"name": "new"}})).unwrap(), []);
    let mut cache = assumptions.added_to(&cluster(&[]).graph);
    cache.settle();
    let pods = ["one", "two", "three"].map(|name| replica(name, "", &[]));
    assert_eq!(short(gang(&mut Default::default(), &cache, &pods)).unplaced.len(), 2);
}
