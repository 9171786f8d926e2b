//! What a reservation holds, and for how long.

use std::time::{Duration, Instant};

use super::*;

const TTL: Duration = Duration::from_secs(60);

/// A cache, a store and a clock.
struct Fixture {
    cache: Cache,
    store: ReservationStore,
    rules: Rules,
    now: Instant,
}

impl Fixture {
    fn new(rules: Rules, parts: &[&[Value]]) -> Self {
        Self {
            cache: cluster(parts),
            store: ReservationStore::default(),
            rules,
            now: Instant::now(),
        }
    }

    fn reserve_all(&mut self, pods: &[(Value, &str)]) -> Result<Vec<Reservation>, ReserveError> {
        let placement =
            |(pod, node): &(Value, &str)| Placement { pod: candidate(pod), node: (*node).into() };
        let terms = Terms { rules: self.rules, ttl: TTL, dry_run: false };
        self.store.reserve(
            &self.cache,
            &pods.iter().map(placement).collect::<Vec<_>>(),
            terms,
            self.now,
        )
    }

    fn reserve(
        &mut self,
        name: &str,
        claims: &[&str],
        node: &str,
    ) -> Result<Reservation, ReserveError> {
        Ok(self.reserve_all(&[(pod(name, "", claims), node)])?.remove(0))
    }

    /// Reserves, and goes as far as a bind's write.
    fn write(&mut self, name: &str, claim: &str, node: &str) -> Reservation {
        let reservation = self.reserve(name, &[claim], node).unwrap();
        self.store.begin_bind(&reservation.token);
        assert!(self.store.note_write(&reservation.token, &reservation.claims[0], self.now));
        reservation
    }

    fn observe(&mut self, objects: &[Value]) {
        update(&mut self.cache, objects);
        self.store.reconcile(&self.cache, self.now);
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.observe(&[]);
    }

    fn feasible(&self, claims: &[&str]) -> String {
        feasible(SchedulingState::new(&self.cache, self.rules).with(&self.store), claims)
    }
}

fn claims(class: &str, gibibytes: u32) -> [Value; 3] {
    ["c1", "c2", "c3"].map(|name| waiting(name, class, gibibytes))
}

#[test]
fn under_either_rules_a_volume_a_slot_and_capacity_each_go_to_one_pod() {
    for rules in BOTH {
        let scarce = [
            Fixture::new(rules, &[&node("a", 9), &claims("local", 1), &[free("pv", "a", 1)]]),
            Fixture::new(rules, &[&node("a", 1), &claims("made", 1)]),
            Fixture::new(
                rules,
                &[&node("a", 9), &claims("made", 60), &[metered_driver(), pool("a", 100)]],
            ),
        ];
        for mut fixture in scarce {
            let first = fixture.reserve("p1", &["c1"], "a").unwrap();
            assert!(matches!(
                fixture.reserve("p2", &["c2"], "a"),
                Err(ReserveError::DoesNotFit { .. })
            ));
            assert_eq!(
                (fixture.feasible(&["c2"]), fixture.feasible(&["c1"])),
                ("".into(), "a".into())
            );
            let own = SchedulingState::new(&fixture.cache, rules)
                .with(&fixture.store)
                .plan(&first.pod, &first.node);
            assert_eq!(own.unwrap(), first.claims);

            fixture.store.release(&first.token);
            assert!(fixture.store.is_empty());
            fixture.reserve("p2", &["c2"], "a").unwrap();
        }
    }
}

#[test]
fn a_gang_that_does_not_all_fit_holds_nothing_and_renews_nothing() {
    let mut fixture = Fixture::new(Rules::Strict, &[&node("a", 2), &claims("made", 1)]);
    let first = fixture.reserve("p1", &["c1"], "a").unwrap();
    fixture.wait(30);
    let gang = [1, 2, 3].map(|n| (pod(&format!("p{n}"), "", &[&format!("c{n}")]), "a"));
    assert_eq!(
        fixture.reserve_all(&gang).unwrap_err().to_string(),
        format!(
            "pod ns/p3 does not fit on node a: the node has too few free attach slots for driver {DRIVER}"
        )
    );
    assert!(fixture.store.all().map(|it| it.expires).eq([first.expires]));
    let twice = [gang[1].clone(), gang[1].clone()];
    assert_eq!(fixture.reserve_all(&twice).unwrap_err(), ReserveError::Repeated("ns/p2".into()));
    assert_eq!(fixture.reserve_all(&gang[..2]).unwrap()[0].token, first.token);
}

#[test]
fn a_pod_is_known_by_its_uid_or_until_it_has_one_by_its_name() {
    let mut fixture =
        Fixture::new(Rules::Upstream, &[&node("a", 1), &node("b", 1), &bound("data")]);
    let with_uid = |uid: &str| with(pod("p", "", &["data"]), json!({"metadata": {"uid": uid}}));
    let mut token =
        |uid, node| fixture.reserve_all(&[(with_uid(uid), node)]).map(|it| it[0].token.clone());
    let early = token("", "a").unwrap();
    assert_eq!(token("first", "a").unwrap(), early);
    assert_eq!(
        token("first", "b"),
        Err(ReserveError::Reserved { pod: "ns/p".into(), node: "a".into() })
    );
    assert_ne!(token("second", "b").unwrap(), early);
}

#[test]
fn a_reservation_expires_unless_it_is_renewed_or_binding() {
    let mut fixture = Fixture::new(Rules::Strict, &[&node("a", 3), &claims("made", 1)]);
    let [idle, renewed, binding] =
        ["c1", "c2", "c3"].map(|it| fixture.reserve(it, &[it], "a").unwrap().token);
    fixture.store.begin_bind(&binding);
    fixture.wait(59);
    fixture.store.renew(&renewed, TTL, fixture.now);
    fixture.wait(1);
    assert_eq!(
        [&idle, &renewed, &binding].map(|it| fixture.store.get(it).is_some()),
        [false, true, true]
    );
    fixture.wait(1000);
    fixture.store.complete_bind(&binding, vec!["pv".into()], fixture.now);
    fixture.wait(59);
    assert_eq!(fixture.store.all().len(), 1);
    fixture.wait(1);
    assert!(fixture.store.is_empty());
}

#[test]
fn a_slot_is_counted_once_at_every_step_from_reservation_to_running_pod() {
    for rules in BOTH {
        let mut fixture =
            Fixture::new(rules, &[&node("a", 2), &claims("made", 1), &[pod("p", "", &["c1"])]]);
        fixture.write("p", "c1", "a");
        let claim = selected(waiting("c1", "made", 1), "a");
        let steps = [
            claim.clone(),
            bound_to(claim, "pv"),
            kept_for(free("pv", "a", 1), "c1"),
            pod("p", "a", &["c1"]),
            samples::attachment("pv", "pv", "a"),
        ];
        for step in steps {
            fixture.observe(std::slice::from_ref(&step));
            let room = (fixture.feasible(&["c2"]), fixture.feasible(&["c2", "c3"]));
            assert_eq!(room, ("a".into(), "".into()), "{rules:?} {step}");
        }
        assert_eq!(fixture.store.all().len(), 1, "a bind under way is finished first");
    }
}

#[test]
fn a_reservation_ends_when_its_pod_is_placed_or_deleted() {
    let pods = [pod("placed", "", &["c1"]), pod("deleted", "", &["c2"])];
    let mut fixture =
        Fixture::new(Rules::Strict, &[&node("a", 3), &node("b", 3), &claims("made", 1), &pods]);
    fixture.reserve_all(&pods.clone().map(|pod| (pod, "a"))).unwrap();
    fixture.reserve("not-made-yet", &["c3"], "a").unwrap();
    fixture.cache.take(&pods[1]);
    fixture.observe(&[pod("placed", "b", &["c1"])]);
    assert!(fixture.store.all().map(|it| &*it.pod.key).eq(["ns/not-made-yet"]));
    let refusal = ReserveError::Assigned { pod: "ns/placed".into(), node: "b".into() };
    assert_eq!(fixture.reserve("placed", &["c1"], "a").unwrap_err(), refusal);
}

#[test]
fn a_written_volume_stays_held_after_a_release_until_the_watch_shows_it() {
    let volumes = [free("pv", "a", 1), free("other", "b", 1)];
    let mut fixture = Fixture::new(
        Rules::Upstream,
        &[&node("a", 9), &node("b", 9), &claims("local", 1), &volumes],
    );
    let written = fixture.write("p", "c1", "a");
    fixture.store.release(&written.token);
    fixture.wait(10);
    assert_eq!((fixture.feasible(&["c1"]), fixture.feasible(&["c2"])), ("a".into(), "b".into()));
    fixture.observe(&[kept_for(free("pv", "a", 1), "c1")]);
    assert!(fixture.store.is_empty());
    assert_eq!((fixture.feasible(&["c1"]), fixture.feasible(&["c2"])), ("a".into(), "b".into()));
}

#[test]
fn capacity_is_held_until_a_report_counts_the_volume_or_two_minutes_pass() {
    let made = bound_to(selected(waiting("c1", "made", 50), "a"), "pv");
    let cases = [
        ("no report yet", vec![made.clone()], 119, true),
        ("no report in time", vec![made.clone()], 120, false),
        ("a report just before the binding", vec![pool("a", 50), made.clone()], 0, false),
        ("a report after it", vec![made.clone(), pool("a", 99)], 0, false),
        ("an earlier report of something else", vec![pool("a", 99), made], 0, true),
        ("slow provisioning", vec![selected(waiting("c1", "made", 50), "a")], 500, true),
        (
            "the provisioner gives up",
            vec![selected(waiting("c1", "made", 50), "a"), waiting("c1", "made", 50)],
            0,
            false,
        ),
    ];
    for (case, events, seconds, held) in cases {
        let objects = [metered_driver(), pool("a", 100)];
        let mut fixture =
            Fixture::new(Rules::Upstream, &[&node("a", 9), &claims("made", 50), &objects]);
        let written = fixture.write("p", "c1", "a");
        fixture.store.release(&written.token);
        events.into_iter().for_each(|event| fixture.observe(&[event]));
        fixture.observe(&[waiting("large", "made", 51)]);
        fixture.wait(seconds);
        assert_eq!(!fixture.store.is_empty(), held, "{case}");
        assert!(!held || fixture.feasible(&["large"]).is_empty(), "{case}");
    }
}

#[test]
fn a_reserved_pod_keeps_others_from_its_exclusive_claim_and_its_inline_disk() {
    let alone =
        with(bound("solo")[0].clone(), json!({"spec": {"accessModes": ["ReadWriteOncePod"]}}));
    let objects = [&node("a", 9)[..], &node("b", 9), &bound("solo"), &bound("once"), &[alone]];
    let mut fixture = Fixture::new(Rules::Strict, &objects);
    fixture.reserve("p", &["solo", "once"], "a").unwrap();
    assert_eq!((fixture.feasible(&["solo"]), fixture.feasible(&["once"])), ("".into(), "a".into()));

    let disk = json!({"spec": {"volumes": [{"name": "v", "iscsi": {"iqn": "q"}}]}});
    let mut reserve =
        |name, node| fixture.reserve_all(&[(with(pod(name, "", &[]), disk.clone()), node)]).is_ok();
    assert_eq!([reserve("x", "a"), reserve("y", "a"), reserve("y", "b")], [true, false, true]);
}

#[test]
fn a_bind_writes_only_what_is_still_free_and_fails_on_whatever_was_withdrawn() {
    let (claim, volume) = (waiting("c", "local", 1), free("pv", "a", 1));
    let by_name =
        with(volume.clone(), json!({"spec": {"claimRef": {"namespace": "ns", "name": "c"}}}));
    let remade = with(claim.clone(), json!({"metadata": {"uid": "another"}}));
    let (fixed, made) = (Method::Static("pv".into()), Method::Provision(None));
    let cases = [
        (&fixed, claim.clone(), volume.clone(), false, "Write"),
        (&fixed, claim.clone(), by_name, false, "Write"),
        (&fixed, claim.clone(), kept_for(volume.clone(), "c"), false, "Wait"),
        (&fixed, claim.clone(), kept_for(volume.clone(), "x"), false, "taken by claim ns/x"),
        (&fixed, claim.clone(), volume.clone(), true, "claimRef removed"),
        (&fixed, claim.clone(), free("other", "a", 1), false, "volume pv was deleted"),
        (&fixed, waiting("c", "local", 2), volume.clone(), false, "no longer suits"),
        (&fixed, remade, volume.clone(), false, "the claim was deleted"),
        (&fixed, bound_to(claim.clone(), "other"), free("other", "a", 1), true, "Bound(\"other\")"),
        (&made, claim.clone(), volume.clone(), false, "Write"),
        (&made, selected(claim.clone(), "a"), volume.clone(), false, "Wait"),
        (&made, selected(claim.clone(), "b"), volume.clone(), false, "provisioned for node b"),
        (&made, claim.clone(), volume.clone(), true, "removed selected-node"),
        (&made, bound_to(claim.clone(), "unseen"), volume, true, "Wait"),
        (&made, bound_to(claim, "pv"), free("pv", "b", 1), true, "node a cannot reach"),
    ];
    for (method, claim, volume, written, expected) in cases {
        let cache = cluster(&[&node("a", 9), &[claim, volume]]);
        let reference = crate::objects::ClaimRef { key: "ns/c".into(), uid: "uid-c".into() };
        let plan = ClaimPlan { claim: reference, method: method.clone(), bound: None };
        let claim = cache.graph.claim("ns/c");
        let volume = plan.volume(claim).and_then(|name| cache.graph.persistent_volume(name));
        let step = plan.step(
            SchedulingState::new(&cache, Rules::Strict),
            &"a".into(),
            ClaimAndVolume { claim, volume },
            written,
        );
        assert!(format!("{step:?}").contains(expected), "{step:?} is not {expected}");
    }
}

#[test]
fn a_new_leader_holds_the_same_volumes_slots_and_capacity_for_the_time_that_is_left() {
    let claims = [waiting("x", "local", 1), waiting("y", "made", 6), waiting("z", "local", 1)];
    let storage = [free("pv", "a", 1), metered_driver(), pool("a", 10), waiting("w", "made", 6)];
    let cache = cluster(&[&node("a", 9), &claims, &storage]);
    let (mut old, mut new, now) =
        (ReservationStore::default(), ReservationStore::default(), Instant::now());
    let placement = Placement { pod: candidate(&pod("p", "", &["x", "y"])), node: "a".into() };
    let terms = Terms { rules: Rules::Strict, ttl: Duration::from_secs(60), dry_run: false };
    let held = old.reserve(&cache, &[placement], terms, now).unwrap().remove(0);

    let later = now + Duration::from_secs(1000);
    new.take_over(&cache, old.hand_over(now + Duration::from_secs(20)), later);
    let taken = new.get(&held.token).unwrap();
    assert_eq!((&taken.claims, &taken.pod.pod.volumes), (&held.claims, &held.pod.pod.volumes));
    assert_eq!(taken.expires, later + Duration::from_secs(40));
    let state = SchedulingState::new(&cache, Rules::Strict);
    for claim in ["z", "w"] {
        assert_eq!([feasible(state, &[claim]), feasible(state.with(&new), &[claim])], ["a", ""]);
    }
    assert!(old.hand_over(later).is_empty());
}
