//! The leader writes an Event on a claim when a finding of it opens or clears.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, ObjectReference};
use kube::api::ListParams;
use moorage_model::Name;
use moorage_model::name::{key, split_key};
use moorage_runtime::Cluster;
use moorage_runtime::backoff::Backoff;
use moorage_runtime::cluster::{ApiError, request};
use moorage_runtime::events::{Notice, Recorder, Severity};
use moorage_volume_cache_core::findings::{EventDeduplicator, FindingEvent};
use moorage_volume_cache_core::objects::Kind;
use tokio::time::sleep;

use super::findings::Findings;

/// The rate of client-go's recorders. A zone's outage is when the API server has least to spare.
const EVENTS_PER_SECOND: u32 = 5;
const SECOND: Duration = Duration::from_secs(1);
/// An older release's roles do not allow Events, which may last.
const RETRY: Backoff = Backoff::new(SECOND, Duration::from_secs(60));

pub struct FindingRecorder {
    findings: Arc<Findings>,
    cluster: Cluster,
    recorder: Recorder,
}

impl FindingRecorder {
    pub fn new(findings: Arc<Findings>, cluster: &Cluster, part: &str) -> Arc<Self> {
        Arc::new(Self {
            findings,
            cluster: cluster.clone(),
            recorder: Recorder::new(cluster, part),
        })
    }

    /// Runs for one term.
    pub async fn run(&self) {
        let stored = self.stored().await.inspect_err(|error| {
            tracing::info!(%error, "cannot list Events, so findings that are open now get none");
        });
        let (findings, mut stored) = (&self.findings, Some(stored.ok()));
        let mut ledger = loop {
            let resumed = findings.with_history(|history, state| {
                let stored = stored.take_if(|_| history.is_current())?;
                Some(EventDeduplicator::resume(stored, history, &state.cache.graph, state.now))
            });
            match resumed.flatten() {
                Some(ledger) => break ledger,
                None => sleep(SECOND).await,
            }
        };
        let (mut retry, mut failing) = (RETRY, false);
        loop {
            let due = findings.with_history(|history, state| {
                ledger.due(history, state, EVENTS_PER_SECOND as usize)
            });
            let due = due.unwrap_or_default();
            if due.is_empty() {
                sleep(SECOND).await;
            }
            for event in due {
                if let Err(error) = self.recorder.record(&notice(&event)).await {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!(%error, "cannot write the Events of findings");
                    }
                    ledger.failed(&event, findings.live.now());
                    retry.wait().await;
                    break;
                }
                ledger.wrote(&event, findings.live.now());
                (retry, failing) = (RETRY, false);
                sleep(SECOND / EVENTS_PER_SECOND).await;
            }
        }
    }

    /// What earlier leaders have written, as far as it has not expired.
    async fn stored(&self) -> Result<Vec<FindingEvent>, ApiError> {
        let events = kube::Api::<Event>::all(self.cluster.client());
        let own = format!("source={}", self.recorder.component());
        let (mut params, mut stored) = (ListParams::default().fields(&own).limit(500), Vec::new());
        loop {
            let page = request(events.list(&params)).await?;
            stored.extend(page.items.into_iter().filter_map(read));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(stored);
            }
        }
    }
}

fn read(event: Event) -> Option<FindingEvent> {
    let claim = event.involved_object;
    Some(FindingEvent {
        claim: key(&event.metadata.namespace?, &claim.name?),
        claim_uid: Name::new(&claim.uid?),
        reason: FindingEvent::REASONS.into_iter().find(|it| event.reason.as_deref() == Some(it))?,
        message: event.message?,
        time: event.last_timestamp?.0,
    })
}

fn notice(event: &FindingEvent) -> Notice {
    let ((namespace, name), (version, kind, _)) = (split_key(&event.claim), Kind::Claim.spelling());
    Notice {
        about: ObjectReference {
            api_version: Some(version.into()),
            kind: Some(kind.into()),
            namespace: Some(namespace.into()),
            name: Some(name.into()),
            uid: Some(event.claim_uid.to_string()),
            ..Default::default()
        },
        severity: if event.opens() { Severity::Warning } else { Severity::Normal },
        reason: event.reason,
        message: event.message.clone(),
        occasion: format!("{} {}", event.id(), event.time),
    }
}
