//! Claims that have no volume, or have lost it.

use jiff::{SignedDuration, Timestamp};
use moorage_model::name::split_key;
use moorage_model::{Key, Name};
use moorage_proto::volumecache::v1::{FindingReason, SubjectKind};

use super::subjects::{about_claim, claim_severity};
use super::{data_source, drivers, spare_volumes};
use crate::findings::finding::{Cause, FindingBuilder, Found, info_while};
use crate::findings::reader::{ClusterReader, GRACE_PERIOD, NodeState, SHORT_GRACE_PERIOD};
use crate::findings::wording::{counted, kubectl, says, shell_word};
use crate::objects::migration::Plugin;
use crate::objects::{Claim, Class, Event, Kind, Phase, SELECTED_NODE, Topic};

/// How long a snapshot, a clone or a large volume may take, with errors that only say "not yet".
const COPY: SignedDuration = SignedDuration::from_mins(5);

struct Unbound<'a> {
    cluster: ClusterReader<'a>,
    key: &'a Key,
    claim: &'a Claim,
    since: Option<Timestamp>,
    /// The latest warning about it.
    error: Option<&'a Event>,
}

pub fn check(cluster: ClusterReader, key: &Key, claim: &Claim) -> Option<Found> {
    if claim.phase == Phase::Lost {
        let volume = claim.persistent_volume.as_deref().unwrap_or("(unnamed)");
        let what =
            format!("is Lost: its PersistentVolume {volume} is gone, or bound to another claim.");
        let step = "If the disk still exists, create the PersistentVolume again under the same name. Do not delete the claim first.";
        let draft = about_claim(
            cluster,
            key,
            FindingReason::ClaimLost,
            claim_severity(cluster, key),
            &what,
        )
        .waiting_will_not_help("Kubernetes does not bind a lost claim to a new volume");
        return Some(draft.next(step, kubectl("describe", "pvc", key)));
    }
    if claim.phase == Phase::Bound || claim.bound_to().is_some() {
        return None;
    }
    let class = cluster.class(&claim.class);
    // A claim that waits for its pod has been wanted only since the pod came.
    let wanted = cluster.pods_naming(key).filter_map(|(_, pod)| pod.since).min();
    let since =
        claim.created.max(wanted.filter(|_| class.is_some_and(|class| class.waits_for_pod)));
    let error = cluster.claim_event(key, claim, Topic::Warning);
    let case = Unbound { cluster, key, claim, since, error };
    match (&claim.persistent_volume, class) {
        (Some(volume), _) => case.asks_for(volume),
        (None, Some(class)) if class.provisions() => case.dynamic(class),
        (None, None) if !claim.class.is_empty() => case.without_class(),
        (None, class) => case.static_only(class),
    }
}

impl Unbound<'_> {
    /// INFO for `grace`, unless an error has lasted. `why` is one or more sentences.
    fn draft(&self, grace: SignedDuration, why: &str) -> FindingBuilder {
        let Self { cluster, key, since, error, .. } = *self;
        let lasts =
            grace < COPY && error.is_some_and(|it| !cluster.within(it.first, SHORT_GRACE_PERIOD));
        let severity =
            info_while(!lasts && cluster.within(since, grace), claim_severity(cluster, key));
        let words = says("Its last warning", error.map(|it| &it.message));
        about_claim(
            cluster,
            key,
            FindingReason::ClaimUnbound,
            severity,
            &format!("is unbound: {why}{words}"),
        )
        .since(since)
    }

    fn describe(&self) -> String {
        kubectl("describe", "pvc", self.key)
    }

    fn is_wanted(&self) -> bool {
        self.cluster.pods_naming(self.key).any(|(_, pod)| pod.is_starting())
    }

    fn asks_for(&self, name: &Name) -> Option<Found> {
        let volume = self.cluster.persistent_volume(name);
        if volume.is_some_and(|it| it.phase == Phase::Bound && it.accepts(self.key, self.claim)) {
            return None;
        }
        if let Some(found) = self.earlier_data(Some(name)) {
            return Some(found);
        }
        let state = match volume {
            Some(volume) => spare_volumes::mismatch(volume, self.key, self.claim),
            None => {
                self.cluster.gaps.covers(&[Kind::PersistentVolume]).then(|| "does not exist".into())
            }
        };
        let state = state.map_or("and has not got it".into(), |state| format!("which {state}"));
        let draft =
            self.draft(GRACE_PERIOD, &format!("it asks for PersistentVolume {name}, {state}."));
        Some(
            draft
                .waiting_may_help("that volume exists, is free and fits the claim")
                .next("Compare the two.", kubectl("describe", "pv", name)),
        )
    }

    /// The volume that the claim is evidently meant to have is Released.
    fn earlier_data(&self, asked: Option<&Name>) -> Option<Found> {
        let (volume, words) = spare_volumes::released_for(self.cluster, self.key)?;
        let step = "If that data is this claim's, remove the UID from the volume's claimRef, and they bind again. Do not delete the volume.";
        asked.is_none_or(|asked| asked == volume).then(|| {
            self.draft(
                SHORT_GRACE_PERIOD,
                &format!("it cannot have the volume that it had.{words}"),
            )
            .involving(SubjectKind::PersistentVolume, [volume.as_str()])
            .waiting_will_not_help("Kubernetes never binds a Released volume again by itself")
            .next(step, spare_volumes::rebind(volume))
        })
    }

    fn without_class(&self) -> Option<Found> {
        if let Some(found) = self.earlier_data(None) {
            return Some(found);
        }
        if !self.cluster.gaps.covers(&[Kind::Class]) {
            // A claim that rightly waits for a pod would look like one that is stuck.
            let draft =
                self.error.map(|_| self.draft(GRACE_PERIOD, "no volume has been made for it."))?;
            return Some(
                draft
                    .waiting_may_help("the cause passes")
                    .next("Fix what the warning names.", self.describe()),
            );
        }
        let why = format!(
            "its StorageClass {} does not exist.{}",
            self.claim.class,
            spare_volumes::near_miss(self.cluster, self.key, self.claim)
        );
        let step = "Create that class, or make the claim again with one that exists.";
        let draft = self
            .draft(SHORT_GRACE_PERIOD, &why)
            .waiting_will_not_help("nothing will make its volume");
        Some(draft.next(step, "kubectl get storageclass".into()))
    }

    /// Nothing makes volumes for it.
    fn static_only(&self, class: Option<&Class>) -> Option<Found> {
        let waits = class.is_some_and(|class| class.waits_for_pod);
        if let Some(found) = self.earlier_data(None).filter(|_| !waits || self.is_wanted()) {
            return Some(found);
        }
        if waits {
            return self.bypasses_scheduler();
        }
        let near = spare_volumes::near_miss(self.cluster, self.key, self.claim);
        Some(match class {
            None => self
                .draft(GRACE_PERIOD, &format!("it has no storage class, and no free PersistentVolume has been bound to it.{near}"))
                .waiting_may_help("a fitting volume, or a default class, is added")
                .next("Add one, or make the claim again with a class.", self.describe()),
            Some(_) => self
                .draft(GRACE_PERIOD, &format!("no free PersistentVolume of class {} has been bound to it.{near}", self.claim.class))
                .waiting_may_help("a fitting volume is added")
                .next("Add one: the class makes none.", self.describe()),
        })
    }

    fn bypasses_scheduler(&self) -> Option<Found> {
        let (pod, _) =
            self.cluster.pods_naming(self.key).find(|(_, pod)| pod.active_on().is_some())?;
        let why = format!(
            "it waits for a scheduler to choose a node, and pod {pod} was put on one directly."
        );
        let draft = self
            .draft(SHORT_GRACE_PERIOD, &why)
            .waiting_will_not_help("no scheduler sees a pod that has nodeName set");
        Some(
            draft.next(
                "Make the pod again with a node selector in place of nodeName.",
                self.describe(),
            ),
        )
    }

    fn dynamic(&self, class: &Class) -> Option<Found> {
        let Self { cluster, key, claim, error, .. } = *self;
        let source = data_source::check(cluster, claim);
        if class.waits_for_pod && claim.selected_node.is_none() {
            // A provisioner that fails for one node takes the choice back.
            let has_failed = error.is_some() || source.as_ref().is_some_and(|it| !it.under_way);
            if let found @ Some(_) = self.bypasses_scheduler() {
                return found;
            } else if !has_failed || !self.is_wanted() {
                return None;
            }
        }
        // A source that was not seen is named, and explains nothing if the provisioner has its own cause.
        if let Some(source) = source.filter(|it| {
            error.is_none()
                || cluster.gaps.covers(&[Kind::VolumeSnapshot])
                || it.kind == SubjectKind::Claim
        }) {
            let (noun, resource) = match source.kind {
                SubjectKind::Claim => ("claim", "pvc"),
                _ => ("VolumeSnapshot", "volumesnapshot"),
            };
            let why =
                format!("it is to be filled from {noun} {}, which {}", source.key, source.state);
            let draft = self.draft(if source.under_way { COPY } else { SHORT_GRACE_PERIOD }, &why);
            let draft = draft
                .involving(source.kind, [source.key.as_str()])
                .waiting_may_help("the source becomes ready");
            return Some(draft.next(
                if source.under_way {
                    "If it lasts, look at the source."
                } else {
                    "Fix the source, or make the claim again from another."
                },
                match source.state.contains("exist") {
                    true => {
                        format!("kubectl get {resource} -n {}", shell_word(split_key(source.key).0))
                    }
                    false => kubectl("describe", resource, source.key),
                },
            ));
        }
        if let Some(node) =
            claim.selected_node.as_ref().filter(|it| cluster.node_state(it) == NodeState::Gone)
        {
            let step = "If no volume comes, remove the annotation, so that a node is chosen again.";
            let draft = self.draft(
                GRACE_PERIOD,
                &format!("its volume was to be made for node {node}, which is gone."),
            );
            let command = format!("{} {SELECTED_NODE}-", kubectl("annotate", "pvc", key));
            return Some(
                draft
                    .waiting_may_help("the provisioner notices, and gives that node up")
                    .next(step, command),
            );
        }
        Some(self.provisioner(class))
    }

    fn provisioner(&self, class: &Class) -> Found {
        let Self { cluster, key, claim, error, .. } = *self;
        let migrated = Plugin::named(&class.provisioner).map(Plugin::driver);
        let driver = migrated.unwrap_or(&class.provisioner);
        let draft = |why: String| {
            let earlier = spare_volumes::released_for(cluster, key).map(|(_, words)| words);
            let why = format!(
                "{why}{}{}",
                drivers::controller(cluster, driver),
                earlier.unwrap_or_default()
            );
            // By these codes a CSI driver says that it is still at work.
            let at_work = error.is_some_and(|it| {
                ["code = Aborted", "code = DeadlineExceeded"]
                    .iter()
                    .any(|code| it.message.contains(code))
            });
            self.draft(if at_work { COPY } else { GRACE_PERIOD }, &why)
                .caused_by(Cause::Provisioner(Name::new(driver)))
        };
        if error.is_some() {
            return draft(format!("{driver} fails to make its volume, of class {}.", claim.class))
                .waiting_may_help("the cause passes: the provisioner keeps trying")
                .next(
                    "Fix what the provisioner names, in the storage, the class or the claim.",
                    self.describe(),
                );
        }

        let mut why = format!("{driver} has not made its volume yet, and no error was seen.");
        if migrated.is_some() {
            why += &format!(
                " Class {} names {}, which Kubernetes hands to that CSI driver.",
                claim.class, class.provisioner
            );
        }
        if let Some((kind, source)) =
            claim.status.as_ref().and_then(|status| status.source.as_ref())
        {
            why += &format!(" It is to be filled from {kind} {source}.");
        }
        if let Some(node) = &claim.selected_node {
            let state =
                if cluster.node_state(node) == NodeState::Up { "" } else { ", which is not Ready" };
            why += &format!(
                " It is to be made for node {node}{state}.{}",
                drivers::node_plugin(cluster, driver, node)
            );
        }
        let answered = cluster.claim_event(key, claim, Topic::Provisioning).is_some();
        // A name with a slash is not a CSI driver's, and so is on no node.
        let nodes = drivers::node_count(cluster, driver).filter(|_| !driver.contains('/'));
        match nodes {
            _ if answered => draft(why + " It has taken the claim up.")
                .waiting_may_help("the storage finishes making the volume")
                .next("Read the provisioner's log.", self.describe()),
            Some(0) => draft(why + " No node has that driver.")
                .waiting_may_help("the driver is installed, or starts")
                .next(
                    "Install the driver, or correct the class's provisioner.",
                    "kubectl get csidrivers".into(),
                ),
            nodes => draft(
                why + &nodes
                    .map(|it| format!(" The driver is on {}.", counted(it, "node")))
                    .unwrap_or_default(),
            )
            .waiting_may_help("the provisioner is running, and has room")
            .next("Check that the provisioner's pod runs, and read its log.", self.describe()),
        }
    }
}
