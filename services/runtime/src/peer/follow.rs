//! Follows a peer's stream for ever, across restarts and leader changes.

use std::time::Duration;

use futures::{Stream, StreamExt};
use tokio::time::Instant;
use tonic::{Response, Status};

use crate::backoff::Backoff;

/// The call itself waits for a replica, so short pauses cost little and catch up sooner.
const RETRY: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));
/// A stream that lasted this long was not a refusal, so the next try need not wait long.
const SETTLED: Duration = Duration::from_secs(1);

/// What happened to a followed stream.
#[derive(Debug)]
pub enum Followed<M> {
    /// The call was accepted, and a new snapshot begins.
    Opened,
    Message(M),
    /// The call failed or ended. What it showed is no longer current.
    Lost(Status),
}

/// The endless messages of the call that `open` makes, again after each failure.
pub fn follow<M, S, F>(mut open: impl FnMut() -> F) -> impl Stream<Item = Followed<M>> + Unpin
where
    S: Stream<Item = Result<M, Status>> + Unpin,
    F: Future<Output = Result<Response<S>, Status>>,
{
    Box::pin(async_stream::stream! {
        let mut backoff = RETRY;
        loop {
            let status = match open().await {
                Ok(response) => {
                    let (opened, mut messages) = (Instant::now(), response.into_inner());
                    yield Followed::Opened;
                    let status = loop {
                        match messages.next().await {
                            Some(Ok(message)) => yield Followed::Message(message),
                            Some(Err(status)) => break status,
                            None => break Status::unavailable("the peer ended the stream"),
                        }
                    };
                    if opened.elapsed() >= SETTLED {
                        backoff.reset();
                    }
                    status
                }
                Err(status) => status,
            };
            yield Followed::Lost(status);
            backoff.wait().await;
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stream_that_keeps_ending_is_reported_lost_and_opened_ever_more_slowly() {
        let began = Instant::now();
        let seen = follow(|| async { Ok(Response::new(futures::stream::iter([Ok(7)]))) });
        let seen: Vec<_> = seen.take(3 * 8).collect().await;
        let round =
            |it: &[_]| matches!(it, [Followed::Opened, Followed::Message(7), Followed::Lost(_)]);
        assert!(seen.chunks(3).all(round), "{seen:?}");
        assert!(began.elapsed() > Duration::from_secs(5));
    }
}
