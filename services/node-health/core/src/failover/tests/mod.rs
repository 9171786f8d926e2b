mod cluster;
mod event;
mod world;

use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::{RngSeed, TestRunner};

use self::event::Event::{self, *};
use self::world::{HOLD_DOWN, THRESHOLD, World};
use crate::failover::status::Step;
use crate::node::Health::{NotReady, Ready};
use crate::record::Phase;
use crate::settings::Mode;

const TAINTED: &[Event] = &[Silence, Fence, Settle];
const FENCED: &[Event] = &[Silence, Fence, Settle, Evict, Settle, Detach, Settle];
const FAILED: &[Event] = &[Silence, Watch, Pass(THRESHOLD), Settle];
const RETURN: &[Event] = &[Reboot, Report(Ready), Settle, Pass(HOLD_DOWN), Settle];
const FULL: Event = Brake { any: true, automatic: false, zone: false };
const OUTAGE: Event = Brake { any: false, automatic: true, zone: false };
const ZONE_OUTAGE: Event = Brake { any: false, automatic: false, zone: true };
const CALM: Event = Brake { any: false, automatic: false, zone: false };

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
    check(|| World::new(false, false, false), stories);
}

#[test]
fn the_taint_goes_only_after_a_reboot_the_hold_down_and_the_detach() {
    use Step::{Done, Fenced, Halted};
    let (moved, back) = ("taint, release", "taint, release, untaint");
    let stories: &[Story] = &[
        (&[FENCED, RETURN], back, Done, "back in service"),
        (&[FENCED, &[Report(Ready), Pass(86_400 * 2), Settle]], moved, Halted, "not rebooted"),
        (&[FENCED, &[Reboot, Report(Ready), Settle]], moved, Fenced, "must stay Ready"),
        (
            &[FENCED, &RETURN[..4], &[Act, Restart(Mode::On), Act, Act]],
            back,
            Done,
            "back in service",
        ),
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
    check(|| World::new(false, false, false), stories);
}

#[test]
fn automatic_proofs_obey_the_threshold_the_brake_and_the_opt_out() {
    use Step::{Done, DryRun, Releasing, Waiting};
    let (asked, shut_down) = ("power off, taint", &[Silence, ShutdownTaint(true), Settle][..]);
    let stories: &[Story] = &[
        (&[&[Silence, Watch, Pass(THRESHOLD - 9), Settle]], "", Waiting, ""),
        (&[FAILED], asked, Releasing, ""),
        (&[&[OUTAGE], FAILED], "", Waiting, "more than 35% of the nodes"),
        (&[&[FULL], FAILED], "", Waiting, "--failover-max-at-once"),
        (&[&[ZONE_OUTAGE], FAILED], "", Waiting, "more than 50% of its zone"),
        (&[&[ZONE_OUTAGE], shut_down], "", Waiting, "more than 50% of its zone"),
        (&[&[ZONE_OUTAGE], TAINTED], "taint", Releasing, ""),
        (&[&[Movable(Some(false))], FAILED], "", Waiting, "nothing can move"),
        (&[&[Movable(Some(false))], shut_down], "", Waiting, "nothing can move"),
        (&[&[Movable(None)], FAILED], "", Waiting, "volume-cache cannot say"),
        (&[&[Movable(None)], FAILED, &[Movable(Some(true)), Settle]], asked, Releasing, ""),
        (&[&[ZONE_OUTAGE, Movable(Some(false)), Silence, PowerOff, Settle]], asked, Releasing, ""),
        (
            &[&[WebhookWorks(false), Silence, PowerOff, Settle, Pass(60), Settle]],
            "power off",
            Waiting,
            "no proof",
        ),
        (
            &[&[FULL, Silence, PowerOff, Settle, Pass(600), ZONE_OUTAGE, Settle]],
            "",
            Waiting,
            "held",
        ),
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
        (&[&[OUTAGE], shut_down], "", Waiting, "more than 35% of the nodes"),
        (&[&[Silence, ShutdownTaint(true), Report(Ready), Silence, Act, Act]], "", Waiting, ""),
        (&[&[ShutdownTaint(true), Silence, Settle]], "", Waiting, ""),
        (&[&[Silence, ShutdownTaint(true), Renew, Settle]], "", Waiting, "renewed its Lease"),
    ];
    check(|| World::new(true, true, false), stories);
    check(|| World::new(false, false, false), &[(&[shut_down, FAILED], "", Waiting, "")]);
}

#[test]
fn life_without_a_reboot_after_the_taint_is_a_false_proof() {
    use Step::{Done, Fenced, Halted};
    let (moved, two) = ("taint, release", "shop/data may have two writers");
    let stories: &[Story] = &[
        (&[TAINTED, &[Resume, Settle]], "taint", Halted, two),
        (&[TAINTED, &[Evict, Settle, Resume, Settle]], moved, Halted, two),
        (&[FENCED, &[Resume, Settle]], moved, Halted, two),
        (&[FENCED, &[Resume, Silence, Act]], moved, Halted, two),
        (&[FENCED, &[Renew, Settle]], moved, Fenced, "whether it has rebooted"),
        (&[FENCED, &[Renew, Settle, Pass(10), Settle]], moved, Halted, two),
        (&[FENCED, &[Renew, Settle, Reboot, Pass(10), Settle]], moved, Fenced, "not Ready"),
        (&[FENCED, &[RemoveTaint, Settle, Resume, Settle]], moved, Halted, two),
        (&[FENCED, &[Resume, Settle, RemoveTaint, Settle, Reboot, Settle]], moved, Done, ""),
        (&[FENCED, &[Resume, Settle], RETURN], "taint, release, untaint", Done, "back in service"),
        (
            &[FENCED, &[Resume, Settle, Unfence, Settle]],
            "taint, release, untaint",
            Done,
            "unfenced",
        ),
    ];
    check(|| World::new(false, false, false), stories);
}

#[test]
fn a_false_proof_stays_on_record_until_the_machine_has_rebooted() {
    use Step::{Done, Fenced, Halted};
    let (moved, off) = ("taint, release", "taint, release, power off");
    let halted = &[FENCED, &[Renew, Settle, Pass(10), Settle]].concat()[..];
    let again = &[PowerOff, Settle, Pass(14), Settle][..];
    let stories: &[Story] = &[
        (&[halted, again], off, Fenced, "shop/data may have had two writers"),
        (&[halted, again, &[Resume, Settle]], off, Halted, "may have two writers"),
        (&[halted, again, RETURN], "taint, release, power off, untaint", Done, "back in service"),
        (&[halted, &[WebhookWorks(false)], again], off, Halted, "may have two writers"),
        (&[halted, &[DeleteNode, Settle]], moved, Halted, "may have two writers"),
        (&[halted, &[DeleteNode, Settle, Unfence, Settle]], moved, Done, "unfenced"),
    ];
    check(|| World::new(true, false, false), stories);
}

#[test]
fn a_fenced_node_that_is_ready_has_recovered_only_once_it_has_rebooted() {
    let resumed = &[FENCED, &[Resume, Settle]].concat()[..];
    for (events, phase) in [
        (&[FENCED, &[Resume, Watch]][..], Phase::Halted),
        (&[resumed], Phase::Halted),
        (&[resumed, &[DeleteRecords, Watch]], Phase::Halted),
        (&[resumed, &[RemoveTaint, Settle]], Phase::Halted),
        (&[resumed, &[Reboot, Report(Ready), Settle]], Phase::Halted),
        (&[resumed, RETURN], Phase::Recovered),
        (&[resumed, &[Unfence, Settle]], Phase::Recovered),
        (&[FENCED, &[Reboot, Report(Ready), Watch]], Phase::Recovered),
    ] {
        let mut world = World::new(false, false, false);
        world.run(&events.concat());
        assert_eq!(world.view().records[0].status.phase, phase, "{events:?}");
    }
}

#[test]
fn only_a_node_that_was_seen_to_have_volumes_is_called_free() {
    for (before, is_free) in
        [(&[][..], true), (&[ForeignTaint, Evict, CollectPods, Detach, RemoveTaint], false)]
    {
        let mut world = World::new(false, false, false);
        world.run(&[&[DeleteOtherPods], before, FENCED].concat());
        let failover = world.failover();
        assert_eq!((failover.step, failover.volumes_free), (Step::Fenced, is_free));
        assert!(!failover.needs_proof());
    }
}

#[test]
fn no_clock_of_another_machine_shortens_or_lengthens_a_wait() {
    use Step::{Fenced, Releasing, Waiting};
    let (asked, moved) = ("power off, taint", "taint, release");
    for skew in [-600, 600] {
        let (node, replica) = (&[SkewNode(skew), Renew][..], SkewReplica(skew));
        let fresh = &[Report(NotReady), Fence, Settle][..];
        let stories: &[Story] = &[
            (&[node, fresh], "", Waiting, "Lease is fresh"),
            (&[node, fresh, &[Pass(5), Renew, Settle]], "", Waiting, "renewed its Lease"),
            (&[node, fresh, &[Pass(14), Settle]], "taint", Releasing, ""),
            (&[node, &[Silence, Watch, Renew, Fence, Settle]], "", Waiting, "Lease is fresh"),
            (&[node, &[Silence, Settle, Pass(THRESHOLD - 9), Settle]], "", Waiting, ""),
            (&[node, FAILED], asked, Releasing, ""),
            (&[node, &[Silence, ShutdownTaint(true), Settle]], "taint", Releasing, ""),
            (&[&[Silence, replica, Settle, Pass(THRESHOLD - 9), Settle]], "", Waiting, ""),
            (&[&[Silence, replica, Pass(THRESHOLD), Settle]], asked, Releasing, ""),
            (
                &[FENCED, node, &[Reboot, Report(Ready), replica, Settle]],
                moved,
                Fenced,
                "must stay Ready",
            ),
        ];
        check(|| World::new(true, true, false), stories);
    }
}

#[test]
fn fenced_is_said_only_of_what_was_seen_even_if_the_record_is_lost_or_restored() {
    use Step::{Detaching, Done, Fenced, Halted, Releasing, Waiting};
    let (lost, moved) = (&[DeleteRecords, Settle][..], "taint, release");
    let stories: &[Story] = &[
        (&[TAINTED, lost, &[Evict, Settle]], "taint", Detaching, "VolumeAttachment"),
        (&[TAINTED, lost, &[Evict, CollectPods, Detach, Settle]], "taint", Fenced, ""),
        (&[TAINTED, lost, &[Fence, Settle, Evict, Settle]], moved, Detaching, ""),
        (&[FENCED, &[Resume, Settle], lost], moved, Halted, "two writers"),
        (&[FENCED, lost, &[Renew, Settle, Pass(11), Settle]], moved, Halted, "renewed its Lease"),
        (&[FENCED, &[Reboot, Report(Ready)], lost, RETURN], "taint, release, untaint", Done, ""),
        (&[TAINTED, &[Evict, Settle, NewPod, Detach, Settle]], moved, Detaching, "to delete pod"),
        (&[&[Movable(Some(false))], FENCED], moved, Fenced, "1 claim(s) could not move"),
        (&[&[Tolerate(30)], TAINTED, &[Evict, Pass(25), Settle]], "taint", Releasing, "for 30s"),
        (&[&[Tolerate(30)], TAINTED, &[Pass(31), Settle]], moved, Detaching, ""),
        (
            &[&[Silence, Fence, Backup, Settle, Unfence, Settle, Restore, Settle]],
            "taint, untaint",
            Waiting,
            "older version",
        ),
        (&[TAINTED, &[Pass(600), Restart(Mode::On), Evict, Settle]], "taint", Detaching, ""),
        (&[TAINTED, &[Reinstall, Restart(Mode::Off), Evict, Settle]], "taint", Releasing, ""),
    ];
    check(|| World::new(false, false, false), stories);
}

#[test]
fn a_deleted_node_is_fenced_on_the_same_proofs_through_a_stand_in() {
    use Step::{Detaching, Done, Halted, Releasing, Waiting};
    let fenced = &[Silence, Watch, DeleteNode, Fence, Pass(14), Settle][..];
    let stories: &[Story] = &[
        (&[&[DeleteNode, Settle, Pass(THRESHOLD - 9), Settle]], "", Waiting, ""),
        (
            &[&[DeleteNode, Settle, Pass(THRESHOLD), Settle, Pass(14), Settle]],
            "power off, stand in",
            Releasing,
            "",
        ),
        (
            &[&[
                Silence,
                Watch,
                Pass(200),
                DeleteNode,
                Settle,
                Pass(100),
                Settle,
                Pass(14),
                Settle,
            ]],
            "power off, stand in",
            Releasing,
            "",
        ),
        (
            &[&[OptOut(true), Watch, DeleteNode, Settle, Pass(THRESHOLD), Settle]],
            "",
            Waiting,
            "opted out",
        ),
        (&[&[Silence, Fence, DeleteNode, Settle]], "", Waiting, "the Node was deleted"),
        (
            &[fenced, &[Evict, Settle, Detach, Settle]],
            "stand in, release, delete stand-in",
            Done,
            "off the deleted node",
        ),
        (
            &[
                fenced,
                &[Evict, Settle, Detach, Settle, Pass(3600), Renew, Settle, Pass(10), Settle],
            ],
            "stand in, release, delete stand-in",
            Halted,
            "two writers",
        ),
        (&[fenced, &[DeleteNode, Settle]], "stand in, stand in", Releasing, ""),
        (&[fenced, &[DeleteRecords, Settle]], "stand in, delete stand-in", Waiting, ""),
        (&[fenced, &[Reboot, Evict, Settle]], "stand in, hand over", Done, "another has its name"),
        (&[fenced, &[Resume, Evict, Settle]], "stand in, hand over", Halted, "two writers"),
        (&[TAINTED, &[DeleteNode, Evict, Settle]], "taint, stand in", Detaching, ""),
    ];
    check(|| World::new(true, false, true), stories);
    check(
        || World::new(true, false, false),
        &[(&[fenced, &[Pass(THRESHOLD), Settle]], "", Waiting, "")],
    );
}

fn any_event() -> impl Strategy<Value = Event> {
    let modes = prop::sample::select(&[Mode::On, Mode::On, Mode::On, Mode::DryRun, Mode::Off]);
    let rarely = || prop::bool::weighted(0.3);
    prop_oneof![
        12 => Just(Act),
        14 => prop::sample::select(&[Silence, Fence, Evict, Detach, Watch, Settle]),
        2 => prop::sample::select(&[DeleteNode, DeleteRecords, Backup, Restore, CollectPods, PowerOff]),
        1 => prop::sample::select(&[-600, 0, 600]).prop_map(SkewNode),
        1 => prop::sample::select(&[-600, 0, 600]).prop_map(SkewReplica),
        1 => prop::sample::select(&[Some(true), Some(true), Some(false), None]).prop_map(Movable),
        3 => prop::sample::select(&[HOLD_DOWN, THRESHOLD, 86_400 * 7]).prop_map(Pass),
        4 => prop::sample::select(&[Renew, Report(Ready), Report(NotReady), Reboot, Resume, ActAsItWakes]),
        1 => prop::sample::select(&[Replace, ForeignTaint, RemoveTaint, NewPod, Unfence]),
        1 => any::<bool>().prop_map(ShutdownTaint),
        1 => prop_oneof![rarely().prop_map(OptOut), any::<bool>().prop_map(WebhookWorks)],
        1 => (rarely(), rarely(), rarely()).prop_map(|(any, automatic, zone)| Brake { any, automatic, zone }),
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
    let histories = (any::<[bool; 3]>(), prop::collection::vec(any_event(), 0..120));
    let actions = |([webhook, shutdown_taint, deleted_nodes], events): ([bool; 3], Vec<Event>)| {
        let mut world = World::new(webhook, shutdown_taint, deleted_nodes);
        world.run(&events);
        world.run(&[Settle]);
        world.actions
    };
    let mut runner = TestRunner::new(config);
    // The histories must be worth checking: every action occurs in them.
    let sample = (0..600).flat_map(|_| actions(histories.new_tree(&mut runner).unwrap().current()));
    assert_eq!(sample.collect::<std::collections::BTreeSet<_>>().len(), 7);
    let outcome = runner.run(&histories, |history| {
        actions(history);
        Ok(())
    });
    outcome.unwrap();
}
