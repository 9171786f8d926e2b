//! A failover as its NodeFailure records it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
    /// The proof became void after the taint was added.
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
    /// The pods to force-delete, by UID.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub pods: BTreeMap<String, Evictee>,
    /// The pods that keep their volumes, as namespace/name: they tolerate the taint, or are static.
    pub pods_left: Vec<String>,
    /// The VolumeAttachments that have to go.
    pub attachments: Vec<String>,
    /// The latest steps, oldest first.
    pub history: Vec<Entry>,
    /// How many calls of the webhook gave no proof.
    pub webhook_failures: i32,
    /// The user who called the failover off.
    pub unfenced_by: Option<String>,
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
        self
    }

    /// This failover given an operator's proof. One that is past needing it stays as it is.
    pub fn fenced(self, proof: Proof) -> Self {
        use Step::{Done, DryRun, Halted, PoweringOff, Waiting};
        if !matches!(self.step, Waiting | PoweringOff | Halted | Done | DryRun) {
            return self;
        }
        let (pods, now) = (BTreeMap::new(), proof.time);
        Self { proof: Some(proof), pods, unfenced_by: None, ..self }.at(Waiting, "", now)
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
            Ok(proof) => Self { proof: Some(proof), ..self },
            Err(cause) => {
                Self { webhook_failures: self.webhook_failures.saturating_add(1), ..self }.at(
                    Step::Waiting,
                    format!("the webhook gave no proof: {cause}"),
                    now,
                )
            }
        }
    }
}
