//! How much a process takes on at once. Past a limit the answer is a quick refusal, given before
//! the caller is authenticated, so that a flood costs the API server nothing.
//!
//! Health and reflection are exempt: a replica that is busy must not look dead to its peers.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http_body_util::BodyExt;
use moorage_proto::catalog;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tonic::Code;
use tonic::body::Body;

use crate::call::{self, Request, Response};
use crate::status::{ErrorReason, failure};

/// Room for an agent and a node's watch at 5,000 nodes, twice over.
const STREAMS: NonZeroU32 = NonZeroU32::new(20_000).expect("it is not zero");
/// Binds can wait for minutes, so calls need room too.
const CALLS: NonZeroU32 = NonZeroU32::new(10_000).expect("it is not zero");
const RATE: NonZeroU32 = NonZeroU32::new(200_000).expect("it is not zero");

/// The limits of one process.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitArgs {
    /// How many streams may be open at once
    #[arg(long, env = "MOORAGE_MAX_STREAMS", default_value_t = STREAMS, value_name = "COUNT")]
    max_streams: NonZeroU32,

    /// How many other calls and HTTP requests may be under way at once
    #[arg(long, env = "MOORAGE_MAX_CALLS", default_value_t = CALLS, value_name = "COUNT")]
    max_calls: NonZeroU32,

    /// How many calls and HTTP requests may begin in a second
    #[arg(long, env = "MOORAGE_MAX_REQUEST_RATE", default_value_t = RATE, value_name = "COUNT")]
    max_request_rate: NonZeroU32,
}

impl Default for LimitArgs {
    fn default() -> Self {
        Self { max_streams: STREAMS, max_calls: CALLS, max_request_rate: RATE }
    }
}

pub(crate) struct Limits {
    args: LimitArgs,
    streams: Arc<Semaphore>,
    calls: Arc<Semaphore>,
    /// When the current second began, and how many requests it has had.
    second: Mutex<(Instant, u32)>,
}

impl Limits {
    pub fn new(args: LimitArgs) -> Self {
        let room = |most: NonZeroU32| Arc::new(Semaphore::new(most.get() as usize));
        Self {
            streams: room(args.max_streams),
            calls: room(args.max_calls),
            second: Mutex::new((Instant::now(), 0)),
            args,
        }
    }

    /// How many HTTP/2 streams a connection may have: so many that it is our limits that answer.
    pub fn per_connection(&self) -> u32 {
        self.args.max_streams.get().saturating_add(self.args.max_calls.get()).saturating_add(100)
    }

    /// Has `handle` answer `request`, if there is room for it.
    pub async fn answer<F: Future<Output = Response>>(
        &self,
        request: Request,
        handle: impl FnOnce(Request) -> F,
    ) -> Response {
        let is_grpc = call::is_grpc(request.headers());
        let is_stream = match catalog::method(request.uri().path()) {
            Some(method) => method.streams_in || method.streams_out,
            None if is_grpc => return handle(request).await,
            None => false,
        };
        match self.admit(is_stream) {
            // A stream keeps its place for as long as its response lasts.
            Ok(place) if is_stream => handle(request).await.map(|body| {
                Body::new(body.map_frame(move |frame| {
                    let _held = &place;
                    frame
                }))
            }),
            Ok(_place) => handle(request).await,
            Err(why) if is_grpc => {
                failure(Code::ResourceExhausted, ErrorReason::LimitExceeded, why).into_http()
            }
            Err(why) => {
                let mut response = Response::new(Body::new(why + "\n"));
                *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
                response
            }
        }
    }

    fn admit(&self, is_stream: bool) -> Result<OwnedSemaphorePermit, String> {
        let LimitArgs { max_streams, max_calls, max_request_rate } = self.args;
        if !self.is_within_rate() {
            return Err(format!(
                "more than {max_request_rate} requests a second (--max-request-rate)"
            ));
        }
        if is_stream {
            let place = self.streams.clone().try_acquire_owned();
            place.map_err(|_| format!("{max_streams} streams are open already (--max-streams)"))
        } else {
            let place = self.calls.clone().try_acquire_owned();
            place.map_err(|_| format!("{max_calls} calls are under way already (--max-calls)"))
        }
    }

    fn is_within_rate(&self) -> bool {
        let (now, mut second) = (Instant::now(), self.second.lock());
        if now.duration_since(second.0) >= Duration::from_secs(1) {
            *second = (now, 0);
        }
        second.1 = second.1.saturating_add(1);
        second.1 <= self.args.max_request_rate.get()
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const LIST: &str = "/moorage.volumecache.v1.VolumeService/ListVolumes";
    const WATCH: &str = "/moorage.volumecache.v1.VolumeService/WatchVolumes";

    fn limits(streams: u32, calls: u32, rate: u32) -> Limits {
        let [max_streams, max_calls, max_request_rate] =
            [streams, calls, rate].map(|most| most.try_into().unwrap());
        Limits::new(LimitArgs { max_streams, max_calls, max_request_rate })
    }

    fn request(path: &str) -> Request {
        let kind =
            if path.starts_with("/extender") { "application/json" } else { "application/grpc" };
        http::Request::post(path).header("content-type", kind).body(Body::empty()).unwrap()
    }

    async fn call(limits: &Limits, path: &str) -> Response {
        limits
            .answer(request(path), async |_| Response::new(Body::new(String::from("answer"))))
            .await
    }

    fn is_refused(response: &Response) -> bool {
        response.status() == 429
            || response.headers().get("grpc-status").is_some_and(|code| code == "8")
    }

    #[tokio::test]
    async fn a_stream_keeps_its_place_until_its_response_is_dropped() {
        let limits = limits(1, 1, 100);
        let open = call(&limits, WATCH).await;
        assert!(is_refused(&call(&limits, WATCH).await));
        assert!(!is_refused(&call(&limits, LIST).await));
        drop(open);
        assert!(!is_refused(&call(&limits, WATCH).await));
    }

    #[tokio::test]
    async fn calls_under_way_keep_out_others_but_never_health() {
        let limits = limits(1, 1, 100);
        let mut slow =
            Box::pin(limits.answer(request(LIST), async |_| std::future::pending().await));
        assert!((&mut slow).now_or_never().is_none());
        assert!(is_refused(&call(&limits, LIST).await));
        assert!(is_refused(&call(&limits, "/extender/filter").await));
        assert!(!is_refused(&call(&limits, "/grpc.health.v1.Health/Watch").await));
        drop(slow);
        assert!(!is_refused(&call(&limits, LIST).await));
    }

    #[tokio::test(start_paused = true)]
    async fn the_rate_is_counted_anew_each_second() {
        let limits = limits(9, 9, 2);
        for _ in 0..2 {
            for refused in [false, false, true] {
                assert_eq!(is_refused(&call(&limits, LIST).await), refused);
            }
            tokio::time::advance(Duration::from_secs(1)).await;
        }
    }
}
