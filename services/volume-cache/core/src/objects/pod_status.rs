//! How far a pod has come. Only a pod that is not simply running, or done, has this record.

use jiff::Timestamp;
use moorage_model::{Key, Name, wire};

use super::container::{ContainerProblem, Fault, blame, is_creating};
use super::driver_pod::DriverPod;
use super::health::Health;
use super::record::{Message, message};

/// What the findings need of a pod that is starting, failing or stopping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodStatus {
    /// Its Ready condition is not False.
    pub ready: bool,
    /// When that condition became False.
    pub unready_since: Option<Timestamp>,
    /// The scheduler's reason and words, while it refuses the pod.
    pub unschedulable: Option<(Name, Message)>,
    /// The kubelet has said something of its containers.
    pub reported: bool,
    /// No container shows that the kubelet is past mounting.
    pub mounting: bool,
    /// When the sandbox, which is made after the mounts, became ready.
    pub sandbox_ready: Option<Timestamp>,
    /// When a pod that has run lost its sandbox, as it does in a reboot.
    pub sandbox_lost: Option<Timestamp>,
    /// Its containers were seen to have stopped, or never started.
    pub stopped: bool,
    /// Its containers that do not run as they should.
    pub problems: Box<[ContainerProblem]>,
    /// The kubelet's reason and words for ending it, as in an eviction.
    pub ended_by: Option<Message>,
    /// Its claims, Secrets and ConfigMaps, by the names that it gives them.
    pub volumes: Box<[(Name, Named)]>,
    /// Where its containers mount them, while it runs and is not Ready.
    mounts: Box<[wire::VolumeMount]>,
    /// It has an fsGroup that every file is given at every start.
    pub changes_ownership: bool,
    /// Its unhealthy volumes, by the names that it gives them.
    pub health: Box<[(Name, Health)]>,
    /// Set if it is not Ready, and seems to be part of a storage driver.
    pub driver: Option<DriverPod>,
}

/// What a volume's name in a pod stands for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Named {
    /// A claim.
    Claim(Key),
    /// Storage that the pod spells out, as this volume.
    Inline(Name),
    /// A Secret.
    Secret(Name),
    /// A ConfigMap.
    ConfigMap(Name),
}

impl Named {
    /// Such as `Secret tls`, unless it is storage.
    pub fn config(&self) -> Option<String> {
        match self {
            Self::Secret(name) => Some(format!("Secret {name}")),
            Self::ConfigMap(name) => Some(format!("ConfigMap {name}")),
            Self::Claim(_) | Self::Inline(_) => None,
        }
    }
}

impl PodStatus {
    /// `storage` is the pod's claims and inline storage.
    pub(super) fn of(
        pod: &wire::Pod,
        wire::PodDetail { spec, status }: &wire::PodDetail,
        storage: impl Fn() -> Vec<(Name, Named)>,
    ) -> Option<Box<Self>> {
        let condition = |kind, value| {
            status.conditions.iter().find(|it| it.r#type == kind && it.status == value)
        };
        let phase = &*pod.status.phase;
        let containers = || status.init_container_statuses.iter().chain(&status.container_statuses);
        let is_storage = |name: &str| storage().iter().any(|(own, _)| **own == *name);
        let problems = containers().filter_map(|status| {
            let mut specs = spec.init_containers.iter().chain(&spec.containers);
            ContainerProblem::of(status, specs.find(|it| it.name == status.name), is_storage)
        });
        let problems: Box<[_]> = problems.collect();
        let ready = condition("Ready", "False").is_none();
        let in_order = phase == "Succeeded" || phase == "Running" && ready && problems.is_empty();
        let deleted = pod.metadata.deletion_timestamp.get().is_some();
        if in_order && !deleted && status.volume_health.is_empty() {
            return None;
        }

        let (reported, finished) =
            (containers().next().is_some(), matches!(phase, "Succeeded" | "Failed"));
        let any_runs = containers().any(|it| it.state.running.is_some());
        let creating = containers().all(|it| it.state.waiting.as_ref().is_some_and(is_creating));
        let sandbox = |value| {
            condition("PodReadyToStartContainers", value)
                .map(|it| it.last_transition_time.get().unwrap_or(Timestamp::UNIX_EPOCH))
        };
        let sandbox_lost = sandbox("False").filter(|_| phase == "Running" && !any_runs);
        let config = spec.volumes.iter().filter_map(|wire::ConfigVolume { name, inline }| {
            let secret = inline.secret.as_ref().map(|it| Named::Secret(Name::new(&it.secret_name)));
            let map =
                inline.config_map.as_ref().map(|it| Named::ConfigMap(Name::new(&it.inline.name)));
            Some((Name::new(name), secret.or(map)?))
        });
        let health = status.volume_health.iter().filter_map(|it| {
            Some((Name::new(&it.name), Health::of(&it.health_conditions, it.last_transition_time)?))
        });
        let security = &spec.security_context;
        let unhealthy =
            !finished && !deleted && (phase != "Running" || !ready || !problems.is_empty());
        Some(Box::new(Self {
            ready,
            unready_since: condition("Ready", "False").and_then(|it| it.last_transition_time.get()),
            unschedulable: condition("PodScheduled", "False")
                .map(|it| (Name::new(&it.reason), message(&it.message))),
            reported,
            mounting: !finished
                && (creating && (reported || phase != "Running") || sandbox_lost.is_some()),
            sandbox_ready: sandbox("True"),
            sandbox_lost,
            stopped: finished || !any_runs && (reported || phase != "Running"),
            problems,
            ended_by: (!status.reason.is_empty())
                .then(|| message(&format!("{}: {}", status.reason, status.message))),
            volumes: storage().into_iter().chain(config).collect(),
            mounts: spec
                .containers
                .iter()
                .filter(|_| any_runs && !ready)
                .flat_map(|it| it.volume_mounts.clone())
                .collect(),
            changes_ownership: security.fs_group.is_some()
                && security.fs_group_change_policy != "OnRootMismatch",
            health: health.collect(),
            driver: unhealthy.then(|| DriverPod::of(&pod.metadata, &spec.containers)).flatten(),
        }))
    }

    /// The fault that a failing probe's `words` report of one of the pod's storage volumes.
    pub fn probe_fault(&self, words: &str) -> Option<(Fault, Option<Name>)> {
        let is_storage =
            |name: &str| matches!(self.volume(name), Some(Named::Claim(_) | Named::Inline(_)));
        blame(words, &self.mounts, true, is_storage)
    }

    /// What the pod's volume `name` stands for.
    pub fn volume(&self, name: &str) -> Option<&Named> {
        self.volumes.iter().find(|(own, _)| **own == *name).map(|(_, named)| named)
    }
}
