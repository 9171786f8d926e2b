//! Pods that get no node because of their volumes.

use std::cmp::Reverse;

use moorage_model::name::split_key;
use moorage_model::{Key, Name};
use moorage_proto::volumecache::v1::{FindingReason, Severity, SubjectKind, VolumeStage};

use super::subjects::{about_pod, storage_of};
use super::{pinned, spare_volumes};
use crate::findings::finding::{FindingBuilder, Found, info_while};
use crate::findings::fit_outline::{FitOutline, SomeNodes};
use crate::findings::reader::{ClusterReader, GRACE_PERIOD, SHORT_GRACE_PERIOD};
use crate::findings::wording::{kubectl, listed, says, shell_word};
use crate::graph::Touched;
use crate::objects::{AccessModes, Kind, Pod, Topic};
use crate::placement::{Candidate, Cause as Refused};

/// What kube-scheduler's volume plugins say of a node that they refuse.
const VOLUME_WORDS: [&str; 9] = [
    "volume node affinity conflict",
    "PersistentVolume's node affinity",
    "no available volume zone",
    "available persistent volumes",
    "enough free storage",
    MAX_VOLUME_COUNT,
    "no available disk",
    "ReadWriteOncePod",
    "VolumeBinding",
];
const MAX_VOLUME_COUNT: &str = "max volume count";

/// Whether the scheduler's `words` blame a volume for any node.
pub fn blames_volumes(words: &str) -> bool {
    VOLUME_WORDS.iter().any(|it| words.contains(it))
}

/// Whether words such as `0/3 nodes are available: 1 Insufficient cpu, 2 node(s) ...` give a reason
/// for every node. Some versions leave out the nodes that a local volume rules out.
fn refuses_every_node(words: &str) -> bool {
    let number = |text: &str| text.split(' ').next()?.parse::<usize>().ok();
    words.strip_prefix("0/").and_then(|rest| rest.split_once("available: ")).is_some_and(
        |(all, reasons)| Some(reasons.split(", ").filter_map(number).sum()) >= number(all),
    )
}

/// Why the scheduler last refused the pod, without its account of preemption.
pub fn scheduler_words<'a>(cluster: ClusterReader<'a>, key: &str, pod: &'a Pod) -> Option<&'a str> {
    let recorded = pod.status.as_ref()?.unschedulable.as_ref().map(|(_, words)| words);
    let event = || Some(&cluster.pod_event(key, pod, Topic::Schedule)?.message);
    let words = recorded.filter(|words| !words.is_empty()).or_else(event)?;
    words.split(" preemption:").next().map(str::trim)
}

struct Unscheduled<'a> {
    cluster: ClusterReader<'a>,
    key: &'a Key,
    pod: &'a Pod,
    words: Option<&'a str>,
}

pub fn check(cluster: ClusterReader, key: &Key, pod: &Pod) -> Option<Found> {
    let gated = pod
        .status
        .as_ref()?
        .unschedulable
        .as_ref()
        .is_some_and(|(reason, _)| **reason == *"SchedulingGated");
    if !pod.is_starting() || pod.volumes.is_empty() || gated {
        return None;
    }
    // The filter reads the cache itself, so what it rests on is noted here.
    cluster.cache(Touched::LAYOUT);
    pod.claims().for_each(|claim| note_claim(cluster, claim));
    pod.disks.iter().for_each(|disk| _ = cluster.cache(&disk.name));
    let (fit, causes) = cluster.fit(&Candidate { key: key.clone(), pod: pod.clone() })?;
    // While one node has a slot, it does not matter which others have.
    if let Some(node) = &fit.example {
        cluster.cache(node);
    } else if fit.allowed.count > 0 {
        cluster.cache(Touched::SLOTS);
    }

    let case = Unscheduled { cluster, key, pod, words: scheduler_words(cluster, key, pod) };
    let found = if !causes.iter().all(|cause| can_trust(cluster, cause, case.words)) {
        None
    } else if fit.example.is_none() {
        case.fits_nowhere(causes.iter().zip(fit.refused()).collect())
    } else {
        case.confined(&fit, &causes)
    };
    found.or_else(|| case.by_scheduler())
}

/// Notes what the filter reads for a claim. Its other pods matter only if they can be in the way.
fn note_claim(cluster: ClusterReader, key: &Key) {
    let Some(claim) = cluster.claim(key) else { return };
    if claim.bound_to().is_none() {
        cluster.class(&claim.class);
    }
    let record = claim.persistent_volume.as_ref().and_then(|it| cluster.persistent_volume(it));
    let volume = record.and_then(|it| cluster.volume(&it.source.volume));
    if claim.shape.modes.contains(AccessModes::READ_WRITE_ONCE_POD) {
        _ = cluster.pods_naming(key);
    }
    if record.is_some_and(|it| it.shape.modes.is_single_node()) {
        volume.map(|it| cluster.nodes_of(it));
    }
}

/// Whether `cause` would stand if the kinds that were not looked at had been. The scheduler sees
/// them all, so its `words` may vouch for it.
fn can_trust(cluster: ClusterReader, cause: &Refused, words: Option<&str>) -> bool {
    match cause {
        // If the claim is really missing, that is a finding of its own.
        Refused::ClaimMissing { .. } | Refused::EphemeralClaimMissing { .. } => false,
        Refused::ClassMissing { .. } => cluster.gaps.covers(&[Kind::Class]),
        Refused::Capacity { .. } | Refused::NoVolume { .. } | Refused::ClassTopology { .. }
            if words.is_some_and(blames_volumes) =>
        {
            true
        }
        Refused::Capacity { .. } => cluster.gaps.covers(&[Kind::PersistentVolume, Kind::Capacity]),
        _ => cluster.gaps.covers(&[Kind::PersistentVolume]),
    }
}

impl Unscheduled<'_> {
    fn draft(&self, reason: FindingReason, ordinary: bool, what: String) -> FindingBuilder {
        let message = what + &says("The scheduler", self.words);
        about_pod(self.key, self.pod, reason, info_while(ordinary, Severity::Critical), message)
            .involving(SubjectKind::Claim, self.pod.claims().map(Key::as_str))
            .stage(VolumeStage::Schedule)
            .since(self.pod.since)
    }

    fn fit(&self) -> String {
        let (namespace, name) = split_key(self.key);
        format!("moorage fit {} -n {}", shell_word(name), shell_word(namespace))
    }

    /// An autoscaler has lately said that it adds a node for the pod.
    fn node_is_coming(&self) -> bool {
        let event = self.cluster.pod_event(self.key, self.pod, Topic::ScaleUp);
        self.cluster.within(event.and_then(|it| it.first), pinned::SCALE_UP)
    }

    fn fits_nowhere(&self, mut refusals: Vec<(&Refused, &SomeNodes)>) -> Option<Found> {
        let Self { cluster, key, pod, .. } = *self;
        refusals.sort_by_key(|(cause, nodes)| {
            (!cause.eviction_may_help(), Reverse(nodes.count), nodes.first.first())
        });
        // If nothing is refused, the pod waits for a node, but not because of its volumes.
        let (nearest, _) = *refusals.first()?;
        let causes =
            refusals.iter().take(3).map(|(cause, nodes)| format!("on {}, {cause}", nodes.listed()));
        let mut what = format!(
            "The volumes of pod {key} fit on no Ready node: {}.",
            causes.collect::<Vec<_>>().join("; ")
        );
        if let Refused::NoVolume { claim, .. } = nearest {
            what += &cluster
                .claim(claim)
                .map(|it| spare_volumes::near_miss(cluster, claim, it))
                .unwrap_or_default();
        }
        let volumes = pod.claims().filter_map(|key| {
            Some((key, cluster.persistent_volume(cluster.claim(key)?.bound_to()?)?))
        });
        let tied: Vec<_> = volumes
            .filter(|(_, it)| it.affinity.is_some())
            .map(|(key, it)| (key, it.location().places(), cluster.reach(it)))
            .collect();
        let apart = tied.iter().find(|(.., reach)| {
            !reach.nodes.iter().any(|node| tied[0].2.nodes.binary_search(node).is_ok())
        });
        if let Some((claim, places, _)) = apart.filter(|(claim, ..)| *claim != tied[0].0) {
            what += &format!(
                " Claim {} is in {}, and claim {claim} in {}.",
                tied[0].0,
                listed(&tied[0].1),
                listed(places)
            );
            let draft = self.draft(
                FindingReason::NoNodeFits,
                cluster.within(pod.since, SHORT_GRACE_PERIOD),
                what,
            );
            let step = "Copy one of the volumes to where the other is. A class with WaitForFirstConsumer makes them in one place.";
            return Some(
                draft.waiting_will_not_help("no node can reach both").next(step, self.fit()),
            );
        }
        let (reason, step) = match nearest {
            Refused::AttachLimit { .. } => {
                (FindingReason::OutOfSlots, "Add a node, or move pods with volumes off one.")
            }
            Refused::Capacity { .. } => (
                FindingReason::NoNodeFits,
                "Add storage, ask for less, or correct the capacity that the driver publishes.",
            ),
            _ => (FindingReason::NoNodeFits, "See each node's verdict."),
        };
        // What another pod holds is often on its way to being free.
        let passing = nearest.eviction_may_help();
        let holder = match nearest {
            Refused::ReadWriteOncePod { pod, .. } => {
                cluster.pod(pod).and_then(|pod| pod.deletion.as_ref())
            }
            _ => None,
        };
        let ordinary = cluster
            .within(pod.since, if passing { GRACE_PERIOD } else { SHORT_GRACE_PERIOD })
            || cluster.within(holder.map(|deletion| deletion.due), GRACE_PERIOD)
            || self.node_is_coming();
        let hope = if matches!(nearest, Refused::ReadWriteOncePod { .. }) {
            "that pod ends"
        } else if passing {
            "other pods leave, or a node is added"
        } else {
            "a node or a volume that suits it is added"
        };
        Some(self.draft(reason, ordinary, what).waiting_may_help(hope).next(step, self.fit()))
    }

    /// The volumes allow only some nodes, and the pod has not been put on one of them.
    fn confined(&self, fit: &FitOutline, causes: &[Refused]) -> Option<Found> {
        let Self { cluster, key, pod, words } = *self;
        let FitOutline { allowed: ref nodes, cordoned, ref taint, .. } = *fit;
        let blamed = words.is_some_and(blames_volumes);
        let ties = causes.iter().filter(|cause| {
            blamed
                || matches!(
                    cause,
                    Refused::NodeAffinity { .. }
                        | Refused::Zone { .. }
                        | Refused::ReadWriteOnce { .. }
                )
        });
        let claim = ties.filter_map(Refused::claim).min()?;
        if words.is_none() && !cordoned {
            return None;
        }

        let volume = cluster.claim(claim).and_then(|it| cluster.persistent_volume(it.bound_to()?));
        let zones = volume.map(|it| it.location().zones()).filter(|zones| !zones.is_empty());
        let zonal = zones.is_some() || nodes.count > 1;
        let place = format!(
            "node {}{}",
            nodes.listed(),
            zones.map(|it| format!(", in zone {}", listed(it))).unwrap_or_default()
        );
        let state = match taint {
            _ if cordoned => "Every such node is cordoned.".into(),
            Some(taint) => {
                format!("Something else keeps it off; every such node has the taint {taint}.")
            }
            None => "Something else keeps it off.".into(),
        };
        let anyway = !blamed && !cordoned && words.is_some_and(refuses_every_node);
        let also = if anyway {
            " The other nodes refuse it too, so it would wait without the volume."
        } else {
            ""
        };
        let ordinary = anyway
            || cluster.within(pod.since, if cordoned { SHORT_GRACE_PERIOD } else { GRACE_PERIOD })
            || self.node_is_coming();
        let draft = self
            .draft(
                FindingReason::ConfinedByVolume,
                ordinary,
                format!("Claim {claim} confines pod {key} to {place}. {state}{also}"),
            )
            .involving(SubjectKind::Node, nodes.first.iter().map(Name::as_str));
        let (hope, step) = match cordoned {
            true if zonal => (
                "one of them is uncordoned, or a node is added there",
                "Uncordon one of those nodes, or add a node there.",
            ),
            false if zonal => (
                "one of those nodes comes to suit the pod, or a node is added there",
                "Make room on one of those nodes, let the pod run there, or add a node there. A node elsewhere does not help.",
            ),
            true => ("it is uncordoned", "Uncordon it. No other node has the volume."),
            false => (
                "it comes to suit the pod",
                "Make room there, or let the pod run there. No other node has the volume.",
            ),
        };
        Some(
            draft
                .waiting_may_help(hope)
                .next(step, kubectl("describe", "node", nodes.first.first()?)),
        )
    }

    /// The scheduler blames a volume for what the objects that were seen do not show.
    fn by_scheduler(&self) -> Option<Found> {
        let words = self.words.filter(|words| blames_volumes(words))?;
        let reason = if words.contains(MAX_VOLUME_COUNT) {
            FindingReason::OutOfSlots
        } else {
            FindingReason::NoNodeFits
        };
        let ordinary = self.cluster.within(self.pod.since, GRACE_PERIOD) || self.node_is_coming();
        let what = format!(
            "Pod {} gets no node, and some are refused because of {}.",
            self.key,
            storage_of(self.pod)
        );
        let unbound = self.pod.claims().filter_map(|key| Some((key, self.cluster.claim(key)?)));
        let unbound = unbound.filter(|(_, claim)| claim.bound_to().is_none());
        let classes = unbound.map(|(key, claim)| {
            format!(" Claim {key} waits for a volume of class {}.", claim.class)
        });
        let draft = self
            .draft(reason, ordinary, what + &classes.take(3).collect::<String>())
            .waiting_may_help("a node comes to suit both the pod and its volumes");
        Some(draft.next("See each node's verdict.", self.fit()))
    }
}
