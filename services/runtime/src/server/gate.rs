//! Whether this replica can answer a service now.

use futures::{Stream, StreamExt};
use tonic::{Code, Status};

use crate::host::Part;
use crate::lease::Leadership;
use crate::status::{ErrorReason, failure};

#[derive(Clone)]
pub(super) struct Gate {
    part: Part,
    /// Set for a service that only the leader answers.
    leadership: Option<Leadership>,
}

impl Gate {
    pub fn new(part: &Part, leadership: Option<Leadership>) -> Self {
        Self { part: part.clone(), leadership }
    }

    pub fn check(&self) -> Result<(), Status> {
        let (reason, state) = if self.part.host().draining().is_cancelled() {
            (ErrorReason::Draining, "is shutting down".to_owned())
        } else if let Some(pending) = self.part.readiness().pending() {
            (ErrorReason::NotSynced, format!("has not synced yet ({pending})"))
        } else if self.leadership.as_ref().is_some_and(|leadership| !leadership.is_serving()) {
            (ErrorReason::NotLeader, "is not the leader".to_owned())
        } else {
            return Ok(());
        };
        let message = format!("this replica of {} {state}", self.part.name());
        Err(failure(Code::Unavailable, reason, message))
    }

    /// Whether the gate is open: now, and again whenever that may have changed.
    pub fn openings(&self) -> impl Stream<Item = bool> + use<> {
        self.verdicts().map(|verdict| verdict.is_ok())
    }

    /// Waits until the gate closes, and gives the reason.
    pub async fn closed(self) -> Status {
        let mut verdicts = std::pin::pin!(self.verdicts());
        loop {
            if let Some(Err(status)) = verdicts.next().await {
                return status;
            }
        }
    }

    fn verdicts(&self) -> impl Stream<Item = Result<(), Status>> + use<> {
        let gate = self.clone();
        async_stream::stream! {
            let draining = gate.part.host().draining();
            let mut conditions = gate.part.readiness().subscribe();
            let mut state = gate.leadership.as_ref().map(|leadership| leadership.0.subscribe());
            loop {
                let drained = draining.is_cancelled();
                yield gate.check();
                tokio::select! {
                    () = draining.cancelled(), if !drained => {}
                    _ = conditions.changed() => {}
                    Some(_) = async { Some(state.as_mut()?.changed().await) } => {}
                }
            }
        }
    }
}
