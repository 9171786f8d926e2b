mod world;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};

use self::world::Event::{self, *};
use self::world::{HOLD_DOWN, THRESHOLD, World};
use crate::failover::status::Step;
use crate::node::Health::{NotReady, Ready};
use crate::settings::Mode;

const TAINTED: &[Event] = &[Silence, Fence, Settle];
const FENCED: &[Event] = &[Silence, Fence, Settle, Evict, Settle, Detach, Settle];
const FAILED: &[Event] = &[Silence, Pass(THRESHOLD), Settle];
const RETURN: &[Event] = &[Reboot, Report(Ready), Settle, Pass(HOLD_DOWN), Settle];
const FULL: Event = Brake { any: true, automatic: false };
const OUTAGE: Event = Brake { any: false, automatic: true };
const CALM: Event = Brake { any: false, automatic: false };

/// The events, the actions that follow, and the step and some words that the record ends with.
type Story<'a> = (&'a [&'a [Event]], &'a str, Step, &'a str);

fn check(new_world: fn() -> World, stories: &[Story]) {
    for (events, actions, step, words) in stories {
        let mut world = new_world();
        world.run(&events.concat());
        let failover = world.failover();
        assert_eq!((&*world.actions.join(", "), failover.step), (*actions, *step), "{events:?}");
        assert!(failover.message.contains(words), "{events:?} ends with {:?}", failover.message);
    }
}

#[test]
fn an_operators_proof_moves_the_volumes_only_while_it_holds() {
    use Step::{Detaching, Done, DryRun, Fenced, Halted, Releasing, Waiting};
    let (dry, on) = (Restart(Mode::DryRun), Restart(Mode::On));
    let stories: &[Story] = &[
        (&[FAILED, &[Evict, Pass(86_400), Settle]], "", Waiting, ""),
        (&[TAINTED, &[Pass(9), Settle]], "taint", Releasing, "waiting for Kubernetes to evict"),
        (&[TAINTED, &[Evict, Settle]], "taint, release", Detaching, "VolumeAttachment"),
        (&[FENCED], "taint, release", Fenced, "not Ready"),
        (&[&[Evict], TAINTED], "taint", Releasing, ""),
        (&[&[Evict], TAINTED, &[Settle]], "taint, release", Detaching, ""),
        (&[&[Silence, Fence, Renew, Settle]], "", Waiting, "renewed its Lease"),
        (&[&[Silence, Fence, Act, Reboot, Settle]], "", Waiting, "void"),
        (&[&[Silence, Fence, Report(Ready), Silence, Act, Act]], "", Waiting, "reported"),
        (&[TAINTED, &[Renew, Evict, Settle]], "taint", Halted, "renewed its Lease"),
        (&[TAINTED, &[Evict, ActAsItWakes, Settle]], "taint", Halted, "renewed its Lease"),
        (&[TAINTED, &[Restart(Mode::Off), Evict, Settle]], "taint", Halted, "switched off"),
        (&[TAINTED, &[RemoveTaint, Evict, Settle]], "taint", Done, "someone else removed"),
        (&[TAINTED, &[Replace, Silence, Evict, Settle]], "taint", Done, "deleted"),
        (&[&[Report(NotReady), Fence, Settle]], "", Waiting, "Lease is fresh"),
        (&[&[Report(NotReady), Fence, Settle, Silence, Settle]], "taint", Releasing, ""),
        (&[&[Report(NotReady), Fence, Pass(14), Settle]], "taint", Releasing, ""),
        (&[&[FULL], TAINTED], "", Waiting, "--failover-max-at-once"),
        (&[&[FULL], TAINTED, &[CALM, Settle]], "taint", Releasing, ""),
        (&[&[FULL], TAINTED, &[Pass(600), CALM, Settle]], "", Waiting, "ten minutes"),
        (&[&[OUTAGE], TAINTED], "taint", Releasing, ""),
        (&[&[dry], FENCED, &[on, Settle]], "", DryRun, "force-delete 1 pod"),
        (&[&[dry, Silence, Fence, on, Settle]], "", Waiting, "dry-run"),
        (&[&[ForeignTaint], FENCED, RETURN], "release", Done, "someone else added it"),
    ];
    check(|| World::new(false, false), stories);
}

#[test]
fn the_taint_goes_only_after_a_reboot_the_hold_down_and_the_detach() {
    use Step::{Done, Fenced, Halted};
    let (moved, back) = ("taint, release", "taint, release, untaint");
    let stories: &[Story] = &[
        (&[FENCED, RETURN], back, Done, "back in service"),
        (&[FENCED, &[Report(Ready), Pass(86_400 * 2), Settle]], moved, Fenced, "not rebooted"),
        (&[FENCED, &[Reboot, Report(Ready), Settle]], moved, Fenced, "must stay Ready"),
        (&[TAINTED, RETURN], "taint", Halted, "VolumeAttachment"),
        (&[FENCED, &[Unfence, Settle]], back, Done, "unfenced by operator"),
        (&[FENCED, RETURN, &[NewPod, Pass(86_400 * 7)], FAILED], back, Step::Waiting, ""),
        (
            &[FENCED, &[Report(Ready), Settle], FENCED, RETURN],
            "taint, release, taint, untaint",
            Done,
            "",
        ),
    ];
    check(|| World::new(false, false), stories);
}

#[test]
fn automatic_proofs_obey_the_threshold_the_brake_and_the_opt_out() {
    use Step::{Done, DryRun, Releasing, Waiting};
    let (asked, shut_down) = ("power off, taint", &[Silence, ShutdownTaint(true), Settle][..]);
    let stories: &[Story] = &[
        (&[&[Silence, Pass(THRESHOLD - 9), Settle]], "", Waiting, ""),
        (&[FAILED], asked, Releasing, ""),
        (&[&[OUTAGE], FAILED], "", Waiting, "more than 50%"),
        (&[&[FULL], FAILED], "", Waiting, "--failover-max-at-once"),
        (&[&[OptOut(true)], FAILED], "", Waiting, "opted out"),
        (&[&[Restart(Mode::Off)], FAILED], "", Waiting, ""),
        (&[&[Restart(Mode::DryRun)], FAILED], "", DryRun, "power off machine"),
        (&[&[WebhookWorks(false)], FAILED], "power off", Waiting, "gave no proof"),
        (
            &[FAILED, &[Unfence, Settle, Pass(THRESHOLD), Settle]],
            "power off, taint, untaint",
            Done,
            "",
        ),
        (&[shut_down], "taint", Releasing, ""),
        (&[&[OUTAGE], shut_down], "", Waiting, "more than 50%"),
        (&[&[Silence, ShutdownTaint(true), Report(Ready), Silence, Act, Act]], "", Waiting, ""),
        (&[&[ShutdownTaint(true), Silence, Settle]], "", Waiting, ""),
        (&[&[Silence, ShutdownTaint(true), Renew, Settle]], "", Waiting, "renewed its Lease"),
    ];
    check(|| World::new(true, true), stories);
    check(|| World::new(false, false), &[(&[shut_down, FAILED], "", Waiting, "")]);
}

fn any_event() -> impl Strategy<Value = Event> {
    let modes = prop::sample::select(&[Mode::On, Mode::On, Mode::On, Mode::DryRun, Mode::Off]);
    let rarely = || prop::bool::weighted(0.3);
    prop_oneof![
        12 => Just(Act),
        12 => prop::sample::select(&[Silence, Fence, Evict, Detach, Watch, Settle]),
        3 => prop::sample::select(&[HOLD_DOWN, THRESHOLD, 86_400 * 7]).prop_map(Pass),
        4 => prop::sample::select(&[Renew, Report(Ready), Report(NotReady), Reboot, ActAsItWakes]),
        1 => prop::sample::select(&[Replace, ForeignTaint, RemoveTaint, NewPod, Unfence]),
        1 => any::<bool>().prop_map(ShutdownTaint),
        1 => prop_oneof![rarely().prop_map(OptOut), any::<bool>().prop_map(WebhookWorks)],
        1 => (rarely(), rarely()).prop_map(|(any, automatic)| Brake { any, automatic }),
        1 => modes.prop_map(Restart),
    ]
}

/// The world checks each action as it is taken.
#[test]
fn no_sequence_of_events_releases_a_volume_without_valid_proof() {
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        cases: 1500,
        failure_persistence: None,
        ..Default::default()
    };
    let histories = (any::<bool>(), any::<bool>(), prop::collection::vec(any_event(), 0..120));
    let actions = |(webhook, shutdown_taint, events): (bool, bool, Vec<Event>)| {
        let mut world = World::new(webhook, shutdown_taint);
        world.run(&events);
        world.run(&[Settle]);
        world.actions
    };
    let mut runner = TestRunner::new(config);
    // The histories must be worth checking: every action occurs in them.
    let sample = (0..200).flat_map(|_| actions(histories.new_tree(&mut runner).unwrap().current()));
    assert_eq!(sample.collect::<std::collections::BTreeSet<_>>().len(), 4);
    let outcome = runner.run(&histories, |history| {
        actions(history);
        Ok(())
    });
    outcome.unwrap();
}
