//! Pods whose volumes the kubelet does not get mounted.

use foldhash::HashSet;
use jiff::Timestamp;
use moorage_model::name::split_key;
use moorage_model::{Key, Name};
use moorage_proto::volumecache::v1::{FindingReason, Severity, SubjectKind};

use super::mount_progress::{Mounts, REPEAT, is_early, progress};
use super::subjects::{about_pod, driver_behind, driver_of, storage_of};
use super::volume_on_node::VolumeOnNode;
use super::{attaching, drivers};
use crate::findings::finding::{FindingBuilder, Found, info_while};
use crate::findings::reader::{ClusterReader, GRACE_PERIOD, NodeState, SHORT_GRACE_PERIOD};
use crate::findings::wording::{kubectl, lasting, listed, says, shell_word};
use crate::graph::{AttachState, Marks};
use crate::objects::{Event, Fault, Kind, Named, Pod, PodStatus, PodVolume, Topic, source};

/// The volume that the kubelet's words are about. It calls a claim's by its PersistentVolume.
struct Culprit<'a> {
    words: String,
    claims: Vec<&'a str>,
    driver: Option<&'a str>,
    config: Option<(&'static str, &'a Name)>,
}

struct Starting<'a> {
    cluster: ClusterReader<'a>,
    key: &'a Key,
    pod: &'a Pod,
    node: &'a Name,
}

/// `explained` says that a finding about one of the pod's claims accounts for its wait.
pub fn check(cluster: ClusterReader, key: &Key, pod: &Pod, explained: bool) -> Option<Found> {
    let node = pod
        .active_on()
        .filter(|node| cluster.node_state(node) == NodeState::Up && pod.deletion.is_none())?;
    let case = Starting { cluster, key, pod, node };
    let Some(status) = pod.mounting() else {
        return case.in_container().or_else(|| case.while_running());
    };
    let since = pod.since.max(status.sandbox_lost);
    let failure = match progress(cluster, key, pod)? {
        Mounts::Done(_) => return None,
        Mounts::Failing(event) => Some(event),
        Mounts::Unknown => None,
    };
    let ownership =
        cluster.pod_event(key, pod, Topic::Ownership).filter(|it| it.last >= status.sandbox_lost);
    if let Some(event) =
        ownership.filter(|it| failure.is_none_or(|failure| it.last >= failure.last))
    {
        return Some(case.ownership(event, since));
    }
    let attaching: Vec<_> = case.uses().filter(has_attach_finding).collect();
    // While an attach fails, the kubelet only repeats that.
    let is_echo = |event: &Event| {
        attaching.iter().any(|it| {
            it.on.attachment.is_some()
                && it
                    .volume
                    .backings
                    .iter()
                    .any(|pv| event.message.contains(&format!("\"{}\"", pv.name)))
        })
    };
    match failure.filter(|event| !is_echo(event)) {
        Some(event) => Some(case.failed(
            case.culprit(&event.message, None),
            &event.message,
            is_early(cluster, since, failure),
            since,
        )),
        None if explained || !attaching.is_empty() => None,
        None if pod.volumes.is_empty() => case.config_pending(status, since),
        None if let Some(conflict) = cluster.pod_event(key, pod, Topic::Selinux) => {
            Some(case.failed(
                case.culprit("", None),
                &conflict.message,
                is_early(cluster, since, None),
                since,
            ))
        }
        None => case.pending(status, since),
    }
}

/// Whether the rules about attaching have something to say of this volume.
fn has_attach_finding(here: &VolumeOnNode) -> bool {
    match here.on.state {
        AttachState::Attaching | AttachState::Detaching | AttachState::Failing => true,
        AttachState::Pending => {
            attaching::is_next_to_attach(here)
                || here.is_single_node() && here.others(Marks::HOLDS).any(|it| it.is_awaited())
        }
        _ => false,
    }
}

impl<'a> Starting<'a> {
    fn uses(&self) -> impl Iterator<Item = VolumeOnNode<'a>> {
        let volumes = self.pod.volumes.iter().filter_map(|volume| match volume {
            PodVolume::Inline(source) => self.cluster.volume(&source.volume),
            PodVolume::Claim(key) | PodVolume::Ephemeral(key) => self.cluster.volume_of(key),
        });
        volumes.filter_map(|it| Some(VolumeOnNode::new(self.cluster, it, it.on(self.node)?)))
    }

    fn culprit(&self, words: &'a str, name: Option<&'a str>) -> Culprit<'a> {
        let name = name.or_else(|| words.split_once("for volume \"")?.1.split('"').next());
        let claim = |key: &'a Key| {
            let driver = self.cluster.claim(key).and_then(|claim| driver_of(self.cluster, claim));
            Culprit { words: format!("claim {key}"), claims: vec![key], driver, config: None }
        };
        let other = |words, driver, config| Culprit { words, claims: Vec::new(), driver, config };
        let has_it = |key: &&Key| {
            let volume = self.cluster.claim(key).and_then(|it| it.persistent_volume.as_deref());
            volume.is_some_and(|volume| {
                name == Some(volume) || words.contains(&format!("/{volume}/"))
            })
        };
        if let Some(key) = self.pod.claims().find(has_it) {
            return claim(key);
        }
        match (name, name.and_then(|name| self.pod.status.as_ref()?.volume(name))) {
            (_, Some(Named::Claim(key))) => claim(key),
            (Some(name), Some(Named::Inline(volume))) => {
                other(format!("its volume {name}"), source::csi_driver(volume), None)
            }
            (_, Some(Named::Secret(name))) => {
                other(format!("Secret {name}"), None, Some(("secret", name)))
            }
            (_, Some(Named::ConfigMap(name))) => {
                other(format!("ConfigMap {name}"), None, Some(("configmap", name)))
            }
            // It may be any claim's: the pod waits for all of them.
            (name, _) => Culprit {
                claims: self.pod.claims().map(Key::as_str).collect(),
                ..other(
                    name.map_or("a volume".into(), |name| format!("its volume {name}")),
                    None,
                    None,
                )
            },
        }
    }

    fn describe(&self) -> String {
        kubectl("describe", "pod", self.key)
    }

    fn failed(
        &self,
        culprit: Culprit,
        words: &str,
        ordinary: bool,
        since: Option<Timestamp>,
    ) -> Found {
        let Self { cluster, key, pod, node } = *self;
        let message = format!(
            "Pod {key} cannot start on node {node}: {} does not mount.{}{}",
            culprit.words,
            says("The kubelet", Some(words)),
            culprit.driver.map(|it| drivers::node_plugin(cluster, it, node)).unwrap_or_default(),
        );
        let draft = about_pod(
            key,
            pod,
            FindingReason::MountFailed,
            info_while(ordinary, Severity::Critical),
            message,
        )
        .involving(SubjectKind::Claim, culprit.claims)
        .since(since);
        let lower = words.to_lowercase();
        if let Some((resource, name)) = culprit.config.filter(|_| !lower.contains("subpath")) {
            let namespace = split_key(key).0;
            return if words.ends_with("not found") {
                let list = format!("kubectl get {resource}s -n {}", shell_word(namespace));
                draft
                    .waiting_may_help("it is created")
                    .next("Create it in the pod's namespace, or correct its name in the pod.", list)
            } else {
                let look = kubectl("describe", resource, &format!("{namespace}/{name}"));
                draft
                    .waiting_may_help("it gets what the pod asks of it")
                    .next("Compare its keys with those that the pod names.", look)
            };
        }
        let (hope, step) = if words.contains("SELinux") {
            (
                "the other pod leaves the node",
                "Give the pods that share the volume one SELinux label, or set seLinuxChangePolicy to Recursive.",
            )
        } else if lower.contains("subpath") {
            (
                "the path changes",
                "Check that the subPath is within the volume, and is a file or a folder as the container expects.",
            )
        } else if ["fsck", "superblock", "corrupt", "needs cleaning"]
            .iter()
            .any(|it| lower.contains(it))
        {
            (
                "the cause passes: the kubelet keeps trying",
                "Check the mount options and the file system. Take a snapshot before any repair.",
            )
        } else {
            (
                "the cause passes: the kubelet keeps trying",
                "Fix what those words name. The kubelet, and any driver's plugin on that node, log more.",
            )
        };
        draft.blaming(culprit.driver).waiting_may_help(hope).next(step, self.describe())
    }

    /// The volume is mounted on the node, and does not get into the container.
    fn in_container(&self) -> Option<Found> {
        let status = self.pod.status.as_ref()?;
        // The status may say only that a deadline passed, where an Event says at what.
        let event = self.cluster.pod_event(self.key, self.pod, Topic::ContainerMount);
        let (problem, words) =
            status.problems.iter().filter(|it| !it.recovered).find_map(|it| match it.fault {
                Some(Fault::Mount) => Some((it, &it.message)),
                None if *it.reason == *"CreateContainerError" => Some((it, &event?.message)),
                _ => None,
            })?;
        let culprit = Culprit { driver: None, ..self.culprit(words, problem.volume.as_deref()) };
        let since = if self.pod.running { status.unready_since } else { self.pod.since };
        Some(self.failed(culprit, words, self.cluster.within(since, SHORT_GRACE_PERIOD), since))
    }

    /// Secrets and ConfigMaps are all that the pod mounts, and nothing says why it has not started.
    fn config_pending(&self, status: &PodStatus, since: Option<Timestamp>) -> Option<Found> {
        let needs = listed(status.volumes.iter().filter_map(|(_, named)| named.config()));
        if needs.is_empty() || !status.reported || self.cluster.within(since, REPEAT) {
            return None;
        }
        let message = format!(
            "Pod {} has been waiting on node {}{}, and nothing shows that {needs} is mounted. No error was seen.",
            self.key,
            self.node,
            lasting(since)
        );
        let draft =
            about_pod(self.key, self.pod, FindingReason::MountPending, Severity::Warning, message)
                .since(since);
        Some(
            draft
                .waiting_may_help("they exist")
                .next("Check that they exist, then read the kubelet's log.", self.describe()),
        )
    }

    /// The pod runs on the mounts that it has, and the kubelet keeps failing to renew one.
    fn while_running(&self) -> Option<Found> {
        let Self { cluster, key, pod, node } = *self;
        let event =
            cluster.pod_event(key, pod, Topic::Mount).filter(|_| !pod.volumes.is_empty())?;
        let since = event.first.max(Some(pod.ready_since?))?;
        if event.last?.duration_since(since) < GRACE_PERIOD || !cluster.within(event.last, REPEAT) {
            return None;
        }
        let culprit = self.culprit(&event.message, None);
        let message = format!(
            "Pod {key} runs on node {node}, but {} no longer mounts.{}",
            culprit.words,
            says("The kubelet", Some(&event.message))
        );
        let draft = about_pod(key, pod, FindingReason::MountFailed, Severity::Warning, message)
            .involving(SubjectKind::Claim, culprit.claims)
            .blaming(culprit.driver)
            .since(Some(since));
        Some(
            draft.waiting_may_help("the cause passes").next(
                "Fix it before the pod restarts, or it will not start again.",
                self.describe(),
            ),
        )
    }

    fn draft(
        &self,
        reason: FindingReason,
        since: Option<Timestamp>,
        what: String,
    ) -> FindingBuilder {
        let severity = info_while(self.cluster.within(since, GRACE_PERIOD), Severity::Critical);
        let message = format!(
            "Pod {} has been waiting on node {}{}{what}",
            self.key,
            self.node,
            lasting(since)
        );
        about_pod(self.key, self.pod, reason, severity, message)
            .involving(SubjectKind::Claim, self.pod.claims().map(Key::as_str))
            .since(since)
    }

    fn ownership(&self, event: &Event, since: Option<Timestamp>) -> Found {
        let what = format!(
            " while every file of {} is given to its fsGroup.{}",
            storage_of(self.pod),
            says("The kubelet", Some(&event.message))
        );
        let step = "Do not delete the pod: that starts it over. For later starts, set securityContext.fsGroupChangePolicy to OnRootMismatch.";
        self.draft(FindingReason::OwnershipChangeSlow, since, what)
            .waiting_helps("it ends with the last file")
            .next(step, self.describe())
    }

    /// No failure of a mount is recorded: Events expire, and a mount that hangs has none.
    fn pending(&self, status: &PodStatus, since: Option<Timestamp>) -> Option<Found> {
        let Self { cluster, key, pod, node } = *self;
        let event = |topic| cluster.pod_event(key, pod, topic);
        let attach = event(Topic::Attach);
        let unattached = self.uses().count() < pod.volumes.len()
            || self.uses().any(|it| it.on.state == AttachState::Pending);
        if let Some(failure) = attach.filter(|it| it.warning && unattached) {
            let reason = if failure.message.starts_with("Multi-Attach") {
                FindingReason::MultiAttachStuck
            } else {
                FindingReason::AttachError
            };
            let what = format!(
                " for {} to attach.{}",
                storage_of(pod),
                says("Kubernetes", Some(&failure.message))
            );
            let step = "Find where the volume is attached, and what the driver says. Do not force a detach.";
            return Some(
                self.draft(reason, since, what)
                    .waiting_may_help("the cause passes")
                    .next(step, "kubectl get volumeattachments".into()),
            );
        }
        let timeout = event(Topic::MountTimeout);
        if unattached && timeout.is_none() {
            return None;
        }
        let attached =
            self.uses().filter(|it| it.on.attachment.is_some()).map(|it| it.on.since).max();
        let since = since
            .max(attached.flatten())
            .max(attach.filter(|it| !it.warning).and_then(|it| it.last));
        let mut what = format!(", and nothing shows that {} is mounted.", storage_of(pod));
        what += &says("The kubelet", timeout.map(|it| &it.message));

        if !status.reported {
            what += " The kubelet has not reported on the pod at all.";
        } else if !cluster.gaps.covers(&[Kind::Event]) {
            what += " No Event was seen: one would say whether a mount fails, or an image is being pulled.";
        } else if timeout.is_none() {
            what += " No error is recorded: a mount that hangs has none, and Events expire after an hour.";
        }
        let volumes: Vec<_> = self.uses().map(|it| it.volume).collect();
        let mut seen = HashSet::default();
        if let Some(twice) = volumes.iter().find(|it| !seen.insert(&it.name)) {
            what += &format!(
                " The pod has volume {} twice, by one claim or by two PersistentVolumes with one volumeHandle, and the kubelet mounts it only once.",
                twice.name
            );
        }
        let unlisted = |it: &VolumeOnNode| {
            it.on.in_use
                && it.on.attachment.is_some()
                && cluster.node(node).is_some_and(|node| !node.attached.contains(&it.volume.name))
        };
        if self.uses().any(|it| unlisted(&it)) && !cluster.within(since, GRACE_PERIOD) {
            what += " The Node's status does not list it as attached, which the kubelet waits for.";
        }
        if status.changes_ownership {
            what += " It has an fsGroup without fsGroupChangePolicy OnRootMismatch, which is slow on a volume with many files.";
        }
        let driver = pod.volumes.iter().find_map(|volume| driver_behind(cluster, volume));
        what += &driver.map(|it| drivers::node_plugin(cluster, it, node)).unwrap_or_default();
        let draft = self.draft(FindingReason::MountPending, since, what).blaming(driver);
        Some(match cluster.within(since, GRACE_PERIOD) {
            true => draft
                .waiting_helps("a mount usually takes seconds")
                .next("Check again shortly.", self.describe()),
            false => draft.waiting_may_help("the mount is only slow").next(
                "Read the logs of the kubelet and of the driver's plugin on that node.",
                self.describe(),
            ),
        })
    }
}
