//! Response streams whose callers have stopped reading.
//!
//! Such a stream fills the buffers on its way, in this process and the next, and is then no longer
//! polled, so it cannot end itself. A sweep takes the bodies from those that are past the budget.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body::Frame;
use parking_lot::Mutex;
use tokio::time::Instant;
use tonic::body::Body;
use tonic::{Code, Status};

use super::pool::Permit;
use crate::status::{ErrorReason, failure};

/// How many streams may be stalled at once. Each holds about 270 KiB.
const MOST_STALLED: usize = 1000;
/// A stream is stalled when its last message has waited this long to be sent.
pub(super) const STALL: Duration = Duration::from_secs(2);

struct Stream {
    /// Absent once it has been cut off.
    open: Option<(Body, Permit)>,
    /// When it gave a frame, unless it has been polled since.
    waiting_since: Option<Instant>,
    ended: bool,
}

#[derive(Default)]
pub(super) struct OpenStreams(Mutex<Vec<Weak<Mutex<Stream>>>>);

impl OpenStreams {
    /// `body`, which keeps `permit` for as long as it lasts.
    pub fn track(&self, body: Body, permit: Permit) -> Body {
        let stream = Stream { open: Some((body, permit)), waiting_since: None, ended: false };
        let stream = Arc::new(Mutex::new(stream));
        self.0.lock().push(Arc::downgrade(&stream));
        Body::new(Tracked(stream))
    }

    /// Cuts off the streams that have been stalled for longest, until the rest fit the budget.
    pub fn sweep(&self) {
        let mut streams = Vec::new();
        self.0.lock().retain(|stream| stream.upgrade().map(|it| streams.push(it)).is_some());
        let stalled = streams.iter().filter_map(|stream| {
            let waited = stream.lock().waiting_since?.elapsed();
            (waited >= STALL).then_some((waited, stream))
        });
        let mut stalled: Vec<_> = stalled.collect();
        stalled.sort_by_key(|(waited, _)| *waited);
        for (_, stream) in stalled.into_iter().skip(MOST_STALLED) {
            let mut stream = stream.lock();
            (stream.open, stream.waiting_since) = (None, None);
        }
    }
}

struct Tracked(Arc<Mutex<Stream>>);

impl http_body::Body for Tracked {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let stream = &mut *self.0.lock();
        let Some((body, _)) = &mut stream.open else {
            let why = format!(
                "this stream was not read, and {MOST_STALLED} others were not either; watch again"
            );
            let status = failure(Code::ResourceExhausted, ErrorReason::WatcherTooSlow, why);
            let mut trailers = HeaderMap::new();
            let last = status.add_header(&mut trailers).map(|()| Frame::trailers(trailers));
            return Poll::Ready((!std::mem::replace(&mut stream.ended, true)).then_some(last));
        };
        let polled = Pin::new(body).poll_frame(context);
        stream.waiting_since = polled.is_ready().then(Instant::now);
        polled
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use http_body_util::{BodyExt, StreamBody};

    use super::super::pool::Pool;
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn past_the_budget_the_longest_stalled_stream_ends_and_an_idle_one_stays() {
        let (streams, pool) = (OpenStreams::default(), Pool::new(u32::MAX));
        let open = |frames: usize| {
            let frames = (0..frames).map(|_| Ok::<_, Status>(Frame::data(Bytes::from("x"))));
            let frames = futures::StreamExt::chain(
                futures::stream::iter(frames),
                futures::stream::pending(),
            );
            let mut body =
                streams.track(Body::new(StreamBody::new(frames)), pool.take(0, 1).unwrap());
            body.frame().now_or_never();
            body
        };
        let (mut idle, mut oldest) = (open(0), open(2));
        tokio::time::advance(STALL).await;
        let mut others: Vec<_> = (0..MOST_STALLED).map(|_| open(2)).collect();
        tokio::time::advance(STALL).await;
        streams.sweep();
        let trailers = oldest.frame().await.unwrap().unwrap().into_trailers().unwrap();
        assert_eq!(Status::from_header_map(&trailers).unwrap().code(), Code::ResourceExhausted);
        assert!(idle.frame().now_or_never().is_none());
        for other in &mut others {
            assert!(other.frame().await.unwrap().unwrap().is_data());
        }
    }
}
