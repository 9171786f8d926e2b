//! Carries steps out in the Kubernetes API.

use kube::api::{Patch, PatchParams};
use moorage_runtime::Cluster;
use moorage_runtime::cluster::{ApiError, MANAGER, request};
use moorage_runtime::events::{Notice, Recorder, Severity};
use prometheus_client::metrics::counter::Counter;
use serde_json::{Value, json};

use crate::controller::hwameistor::{ACTIONS, DISKS, RESERVED_AT, RESERVED_BY, UNREPORTED};
use crate::core::disk::{Identity, Reservation};
use crate::core::planner::Step;

/// Why a step has to be taken again.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Api(#[from] ApiError),
    #[error("the watch has not shown its rule yet")]
    RuleUnseen,
}

impl WriteError {
    /// The step was decided on a view that a watch is about to correct.
    pub fn is_outdated(&self) -> bool {
        match self {
            Self::Api(error) => error.is_conflict(),
            Self::RuleUnseen => true,
        }
    }
}

pub struct Writer {
    pub cluster: Cluster,
    pub recorder: Recorder,
    pub reservations: Counter,
}

impl Writer {
    pub async fn take(&self, step: &Step) -> Result<(), WriteError> {
        match step {
            Step::Warn { rule, generation, message } => {
                let notice = Notice {
                    about: ACTIONS.reference(&rule.name, &rule.uid),
                    severity: Severity::Warning,
                    reason: "MatchesNothing",
                    message: message.clone(),
                    occasion: generation.to_string(),
                };
                self.recorder.record(&notice).await?;
                tracing::warn!(rule = %rule.name, why = message, "a rule matches nothing");
            }
            Step::List { rule, latest } => {
                let latest: Vec<&str> = latest.iter().map(|name| name.as_str()).collect();
                let patch = Patch::Merge(json!({
                    "metadata": {"resourceVersion": rule.version},
                    "status": {"latestMatchedLds": latest},
                }));
                request(ACTIONS.api(&self.cluster).patch_status(&rule.name, &params(), &patch))
                    .await?;
            }
            Step::Reserve { disk, reservation } => self.reserve(disk, reservation).await?,
            Step::RecordEvents { disk, place, reservation } => {
                self.record_events(disk, place, reservation).await?
            }
            Step::MarkReported { disk, orphaned } => {
                if let Some(reservation) = orphaned {
                    self.confirm_rule_is_gone(reservation).await?;
                }
                self.patch_disk(disk, json!({UNREPORTED: null}), json!({})).await?;
            }
            Step::ClearAnnotations { disk } => {
                self.patch_disk(disk, json!({RESERVED_BY: null, RESERVED_AT: null}), json!({}))
                    .await?;
            }
        }
        Ok(())
    }

    async fn reserve(&self, disk: &Identity, reservation: &Reservation) -> Result<(), ApiError> {
        let annotations = json!({
            RESERVED_BY: reservation.rule.as_str(),
            RESERVED_AT: reservation.time,
            UNREPORTED: reservation.unreported,
        });
        let outcome = self.patch_disk(disk, annotations, json!({"spec": {"reserved": true}})).await;
        match &outcome {
            Ok(()) => {
                self.reservations.inc();
                tracing::info!(disk = %disk.name, rule = %reservation.rule, "reserved a disk");
            }
            Err(error @ ApiError::Refused { code, .. }) if !matches!(code, 404 | 409 | 429) => {
                let notice = Notice {
                    about: DISKS.reference(&disk.name, &disk.uid),
                    severity: Severity::Warning,
                    reason: "ReserveFailed",
                    message: format!(
                        "Rule {} cannot reserve the disk yet: {error}",
                        reservation.rule
                    ),
                    occasion: format!("{} {code}", reservation.rule),
                };
                // If this fails too, the next try of the patch comes back here.
                self.recorder.record(&notice).await.ok();
            }
            Err(_) => {}
        }
        outcome
    }

    async fn record_events(
        &self,
        disk: &Identity,
        place: &str,
        reservation: &Reservation,
    ) -> Result<(), ApiError> {
        let rule_uid = reservation.unreported.as_deref().unwrap_or_default();
        let subjects = [
            DISKS.reference(&disk.name, &disk.uid),
            ACTIONS.reference(&reservation.rule, rule_uid),
        ];
        for about in subjects {
            let notice = Notice {
                about,
                severity: Severity::Normal,
                reason: "DiskReserved",
                message: format!("Rule {} reserved disk {} ({place})", reservation.rule, disk.name),
                occasion: format!("{} {}", disk.uid, reservation.time),
            };
            self.recorder.record(&notice).await?;
        }
        Ok(())
    }

    /// The two watches have no mutual order, so a rule that is missing from ours may only be late.
    async fn confirm_rule_is_gone(&self, reservation: &Reservation) -> Result<(), WriteError> {
        match request(ACTIONS.api(&self.cluster).get(&reservation.rule)).await {
            Ok(rule) if rule.metadata.uid == reservation.unreported => Err(WriteError::RuleUnseen),
            Err(error) if !error.is_not_found() => Err(error.into()),
            _ => Ok(()),
        }
    }

    async fn patch_disk(
        &self,
        disk: &Identity,
        annotations: Value,
        mut patch: Value,
    ) -> Result<(), ApiError> {
        patch["metadata"] = json!({"resourceVersion": disk.version, "annotations": annotations});
        let disks = DISKS.api(&self.cluster);
        request(disks.patch(&disk.name, &params(), &Patch::Merge(patch))).await.map(drop)
    }
}

fn params() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..Default::default() }
}
