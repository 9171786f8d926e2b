//! Records the Events that a node's episodes owe.

use futures::future::join_all;
use moorage_runtime::cluster::ApiError;
use moorage_runtime::events::Notice;
use moorage_runtime::readiness::Condition;

use crate::audience;
use crate::context::Context;
use crate::leader::{Desk, Next};
use crate::record::Record;
use crate::survey::Survey;

pub async fn round(desk: &Desk<'_>) -> Result<Next, ApiError> {
    let context = desk.context;
    if let (Some(record), Survey::Known(contents)) =
        (context.case(&desk.node).current_failure(), desk.survey())
    {
        let audience = audience::of(&contents, &context.policy.drivers);
        let _turn = context.record_turns.acquire().await;
        context
            .amend_record(&record.name, |status| {
                if status.end_time.is_none() {
                    audience::enlist(status, &audience);
                }
            })
            .await?;
    }
    // Oldest first, so that a recovery is heard before the next failure. An Event that is refused
    // holds up no other. Each write to a record is news, which brings the next round.
    let mut outcome = Ok(Next::Wait(None));
    for record in context.case(&desk.node).records {
        if let Err(error) = tell(context, &record).await {
            outcome = Err(error);
        }
    }
    outcome
}

async fn tell(context: &Context, record: &Record) -> Result<(), ApiError> {
    let notices = audience::due(record);
    let outcomes = join_all(notices.iter().map(|notice| send(context, notice))).await;
    let sent: Vec<_> = notices.iter().zip(&outcomes).filter(|(_, sent)| sent.is_ok()).collect();
    if !sent.is_empty() {
        let _turn = context.record_turns.acquire().await;
        context
            .amend_record(&record.name, |status| {
                for (notice, _) in &sent {
                    audience::mark(status, notice);
                }
            })
            .await?;
    }
    outcomes.into_iter().collect()
}

async fn send(context: &Context, notice: &Notice) -> Result<(), ApiError> {
    let _turn = context.event_turns.acquire().await;
    let outcome = context.recorder.record(notice).await;
    match &outcome {
        Ok(()) => {
            context.counters.told(notice.reason);
            context.event_guard.set(Condition::Ready)
        }
        Err(error) => context.event_guard.set(Condition::Degraded(error.to_string())),
    };
    outcome
}
