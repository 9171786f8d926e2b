//! Making, ordering and matching findings.

use jiff::{SignedDuration, Timestamp};
use moorage_model::Name;
use moorage_model::name::{digest, split_key};
use moorage_model::text::{abridge, span};
use moorage_proto::time;
use moorage_proto::volumecache::v1::{
    Finding, FindingReason, Outlook, Severity, Subject, SubjectKind, VolumeStage, Workload,
};

use super::wording::AGE;

/// A shared volume can have thousands of pods, and names in a dump can be of any length.
const MOST_RELATED: usize = 200;
pub const MOST_TEXT_BYTES: usize = 4096;

/// The thing of this kind with this key or name.
pub fn subject(kind: SubjectKind, key: &str) -> Subject {
    let namespaced = {
        use SubjectKind::*;
        matches!(kind, Pod | Claim | StatefulSet | ReplicaSet | DaemonSet | Job | VolumeSnapshot)
    };
    let (namespace, name) = if namespaced { split_key(key) } else { ("", key) };
    Subject {
        kind: kind.into(),
        namespace: namespace.into(),
        name: name.into(),
        workload_kind: None,
    }
}

/// Whether any object of `finding` passes `test`.
pub fn involves(finding: &Finding, test: impl Fn(&Subject) -> bool) -> bool {
    finding.subject.iter().chain(&finding.related).any(test)
}

/// A key that puts the most severe first, then the oldest, and is the same on every replica.
pub fn rank(finding: &Finding) -> String {
    let mildness = Severity::Critical as i32 - finding.severity;
    let since = finding.since.map_or(i64::MAX, |since| since.seconds.max(0));
    // A rank is a page token too, which must not show one namespace the names of another.
    let is_shared = |own: &str| {
        !own.is_empty() && involves(finding, |it| !it.namespace.is_empty() && it.namespace != own)
    };
    let subject = finding.subject.as_ref().filter(|it| !is_shared(&it.namespace));
    let (namespace, name) = subject.map_or(("", ""), |it| (&it.namespace, &it.name));
    format!("{mildness} {since:019} {namespace}/{name} {} {}", finding.reason, finding.id)
}

/// What several findings may have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    Zone(Name),
    Node(Name),
    Driver(Name, VolumeStage),
    Provisioner(Name),
}

impl Cause {
    /// The id of the parent that stands for it.
    pub fn id(&self) -> String {
        match self {
            Self::Zone(name) => id(&["zone", name]),
            Self::Node(name) => id(&["node", name]),
            Self::Driver(name, stage) => id(&["driver", name, stage.as_str_name()]),
            Self::Provisioner(name) => id(&["provisioner", name]),
        }
    }
}

pub fn id(parts: &[&str]) -> String {
    digest(parts)[..16].to_owned()
}

/// A finding as it is stored: the same at any time until something about it changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Found {
    pub(super) finding: Finding,
    pub(super) cause: Option<Cause>,
    /// It should pass this long after this time, or after now if that is later.
    ends: Option<(Option<Timestamp>, SignedDuration)>,
    /// What tells it from others of its reason that the same check finds.
    pub(super) instance: Name,
}

impl Found {
    /// The finding as it reads at `now`.
    pub fn at(&self, now: Timestamp) -> Finding {
        let Finding { message, related, since, .. } = &self.finding;
        let age = since.and_then(time::from_timestamp).map(|since| span(now.duration_since(since)));
        let message =
            message.replace(AGE, &age.map(|age| format!(" for {age}")).unwrap_or_default());
        let remaining = self.ends.and_then(|(from, more)| {
            let left = from.map_or(SignedDuration::ZERO, |from| from.duration_since(now));
            (left.max(SignedDuration::ZERO) + more).try_into().ok()
        });
        let mut finding = Finding {
            message: abridge(&message, MOST_TEXT_BYTES).into(),
            remaining: remaining
                .filter(|left: &std::time::Duration| !left.is_zero())
                .map(time::duration),
            related_count: related.len().try_into().unwrap_or(i32::MAX),
            ..self.finding.clone()
        };
        finding.related.truncate(MOST_RELATED);
        finding
    }

    /// The workload that it holds up.
    pub fn workload(&self) -> Option<&Workload> {
        self.finding.workload.as_ref()
    }

    /// The names that its workload may be asked about by: its own, its owner's, and that of the
    /// Deployment which a ReplicaSet seems to be named after.
    pub(super) fn workload_names(&self) -> impl Iterator<Item = &str> {
        let all = self.finding.workload.iter().chain(&self.finding.owner);
        all.map(|it| &*it.name).chain(self.likely_deployment())
    }

    /// Where ReplicaSets are not seen, only its name shows which Deployment one belongs to.
    pub(super) fn likely_deployment(&self) -> Option<&str> {
        let set = self.workload().filter(|it| it.kind == "ReplicaSet")?;
        Some(set.name.rsplit_once('-')?.0)
    }

    /// Whether an audit lists it.
    pub fn is_listed(&self) -> bool {
        self.finding.severity() > Severity::Info
    }

    /// Whether it involves an object of `namespace`. Every finding is in the empty one.
    pub fn is_in(&self, namespace: &str) -> bool {
        namespace.is_empty() || self.objects().any(|object| object.namespace == namespace)
    }

    pub(super) fn objects(&self) -> impl Iterator<Item = &Subject> {
        self.finding.subject.iter().chain(&self.finding.related)
    }
}

/// The stage that most findings of `reason` are in.
fn stage(reason: FindingReason) -> VolumeStage {
    use FindingReason::*;
    match reason {
        CreateFailed | ClaimMissing => VolumeStage::Create,
        ClaimUnbound | ClaimLost => VolumeStage::Provision,
        NoNodeFits | ConfinedByVolume | PinnedToLostNodes | NodeUnsuitable => VolumeStage::Schedule,
        AttachError | AttachPending | OutOfSlots | OverLimit | MultiAttachMoving
        | MultiAttachStuck => VolumeStage::Attach,
        MountFailed | MountPending | OwnershipChangeSlow => VolumeStage::Mount,
        FileSystemError | VolumeUnhealthy | ReadyButOutOfService | FencedNodeAlive => {
            VolumeStage::Use
        }
        ResizeFailed | ResizePending | ModifyFailed | ModifyPending => VolumeStage::Change,
        UnmountStuck => VolumeStage::Unmount,
        HeldOnFailedNode | DetachError | DetachPending | OrphanedAttachment
        | OrphanedDeclaration => VolumeStage::Detach,
        ClaimHeld | PersistentVolumeStuck => VolumeStage::Release,
        Unspecified | ZoneDown | NodeDown | DriverFailing | ProvisionerFailing => {
            VolumeStage::Unspecified
        }
    }
}

/// INFO while `ordinary`, and after that `severity`.
pub fn info_while(ordinary: bool, severity: Severity) -> Severity {
    if ordinary { Severity::Info } else { severity }
}

/// Critical if a pod is held up.
pub fn critical_if(held_up: bool) -> Severity {
    if held_up { Severity::Critical } else { Severity::Warning }
}

/// A finding being put together.
#[must_use]
pub struct FindingBuilder(Found);

impl FindingBuilder {
    pub fn new(
        reason: FindingReason,
        severity: Severity,
        subject: Subject,
        mut message: String,
    ) -> Self {
        if let Some(first) = message.get_mut(..1) {
            first.make_ascii_uppercase();
        }
        let finding = Finding {
            reason: reason.into(),
            severity: severity.into(),
            stage: stage(reason).into(),
            subject: Some(subject),
            message,
            ..Default::default()
        };
        Self(Found { finding, cause: None, ends: None, instance: Name::EMPTY })
    }

    pub fn involving(
        mut self,
        kind: SubjectKind,
        keys: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        self.0.finding.related.extend(keys.into_iter().map(|key| subject(kind, key.as_ref())));
        self
    }

    pub fn since(mut self, since: Option<Timestamp>) -> Self {
        self.0.finding.since = since.map(time::timestamp);
        self
    }

    pub fn stage(mut self, stage: VolumeStage) -> Self {
        self.0.finding.set_stage(stage);
        self
    }

    pub fn instance(mut self, instance: &Name) -> Self {
        self.0.instance = instance.clone();
        self
    }

    pub fn caused_by(mut self, cause: impl Into<Option<Cause>>) -> Self {
        self.0.cause = cause.into();
        self
    }

    /// Puts it down to `driver`, if it has one, at the finding's stage.
    pub fn blaming(self, driver: Option<&str>) -> Self {
        let stage = self.0.finding.stage();
        self.caused_by(driver.and_then(Name::non_empty).map(|it| Cause::Driver(it, stage)))
    }

    /// It should pass `more` after `from`, or after now if that is later.
    pub fn ending(mut self, from: Option<Timestamp>, more: SignedDuration) -> Self {
        self.0.ends = Some((from, more));
        self
    }

    pub fn waiting_helps(self, why: &str) -> Self {
        self.outlook(Outlook::WaitingHelps, format!("Waiting will help: {why}."))
    }

    pub fn waiting_may_help(self, why: &str) -> Self {
        self.outlook(Outlook::Uncertain, format!("Waiting helps only if {why}."))
    }

    pub fn waiting_will_not_help(self, why: &str) -> Self {
        self.outlook(Outlook::WaitingWillNotHelp, format!("Waiting will not help: {why}."))
    }

    fn outlook(mut self, outlook: Outlook, message: String) -> Self {
        (self.0.finding.outlook, self.0.finding.outlook_message) = (outlook.into(), message);
        self
    }

    /// Gives the same step as the command of [`Self::next`], for where Moorage's services do not run.
    pub fn or_kubectl(mut self, command: String) -> Self {
        self.0.finding.kubectl_command = command;
        self
    }

    /// Ends the finding with the next step.
    pub fn next(mut self, step: &str, command: String) -> Found {
        (self.0.finding.next_step, self.0.finding.command) = (step.into(), command);
        self.0
    }
}
