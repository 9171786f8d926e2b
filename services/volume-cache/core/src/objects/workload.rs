//! Workloads that use storage and have fewer pods than they want, and the quotas that may be why.

use jiff::Timestamp;
use moorage_model::{Name, quantity, wire};

use super::class::bytes;
use super::ignore::Ignore;
use super::owner::Owner;
use super::record::{Message, message, record};

/// A workload that is short of pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortfall {
    /// Its UID.
    pub uid: Name,
    /// What controls it in turn.
    pub owner: Option<Owner>,
    /// The claims that its pods name.
    pub claims: Box<[Name]>,
    /// The findings that it accepts.
    pub ignore: Ignore,
    /// Why it cannot create a pod, and since when, where its status says.
    pub failure: Option<(Message, Option<Timestamp>)>,
}

impl Shortfall {
    fn of(
        metadata: &wire::ObjectMeta,
        pods: &wire::PodTemplate,
        has_templates: bool,
    ) -> Option<Self> {
        let sources = || pods.spec.volumes.iter().map(|volume| &volume.inline);
        let claims = sources().filter_map(|it| it.persistent_volume_claim.as_ref());
        let claims: Box<[_]> = claims.map(|claim| Name::new(&claim.claim_name)).collect();
        let uses_storage =
            has_templates || !claims.is_empty() || sources().any(|it| it.ephemeral.is_some());
        (uses_storage && metadata.deletion_timestamp.get().is_none()).then(|| Self {
            uid: Name::new(&metadata.uid),
            owner: Owner::of(metadata),
            claims,
            ignore: Ignore::of(metadata),
            failure: None,
        })
    }
}

/// A StatefulSet that is short of pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StatefulSet {
    /// What all workloads have.
    pub shortfall: Shortfall,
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
    fn new(wire::StatefulSet { metadata, spec, status }: &wire::StatefulSet) -> Option<Self> {
        let (first, wanted) = (spec.ordinals.start, spec.replicas.unwrap_or(1));
        let templates = spec.volume_claim_templates.iter().map(|it| ClaimTemplate {
            name: Name::new(&it.metadata.name),
            class: Name::new(it.spec.storage_class_name()),
            bytes: bytes(it.spec.resources.requests.get("storage")).unwrap_or(0),
        });
        let shortfall = Shortfall::of(metadata, &spec.template, templates.len() > 0);
        Some(Self {
            shortfall: shortfall.filter(|_| status.replicas < wanted)?,
            ordinals: first..first.saturating_add(wanted),
            templates: templates.collect(),
        })
    }
}

/// A ReplicaSet that is short of pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReplicaSet(pub Shortfall);

impl ReplicaSet {
    fn new(wire::ReplicaSet { metadata, spec, status }: &wire::ReplicaSet) -> Option<Self> {
        if status.replicas >= spec.replicas.unwrap_or(1) {
            return None;
        }
        let mut conditions = status.conditions.iter();
        let failure = conditions.find(|it| it.r#type == "ReplicaFailure" && it.status == "True");
        let failure = failure.map(|it| (message(&it.message), it.last_transition_time.get()));
        Some(Self(Shortfall { failure, ..Shortfall::of(metadata, &spec.template, false)? }))
    }
}

/// A DaemonSet that is short of pods.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DaemonSet(pub Shortfall);

impl DaemonSet {
    fn new(wire::DaemonSet { metadata, spec, status }: &wire::DaemonSet) -> Option<Self> {
        let short = status.current_number_scheduled < status.desired_number_scheduled;
        short.then(|| Shortfall::of(metadata, &spec.template, false).map(Self))?
    }
}

/// A Job that should have a pod, and has none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Job(pub Shortfall);

impl Job {
    fn new(wire::Job { metadata, spec, status }: &wire::Job) -> Option<Self> {
        // Each of a Job's conditions says that it has ended, is ending or is suspended.
        let over = spec.suspend || status.conditions.iter().any(|it| it.status == "True");
        (!over && status.active == 0)
            .then(|| Shortfall::of(metadata, &spec.template, false).map(Self))?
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
