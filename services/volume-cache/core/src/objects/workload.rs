//! Workloads, with how many pods they want and have, and the quotas that may keep them short.

use jiff::Timestamp;
use moorage_model::selector::Labels;
use moorage_model::{Name, quantity, wire};

use super::class::bytes;
use super::ignore::Ignore;
use super::owner::Owner;
use super::record::{Message, message, record};

/// What StatefulSets, ReplicaSets, DaemonSets and Jobs have in common.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    /// Its UID.
    pub uid: Name,
    /// What controls it in turn.
    pub owner: Option<Owner>,
    /// Its pods have claims.
    pub uses_storage: bool,
    /// The claims that its pods name.
    pub claims: Box<[Name]>,
    /// The labels that its pods get.
    pub labels: Labels,
    /// How many pods it should have at least.
    pub wanted: i32,
    /// How many its status counts.
    pub current: i32,
    /// The findings that it accepts.
    pub ignore: Ignore,
    /// Why it cannot create a pod, and since when, where its status says.
    pub failure: Option<(Message, Option<Timestamp>)>,
}

impl Workload {
    fn of(
        metadata: &wire::ObjectMeta,
        pods: &wire::PodTemplate,
        wanted: i32,
        current: i32,
    ) -> Self {
        let sources = || pods.spec.volumes.iter().map(|volume| &volume.inline);
        let claims = sources().filter_map(|it| it.persistent_volume_claim.as_ref());
        let claims: Box<[_]> = claims.map(|claim| Name::new(&claim.claim_name)).collect();
        Self {
            uid: Name::new(&metadata.uid),
            owner: Owner::of(metadata),
            uses_storage: !claims.is_empty() || sources().any(|it| it.ephemeral.is_some()),
            claims,
            labels: Labels::new(&pods.metadata.labels),
            wanted: if metadata.deletion_timestamp.get().is_none() { wanted } else { 0 },
            current,
            ignore: Ignore::of(metadata),
            failure: None,
        }
    }

    /// It uses storage, and has fewer pods than it wants.
    pub fn is_short(&self) -> bool {
        self.uses_storage && self.current < self.wanted
    }
}

/// A StatefulSet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StatefulSet {
    /// What all workloads have.
    pub workload: Workload,
    /// The numbers of the pods that it wants.
    pub ordinals: std::ops::Range<i32>,
    /// The claims that it makes for each pod.
    pub templates: Box<[ClaimTemplate]>,
}

/// One of a StatefulSet's `volumeClaimTemplates`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimTemplate {
    /// Its name, which its claims' names start with.
    pub name: Name,
    /// Its storage class; empty for the default.
    pub class: Name,
    /// The size that it asks for.
    pub bytes: i64,
}

impl StatefulSet {
    fn new(wire::StatefulSet { metadata, spec, status }: &wire::StatefulSet) -> Self {
        let templates = spec.volume_claim_templates.iter().map(|it| ClaimTemplate {
            name: Name::new(&it.metadata.name),
            class: Name::new(it.spec.storage_class_name()),
            bytes: bytes(it.spec.resources.requests.get("storage")).unwrap_or(0),
        });
        let (first, wanted) = (spec.ordinals.start, spec.replicas.unwrap_or(1));
        let mut workload = Workload::of(metadata, &spec.template, wanted, status.replicas);
        workload.uses_storage |= templates.len() > 0;
        let ordinals = first..first.saturating_add(workload.wanted);
        Self { workload, ordinals, templates: templates.collect() }
    }
}

/// A ReplicaSet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplicaSet(pub Workload);

impl ReplicaSet {
    fn new(wire::ReplicaSet { metadata, spec, status }: &wire::ReplicaSet) -> Self {
        let mut conditions = status.conditions.iter();
        let failure = conditions.find(|it| it.r#type == "ReplicaFailure" && it.status == "True");
        let failure = failure.map(|it| (message(&it.message), it.last_transition_time.get()));
        let wanted = spec.replicas.unwrap_or(1);
        Self(Workload {
            failure,
            ..Workload::of(metadata, &spec.template, wanted, status.replicas)
        })
    }
}

/// A DaemonSet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DaemonSet(pub Workload);

impl DaemonSet {
    fn new(wire::DaemonSet { metadata, spec, status }: &wire::DaemonSet) -> Self {
        let (wanted, current) = (status.desired_number_scheduled, status.current_number_scheduled);
        Self(Workload::of(metadata, &spec.template, wanted, current))
    }
}

/// A Job. Until it ends, it wants as many pods as may run at once and have work left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job(pub Workload);

impl Job {
    fn new(wire::Job { metadata, spec, status }: &wire::Job) -> Self {
        // Each of a Job's conditions says that it has ended, is ending or is suspended.
        let over = spec.suspend || status.conditions.iter().any(|it| it.status == "True");
        let left = match spec.completions {
            _ if over => 0,
            Some(completions) => completions.saturating_sub(status.succeeded).max(0),
            // Without a number of completions, the first success ends the work.
            None if status.succeeded > 0 => 0,
            None => i32::MAX,
        };
        let wanted = spec.parallelism.unwrap_or(1).min(left);
        Self(Workload::of(metadata, &spec.template, wanted, status.active))
    }
}

/// A ResourceQuota that limits storage.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quota {
    /// Its limits on claims and their sizes.
    pub limits: Box<[QuotaLimit]>,
}

/// One limit of a quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaLimit {
    /// What is limited, such as `requests.storage`.
    pub resource: Name,
    /// How much is left.
    pub left: i64,
    /// Such as `20Gi of 30Gi`.
    pub usage: Message,
}

impl Quota {
    fn new(wire::ResourceQuota { status }: &wire::ResourceQuota) -> Option<Self> {
        let limits = status.hard.iter().filter_map(|(resource, hard)| {
            let used = status.used.get(resource).map_or("0", |it| &it.text);
            let left =
                quantity::parse(&hard.text).ok()?.saturating_sub(quantity::parse(used).ok()?);
            let is_storage = resource.ends_with("requests.storage")
                || resource.ends_with("persistentvolumeclaims");
            is_storage.then(|| QuotaLimit {
                resource: Name::new(resource),
                left,
                usage: message(&format!("{used} of {}", hard.text)),
            })
        });
        Some(Self { limits: limits.collect() }).filter(|quota| !quota.limits.is_empty())
    }
}

record!(StatefulSet, ReplicaSet, DaemonSet, Job, Quota);
