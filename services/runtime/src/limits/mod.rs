//! How much a process takes on at once. Past a limit the answer is a quick refusal, given before
//! the caller is authenticated, so that a flood costs the API server nothing.
//!
//! Health has room of its own: a replica that is busy must not look dead to its peers.

mod bodies;
mod pool;
mod streams;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use http::header::RETRY_AFTER;
use http_body::Body as _;
use moorage_proto::catalog;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::time::Instant;
use tonic::body::Body;
use tonic::{Code, Status};

use self::bodies::{BODY_TIMEOUT, Charge, Rejection};
pub(crate) use self::pool::{CallerId, Permit};
use self::pool::{Pool, Usage};
use self::streams::{OpenStreams, STALL};
use crate::call::{self, Request, Response};
use crate::status::{ErrorReason, failure};

/// Room for an agent and a node's watch at 5,000 nodes, twice over.
const STREAMS: NonZeroU32 = NonZeroU32::new(20_000).expect("it is not zero");
const CONNECTIONS: NonZeroU32 = STREAMS;
/// Far more than the kubelet and a few scrapers need.
const ADMIN_CONNECTIONS: u64 = 128;
/// Binds can wait for minutes, so calls need room too.
const CALLS: NonZeroU32 = NonZeroU32::new(10_000).expect("it is not zero");
const RATE: NonZeroU32 = NonZeroU32::new(200_000).expect("it is not zero");
/// The largest extender request, and half as much again for the calls beside it.
const BODY_MIB: NonZeroU32 = NonZeroU32::new(384).expect("it is not zero");

/// The limits of one process.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Limits")]
pub struct LimitArgs {
    /// How many connections may be open at once
    #[arg(long, env = "MOORAGE_MAX_CONNECTIONS", default_value_t = CONNECTIONS, value_name = "COUNT")]
    max_connections: NonZeroU32,

    /// How many streams may be open at once
    #[arg(long, env = "MOORAGE_MAX_STREAMS", default_value_t = STREAMS, value_name = "COUNT")]
    max_streams: NonZeroU32,

    /// How many other calls and HTTP requests may be under way at once
    #[arg(long, env = "MOORAGE_MAX_CALLS", default_value_t = CALLS, value_name = "COUNT")]
    max_calls: NonZeroU32,

    /// How many calls and HTTP requests may begin in a second
    #[arg(long, env = "MOORAGE_MAX_REQUEST_RATE", default_value_t = RATE, value_name = "COUNT")]
    max_request_rate: NonZeroU32,

    /// How many MiB the bodies of all requests under way may have together
    #[arg(long, env = "MOORAGE_MAX_BODY_MIB", default_value_t = BODY_MIB, value_name = "MIB")]
    max_body_mib: NonZeroU32,
}

impl Default for LimitArgs {
    fn default() -> Self {
        Self {
            max_connections: CONNECTIONS,
            max_streams: STREAMS,
            max_calls: CALLS,
            max_request_rate: RATE,
            max_body_mib: BODY_MIB,
        }
    }
}

pub(crate) struct Limits {
    args: LimitArgs,
    /// How many connections the admin port keeps.
    pub admin_connections: usize,
    connections: Arc<Pool>,
    streams: Arc<Pool>,
    calls: Arc<Pool>,
    health: Arc<Pool>,
    bodies: Arc<Pool>,
    /// When the current second began, and the requests that it has let in.
    second: Mutex<(Instant, Usage)>,
    open_streams: OpenStreams,
}

impl Limits {
    pub fn new(args: LimitArgs) -> Self {
        // A flood must leave the process some files for its own requests.
        let files = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
        Self {
            admin_connections: (files / 16).clamp(1, ADMIN_CONNECTIONS) as usize,
            connections: Pool::new((files / 4 * 3).min(args.max_connections.get().into())),
            streams: Pool::new(args.max_streams.get()),
            calls: Pool::new(args.max_calls.get()),
            health: Pool::new(args.max_streams.max(STREAMS).get()),
            bodies: Pool::new(u64::from(args.max_body_mib.get()) << 20),
            second: Mutex::new((Instant::now(), Usage::default())),
            open_streams: OpenStreams::default(),
            args,
        }
    }

    /// Keeps the stalled streams within their budget, for ever.
    pub async fn sweep(self: Arc<Self>) {
        loop {
            tokio::time::sleep(STALL).await;
            self.open_streams.sweep();
        }
    }

    /// A place for a connection from `caller`, if there is one.
    pub fn connect(&self, caller: CallerId) -> Option<Permit> {
        self.connections.take(caller, 1)
    }

    /// How many HTTP/2 streams a connection may have: so many that it is our limits that answer.
    pub fn per_connection(&self) -> u32 {
        self.args.max_streams.get().saturating_add(self.args.max_calls.get()).saturating_add(100)
    }

    /// Has `handle` answer `request`, if there is room for it.
    pub async fn answer<F: Future<Output = Response>>(
        &self,
        caller: CallerId,
        request: Request,
        handle: impl FnOnce(Request) -> F,
    ) -> Response {
        let (path, is_grpc) = (request.uri().path(), call::is_grpc(request.headers()));
        let is_health = is_grpc
            && matches!(path, "/grpc.health.v1.Health/Check" | "/grpc.health.v1.Health/Watch");
        let is_reflection = is_grpc && path.starts_with("/grpc.reflection.");
        let method = catalog::method(path);
        let streams_in = is_reflection || method.is_some_and(|method| method.streams_in);
        let is_stream = is_health || streams_in || method.is_some_and(|method| method.streams_out);
        let permit = match self.admit(caller, is_stream, is_health) {
            Ok(permit) => permit,
            Err(why) => return refusal(StatusCode::TOO_MANY_REQUESTS, why, is_grpc),
        };
        // These have small messages, each limited where it is decoded.
        let response = if is_health || streams_in {
            handle(request).await
        } else {
            let answer = self.within_budget(caller, request, handle).await;
            answer.unwrap_or_else(|rejection| self.reject(rejection, is_grpc))
        };
        if is_stream && !response.headers().contains_key("grpc-status") {
            return response.map(|body| self.open_streams.track(body, permit));
        }
        response
    }

    async fn within_budget<F: Future<Output = Response>>(
        &self,
        caller: CallerId,
        request: Request,
        handle: impl FnOnce(Request) -> F,
    ) -> Result<Response, Rejection> {
        // A length that is announced is taken at once, so that of many large bodies some get through
        // whole. One that could never fit fails when it is read, as its route may have a lower limit.
        let announced = request.body().size_hint().lower();
        let could_fit = announced <= self.bodies.limit();
        let permit = self.bodies.take(caller, if could_fit { announced } else { 0 });
        let is_grpc = call::is_grpc(request.headers());
        let (charge, request) =
            Charge::meter(permit.ok_or(Rejection::NoRoom)?, self.bodies.limit(), request);
        let response = handle(request).await;
        charge.check()?;
        Ok(if is_grpc { response } else { charge.hold_for(response) })
    }

    fn reject(&self, rejection: Rejection, is_grpc: bool) -> Response {
        let budget = format!("{} MiB (--max-body-mib)", self.args.max_body_mib);
        let (status, why) = match rejection {
            Rejection::NoRoom => (
                StatusCode::TOO_MANY_REQUESTS,
                format!("the requests under way would exceed {budget}"),
            ),
            Rejection::TooLarge => {
                (StatusCode::PAYLOAD_TOO_LARGE, format!("the request is larger than {budget}"))
            }
            Rejection::Late => (
                StatusCode::REQUEST_TIMEOUT,
                format!("the request's body did not arrive within {BODY_TIMEOUT:?}"),
            ),
        };
        refusal(status, why, is_grpc)
    }

    fn admit(&self, caller: CallerId, is_stream: bool, is_health: bool) -> Result<Permit, String> {
        let LimitArgs { max_streams, max_calls, max_request_rate, .. } = self.args;
        if is_health {
            return self
                .health
                .take(caller, 1)
                .ok_or_else(|| "too many health calls are open".into());
        }
        if !self.is_within_rate(caller) {
            return Err(format!(
                "more than {max_request_rate} requests a second (--max-request-rate)"
            ));
        }
        if is_stream {
            let permit = self.streams.take(caller, 1);
            permit.ok_or_else(|| format!("{max_streams} streams are open already (--max-streams)"))
        } else {
            let permit = self.calls.take(caller, 1);
            permit.ok_or_else(|| format!("{max_calls} calls are under way already (--max-calls)"))
        }
    }

    fn is_within_rate(&self, caller: CallerId) -> bool {
        let (now, mut second) = (Instant::now(), self.second.lock());
        if now.duration_since(second.0) >= Duration::from_secs(1) {
            *second = (now, Usage::default());
        }
        second.1.take(caller, 1, self.args.max_request_rate.get().into())
    }
}

/// An answer with `status`, or with what gRPC has for it.
fn refusal(status: StatusCode, why: String, is_grpc: bool) -> Response {
    if is_grpc {
        return match status {
            StatusCode::REQUEST_TIMEOUT => Status::deadline_exceeded(why),
            _ => failure(Code::ResourceExhausted, ErrorReason::LimitExceeded, why),
        }
        .into_http();
    }
    let mut response = Response::new(Body::new(why + "\n"));
    *response.status_mut() = status;
    if status == StatusCode::TOO_MANY_REQUESTS {
        response.headers_mut().insert(RETRY_AFTER, 1.into());
    }
    response
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use http_body::Frame;
    use http_body_util::{BodyExt, Full, StreamBody};

    use super::*;

    const LIST: &str = "/moorage.volumecache.v1.VolumeService/ListVolumes";
    const WATCH: &str = "/moorage.volumecache.v1.VolumeService/WatchVolumes";

    fn limits(streams: u32, calls: u32, rate: u32) -> Limits {
        let [max_streams, max_calls, max_request_rate] =
            [streams, calls, rate].map(|most| most.try_into().unwrap());
        Limits::new(LimitArgs {
            max_streams,
            max_calls,
            max_request_rate,
            max_body_mib: NonZeroU32::MIN,
            ..LimitArgs::default()
        })
    }

    fn request(path: &str) -> Request {
        let kind =
            if path.starts_with("/extender") { "application/json" } else { "application/grpc" };
        http::Request::post(path).header("content-type", kind).body(Body::empty()).unwrap()
    }

    async fn call(limits: &Limits, path: &str) -> Response {
        limits
            .answer(0, request(path), async |_| Response::new(Body::new(String::from("answer"))))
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
        assert!(is_refused(
            &call(&limits, "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo").await
        ));
        assert!(!is_refused(&call(&limits, LIST).await));
        drop(open);
        assert!(!is_refused(&call(&limits, WATCH).await));
    }

    #[tokio::test]
    async fn calls_under_way_keep_out_others_but_never_health() {
        let limits = limits(1, 1, 100);
        let mut slow =
            Box::pin(limits.answer(0, request(LIST), async |_| std::future::pending().await));
        assert!((&mut slow).now_or_never().is_none());
        assert!(is_refused(&call(&limits, LIST).await));
        assert!(is_refused(&call(&limits, "/extender/filter").await));
        assert!(is_refused(&call(&limits, "/grpc.health.v1.Health/MadeUp").await));
        assert!(!is_refused(&call(&limits, "/grpc.health.v1.Health/Watch").await));
        drop(slow);
        assert!(!is_refused(&call(&limits, LIST).await));
    }

    fn body(bytes: usize, announced: bool) -> Body {
        let data = bytes::Bytes::from(vec![0; bytes]);
        if announced {
            return Body::new(Full::new(data));
        }
        Body::new(StreamBody::new(futures::stream::iter([Ok::<_, Status>(Frame::data(data))])))
    }

    async fn upload(limits: &Limits, path: &str, body: Body) -> Response {
        let read = async |request: Request| {
            let read = request.into_body().collect().await.is_ok();
            Response::new(Body::new(read.to_string()))
        };
        limits.answer(0, request(path).map(|_| body), read).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_body_that_can_never_fit_or_never_arrives_is_not_told_to_retry() {
        let limits = limits(9, 9, 100);
        let silent = || {
            let frames = futures::stream::pending::<Result<Frame<bytes::Bytes>, Status>>();
            Body::new(StreamBody::new(frames))
        };
        let too_large = "the request is larger than 1 MiB (--max-body-mib)\n";
        for (body, status, text) in [
            (body(2 << 20, true), 413, too_large),
            (body(2 << 20, false), 413, too_large),
            (silent(), 408, "the request's body did not arrive within 60s\n"),
        ] {
            let (head, answer) = upload(&limits, "/extender/filter", body).await.into_parts();
            assert_eq!(head.status, status);
            assert!(!head.headers.contains_key(RETRY_AFTER));
            assert_eq!(answer.collect().await.unwrap().to_bytes(), text);
        }
        assert_eq!(upload(&limits, LIST, silent()).await.headers()["grpc-status"], "4");
        assert!(is_refused(&upload(&limits, LIST, body(2 << 20, false)).await));
    }

    #[tokio::test]
    async fn bodies_share_a_budget_whether_or_not_they_say_their_length() {
        let limits = limits(9, 9, 100);
        let send = |announced| upload(&limits, "/extender/filter", body(600 << 10, announced));
        for announced in [true, false] {
            let unwritten = send(announced).await.into_body().frame().await.unwrap().unwrap();
            assert_eq!(unwritten.data_ref().unwrap(), "true");
            assert!(is_refused(&send(true).await) && is_refused(&send(false).await));
        }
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
