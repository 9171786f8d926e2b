//! A failover as its NodeFailure records it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::live::LiveNode;
use crate::node::Reading;
use crate::proof::evidence::Proof;

/// A webhook that keeps failing would otherwise grow the record without end.
const LONGEST_HISTORY: usize = 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    /// Nothing has been done to the node.
    #[default]
    Waiting,
    PoweringOff,
    Tainting,
    Releasing,
    Detaching,
    /// The volumes are off the node, and the taint stays until it returns.
    Fenced,
    /// The proof became void, or was found false, after the taint was added.
    Halted,
    Untainting,
    Done,
    DryRun,
    /// A later release's step, which this one leaves alone.
    #[serde(other)]
    Other,
}

impl Step {
    pub const ALL: [Self; 10] = [
        Self::Waiting,
        Self::PoweringOff,
        Self::Tainting,
        Self::Releasing,
        Self::Detaching,
        Self::Fenced,
        Self::Halted,
        Self::Untainting,
        Self::Done,
        Self::DryRun,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "Waiting",
            Self::PoweringOff => "PoweringOff",
            Self::Tainting => "Tainting",
            Self::Releasing => "Releasing",
            Self::Detaching => "Detaching",
            Self::Fenced => "Fenced",
            Self::Halted => "Halted",
            Self::Untainting => "Untainting",
            Self::Done => "Done",
            Self::DryRun => "DryRun",
            Self::Other => "Other",
        }
    }

    /// The brake has let the failover through, and the volumes have not moved yet.
    pub fn is_at_work(self) -> bool {
        matches!(self, Self::PoweringOff | Self::Tainting | Self::Releasing | Self::Detaching)
    }

    /// Nothing is left to do or to undo.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Done | Self::DryRun)
    }
}

/// Getting the volumes off a node that is proven to be off.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Failover {
    /// The step that is being taken, recorded before it begins: Waiting, PoweringOff, Tainting,
    /// Releasing, Detaching, Fenced, Halted, Untainting, Done or DryRun.
    #[schemars(with = "String")]
    pub step: Step,
    /// What the failover waits for, why the taint stays, or how it ended.
    pub message: String,
    /// The latest proof that the node is off.
    pub proof: Option<Proof>,
    /// The renewTime of the node's Lease when a taint without a proof was adopted.
    pub adopted_renew_time: Option<Timestamp>,
    /// The pods to force-delete, by UID.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub pods: BTreeMap<String, Evictee>,
    /// The pods that keep their volumes, as namespace/name: they tolerate the taint for ever, or are static.
    pub pods_left: Vec<String>,
    /// The VolumeAttachments that have to go.
    pub attachments: Vec<String>,
    /// The latest steps, oldest first.
    pub history: Vec<Entry>,
    /// How many calls of the webhook gave no proof.
    pub webhook_failures: i32,
    /// The user who called the failover off.
    pub unfenced_by: Option<String>,
    /// The volumes that were on the node when it was tainted, by their unique names.
    pub volumes: Vec<String>,
    /// Their claims, as namespace/name.
    pub claims: Vec<String>,
    /// One of the volumes was a pod's inline disk, so where it can attach is not known.
    pub has_inline_disk: bool,
    /// Those of the claims that the other Ready nodes could not take, or had no room for, when they came off this one.
    pub claims_pinned: Vec<String>,
    /// Every volume was seen to be off the node, and able to attach on another.
    pub volumes_free: bool,
    /// How the machine showed life after the taint without a reboot. Its volumes may have had two writers.
    pub false_proof: Option<String>,
    /// An operator's request to power the machine off, until the webhook has answered it.
    pub power_off: Option<PowerOff>,
    /// What the Node said when its hold-down ended, so that a new leader does not wait again.
    pub steady_reading: Option<Reading>,
    /// The Lease namespace of the installation that runs the failover. Any other leaves it alone.
    pub installation: Option<String>,
}

/// An operator's request to power a machine off.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PowerOff {
    /// The operator's user name.
    pub user: String,
    /// When it was made.
    pub time: Timestamp,
}

/// A pod whose volumes are to be released.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Evictee {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// It was being deleted when first listed, so that says nothing of the taint's effect.
    pub was_terminating: bool,
    /// Its claims, as namespace/name. Its replacement needs them all on one node.
    pub claims: Vec<String>,
}

/// A step that was taken.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Entry {
    /// The step.
    #[schemars(with = "String")]
    pub step: Step,
    /// When it was recorded.
    pub time: Timestamp,
}

impl Failover {
    /// When the present step was recorded.
    pub fn step_time(&self) -> Timestamp {
        self.history.last().map(|entry| entry.time).unwrap_or_default()
    }

    /// The proof, unless it has been found void.
    pub fn standing_proof(&self) -> Option<&Proof> {
        self.proof.as_ref().filter(|proof| proof.void_reason.is_none())
    }

    /// The node's Lease is not as it was at the proof, or at the adoption of the taint.
    pub fn has_renewed(&self, live: &LiveNode) -> bool {
        match &self.proof {
            Some(proof) => proof.has_renewed(live),
            None => self.adopted_renew_time.zip(live.heartbeats.lease).is_some_and(|(a, b)| a != b),
        }
    }

    /// The taint has been on the node since the latest proof, so volumes may have moved.
    pub fn has_tainted(&self) -> bool {
        let steps = self.history.iter().rev().map(|entry| entry.step);
        let mut steps =
            [self.step].into_iter().chain(steps).take_while(|step| *step != Step::Waiting);
        steps.any(|step| {
            matches!(step, Step::Releasing | Step::Detaching | Step::Fenced | Step::Halted)
        })
    }

    /// This failover at `step`, which may be the one that it is at.
    pub fn at(mut self, step: Step, message: impl Into<String>, now: Timestamp) -> Self {
        if self.history.last().is_none_or(|entry| entry.step != step) {
            if self.history.len() >= LONGEST_HISTORY {
                self.history.remove(0);
            }
            self.history.push(Entry { step, time: now });
        }
        Self { step, message: message.into(), ..self }
    }

    /// This failover with its proof void for good.
    pub fn voided(mut self, reason: &str) -> Self {
        if let Some(proof) = &mut self.proof {
            proof.void_reason.get_or_insert_with(|| reason.to_owned());
        }
        Self { power_off: None, ..self }
    }

    /// This failover given an operator's proof. One that is past needing it stays as it is.
    pub fn fenced(self, proof: Proof) -> Self {
        let now = proof.time;
        self.restarted(Some(proof), None, now)
    }

    /// This failover given an operator's request. One that is past needing it stays as it is.
    pub fn asked_to_power_off(self, request: PowerOff) -> Self {
        let now = request.time;
        self.restarted(None, Some(request), now)
    }

    /// Whether an operator's proof or request would be acted on.
    pub fn needs_proof(&self) -> bool {
        match self.step {
            Step::Waiting | Step::PoweringOff | Step::Halted | Step::Done | Step::DryRun => true,
            // It has adopted a taint whose proof was lost with the record.
            Step::Detaching => self.proof.is_none(),
            _ => false,
        }
    }

    /// A proof was false, and none has been given since: the machine may be running.
    pub fn is_disproved(&self) -> bool {
        self.false_proof.is_some() && self.standing_proof().is_none()
    }

    fn restarted(self, proof: Option<Proof>, power_off: Option<PowerOff>, now: Timestamp) -> Self {
        if !self.needs_proof() {
            return self;
        }
        // A new proof does not undo what two writers may have done.
        let Self {
            attachments,
            volumes,
            claims,
            has_inline_disk,
            history,
            webhook_failures,
            false_proof,
            ..
        } = self;
        let kept = Self {
            attachments,
            volumes,
            claims,
            has_inline_disk,
            history,
            webhook_failures,
            false_proof,
            ..Self::default()
        };
        Self { proof, power_off, ..kept }.at(Step::Waiting, "", now)
    }

    /// This failover called off by `user`. One that is over stays as it is.
    pub fn unfenced(self, user: &str, now: Timestamp) -> Self {
        if self.step.is_final() {
            return self;
        }
        let called_off = Self { unfenced_by: Some(user.to_owned()), ..self };
        called_off.voided("the node was unfenced").at(Step::Untainting, "", now)
    }

    /// This failover after the webhook's answer, unless it has moved on meanwhile.
    pub fn answered(self, answer: Result<Proof, String>, now: Timestamp) -> Self {
        if self.step != Step::PoweringOff || self.standing_proof().is_some() {
            return self;
        }
        match answer {
            Ok(proof) => {
                let user = self.power_off.map(|request| request.user);
                Self { proof: Some(Proof { user, ..proof }), power_off: None, ..self }
            }
            // An operator sees the error, and would not expect the power to go some minutes later.
            Err(cause) => Self {
                webhook_failures: self.webhook_failures.saturating_add(1),
                power_off: None,
                ..self
            }
            .at(Step::Waiting, format!("the webhook gave no proof: {cause}"), now),
        }
    }
}
